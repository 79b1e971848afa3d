//! `create`: what it makes, and what it refuses to destroy.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};

use crate::rig::{CHEAP, MIB, PW, Rig, expect, pattern};

#[test]
fn a_terabyte_volume_is_sparse_and_private() {
    let rig = Rig::new();
    rig.ok(&format!("create v --size 1T {PW} {CHEAP}"));
    assert_eq!(rig.json(&format!("status v {PW}"))["size"], 1u64 << 40);
    assert!(rig.allocated_bytes("v") <= 128 * MIB, "{}", rig.allocated_bytes("v"));
    assert_eq!(fs::metadata(rig.path("v")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn choices_reach_the_volume() {
    let rig = Rig::new();
    let choices = "--cipher chacha20 --nugget-size 64k --expansion --no-expansion";
    rig.ok(&format!("create v --size 2MiB {choices} {PW} {CHEAP}"));
    let status = rig.json(&format!("status v {PW}"));
    assert_eq!(status["cipher"], "chacha20");
    assert_eq!(status["nugget_size"], 65536);
    assert_eq!(status["expansion"], false);
    assert_eq!(status["key_slots"][0]["memory_bytes"], 65536);
}

#[test]
fn data_anywhere_in_a_file_needs_force() {
    let rig = Rig::new();
    let file = File::create(rig.path("v")).unwrap();
    file.write_all_at(b"precious", 33 << 20).unwrap();
    file.set_len(70 << 20).unwrap();
    let before = rig.read("v");
    rig.fails("create v --size 1M", 1, "--force");
    assert!(rig.read("v") == before);
    rig.ok(&format!("create v --size 1M --force {PW} {CHEAP}"));
    assert!(!rig.read("v").windows(8).any(|bytes| bytes == b"precious"));
    assert!(rig.export("v") == vec![0; MIB]);
}

#[test]
fn a_blank_file_gives_all_that_fits() {
    let rig = Rig::new();
    File::create(rig.path("v")).unwrap().set_len(200 << 20).unwrap();
    rig.ok(&format!("create v {PW} {CHEAP}"));
    assert!(rig.json("status v")["size"].as_u64().unwrap() > 150 << 20);
    assert_eq!(fs::metadata(rig.path("v")).unwrap().len(), 200 << 20);
}

#[test]
fn a_mistake_is_found_before_the_prompt_and_costs_nothing_even_with_force() {
    let rig = Rig::with_volume();
    rig.import("v", &pattern(1, MIB));
    let before = rig.read("v");
    for mistake in [
        "--size 0",
        "--size 1000",
        "--size 16777215T",
        "--size 1M --cipher rot13",
        "--size 1M --nugget-size 48K",
        "--size 1M --nugget-size 4G",
        "--size 1M --kdf-memory 65536",
        "--size 1M --kdf-memory 5G",
    ] {
        for volume in ["v", "new"] {
            let output = rig.fails(&format!("create {volume} --force {mistake}"), 2, "");
            assert!(!String::from_utf8_lossy(&output.stderr).contains("terminal"), "{mistake}");
        }
    }
    rig.fails("create v --force --size 1M --key-file missing", 1, "missing");
    rig.fails("create new", 2, "--size");
    rig.fails("create no/such/folder --size 1M", 1, "No such file");
    assert!(rig.read("v") == before);
    assert!(!rig.path("new").exists());
}

#[test]
fn a_size_that_the_filesystem_refuses_leaves_things_as_they_were() {
    let rig = Rig::new();
    rig.write("old", "precious");
    for volume in ["old", "new"] {
        let line = format!("create {volume} --size 1G --force {PW} {CHEAP}");
        expect(rig.wrapped("prlimit --fsize=1000000", &line).output().unwrap(), 1, "too large");
    }
    assert_eq!(rig.read("old"), b"precious");
    assert!(!rig.path("new").exists());
}
