//! Snapshots of a mounted folder.

use std::fs;

use super::Mounted;
use crate::rig::{PW, Rig};

#[test]
fn a_snapshot_has_unsynced_files_mounts_beside_the_folder_and_is_reverted_to_once_unmounted() {
    let rig = Rig::new();
    let mounted = Mounted::create(&rig, "");
    rig.write("m/note", "first");
    rig.ok("snapshot create m old");
    rig.write("m/note", "second");
    rig.write("m/later", "");

    rig.ok(&format!("mount m then --snapshot old {PW}"));
    let seen = (fs::read(rig.path("then/note")), rig.path("then/later").exists());
    let written = fs::write(rig.path("then/note"), "x").map_err(|error| error.kind());
    rig.ok("unmount then --force");
    assert_eq!((&seen.0.unwrap()[..], seen.1), (&b"first"[..], false));
    assert_eq!(written, Err(std::io::ErrorKind::ReadOnlyFilesystem));

    rig.fails(&format!("snapshot revert v old {PW}"), 6, "unmount");
    mounted.unmount();
    rig.ok(&format!("snapshot revert v old {PW}"));
    let mounted = Mounted::new(&rig, "");
    assert!(rig.read("m/note") == b"first" && !rig.path("m/later").exists());
    mounted.unmount();
}
