//! Two ways to one store that share no lock, as two machines have: the file `disk`, and nbdkit on it.

use std::fs::File;

use rustix::process::Signal;

use crate::remote::{Nbdkit, URI};
use crate::rig::{CHEAP, MIB, PW, Rig, expect, pattern};
use crate::server::{Served, signal};

fn shared() -> (Rig, Nbdkit) {
    let rig = Rig::new();
    File::create(rig.path("disk")).unwrap().set_len(64 << 20).unwrap();
    let store = Nbdkit::start(&rig, "file disk");
    rig.ok(&format!("create {URI} --size 8M {PW} {CHEAP}"));
    rig.write("image", pattern(2, MIB));
    (rig, store)
}

#[test]
fn a_second_writer_is_refused_and_told_of_the_first() {
    let (rig, _store) = shared();
    let server = Served::start(&rig, &format!("{URI} --multi-host"));
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let first = format!("in use by the host {} (process {})", host.trim(), server.child.id());
    for command in
        ["import disk image", "import disk image --take-over", "create disk --size 1M --force"]
    {
        rig.fails(&format!("{command} {PW}"), 6, &first);
    }
    server.stop();
    // It stays on with no flag, and a reader writes nothing.
    let server = Served::start(&rig, "disk");
    rig.fails(&format!("import {URI} image {PW}"), 6, "in use by the host");
    drop(server);
    let before = rig.read("disk");
    rig.ok(&format!("check {URI} {PW}"));
    assert!(rig.read("disk") == before);
    // Under the same lock, a writer knows that the last one is dead.
    rig.ok(&format!("import disk image --multi-host=off {PW}"));
    assert_eq!(rig.read("disk")[16..24], [0; 8]);
}

#[test]
fn taking_over_is_a_step_of_its_own_and_the_old_writer_then_writes_nothing() {
    let (rig, _store) = shared();
    let server = Served::start(&rig, &format!("{URI} --multi-host"));
    server.write(&pattern(1, 2 * MIB));
    signal(&server.child, Signal::STOP);
    rig.fails(&format!("import disk image {PW}"), 6, "--take-over");
    rig.ok(&format!("import disk image --take-over {PW}"));
    let before = rig.read("disk");
    signal(&server.child, Signal::CONT);
    assert!(!server.takes(&pattern(3, MIB)));
    drop(server);
    assert!(rig.read("disk") == before);
    assert!(
        rig.export("disk")[..2 * MIB] == [&pattern(2, MIB), &pattern(1, 2 * MIB)[MIB..]].concat()
    );
}

#[test]
fn a_mirror_that_never_heard_of_the_heartbeat_is_no_way_around_it() {
    let (rig, _store) = shared();
    rig.ok(&format!("mirror add disk --store w --wait {PW}"));
    let _server = Served::start(&rig, &format!("{URI} --alone --multi-host"));
    rig.fails(&format!("import w image {PW}"), 6, "in use by the host");
}

#[test]
fn a_host_without_flock_has_a_way_in() {
    let rig = Rig::new();
    let without = |line: &str| {
        rig.wrapped("strace -f -o /dev/null -e trace=flock -e inject=flock:error=ENOLCK", line)
            .output()
            .unwrap()
    };
    let create = format!("create v --size 1M --counter file:counter {PW} {CHEAP}");
    expect(without(&create), 1, "--no-flock");
    for line in [&create, &format!("backup v repo {PW}"), &format!("check v --repair {PW}")] {
        expect(without(&format!("{line} --no-flock")), 0, "");
    }
    let _server = Served::start(&rig, "v --no-flock");
    expect(without(&format!("create v --size 1M --force --no-flock {PW}")), 6, "in use");
}
