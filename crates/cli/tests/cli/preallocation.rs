//! `create --preallocate`.

use std::fs;

use crate::full_host::{SmallHost, qemu_io};
use crate::rig::{CHEAP, MIB, PW, Rig, expect, pattern};
use crate::server::Served;

#[track_caller]
fn assert_allocated(rig: &Rig, name: &str, at_least_mib: usize) {
    let length = fs::metadata(rig.path(name)).unwrap().len() as usize;
    assert!(length >= at_least_mib * MIB, "{name} has {length} bytes");
    assert!(rig.allocated_bytes(name) >= length, "{name} has holes");
}

#[test]
fn the_space_is_taken_and_stays_taken() {
    let rig = Rig::new();
    rig.ok(&format!("create v --size 16M --cipher chacha20 --preallocate {PW} {CHEAP}"));
    assert_allocated(&rig, "v", 16);
    rig.import("v", &pattern(1, 16 * MIB));
    let served = Served::start(&rig, "v");
    expect(qemu_io(&rig, &["write -P 7 0 16M", "discard 1M 15M", "flush"]), 0, "");
    served.stop();
    assert_allocated(&rig, "v", 16);

    rig.ok(&format!("resize v --size 32M {PW}"));
    assert_allocated(&rig, "v", 32);
    rig.ok(&format!("mirror add v --cipher chacha8 --wait {PW}"));
    assert_allocated(&rig, "v", 64);
    rig.ok(&format!("mirror drop v --region 1 {PW}"));
    assert_allocated(&rig, "v", 32);
    rig.ok(&format!("mirror add v --cipher chacha8 --store w --wait {PW}"));
    rig.ok(&format!("resize v --size 48M {PW}"));
    rig.ok(&format!("rekey v --wait {PW}"));
    assert_allocated(&rig, "v", 48);
    assert_allocated(&rig, "w", 48);
}

#[test]
#[ignore = "needs root"]
fn a_host_that_is_too_small_is_left_as_it_was_as_root() {
    let rig = Rig::new();
    let host = SmallHost::new(&rig, 48);
    rig.fails(&format!("create mnt/v --size 64M --preallocate {PW} {CHEAP}"), 1, "free some space");
    assert_eq!(fs::read_dir(rig.path("mnt")).unwrap().count(), 0);

    rig.ok(&format!("create mnt/v --size 24M --cipher chacha20 --preallocate {PW} {CHEAP}"));
    let (data, free_bytes) = (pattern(1, 24 * MIB), host.free_bytes());
    rig.import("v", &data);
    for growth in [
        "resize v --size 64M",
        "mirror add v --cipher chacha8 --wait",
        "mirror add v --cipher chacha8 --store mnt/w --wait",
    ] {
        rig.fails(&format!("{growth} {PW}"), 1, "free some space");
        assert_eq!(host.free_bytes(), free_bytes, "{growth}");
        assert_eq!(fs::read_dir(rig.path("mnt")).unwrap().count(), 1, "{growth}");
        assert!(rig.export("v") == data, "{growth}");
    }
    rig.ok(&format!("check v {PW}"));
}

#[test]
#[ignore = "needs root"]
fn every_write_succeeds_on_a_full_host_as_root() {
    let rig = Rig::new();
    let host = SmallHost::new(&rig, 64);
    rig.ok(&format!("create mnt/v --size 32M --preallocate {PW} {CHEAP}"));
    for image in [pattern(1, 32 * MIB), vec![0; 32 * MIB], pattern(2, 32 * MIB)] {
        host.fill();
        rig.import("v", &image);
        host.fill();
        rig.ok(&format!("rekey v --wait {PW}"));
        assert!(rig.export("v") == image);
    }
    rig.ok(&format!("check v {PW}"));
}
