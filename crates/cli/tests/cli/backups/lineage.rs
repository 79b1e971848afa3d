//! Which copies of a volume may replace its backup.

use std::fs;

use super::restored;
use crate::rig::{CHEAP, MIB, PW, Rig, pattern};
use crate::server::Served;

/// With a volume `v`, which holds `image(0)`.
fn small() -> Rig {
    let rig = Rig::new();
    rig.ok(&format!("create v --size 1M {PW} {CHEAP}"));
    rig.import("v", &image(0));
    rig
}

fn image(seed: u8) -> Vec<u8> {
    pattern(seed, MIB)
}

#[track_caller]
fn accepted(rig: &Rig, volume: &str) {
    rig.ok(&format!("backup {volume} b {PW}"));
}

#[track_caller]
fn refused(rig: &Rig, volume: &str, finding: &str) {
    let manifest = rig.read("b/manifest");
    rig.fails(&format!("backup {volume} b {PW}"), 1, finding);
    rig.fails(&format!("backup {volume} b --force {PW}"), 1, "--replace-newer");
    assert!(rig.read("b/manifest") == manifest);
}

#[test]
fn only_a_restore_of_the_newest_version_carries_on() {
    let rig = small();
    accepted(&rig, "v");
    rig.ok(&format!("restore b test {PW}"));
    (1..4).for_each(|seed| rig.import("v", &image(seed)));
    accepted(&rig, "v");
    refused(&rig, "test", "backup in");
    assert!(restored(&rig, "b") == image(3));

    rig.import("r", &image(4));
    accepted(&rig, "r");
    refused(&rig, "v", "is newer");
    rig.ok(&format!("backup test b --replace-newer {PW}"));
    assert!(restored(&rig, "b") == image(0));
    accepted(&rig, "test");
}

#[test]
fn a_fork_is_refused_however_far_it_has_come() {
    let rig = small();
    fs::copy(rig.path("v"), rig.path("fork")).unwrap();
    rig.import("v", &image(1));
    accepted(&rig, "v");
    refused(&rig, "fork", "is newer");
    (2..6).for_each(|seed| rig.import("fork", &image(seed)));
    refused(&rig, "fork", "has diverged");
    for volume in ["v", "fork"] {
        rig.ok(&format!("rekey {volume} --wait {PW}"));
    }
    let server = Served::start(&rig, "fork");
    refused(&rig, "fork", "has diverged");
    accepted(&rig, "v");
    rig.ok("backup fork b --replace-newer");
    server.stop();
    assert!(restored(&rig, "b") == image(5));
}

#[test]
fn a_volume_knows_its_backups_through_kills() {
    let rig = small();
    let write_and_die = |seed| Served::start(&rig, "v").write(&image(seed)[..4096]);
    accepted(&rig, "v");
    (1..3).for_each(write_and_die);
    accepted(&rig, "v");
    (3..5).for_each(write_and_die);

    let server = Served::start(&rig, "v");
    server.write(&image(5)[..4096]);
    fs::copy(rig.path("v"), rig.path("live")).unwrap();
    server.write(&image(6)[..4096]);
    accepted(&rig, "v");
    server.write(&image(7)[..4096]);
    drop(server);
    (8..12).for_each(|seed| rig.import("live", &image(seed)));
    refused(&rig, "live", "has diverged");
    accepted(&rig, "v");
}
