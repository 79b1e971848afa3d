//! `backup`, `verify-backup` and `restore`. The volume is `v`, its backup `b`, and a restore `r`.

mod faults;
mod history;
mod lineage;
mod s3;
mod served;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::rig::{CHEAP, MIB, PW, Rig, expect, pattern};

/// Gives the chunks that were copied, and all chunks.
#[track_caller]
fn back_up(rig: &Rig, options: &str) -> (u64, u64) {
    let report = rig.json(&format!("backup v b {options} {PW}"));
    rig.ok(&format!("verify-backup b --root {}", report["root"].as_str().unwrap()));
    assert_eq!(report["chunks"], chunk_files(rig).len());
    (report["copied_chunks"].as_u64().unwrap(), report["chunks"].as_u64().unwrap())
}

#[track_caller]
fn restored(rig: &Rig, folder: &str) -> Vec<u8> {
    rig.ok(&format!("restore {folder} r --force {PW}"));
    rig.export("r")
}

/// Sorted.
fn files_under(path: &Path) -> Vec<PathBuf> {
    let Ok(children) = fs::read_dir(path) else {
        return Vec::from_iter(path.exists().then(|| path.to_owned()));
    };
    let mut files = Vec::from_iter(children.flatten().flat_map(|child| files_under(&child.path())));
    files.sort();
    files
}

/// By rising nugget.
fn chunk_files(rig: &Rig) -> Vec<PathBuf> {
    let mut files = files_under(&rig.path("b/chunks"));
    files.retain(|file| file.is_file() && !file.ends_with("notes"));
    files
}

fn rsync(rig: &Rig, from: &str, to: &str) {
    let mut rsync = Command::new("rsync");
    rsync.args(["-aI", "--delete-after", "--delay-updates", from, to]).current_dir(rig.path(""));
    expect(rsync.output().expect("rsync is needed"), 0, "");
}

#[test]
fn only_what_is_written_and_has_changed_is_copied() {
    let rig = Rig::with_volume();
    assert_eq!(back_up(&rig, ""), (0, 0));
    assert!(restored(&rig, "b") == vec![0; 8 * MIB]);
    let image = pattern(1, 3 * MIB);
    rig.import("v", &image);
    let store = rig.read("v");
    assert_eq!(back_up(&rig, ""), (6, 6));
    assert!(rig.read("v") == store);
    let chunk = fs::read(&chunk_files(&rig)[0]).unwrap();
    assert!(!chunk.windows(32).any(|bytes| bytes == &image[..32]));
    rsync(&rig, "b/", "far");

    assert_eq!(back_up(&rig, ""), (0, 6));
    rig.import("v", &pattern(2, MIB / 2 + 1));
    assert_eq!(back_up(&rig, ""), (2, 6));
    assert!(restored(&rig, "far")[..3 * MIB] == image);
    rsync(&rig, "b/", "far");
    assert!(restored(&rig, "far") == rig.export("v"));
    rig.ok(&format!("check r {PW}"));
    assert_eq!(rig.json(&format!("backup v far {PW}"))["copied_chunks"], 0);
}

#[test]
fn pins_and_ciphers_come_back_and_mirrors_do_not() {
    let (rig, image) = Rig::with_data();
    back_up(&rig, "--min-rounds 1 --min-key-bits 256");
    rig.ok(&format!("pin v --offset 1M --length 4K --cipher chacha8 {PW}"));
    rig.ok(&format!("sweep v --wait {PW}"));
    rig.fails(&format!("backup v b --min-rounds 0.5 {PW}"), 1, "under chacha8");
    rig.fails(&format!("backup v b --min-randomization 1 {PW}"), 1, "scores lower");
    rig.ok(&format!("mirror add v --cipher aes256-xts --store w --wait {PW}"));
    assert_eq!(back_up(&rig, ""), (1, 16));
    let before = rig.json(&format!("status v {PW}"));

    rig.ok(&format!("restore b v --force {PW}"));
    let after = rig.json(&format!("status v {PW}"));
    for field in ["pins", "bytes_by_cipher", "cipher", "size"] {
        assert!(after[field] == before[field] && !after[field].is_null(), "{field}");
    }
    assert_eq!(after["regions"].as_array().unwrap().len(), 1);
    // The former mirror must not refill the restored store.
    assert!(!rig.piped(&format!("import w - {PW}"), b"x").status.success());
    assert!(rig.export("v") == image);
}

#[test]
fn a_restore_leads_through_accepting_the_counter() {
    let (rig, image) = Rig::with_data();
    rig.ok(&format!("counter attach v --counter file:c {PW}"));
    back_up(&rig, "");
    assert!(rig.text(&format!("restore b r {PW}")).contains("flexcrypt counter accept r"));
    rig.fails(&format!("check r {PW}"), 5, "counter accept");
    rig.ok(&format!("check v {PW}"));
    rig.ok(&format!("counter accept r {PW}"));
    assert!(rig.export("r") == image);
    rig.fails(&format!("check v {PW}"), 5, "rolled back");

    // As on a new machine.
    fs::remove_file(rig.path("c")).unwrap();
    rig.ok(&format!("restore b s {PW}"));
    rig.ok(&format!("counter detach s --force {PW}"));
    assert!(rig.export("s") == image);
}

#[test]
fn nothing_that_belongs_to_others_is_overwritten() {
    let (rig, image) = Rig::with_data();
    fs::create_dir(rig.path("mine")).unwrap();
    rig.write("mine/manifest", "a ship's");
    rig.fails(&format!("backup v mine {PW}"), 1, "holds other files");
    assert_eq!(fs::read_dir(rig.path("mine")).unwrap().count(), 1);
    rig.fails(&format!("backup v pw {PW}"), 1, "Not a directory");

    back_up(&rig, "");
    rig.write("b/chunks/000/000/notes", "keep");
    rig.ok(&format!("create other --size 1M {PW} {CHEAP}"));
    rig.fails(&format!("backup other b --force {PW}"), 1, "another volume");
    assert_eq!(back_up(&rig, ""), (0, 16));
    assert_eq!(rig.read("b/chunks/000/000/notes"), b"keep");

    rig.write("bad", "not it");
    let other = rig.read("other");
    rig.fails(&format!("restore b other {PW}"), 1, "restore with --force");
    rig.fails("restore b other --force --passphrase-file bad", 3, "wrong passphrase");
    rig.fails(&format!("restore b b/manifest --force {PW}"), 2, "in the backup itself");
    fs::remove_file(rig.path("mine/manifest")).unwrap();
    rig.fails(&format!("restore mine other --force {PW}"), 7, "no manifest");
    assert!(rig.read("other") == other);

    let label = fs::File::open(rig.path("b/flexcrypt-backup")).unwrap();
    label.lock_shared().unwrap();
    rig.fails(&format!("backup v b {PW}"), 6, "in use");
    assert!(restored(&rig, "b") == image);
}

#[test]
fn backups_follow_resizing_and_new_keys() {
    let (rig, image) = Rig::with_data();
    back_up(&rig, "");
    for (change, counts) in [
        ("resize v --size 4100K --force", (1, 9)),
        ("resize v --size 12M", (1, 9)),
        ("rekey v --wait", (9, 9)),
        ("rekey v", (9, 9)),
    ] {
        rig.ok(&format!("{change} {PW}"));
        assert_eq!(back_up(&rig, ""), counts, "{change}");
        assert!(restored(&rig, "b") == rig.export("v"), "{change}");
    }
    rig.ok(&format!("sweep v --wait {PW}"));
    back_up(&rig, "");
    rig.write("new", "another");
    rig.ok(&format!("key change v --new-passphrase-file new {PW} {CHEAP}"));
    assert_eq!(rig.json("backup v b --passphrase-file new")["copied_chunks"], 0);
    rig.fails(&format!("restore b s {PW}"), 3, "wrong passphrase");
    rig.ok("restore b s --passphrase-file new");
    assert!(rig.ok("export s - --passphrase-file new")[..4 * MIB] == image[..4 * MIB]);
}
