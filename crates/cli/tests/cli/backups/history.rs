//! Folders with a history: keeping, pruning, damage, and reading a version in place.

use std::fs;
use std::io::Read;
use std::process::Command;

use serde_json::Value;

use super::{files_under, restored, rsync};
use crate::rig::{CHEAP, MIB, PW, Rig, expect, pattern};
use crate::server::Served;

fn roots(rig: &Rig) -> Vec<String> {
    let root = |version: &Value| version["root"].as_str().unwrap().to_owned();
    rig.json("backups b").as_array().unwrap().iter().map(root).collect()
}

fn stored_bytes(rig: &Rig) -> usize {
    files_under(&rig.path("b")).iter().map(|file| file.metadata().unwrap().len() as usize).sum()
}

#[test]
fn a_folder_is_upgraded_in_place_remembers_its_rule_and_forgets_on_request() {
    let (rig, mut image) = Rig::with_data();
    let mut images = Vec::new();
    for (round, keep) in (2..).zip(["", "", "--keep 3", "", ""]) {
        image[..MIB].copy_from_slice(&pattern(round, MIB));
        rig.import("v", &image[..MIB]);
        rig.ok(&format!("backup v b {keep} {PW}"));
        images.push(image.clone());
        assert_eq!(roots(&rig).len(), [1, 1, 2, 3, 3][images.len() - 1]);
        assert_eq!(rig.path("b/chunks").exists(), images.len() < 5);
        for (root, due) in roots(&rig).iter().rev().zip(images.iter().rev()) {
            assert!(rig.export(&format!("b --root {root}")) == *due);
            assert!(restored(&rig, &format!("b --root {root}")) == *due);
        }
        assert!(rig.export("b") == image);
    }
    assert!(stored_bytes(&rig) < 10 * MIB + MIB / 4);
    let [oldest, middle, newest] = &roots(&rig)[..] else { panic!() };
    rig.ok(&format!("backups b --forget {newest}"));
    rig.fails(&format!("backups b --forget {newest}"), 2, "no version");
    rig.fails(&format!("restore b x --root {newest} {PW}"), 4, "pruned");
    assert!(roots(&rig) == [&**oldest, middle] && restored(&rig, "b") == images[3]);
    assert!(stored_bytes(&rig) < 9 * MIB + MIB / 4);

    rig.fails(&format!("backup v b --keep 0 {PW}"), 2, "from 1");
    rig.fails(&format!("export v out --root {oldest} {PW}"), 2, "--root");
    rig.fails(&format!("mount b m --create 1G {PW}"), 2, "--create");
    rig.fails(&format!("check b {PW}"), 7, "restore one first");
}

#[test]
fn each_version_opens_with_the_secrets_of_its_time_and_moves_no_counter() {
    let rig = Rig::new();
    rig.ok(&format!("create v --size 1M --counter file:counter {PW} {CHEAP}"));
    rig.import("v", &pattern(1, MIB));
    rig.ok(&format!("backup v b --keep all {PW}"));
    rig.write("pw2", "another\n");
    rig.ok(&format!("key change v --new-passphrase-file pw2 {PW} {CHEAP}"));
    rig.ok("rekey v --wait --passphrase-file pw2");
    rig.ok("backup v b --passphrase-file pw2");
    let counter = rig.read("counter");
    assert!(rig.export(&format!("b --root {}", roots(&rig)[0])) == pattern(1, MIB));
    rig.fails(&format!("export b - {PW}"), 3, "");
    let served = Served::start(&rig, &format!("b --root {}", roots(&rig)[0]));
    assert!(served.read_all() == pattern(1, MIB) && rig.read("counter") == counter);
    assert_eq!(rig.json("status b")["root"], roots(&rig)[1]);
}

#[test]
fn a_reader_of_a_pruned_version_is_told_so() {
    let rig = Rig::new();
    rig.ok(&format!("create v --size 40M {PW} {CHEAP}"));
    rig.import("v", &pattern(1, 40 * MIB));
    rig.ok(&format!("backup v b --keep 1 {PW}"));
    let mut reader = rig.command(&format!("export b - {PW}")).spawn().unwrap();
    reader.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    rig.import("v", &pattern(2, 40 * MIB));
    rig.ok(&format!("backup v b {PW}"));
    expect(reader.wait_with_output().unwrap(), 1, "has been pruned");
}

#[test]
fn whatever_is_changed_dropped_or_swapped_is_an_error_and_the_next_backup_is_whole() {
    let rig = Rig::new();
    rig.ok(&format!("create v --size 64K {PW} {CHEAP}"));
    for (seed, length) in [(1, 64 << 10), (2, 8192), (3, 4096)] {
        rig.import("v", &pattern(seed, length));
        rig.ok(&format!("backup v whole --keep 1 {PW}"));
    }
    let (image, files) = (rig.export("v"), files_under(&rig.path("whole")));
    for (file, next) in files
        .iter()
        .zip(files.iter().cycle().skip(1))
        .filter(|it| !it.0.ends_with("flexcrypt-backup"))
    {
        let (bytes, name) =
            (fs::read(file).unwrap(), file.strip_prefix(rig.path("whole")).unwrap());
        let flipped = |at: usize| Some([&bytes[..at], &[!bytes[at]], &bytes[at + 1..]].concat());
        let cut = Some(bytes[..bytes.len() - 1].into());
        for harmed in
            [None, cut, flipped(bytes.len() / 2), flipped(bytes.len() - 1), fs::read(next).ok()]
        {
            let _ = fs::remove_dir_all(rig.path("b"));
            rsync(&rig, "whole/", "b");
            let path = rig.path("b").join(name);
            harmed.map_or_else(|| fs::remove_file(&path), |it| fs::write(&path, it)).unwrap();
            rig.fails("verify-backup b", 4, "");
            let output = rig.command(&format!("export b - {PW}")).output().unwrap();
            assert!(output.status.code() == Some(4) || output.stdout == image, "{name:?}");
            rig.ok(&format!("backup v b --recheck {PW}"));
            rig.ok("verify-backup b");
            assert!(rig.export("b") == image);
        }
    }
}

#[test]
fn an_old_list_of_versions_loses_none_and_an_old_volume_prunes_none() {
    let (rig, _) = Rig::with_data();
    rig.ok(&format!("backup v b --keep 5 {PW}"));
    let (list, old_volume) = (rig.read("b/manifest"), rig.read("v"));
    rig.import("v", &pattern(2, MIB));
    rig.ok(&format!("backup v b {PW}"));
    let known = roots(&rig);
    rig.write("b/manifest", list);
    rig.fails(&format!("backup v b {PW}"), 0, "made anew");
    assert_eq!(roots(&rig)[..2], known);
    rig.ok(&format!("verify-backup b --root {}", known[1]));

    rig.write("old", old_volume);
    rig.fails(&format!("backup old b --keep 1 {PW}"), 1, "--replace-newer");
    rig.ok(&format!("create other --size 1M {PW} {CHEAP}"));
    rig.fails(&format!("backup other b --keep 1 {PW}"), 1, "another volume");
    assert_eq!(roots(&rig).len(), 3);
}

#[test]
fn a_damaged_or_impossible_newest_version_lets_nothing_be_pruned() {
    let (rig, _) = Rig::with_data();
    let old_volume = rig.read("v");
    for seed in [2, 3] {
        rig.import("v", &pattern(seed, MIB));
        rig.ok(&format!("backup v b --keep 5 {PW}"));
    }
    let known = roots(&rig);
    let newest = files_under(&rig.path("b/versions")).into_iter().max().unwrap();
    fs::write(newest, "damaged").unwrap();
    rig.write("old", old_volume);
    rig.fails(&format!("backup old b --keep 1 {PW}"), 1, "--replace-newer");

    rig.write(&format!("b/versions/fffffffffffe-{}", known[0]), "no version follows this one");
    rig.fails(&format!("backup v b --keep 1 {PW}"), 4, "impossible number");
    assert_eq!(roots(&rig), known);
    rig.ok(&format!("verify-backup b --root {}", known[0]));
}

#[test]
fn lost_data_is_reported_in_either_format_and_never_prunes_the_good_copy() {
    let rig = Rig::with_volume();
    let (empty, image) = (rig.read("v"), pattern(1, 8 * MIB));
    rig.import("v", &image);
    rig.ok(&format!("backup v b --keep 1 {PW}"));
    rig.damage_data("v", &empty);
    rig.fails(&format!("check v --repair {PW}"), 4, "");
    for folder in ["b", "b", "single"] {
        rig.fails(&format!("backup v {folder} {PW}"), 0, "4 KiB of the volume was unreadable");
        assert_eq!(rig.json(&format!("verify-backup {folder}"))["lost_bytes"], 4096);
        assert_eq!(
            rig.json(&format!("backups {folder}")).as_array().unwrap().last().unwrap()["lost_bytes"],
            4096
        );
        for command in ["backups", "verify-backup"] {
            let text = rig.text(&format!("{command} {folder}"));
            assert!(
                text.contains("DAMAGED") && text.contains("4 KiB") && !text.contains("No damage")
            );
        }
        rig.fails(&format!("export {folder} out --salvage {PW}"), 4, "4 KiB of damaged data");
        rig.fails(&format!("restore {folder} r --force {PW}"), 0, "4 KiB");
    }
    assert!(roots(&rig).len() == 3 && rig.export(&format!("b --root {}", roots(&rig)[0])) == image);
    rig.ok(&format!("backup v b --force {PW}"));
    assert_eq!(roots(&rig).len(), 1);
}

#[test]
fn an_upgrade_or_a_pruning_run_that_ends_at_any_step_leaves_a_whole_backup() {
    for first in ["", "--keep 1"] {
        let (rig, old, new) = (Rig::new(), pattern(1, 64 << 10), pattern(2, 64 << 10));
        rig.ok(&format!("create v --size 64K {PW} {CHEAP}"));
        rig.import("v", &old);
        rig.ok(&format!("backup v first {first} {PW}"));
        rig.import("v", &new);
        for (call, fault) in
            [("/^rename", "signal=KILL"), ("/^unlink", "signal=KILL"), ("fsync", "error=ENOSPC")]
        {
            for step in 1.. {
                let _ = fs::remove_dir_all(rig.path("b"));
                rsync(&rig, "first/", "b");
                let strace = format!(
                    "strace -f -o trace -e trace={call} -e inject={call}:{fault}:when={step}"
                );
                let output =
                    rig.wrapped(&strace, &format!("backup v b --keep 1 {PW}")).output().unwrap();
                let found = rig.export("b");
                assert!(found == new || found == old && !output.status.success(), "{call} {step}");
                rig.ok(&format!("backup v b --keep 1 {PW}"));
                assert!(rig.export("b") == new && stored_bytes(&rig) < 90 << 10, "{call} {step}");
                let trace = String::from_utf8_lossy(&rig.read("trace")).into_owned();
                if !trace.contains("INJECTED") && !trace.contains("SIGKILL") {
                    assert!(step > 3);
                    break;
                }
            }
        }
    }
}

#[test]
fn a_backup_waits_until_weak_data_is_converted() {
    for keep in ["", "--keep 2"] {
        let (rig, _) = Rig::with_data();
        let server = Served::start(&rig, "v");
        rig.ok("switch v --cipher chacha8");
        server.write(&pattern(2, MIB));
        rig.fails(&format!("backup v b --min-rounds 1 {keep}"), 1, "chacha8");
        let mut waiting =
            rig.command(&format!("backup v b --min-rounds 1 --wait {keep}")).spawn().unwrap();
        let mut said = [0; 26];
        waiting.stderr.as_mut().unwrap().read_exact(&mut said).unwrap();
        assert!(String::from_utf8_lossy(&said).contains("pauses"));
        rig.fails("verify-backup b", 7, "");
        rig.ok("switch v --cipher chacha20 --converge");
        expect(waiting.wait_with_output().unwrap(), 0, "");
        assert!(restored(&rig, "b") == server.read_all());
        assert_eq!(rig.json(&format!("status b {PW}"))["bytes_by_cipher"]["chacha20"], 8 * MIB);

        // A closed volume does the work that it has pending.
        server.stop();
        rig.ok(&format!("switch v --cipher chacha8 --wait {PW}"));
        rig.fails(&format!("backup v b --min-rounds 1 --wait {PW}"), 1, "chacha8");
        rig.ok(&format!("switch v --cipher chacha20 --converge {PW}"));
        rig.ok(&format!("backup v b --min-rounds 1 --wait {PW}"));
    }
}

#[test]
fn the_independent_reader_and_this_release_read_the_frozen_repository() {
    let rig = crate::frozen::unpack("repository");
    assert_eq!(roots(&rig).len(), 3);
    for (root, plain) in roots(&rig).iter().zip(["plain-1", "plain-2", "plain-3"]).skip(1) {
        let mut reader = Command::new("/usr/bin/python3");
        reader.args([
            "-B",
            concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/reader"),
            "b",
            "read",
        ]);
        reader.args(["--passphrase-file", "pw", "--root", root]).current_dir(rig.path(""));
        expect(reader.output().unwrap(), 0, "");
        assert!(rig.read("read") == rig.read(plain));
    }
    for (root, plain) in roots(&rig).iter().zip(["plain-1", "plain-2", "plain-3"]) {
        assert!(restored(&rig, &format!("b --root {root}")) == rig.read(plain));
    }
    assert!(rig.json(&format!("backup v b {PW}"))["copied_chunks"] == 0);
}
