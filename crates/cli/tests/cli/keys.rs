//! `key`, `rekey` and `erase`.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::{Value, json};

use crate::rig::{CHEAP, MIB, PW, Rig, expect, pattern};
use crate::server::{Served, closed_and_served, nbd_command};
use crate::wait::wait_for_exit;

/// Where the two headers are. Each has its root right behind it.
const HEADERS_AT: [usize; 2] = [0, 272 * 4096];
const HEADER_AND_ROOT_BYTES: usize = 16 * 4096;

fn slots(rig: &Rig) -> Value {
    let list = rig.json("key list v");
    list.as_array().unwrap().iter().map(|slot| slot["slot"].clone()).collect()
}

/// Adds the passphrase `name`, in a file of that name.
fn add(rig: &Rig, name: &str) {
    rig.write(name, name);
    rig.ok(&format!("key add v {PW} --new-passphrase-file {name} {CHEAP}"));
}

fn opens(rig: &Rig, file: &str) -> bool {
    let output = rig.command(&format!("status v --passphrase-file {file}")).output().unwrap();
    output.status.success() || expect(output, 3, "wrong").status.success()
}

#[test]
fn slots_are_added_changed_and_removed() {
    closed_and_served(|rig, _| {
        add(rig, "one");
        rig.write("key", pattern(3, 5000));
        let add_key = format!("key add v {PW} --new-key-file key {CHEAP}");
        rig.fails(&format!("{add_key} --slot 1"), 2, "is in use");
        rig.fails(&format!("{add_key} --slot 16"), 2, "16");
        assert_eq!(rig.text(&format!("{add_key} --slot 15")), "Added key slot 15\n");
        let list = rig.json("key list v --key-file key");
        assert_eq!(json!([list[2]["kind"], list[2]["opens"]]), json!(["key-file", true]));
        assert_eq!(list[0]["opens"], false);

        // A secret that is in two slots leaves both.
        add(rig, "one");
        rig.write("two", "two");
        rig.ok(&format!("key change v --passphrase-file one --new-passphrase-file two {CHEAP}"));
        assert!(!opens(rig, "one") && opens(rig, "two"));
        assert_eq!(slots(rig), json!([0, 1, 15]));

        for line in ["key remove v --slot 1", "key add v --recovery", "rekey v", "erase v --yes"] {
            rig.fails(line, 2, "no terminal");
            rig.fails(&format!("{line} --passphrase-file one"), 3, "wrong passphrase");
        }
        rig.fails("key add v --passphrase-file - --new-key-file -", 2, "only one secret");
        rig.fails(&format!("key add v {PW} --new-key-file v"), 2, "its own key");
        rig.fails(&format!("key remove v --slot 7 {PW}"), 2, "is empty");
        rig.ok("key remove v --passphrase-file two");
        rig.ok(&format!("key remove v --slot 15 {PW}"));
        rig.fails(&format!("key remove v {PW}"), 1, "--force");
        assert_eq!(slots(rig), json!([0]));
    });
}

#[test]
fn the_slots_fill_up_and_the_last_goes_by_force() {
    let rig = Rig::with_volume();
    let server = Served::start(&rig, "v");
    let again = format!("key add v {PW} --new-passphrase-file pw {CHEAP}");
    (1..16).for_each(|_| drop(rig.ok(&again)));
    rig.fails(&again, 2, "every key slot is in use");
    rig.fails(&format!("key remove v {PW}"), 1, "--force");
    rig.fails(&format!("key remove v --force {PW}"), 0, "never opens again");
    server.stop();
    assert!(!opens(&rig, "pw"));
}

#[test]
fn a_recovery_key_forgives_its_typist_and_resets_a_passphrase() {
    closed_and_served(|rig, _| {
        let mut unprintable = rig.command(&format!("key add v --recovery {PW}"));
        let full = File::options().write(true).open("/dev/full").unwrap();
        expect(unprintable.stdout(full).output().unwrap(), 1, "none was added");
        assert_eq!(slots(rig), json!([0]));

        let key = rig.text(&format!("key add v --recovery {PW}"));
        assert_eq!(rig.json("key list v")[1]["kind"], "recovery-key");
        for typed in [key.replace('-', ""), format!(" {}", key.to_lowercase().replace('-', "  "))] {
            rig.write("typed", typed);
            assert!(opens(rig, "typed"));
        }
        let mut slip = key.clone().into_bytes();
        slip[13] = if slip[13] == b'7' { b'8' } else { b'7' };
        rig.write("slip", slip);
        rig.fails("status v --passphrase-file slip", 3, "typo in group 3");
        rig.write("slip", &key[1..]);
        rig.fails("status v --passphrase-file slip", 3, "has 39");

        let reset =
            format!("key change v --passphrase-file typed --new-passphrase-file pw {CHEAP}");
        rig.fails(&reset, 2, "--slot");
        rig.ok(&format!("{reset} --slot 0"));
        rig.ok(&format!("rekey v --wait {PW} --keep-passphrase-file typed"));
        assert!(opens(rig, "typed"));
    });
}

#[test]
fn a_slot_too_large_for_the_machine_stops_neither_a_cheap_one_nor_the_server() {
    let (rig, image) = Rig::with_data();
    rig.write("dear", "dear");
    let dear = "--new-passphrase-file dear --kdf-time 0 --kdf-memory 160M";
    rig.ok(&format!("key change v {PW} {dear}"));
    // Of another kind than the passphrase that opens it, so that the large slot is tried first.
    rig.write("key", "open sesame");
    rig.ok(&format!("key add v --passphrase-file dear --new-key-file key {CHEAP}"));
    let limit = 128 << 20;
    let limited = |line| rig.wrapped(&format!("prlimit --data={limit}"), line).output().unwrap();
    expect(limited("check v --passphrase-file pw"), 0, "");
    expect(limited("check v --passphrase-file dear"), 1, "needs 160 MiB");

    let server = Served::start(&rig, "v");
    let limit = Rlimit { current: Some(limit), maximum: Some(limit) };
    prlimit(Some(Pid::from_child(&server.child)), Resource::Data, limit).unwrap();
    rig.fails("key list v --passphrase-file dear", 1, "needs 160 MiB");
    rig.fails(&format!("key add v {PW} {dear}"), 1, "needs 160 MiB");
    rig.fails(&format!("rekey v {PW} --keep-passphrase-file dear --force"), 1, "needs 160 MiB");
    assert_eq!(slots(&rig), json!([0, 1]));
    assert_eq!(rig.json("check v")["clean"], true);
    server.stop();
    assert!(rig.export("v") == image);
}

#[test]
fn a_rekey_drops_slots_only_by_force() {
    closed_and_served(|rig, _| {
        add(rig, "one");
        add(rig, "two");
        rig.write("bad", "bad");
        let rekey = format!("rekey v --wait {PW} --keep-passphrase-file one");
        rig.fails(&rekey, 1, "lacks those of: 2;");
        rig.fails(&format!("{rekey} --keep-passphrase-file bad --force"), 3, "secret 3 of 3");
        rig.ok(&format!("{rekey} --keep-key-file two --keep-passphrase-file pw"));
        assert_eq!(slots(rig), json!([0, 1, 2]));
        assert!(rig.text(&format!("{rekey} --force")).contains("Dropped key slot 2"));
        assert!(opens(rig, "one") && !opens(rig, "two"));
    });
}

#[test]
fn a_rekey_serves_writes_survives_a_kill_and_is_joined() {
    let (rig, mut image) = Rig::with_data();
    let server = Served::start(&rig, "v");
    rig.ok(&format!("rekey v --rate 128K {PW}"));
    image[..MIB].copy_from_slice(&pattern(9, MIB));
    server.write(&image[..MIB]);
    drop(server);
    assert_eq!(rig.json(&format!("status v {PW}"))["sweep"]["tasks"], json!(["rekey"]));

    let server = Served::start(&rig, "v --sweep-rate 128K");
    add(&rig, "one");
    rig.ok("resize v --size 9M");
    image.resize(9 * MIB, 0);
    assert!(rig.text(&format!("rekey v {PW}")).contains("under way already"));
    rig.fails(&format!("rekey v --force {PW}"), 6, "earlier rekey");
    rig.ok("key remove v --passphrase-file one");
    rig.fails(&format!("rekey v {PW}"), 6, "earlier rekey");
    rig.ok("sweep v --wait --rate unlimited");
    assert!(rig.text(&format!("rekey v --wait {PW}")).starts_with("Rekeyed"));
    assert!(server.read_all() == image);
}

#[test]
fn a_saved_header_and_its_removed_passphrase_open_nothing_after_a_rekey() {
    let (rig, image) = Rig::with_data();
    add(&rig, "old");
    let saved = rig.read("v");
    let export_with_saved = |length_bytes: usize, message| {
        fs::copy(rig.path("v"), rig.path("copy")).unwrap();
        let copy = File::options().write(true).open(rig.path("copy")).unwrap();
        for at in HEADERS_AT {
            copy.write_all_at(&saved[at..][..length_bytes], at as u64).unwrap();
        }
        let output = rig.fails("export copy - --passphrase-file old", 4, message);
        assert!(output.stdout.is_empty());
    };
    rig.ok("key remove v --passphrase-file old");
    // So far the old header's key decrypts the root, and only the program's check refuses it.
    export_with_saved(4096, "header is older");
    rig.ok(&format!("rekey v --wait {PW}"));
    export_with_saved(4096, "metadata are damaged");
    export_with_saved(HEADER_AND_ROOT_BYTES, "");
    assert!(rig.export("v") == image);
}

#[test]
fn erasing_leaves_no_key_in_either_store_and_ends_the_server() {
    for is_served in [false, true] {
        let (rig, _) = Rig::with_data();
        rig.ok(&format!("mirror add v --cipher chacha8 --store w --wait {PW}"));
        rig.ok(&format!("counter attach v --counter file:c {PW}"));
        let server = is_served.then(|| Served::start(&rig, "v"));
        rig.fails(&format!("erase v {PW}"), 2, "--yes");
        assert!(rig.text(&format!("erase w --yes {PW}")).contains(" and "));
        if let Some(mut server) = server {
            wait_for_exit(rustix::process::Pid::from_child(&server.child));
            assert!(server.child.wait().unwrap().success() && !rig.path("disk.sock").exists());
        }
        for name in ["v", "w"] {
            let store = rig.read(name);
            for at in HEADERS_AT {
                assert!(store[at..][..HEADER_AND_ROOT_BYTES].iter().all(|&byte| byte == 0));
            }
            rig.fails(&format!("check {name} --alone {PW}"), 7, "not a FlexCrypt volume");
        }
        assert!(!rig.path("c").exists());
    }
}

#[test]
fn a_server_that_runs_a_command_serves_it_nothing_after_an_erase() {
    let rig = Rig::with_volume();
    let script = format!("\"$FLEXCRYPT\" erase v --yes {PW} && ! nbdinfo \"$uri\"");
    let mut server = nbd_command(&rig, "v");
    server.args(["--run", &script]).env("FLEXCRYPT", crate::rig::BINARY);
    expect(server.output().unwrap(), 0, "so the server stops");
}

#[test]
fn a_truncated_volume_can_be_erased() {
    let rig = Rig::with_volume();
    let store = rig.read("v");
    rig.write("v", &store[..store.len() - 4096]);
    rig.fails(&format!("erase v --yes {PW}"), 4, "truncated");
    rig.ok(&format!("erase v --yes --force {PW}"));
    rig.fails("status v", 7, "");
}

#[test]
fn erasing_does_without_a_lost_counter_and_names_an_absent_store() {
    let rig = Rig::with_volume();
    rig.ok(&format!("mirror add v --cipher chacha8 --store w --wait {PW}"));
    rig.ok(&format!("counter attach v --counter file:c {PW}"));
    fs::remove_file(rig.path("c")).unwrap();
    rig.fails(&format!("erase v --yes --alone --force {PW}"), 1, "may still have its keys");
    rig.fails("status v", 7, "");
    rig.command(&format!("erase w --yes --alone --force {PW}")).output().unwrap();
    rig.fails("status w", 7, "");
}
