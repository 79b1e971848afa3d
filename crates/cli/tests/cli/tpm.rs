//! Volumes guarded by an emulated TPM.

#[allow(dead_code, reason = "the TPM crate's own tests use the rest")]
#[path = "../../../tpm/tests/tpm/swtpm.rs"]
pub mod swtpm;

use self::swtpm::Swtpm;
use crate::rig::{CHEAP, MIB, PW, Rig, pattern};

fn guarded(tpm: &Swtpm) -> Rig {
    let rig = Rig::new();
    rig.ok(&format!("create v --size 8M {PW} {CHEAP} --counter tpm:{}", tpm.target()));
    rig.import("v", &pattern(1, MIB));
    rig
}

#[test]
fn a_rollback_is_refused_until_it_is_accepted() {
    let mut tpm = Swtpm::start();
    let rig = guarded(&tpm);
    let counter = &rig.json(&format!("status v {PW}"))["counter"];
    assert_eq!(counter["address"], format!("tpm:{}", tpm.target()));
    assert_eq!(counter["interval_seconds"], 600);

    rig.write("old", rig.read("v"));
    rig.import("v", &pattern(2, MIB));
    tpm.restart();
    rig.fails(&format!("export old - {PW}"), 5, "counter accept");
    assert!(rig.export("v").starts_with(&pattern(2, MIB)));

    rig.ok(&format!("counter accept old {PW}"));
    assert!(rig.export("old").starts_with(&pattern(1, MIB)));
    rig.fails(&format!("export v - {PW}"), 5, "counter accept");

    rig.ok(&format!("counter detach old {PW}"));
    assert_eq!(tpm.indices(), 0);
    tpm.assert_nothing_loaded();
    tpm.stop();
    assert!(rig.export("old").starts_with(&pattern(1, MIB)));
}

#[test]
fn a_volume_outlives_a_cleared_or_replaced_tpm() {
    let mut tpm = Swtpm::start();
    let rig = guarded(&tpm);
    tpm.tool("clear");
    rig.fails(&format!("export v - {PW}"), 5, "counter accept");
    rig.ok(&format!("counter accept v {PW}"));
    assert!(rig.export("v").starts_with(&pattern(1, MIB)));

    tpm.stop();
    std::fs::remove_file(tpm.path("tpm2-00.permall")).unwrap();
    tpm.restart();
    rig.fails(&format!("export v - {PW}"), 1, "counter attach --force");
    rig.ok(&format!("counter attach v {PW} --force --counter tpm:{}", tpm.target()));
    assert!(rig.export("v").starts_with(&pattern(1, MIB)));
}

#[test]
fn attaching_again_leaves_one_index() {
    let tpm = Swtpm::start();
    let rig = guarded(&tpm);
    rig.ok(&format!("counter attach v {PW} --counter-interval 0 --counter tpm:{}", tpm.target()));
    assert!(rig.export("v").starts_with(&pattern(1, MIB)));
    assert_eq!(tpm.indices(), 1);
}

#[test]
fn a_copy_from_the_day_of_creation_does_not_match_a_cleared_tpm() {
    let tpm = Swtpm::start();
    let rig = Rig::new();
    rig.ok(&format!("create v --size 8M {PW} {CHEAP} --counter tpm:{}", tpm.target()));
    tpm.tool("clear");
    rig.fails(&format!("export v - {PW}"), 5, "counter accept");
}
