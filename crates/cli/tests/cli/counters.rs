//! Rollback protection, with a counter in a file.

use std::fs;

use crate::rig::{CHEAP, PW, Rig, expect, pattern};
use crate::server::{Served, nbd_command};

/// A guarded volume `v`, and `old`, a copy from before its last import.
fn rolled_on() -> Rig {
    let rig = Rig::new();
    rig.ok(&format!("create v --size 1M --counter file:c {CHEAP} {PW}"));
    rig.import("v", &pattern(1, 1 << 20));
    fs::copy(rig.path("v"), rig.path("old")).unwrap();
    rig.import("v", &pattern(2, 1 << 20));
    rig
}

#[test]
fn an_old_copy_is_refused_until_it_is_accepted() {
    let rig = rolled_on();
    rig.fails(&format!("export old - {PW}"), 5, "behind its counter");
    rig.fails(&format!("status old {PW}"), 5, "flexcrypt counter accept");
    assert_eq!(rig.export("v"), pattern(2, 1 << 20));

    rig.ok(&format!("counter accept old {PW}"));
    assert_eq!(rig.export("old"), pattern(1, 1 << 20));
    rig.fails(&format!("check v {PW}"), 5, "rolled back");
}

#[test]
fn status_shows_the_counter_and_its_window() {
    let rig = rolled_on();
    let text = |volume| String::from_utf8(rig.ok(&format!("status {volume} {PW}"))).unwrap();
    let address = format!("file:{}", rig.path("c").canonicalize().unwrap().display());
    assert_eq!(rig.json(&format!("status v {PW}"))["counter"]["address"], address);
    assert!(text("v").contains("every flush is protected"));

    rig.ok(&format!("counter attach v --counter file:./c --counter-interval 90 {PW}"));
    assert_eq!(rig.json(&format!("status v {PW}"))["counter"]["interval_seconds"], 90);
    assert!(text("v").contains("last 90 s"));

    rig.ok(&format!("counter detach v {PW}"));
    assert!(rig.json(&format!("status v {PW}"))["counter"].is_null());
    assert!(text("v").contains("off;") && !rig.path("c").exists());
    rig.fails(&format!("check old {PW}"), 5, "blank");
    rig.fails(&format!("counter accept v {PW}"), 2, "nothing to accept");
}

#[test]
fn naming_the_counter_refuses_a_copy_without_it() {
    let rig = Rig::new();
    rig.ok(&format!("create v --size 1M {CHEAP} {PW}"));
    fs::copy(rig.path("v"), rig.path("before")).unwrap();
    rig.ok(&format!("counter attach v --counter file:c {PW}"));
    rig.ok(&format!("check v --counter file:c {PW}"));
    rig.fails(&format!("check before --counter file:c {PW}"), 5, "has no counter");
    rig.fails(&format!("check v --counter file:d {PW}"), 5, "and not");
}

#[test]
fn a_counter_in_use_and_other_files_are_not_overwritten() {
    let rig = rolled_on();
    let create = |extra: &str| format!("create w --size 1M {CHEAP} {PW} --counter {extra}");
    rig.fails(&create("file:c"), 1, "guards another volume");
    rig.fails(&create("file:old --force"), 1, "no counter file");
    rig.fails(&create("file:w"), 1, "no counter file");
    rig.fails(&create("file:nowhere/c"), 1, "cannot find the counter");
    rig.fails(&create("exec:true"), 2, "file:PATH");
    assert!(!rig.path("w").exists());

    rig.ok(&create("file:c --force"));
    rig.fails(&format!("counter accept v {PW}"), 5, "now guards another volume");
    rig.ok(&format!("counter attach v --counter file:d --force {PW}"));
    assert_eq!(rig.export("v"), pattern(2, 1 << 20));
    rig.ok(&format!("check w {PW}"));
}

#[test]
fn a_counter_that_is_gone_can_be_detached() {
    let rig = Rig::new();
    fs::create_dir(rig.path("disk")).unwrap();
    rig.ok(&format!("create v --size 1M --counter file:disk/c {CHEAP} {PW}"));
    fs::remove_dir_all(rig.path("disk")).unwrap();
    rig.fails(&format!("check v {PW}"), 1, "counter detach --force");
    rig.ok(&format!("counter detach v --force {PW}"));
    rig.ok(&format!("check v {PW}"));
}

#[test]
fn a_volume_without_the_counter_is_refused_before_it_is_mended() {
    let rig = Rig::with_volume();
    let mut store = rig.read("v");
    store[100] ^= 1;
    rig.write("v", &store);
    rig.fails(&format!("check v --repair --counter file:c {PW}"), 5, "no counter");
    assert!(rig.read("v") == store);
}

#[test]
fn an_old_copy_can_be_read_without_touching_the_counter() {
    let rig = rolled_on();
    let before = (rig.read("c"), rig.read("old"));
    for line in ["status old", "check old", "backup old b", "export old out"] {
        rig.fails(&format!("{line} {PW}"), 5, "--read-only --accept-rollback");
        rig.ok(&format!("{line} --read-only --accept-rollback {PW}"));
        rig.ok(&format!("{line} --accept-rollback {PW}"));
    }
    assert!(rig.read("out") == pattern(1, 1 << 20));
    rig.fails(&format!("check old --repair --accept-rollback {PW}"), 2, "--force");
    expect(nbd_command(&rig, "old --accept-rollback").output().unwrap(), 2, "--read-only");

    let server = Served::start(&rig, "old --read-only --accept-rollback");
    assert!(server.read_all() == pattern(1, 1 << 20));
    rig.fails(&format!("counter accept old {PW}"), 6, "read-only");
    server.stop();
    assert!((rig.read("c"), rig.read("old")) == before);
}

#[test]
fn the_counter_is_not_taken_from_a_copy_that_is_open() {
    let rig = rolled_on();
    let server = Served::start(&rig, "v");
    fs::copy(rig.path("v"), rig.path("twin")).unwrap();
    for line in [
        "counter accept old",
        "check old --repair --force --accept-rollback",
        "counter attach old --counter file:c --force",
        "counter attach twin --counter file:d",
        "counter detach twin",
        "erase twin --yes",
        "create w --size 1M --counter file:c --force",
    ] {
        rig.fails(&format!("{line} {PW}"), 6, "open on this machine");
    }
    rig.ok(&format!("counter detach twin --force {PW}"));
    server.write(b"still alive");

    // The seat follows the counter.
    rig.ok(&format!("counter attach v --counter file:d {PW}"));
    rig.fails(&format!("counter attach old --counter file:d --force {PW}"), 6, "is open");
    rig.ok(&format!("counter accept old {PW}"));
    server.write(b"and still");
    server.stop();
}

#[test]
fn a_copy_of_the_counter_file_becomes_the_counter() {
    let rig = rolled_on();
    let server = Served::start(&rig, "v");
    fs::rename(rig.path("c"), rig.path("d")).unwrap();
    rig.ok(&format!("counter attach v --counter file:d --force {PW}"));
    server.write(b"more");
    server.stop();
    rig.ok(&format!("check v --counter file:d {PW}"));
}
