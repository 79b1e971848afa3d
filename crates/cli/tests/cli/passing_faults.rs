//! Errors that pass, old copies of a store, blocks of another volume, and kills. None may lose data
//! or pass for tampering.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::{FileExt, symlink};

use serde_json::Value;

use crate::remote::{Nbdkit, URI};
use crate::rig::{CHEAP, MIB, PW, Rig, pattern};
use crate::server::Served;

const BLOCK: usize = 4096;
const IMAGE_BYTES: usize = 2 * MIB;
const FAULT_BYTES: usize = 2 * BLOCK;

/// A store at [`URI`] whose reads fail where a test says, though no byte of it is harmed.
struct Faulty {
    _server: Nbdkit,
    rig: Rig,
    image: Vec<u8>,
}

impl Faulty {
    /// With a full volume, and the place of some of its data in the store.
    fn with_data() -> (Self, Range<usize>) {
        let rig = Rig::new();
        File::create(rig.path("disk")).unwrap().set_len(24 << 20).unwrap();
        rig.write("faults", "");
        let plugin = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/faulty_store.sh");
        symlink(plugin, rig.path("plugin")).unwrap();
        let image = pattern(1, IMAGE_BYTES);
        rig.ok(&format!("create disk --size 2M --cipher chacha20 {PW} {CHEAP}"));
        rig.import("disk", &image);
        let start = a_block_of_data(&rig, "disk");
        (
            Self { _server: Nbdkit::start(&rig, "sh ./plugin"), rig, image },
            start..start + FAULT_BYTES,
        )
    }

    fn fail(&self, bytes: &Range<usize>) {
        self.rig.write("faults", format!("{} {}\n", bytes.start, bytes.end));
    }

    fn recover(&self) {
        self.rig.write("faults", "");
    }
}

/// Metadata comes in short runs, so the middle of a long run of used blocks is data.
fn a_block_of_data(rig: &Rig, store: &str) -> usize {
    let used: Vec<bool> = rig.read(store).chunks(BLOCK).map(|block| block != [0; BLOCK]).collect();
    (used.windows(128).rposition(|run| !run.contains(&false)).unwrap() + 64) * BLOCK
}

fn overwrite(rig: &Rig, store: &str, at: usize, bytes: &[u8]) {
    let file = File::options().write(true).open(rig.path(store)).unwrap();
    file.write_all_at(bytes, at as u64).unwrap();
}

fn copy(rig: &Rig, from: &str, to: &str) {
    fs::copy(rig.path(from), rig.path(to)).unwrap();
}

fn report(rig: &Rig, line: &str, code: i32) -> Value {
    serde_json::from_slice(&rig.fails(&format!("{line} --json"), code, "").stdout).unwrap()
}

fn of_regions(rig: &Rig, arguments: &str, field: &str) -> Vec<Value> {
    let status = rig.json(&format!("status {arguments}"));
    status["regions"].as_array().unwrap().iter().map(|region| region[field].clone()).collect()
}

/// The volume `a` with a complete mirror in `b`, and its data.
fn pair() -> (Rig, Vec<u8>) {
    let (rig, image) = (Rig::new(), pattern(1, IMAGE_BYTES));
    rig.ok(&format!("create a --size 2M {PW} {CHEAP}"));
    rig.import("a", &image);
    rig.ok(&format!("mirror add a --cipher chacha20 --store b --wait {PW}"));
    (rig, image)
}

#[test]
fn background_work_waits_for_an_error_to_pass() {
    for work in ["rekey", "switch --cipher salsa20", "mirror add --cipher salsa20 --store w"] {
        let (store, data) = Faulty::with_data();
        store.fail(&data);
        store.rig.fails(&format!("{work} {URI} --wait {PW}"), 1, "nothing was given up");
        store.recover();
        store.rig.ok(&format!("sweep {URI} --wait {PW}"));
        assert!(store.rig.export(URI) == store.image, "{work}");
    }
}

#[test]
fn a_served_volume_finishes_its_rekey_once_the_error_has_passed() {
    let (store, data) = Faulty::with_data();
    let server = Served::start(&store.rig, URI);
    store.fail(&data);
    store.rig.fails(&format!("rekey {URI} --wait {PW}"), 1, "nothing was given up");
    store.rig.fails(&format!("check {URI}"), 1, "may yet be whole");
    store.recover();
    store.rig.ok(&format!("sweep {URI} --wait"));
    assert!(server.read_all() == store.image);
}

#[test]
fn only_a_repair_gives_up_on_what_will_not_read() {
    let (store, data) = Faulty::with_data();
    store.fail(&data);
    let found = report(&store.rig, &format!("check {URI} {PW}"), 1);
    assert_eq!(found["unreadable_bytes"], FAULT_BYTES);
    let left = report(&store.rig, &format!("check {URI} --repair {PW}"), 4);
    assert_eq!(left["damaged"], found["damaged"]);
    store.recover();
    assert_eq!(report(&store.rig, &format!("check {URI} {PW}"), 4)["damaged"], found["damaged"]);
}

#[test]
fn an_export_skips_what_will_not_read_only_to_salvage() {
    let (store, data) = Faulty::with_data();
    let rig = &store.rig;
    store.fail(&data);
    rig.fails(&format!("export {URI} out {PW}"), 1, "nothing was given up");
    assert!(!rig.path("out").exists());
    rig.fails(&format!("export {URI} out --salvage {PW}"), 4, "Skipped: offset");
    let salvaged = rig.read("out");
    let wrong: Vec<_> = salvaged.iter().zip(&store.image).filter(|(got, was)| got != was).collect();
    assert!(wrong.len() == FAULT_BYTES && wrong.iter().all(|(got, _)| **got == 0));
    store.recover();
    assert!(rig.export(URI) == store.image);
}

#[test]
fn a_backup_skips_what_will_not_read_only_to_salvage() {
    let (store, data) = Faulty::with_data();
    let rig = &store.rig;
    store.fail(&data);
    rig.fails(&format!("backup {URI} bk {PW}"), 1, "nothing was given up");
    assert_eq!(rig.json(&format!("backup {URI} bk --salvage {PW}"))["lost_bytes"], FAULT_BYTES);
    rig.fails(&format!("backup {URI} bk {PW}"), 1, "nothing was given up");
    store.recover();
    assert_eq!(rig.json(&format!("backup {URI} bk {PW}"))["lost_bytes"], 0);
    rig.ok(&format!("restore bk back {PW}"));
    assert!(rig.export("back") == store.image);
}

#[test]
fn an_old_copy_of_a_store_is_stale_and_cannot_be_left_alone() {
    for (old, current, numbers) in [("b", "a", [1, 0]), ("a", "b", [0, 1])] {
        let (rig, mut image) = pair();
        copy(&rig, old, "old");
        image[..64 << 10].copy_from_slice(&pattern(2, 64 << 10));
        rig.import("a", &image[..64 << 10]);
        copy(&rig, "old", old);
        assert_eq!(of_regions(&rig, &format!("a {PW}"), "role")[numbers[0]], "stale");

        // The open of a drop starts to refill the old store, and may even finish.
        let line = format!("mirror drop a --region {} {PW}", numbers[1]);
        let left =
            if rig.command(&line).output().unwrap().status.success() { old } else { current };
        rig.import(left, &image[..BLOCK]);
        rig.ok(&format!("sweep {left} --wait {PW}"));
        assert!(rig.export(&format!("{old} --alone")) == image);
    }
}

#[test]
fn a_drop_notices_a_store_that_was_overwritten_while_served() {
    let (rig, image) = pair();
    copy(&rig, "b", "old");
    rig.import("a", &image[..BLOCK]);
    let server = Served::start(&rig, "a");
    copy(&rig, "old", "b");
    rig.fails("mirror drop a --region 0", 1, "no longer holds");
    assert!(server.read_all() == image);
}

#[test]
fn a_check_puts_damage_on_record_and_a_clean_one_takes_it_off() {
    let (rig, image) = pair();
    let on_record = || of_regions(&rig, &format!("a {PW}"), "damage_on_record");
    let at = a_block_of_data(&rig, "b");
    let whole = rig.read("b")[at..at + BLOCK].to_vec();
    overwrite(&rig, "b", at, &[7; BLOCK]);
    rig.fails(&format!("check a {PW}"), 4, "no data is lost yet");
    assert_eq!(on_record(), [false, true]);
    rig.fails(&format!("mirror drop a --region 0 {PW}"), 1, "known damage");

    overwrite(&rig, "b", at, &whole);
    rig.ok(&format!("check a {PW}"));
    assert_eq!(on_record(), [false, false]);
    rig.ok(&format!("mirror drop a --region 0 {PW}"));
    assert!(rig.export("b") == image);
}

#[test]
fn a_drop_that_leaves_known_damage_takes_a_repair_or_force() {
    for repairs in [true, false] {
        let (rig, image) = pair();
        overwrite(&rig, "a", a_block_of_data(&rig, "a"), &[7; BLOCK]);
        // A plain read finds it.
        assert!(rig.export("a") == image);
        rig.fails(&format!("mirror drop a --region 1 {PW}"), 1, "--force");
        if repairs {
            rig.ok(&format!("check a --repair {PW}"));
            rig.ok(&format!("mirror drop a --region 1 {PW}"));
            assert!(rig.export("a") == image);
        } else {
            rig.ok(&format!("mirror drop a --region 1 --force {PW}"));
            assert_eq!(report(&rig, &format!("check a {PW}"), 4)["damaged_bytes"], BLOCK);
        }
    }
}

#[test]
fn a_read_only_check_does_not_write_the_record_of_damage() {
    let (rig, _) = pair();
    overwrite(&rig, "b", a_block_of_data(&rig, "b"), &[7; BLOCK]);
    let before = ["a", "b"].map(|store| rig.read(store));
    rig.fails(&format!("check a --read-only {PW}"), 4, "will not remember");
    assert!(["a", "b"].map(|store| rig.read(store)) == before);
}

#[test]
fn blocks_of_another_volume_do_not_displace_the_header_or_the_root() {
    for (mib, newer) in [(0, "a"), (0, "b"), (1, "a"), (1, "b")] {
        let (rig, image) = (Rig::new(), pattern(1, IMAGE_BYTES));
        for (volume, data) in [("a", &image), ("b", &pattern(2, IMAGE_BYTES))] {
            rig.ok(&format!("create {volume} --size 2M {PW} {CHEAP}"));
            rig.import(volume, data);
        }
        rig.ok(&format!("key add {newer} --recovery {PW}"));
        overwrite(&rig, "a", mib * MIB, &rig.read("b")[mib * MIB..][..MIB]);
        assert!(rig.export("a") == image, "MiB {mib}, {newer} newer");
        rig.ok(&format!("check a --repair {PW}"));
        rig.ok(&format!("check a {PW}"));
        assert!(rig.export("a") == image);
    }
}

/// Kills `line` at each of its syncs in turn, and checks what that leaves through every store.
fn kill_at_each_sync(rig: &Rig, stores: &[&str], image: &[u8], line: &str) {
    rig.write("new", "another\n");
    let before: Vec<_> = stores.iter().map(|store| rig.read(store)).collect();
    for sync in 1.. {
        stores.iter().zip(&before).for_each(|(store, bytes)| rig.write(store, bytes));
        let killer = format!(
            "strace -f -o trace -e trace=fdatasync -e inject=fdatasync:signal=KILL:when={sync}"
        );
        let output = rig.wrapped(&killer, &format!("{line} {PW}")).output().unwrap();
        if output.status.success() {
            assert!(sync > 2, "{line} was hardly killed");
            return;
        }
        assert_eq!(output.status.code(), None, "{}", String::from_utf8_lossy(&output.stderr));
        for store in stores {
            let check =
                |secret: &str| rig.command(&format!("check {store} {secret}")).output().unwrap();
            let secret = [PW, "--passphrase-file new"].into_iter().rfind(|secret| {
                let output = check(secret);
                let problem = String::from_utf8_lossy(&output.stderr);
                let code = output.status.code();
                assert!(matches!(code, Some(0 | 3)), "{line}, sync {sync}, {store}: {problem}");
                code == Some(0)
            });
            assert!(rig.ok(&format!("export {store} - {}", secret.unwrap())).starts_with(image));
        }
    }
}

#[test]
fn a_kill_during_a_rekey_or_a_resize_is_no_damage() {
    for line in ["rekey a --wait", "resize a --size 3M"] {
        let (rig, image) = (Rig::new(), pattern(1, MIB));
        rig.ok(&format!("create a --size 1M {PW} {CHEAP}"));
        rig.import("a", &image);
        kill_at_each_sync(&rig, &["a"], &image, line);
    }
}

#[test]
fn a_kill_between_the_headers_of_two_stores_is_no_damage() {
    for line in ["rekey a", &format!("key change a --new-passphrase-file new {CHEAP}")] {
        let (rig, image) = pair();
        kill_at_each_sync(&rig, &["a", "b"], &image, line);
    }
}

#[test]
fn a_header_from_the_other_store_does_not_rename_this_one() {
    for (mib, from, to) in [(0, "b", "a"), (0, "a", "b"), (1, "b", "a")] {
        let (rig, image) = pair();
        overwrite(&rig, to, mib * MIB, &rig.read(from)[mib * MIB..][..MIB]);
        fs::remove_file(rig.path(from)).unwrap();
        rig.fails(&format!("sweep {to} --alone --wait {PW}"), 0, "now repaired");
        assert!(rig.export(&format!("{to} --alone")) == image);
    }
}

#[test]
fn a_check_fails_if_one_store_of_two_dies_during_it() {
    let (store, data) = Faulty::with_data();
    store.rig.ok(&format!("mirror add {URI} --cipher salsa20 --store w --wait {PW}"));
    store.rig.write("faults", format!("{} {} dies\n", data.start, data.end));
    store.rig.fails(&format!("check w {PW}"), 1, "the store gave errors");
}

#[test]
fn a_repair_owns_up_to_what_its_last_checkpoint_gives_up() {
    let (store, data) = Faulty::with_data();
    let (rig, repair) = (&store.rig, format!("check w --repair {PW}"));
    rig.ok(&format!("mirror add {URI} --cipher salsa20 --store w --wait {PW}"));
    overwrite(rig, "disk", data.start, &[7; BLOCK]);

    // A trial shows where in the journal the mended flake waits for the checkpoint.
    let before = ["disk", "w"].map(|store| rig.read(store));
    rig.ok(&repair);
    let after = rig.read("disk");
    let mended = &after[data.start..][..BLOCK];
    let waits_at = after.chunks(BLOCK).position(|block| block == mended).unwrap() * BLOCK;
    assert!(waits_at < data.start);
    overwrite(rig, "disk", 0, &before[0]);
    overwrite(rig, "w", 0, &before[1]);

    store.fail(&(waits_at..waits_at + BLOCK));
    assert_eq!(report(rig, &repair, 4)["bad_copies"], 1);
    store.recover();
    assert_eq!(rig.json(&repair)["mended_copies"], 1);
}

#[test]
fn an_import_does_not_take_an_unreadable_volume_for_one_without_files() {
    let (store, _) = Faulty::with_data();
    let (rig, before) = (&store.rig, store.rig.read("disk"));
    // A filesystem shows in the first block of either of the first two nuggets.
    let used: Vec<bool> = before.chunks(BLOCK).map(|block| block != [0; BLOCK]).collect();
    let first = used.windows(IMAGE_BYTES / BLOCK).rposition(|run| !run.contains(&false)).unwrap();
    store.fail(&(first * BLOCK..first * BLOCK + MIB));
    rig.write("image", pattern(2, BLOCK));
    rig.fails(&format!("import {URI} image {PW}"), 1, "--force");
    store.recover();
    assert!(rig.export("disk") == store.image);
    store.fail(&(first * BLOCK..first * BLOCK + MIB));
    rig.ok(&format!("import {URI} image --force {PW}"));
}

#[test]
fn a_kill_while_a_store_is_added_is_no_damage() {
    let (rig, image) = (Rig::new(), pattern(1, MIB));
    rig.ok(&format!("create a --size 1M {PW} {CHEAP}"));
    rig.import("a", &image);
    kill_at_each_sync(&rig, &["a"], &image, "mirror add a --cipher chacha20 --store b --force");
}
