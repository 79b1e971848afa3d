//! Commands that could harm a mount, though they are aimed elsewhere.

use super::{Mounted, write_durably};
use crate::rig::{PW, Rig};

#[test]
fn a_test_restore_is_mounted_beside_the_original() {
    let rig = Rig::new();
    let mounted = Mounted::create(&rig, "--counter file:c");
    write_durably(&rig, "m/file", b"old");
    rig.ok("backup v b");
    rig.ok(&format!("restore b test {PW}"));
    write_durably(&rig, "m/file", b"new");

    rig.fails(&format!("mount test t --read-only {PW}"), 5, "--read-only --accept-rollback");
    rig.fails(&format!("counter accept test {PW}"), 6, "another copy");
    rig.ok(&format!("mount test t --read-only --accept-rollback {PW}"));
    let found = std::fs::read(rig.path("t/file"));
    rig.ok("unmount t --force");
    assert_eq!(found.unwrap(), b"old");

    rig.fails("mirror add v --cipher chacha8 --store pw --force", 2, "secret");
    rig.fails(&format!("export v log {PW}"), 1, "the mount's log");
    write_durably(&rig, "m/file", b"newer");
    mounted.unmount();
    rig.fails(&format!("mount v m --log c {PW}"), 2, "counter");
    rig.fails(&format!("mount v m --log test {PW}"), 2, "holds a FlexCrypt volume");
    rig.ok(&format!("counter accept test {PW}"));
}
