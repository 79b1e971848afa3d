//! Backups of a volume that `flexcrypt-nbd` has open.

use std::io::Write;
use std::process::{Command, Stdio};
use std::thread;

use rustix::process::Signal;

use super::restored;
use crate::rig::{MIB, PW, Rig, pattern};
use crate::server::{Served, URI, signal};
use crate::wait::{ask_until, watch_until};

#[test]
fn a_backup_under_a_writer_is_one_moment() {
    let rig = Rig::with_volume();
    let server = Served::start(&rig, "v");
    server.write(&vec![255; 8 * MIB]);
    let mut writer = Command::new("qemu-io");
    writer.args(["-f", "raw", "-t", "writeback", URI]).current_dir(rig.path(""));
    let mut writer = writer.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let mut script = writer.stdin.take().unwrap();
    // Each round marks the nuggets from last to first, against the direction of the copy.
    let feeder = thread::spawn(move || {
        let mut writes = (0..=255).cycle().flat_map(|n| (0..16).rev().map(move |at| (n, at)));
        writes.try_for_each(|(round, at)| writeln!(script, "write -P {round} {}k 4k", at * 512))
    });
    let writes = || rig.json("status v")["io"]["written_bytes"].as_u64().unwrap();
    for keep in ["", "", "", "", "--keep 1", "", "", ""] {
        let before = writes();
        ask_until(|| writes() > before + 17 * 4096);
        let report = rig.json(&format!("backup v b --max-hold 60 {keep}"));
        assert!(report["copied_chunks"] == 16 || rig.path("b/packs").exists());
        let marks: Vec<u8> = restored(&rig, "b").into_iter().step_by(MIB / 2).collect();
        let ages: Vec<u8> = marks.iter().map(|mark| mark.wrapping_sub(marks[0])).collect();
        assert!(ages.is_sorted() && ages[15] <= 1, "{marks:?}");
    }
    writer.kill().and_then(|()| writer.wait()).unwrap();
    feeder.join().unwrap().unwrap_err();
    rig.fails(&format!("restore b v --force {PW}"), 6, "in use");
    server.stop();
}

#[test]
fn a_suspended_client_holds_up_nothing() {
    let (rig, _) = Rig::with_data();
    let server = Served::start(&rig, "v");
    std::fs::create_dir(rig.path("b")).unwrap();
    let mut client = rig.command("backup v b").spawn().unwrap();
    watch_until(&rig.path("b"), || rig.path("b/flexcrypt-backup").exists());
    signal(&client, Signal::STOP);
    server.write(&pattern(2, 8 * MIB));
    ask_until(|| rig.command("verify-backup b").output().unwrap().status.success());
    client.kill().and_then(|()| client.wait()).unwrap();
    rig.ok("backup v b");
    assert!(restored(&rig, "b") == pattern(2, 8 * MIB));
}
