//! Runs that are cut short, and damage in the folder or in the volume.

use std::fs;
use std::path::PathBuf;

use super::{back_up, chunk_files, restored, rsync};
use crate::rig::{CHEAP, MIB, PW, Rig, expect, pattern};

#[test]
fn a_run_that_ends_at_any_step_leaves_a_whole_backup() {
    let (rig, old, new) = (Rig::new(), pattern(1, 64 << 10), pattern(2, 64 << 10));
    rig.ok(&format!("create v --size 64K --nugget-size 32K {PW} {CHEAP}"));
    rig.import("v", &old);
    back_up(&rig, "");
    fs::rename(rig.path("b"), rig.path("first")).unwrap();
    rig.import("v", &new);
    let run = |strace: &str| {
        rsync(&rig, "first/", "b");
        let strace = format!("strace -f -o trace {strace}");
        rig.wrapped(&strace, &format!("backup v b {PW}")).output().unwrap()
    };

    // What a power cut needs: the manifest is synced before it gets its name, and that name before
    // anything is removed.
    expect(run("-e trace=fsync,/^rename,/^unlink -e status=successful"), 0, "");
    let trace = String::from_utf8(rig.read("trace")).unwrap();
    let calls = trace.lines().filter_map(|line| line.split_whitespace().nth(1)?.chars().next());
    let calls: String = calls.filter(char::is_ascii_lowercase).collect();
    assert!(calls.ends_with("fffffrfuu"), "{trace}");

    let mut outcomes = [0, 0];
    for call in ["fsync", "/^rename", "/^unlink", "write"] {
        for fault in ["signal=KILL", "error=ENOSPC"] {
            for step in 1.. {
                let output = run(&format!("-e trace={call} -e inject={call}:{fault}:when={step}"));
                let found = restored(&rig, "b");
                assert!(found == new || found == old && !output.status.success(), "{call} {step}");
                outcomes[usize::from(found == new)] += 1;
                let trace = String::from_utf8_lossy(&rig.read("trace")).into_owned();
                if !trace.contains("INJECTED") && !trace.contains("SIGKILL") {
                    break;
                }
                back_up(&rig, "");
            }
        }
    }
    assert!(outcomes[0] > 10 && outcomes[1] > 10, "{outcomes:?}");
}

#[test]
fn a_bad_chunk_is_found_before_anything_is_overwritten_and_is_written_again() {
    let (rig, image) = Rig::with_data();
    let store = rig.read("v");
    let edit = |file: &PathBuf, change: fn(&mut Vec<u8>)| {
        let mut bytes = fs::read(file).unwrap();
        change(&mut bytes);
        fs::write(file, bytes).unwrap();
    };
    type Harm<'a> = &'a dyn Fn(&[PathBuf]);
    let swap = |files: &[PathBuf]| {
        let spare = rig.path("spare");
        for (from, to) in [(&files[3], &spare), (&files[4], &files[3]), (&spare, &files[4])] {
            fs::rename(from, to).unwrap();
        }
    };
    let harms: [(Harm<'_>, _, _, _); 4] = [
        (&|files| fs::remove_file(&files[15]).unwrap(), "is missing", "", 1),
        (&|files| edit(&files[15], |bytes| bytes.truncate(4096)), "wrong length", "", 1),
        (&|files| edit(&files[15], |bytes| bytes[9999] ^= 1), "tampered", "--recheck", 1),
        (&swap, "tampered", "--recheck", 2),
    ];
    back_up(&rig, "");
    for (harm, message, option, bad) in harms {
        harm(&chunk_files(&rig));
        rig.fails("verify-backup b", 4, &format!("bad chunks: {bad} of 16"));
        rig.fails(&format!("restore b v --force {PW}"), 4, message);
        rig.fails(&format!("restore b new {PW}"), 4, "nothing was restored");
        assert!(rig.read("v") == store && !rig.path("new").exists());
        assert_eq!(back_up(&rig, option), (bad, 16));
    }
    assert!(restored(&rig, "b") == image);
}

#[test]
fn the_root_refuses_any_other_manifest() {
    let (rig, _) = Rig::with_data();
    let root = rig.json(&format!("backup v b {PW}"))["root"].as_str().unwrap().to_owned();
    assert_eq!(rig.json("verify-backup b")["root"], root);
    rig.import("v", b"later");
    back_up(&rig, "");
    rig.fails(&format!("verify-backup b --root {root}"), 4, "older or newer");
    rig.fails(&format!("restore b r --root {root} {PW}"), 4, "older or newer");
    rig.fails("verify-backup b --root abc", 2, "64 hex digits");

    let mut manifest = rig.read("b/manifest");
    manifest[16] = 2;
    rig.write("b/manifest", &manifest);
    rig.fails("verify-backup b", 4, "damaged manifest");
    // A later release's root would cover its own version.
    *manifest.last_mut().unwrap() ^= 1;
    rig.write("b/manifest", &manifest);
    rig.fails("verify-backup b", 7, "newer release");
    rig.fails(&format!("backup v b {PW}"), 7, "newer release");
    rig.write("b/manifest", &manifest[..10]);
    rig.fails("verify-backup b", 4, "damaged manifest");
    assert_eq!(back_up(&rig, ""), (0, 16));
}

#[test]
fn lost_data_stays_lost_and_does_not_replace_a_good_copy() {
    let rig = Rig::with_volume();
    let empty = rig.read("v");
    rig.import("v", &pattern(1, 8 * MIB));
    back_up(&rig, "");
    rig.damage_data("v", &empty);
    assert_eq!(back_up(&rig, ""), (0, 16));

    // A write to the same nugget makes the next run read it.
    let lost = rig.command(&format!("check v --json {PW}")).output().unwrap().stdout;
    let lost: serde_json::Value = serde_json::from_slice(&lost).unwrap();
    let offset = lost["damaged"][0]["offset"].as_u64().unwrap() as usize;
    rig.import("v", &pattern(2, offset));
    rig.fails(&format!("backup v b {PW}"), 4, "only good copy");
    assert!(restored(&rig, "b") == pattern(1, 8 * MIB));

    rig.fails(&format!("backup v b --force {PW}"), 0, "was unreadable");
    assert_eq!(rig.json(&format!("backup v b {PW}"))["lost_bytes"], 4096);
    rig.fails(&format!("restore b r --force {PW}"), 0, "was unreadable");
    let check = rig.fails(&format!("check r {PW}"), 4, "is damaged").stdout;
    assert!(String::from_utf8(check).unwrap().contains(&format!("offset {offset}, length 4096")));
}
