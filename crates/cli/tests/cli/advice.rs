//! Each test meets an error, does what its message says, and sees that this ends well.

use std::fs::{create_dir, remove_file, rename};

use crate::health::with_corruption;
use crate::rig::{CHEAP, MIB, PW, Rig, pattern};

/// The first command in the message of `line` that starts with `start`, aimed at `v`.
#[track_caller]
fn advice(rig: &Rig, (line, code): (&str, i32), start: &str) -> String {
    let output = rig.fails(&format!("{line} {PW}"), code, "");
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    let mut commands = said.split('`').filter_map(|it| it.strip_prefix("flexcrypt "));
    let command =
        commands.find(|it| it.starts_with(start)).unwrap_or_else(|| panic!("no {start} in {said}"));
    format!("{command} v {PW}")
}

#[test]
fn a_counter_that_has_moved_goes_on_protecting() {
    // The file alone, and with its folder.
    for (code, from, to, place) in
        [(5, "a/counter", "counter", "counter"), (1, "a", "b", "b/counter")]
    {
        let (rig, _) = Rig::with_data();
        create_dir(rig.path("a")).unwrap();
        rig.ok(&format!("counter attach v --counter file:a/counter {PW}"));
        let older = rig.read("v");
        rig.import("v", &pattern(2, 4096));
        let newer = rig.read("v");
        rename(rig.path(from), rig.path(to)).unwrap();
        let command = advice(&rig, ("check v", code), "counter").replace("NEW_PATH", place);
        rig.write("v", &older);
        rig.fails(&command, 5, "behind its counter");
        rig.write("v", newer);
        rig.ok(&command);
        rig.ok(&format!("check v --counter file:{place} {PW}"));
    }
}

#[test]
fn a_counter_that_is_older_or_taken_can_be_put_right() {
    let (rig, image) = Rig::with_data();
    rig.ok(&format!("counter attach v --counter file:counter {PW}"));
    let older = rig.read("v");
    rig.import("v", &pattern(2, 4096));
    rig.write("v", older);
    rig.fails(&format!("check v {PW}"), 5, "Z v: refused");
    rig.ok(&advice(&rig, ("check v", 5), "counter"));
    rig.ok(&format!("create other --size 1M --counter file:counter --force {PW} {CHEAP}"));
    rig.ok(&(advice(&rig, ("check v", 5), "counter") + " --counter file:new"));
    assert!(rig.export("v --counter file:new") == image);
}

#[test]
fn a_mirror_that_is_gone_can_be_replaced() {
    for line in ["check v --alone", "check v --alone --repair", "status v --degraded --health"] {
        let (rig, image) = Rig::with_data();
        rig.ok(&format!("mirror add v --store w --wait {PW}"));
        remove_file(rig.path("w")).unwrap();
        rig.ok(&advice(&rig, (line, if line.starts_with("check") { 4 } else { 1 }), ""));
        rig.ok(&format!("mirror add v --store w --wait {PW}"));
        rig.ok("status v --health");
        assert!(rig.export("w --alone") == image);
    }
}

#[test]
fn damage_can_be_mended_or_copied_around() {
    let (rig, image) = with_corruption(true);
    let mend = advice(&rig, ("check v", 4), "");
    assert_eq!(advice(&rig, ("status v --health", 1), ""), mend);
    assert_eq!(advice(&rig, ("mirror drop v --region 1", 1), "check"), mend);
    rig.ok(&mend);
    rig.ok("status v --health");
    assert!(rig.export("v --alone") == image);

    let (rig, image) = with_corruption(false);
    rig.fails(&(advice(&rig, ("export v out", 4), "export") + " out"), 4, "");
    assert!(rig.read("out")[..MIB] == image[..MIB]);
}

#[test]
fn a_truncated_store_keeps_what_is_left() {
    let (rig, image) = Rig::with_data();
    let store = rig.read("v");
    rig.write("v", &store[..store.len() - MIB]);
    rig.fails(&advice(&rig, ("sweep v --wait", 4), "check"), 4, "overwritten");
    rig.write("image", &image);
    rig.ok(&format!("import v image --force {PW}"));
    rig.ok(&format!("check v {PW}"));
}

#[test]
fn a_snapshot_that_is_misnamed_can_be_looked_up() {
    let (rig, _) = Rig::with_data();
    rig.ok(&format!("snapshot create v before {PW}"));
    rig.ok(&advice(&rig, ("snapshot revert v missing", 2), "snapshot"));
    rig.ok(&format!("snapshot revert v before {PW}"));
}

#[test]
fn swapped_arguments_are_put_in_order() {
    let (rig, image) = Rig::with_data();
    rig.ok(&format!("backup v repo {PW}"));
    rig.ok(&advice(&rig, ("restore new repo", 2), "restore").replace(" v ", " "));
    assert!(rig.export("new") == image);
    rig.fails("verify-backup v", 1, "is no folder");
}

#[test]
fn a_volume_on_read_only_media_can_be_read() {
    let (rig, image) = Rig::with_data();
    rig.write("protect", "mount --bind -o ro v v && exec \"$@\"");
    let on_media = |line: &str| {
        rig.wrapped("unshare -rm sh protect", &format!("{line} {PW}")).output().unwrap()
    };
    crate::rig::expect(on_media("serve v --vhost-user s --run true"), 1, "give --read-only");
    crate::rig::expect(on_media("serve v --vhost-user s --run true --read-only"), 0, "");
    assert!(on_media("export v -").stdout == image);
}
