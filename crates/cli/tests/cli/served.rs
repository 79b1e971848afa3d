//! Reaching a volume that `flexcrypt-nbd` has open.

use std::fs;
use std::os::unix::fs::symlink;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::rig::{MIB, PW, Rig, expect, pattern};
use crate::server::{Served, nbd_command};
use crate::wait::wait_for_exit;

#[test]
fn the_server_is_found_by_any_name_in_any_environment() {
    let rig = Rig::with_volume();
    let server = Served::start(&rig, "v");
    server.write(&pattern(1, MIB));
    fs::hard_link(rig.path("v"), rig.path("hard")).unwrap();
    symlink("v", rig.path("soft")).unwrap();
    for name in ["./v", "hard", "soft"] {
        let output = rig.wrapped("env -i", &format!("status {name} --json")).output().unwrap();
        let status: Value = serde_json::from_slice(&expect(output, 0, "").stdout).unwrap();
        assert_eq!(status["served_by"], server.child.id());
        assert_eq!(status["io"]["written_bytes"], MIB);
    }
    assert!(rig.text("status v").contains(&format!("process {}", server.child.id())));
    assert_eq!(rig.json("check v")["verified_bytes"], MIB);
    rig.fails(&format!("import v pw {PW}"), 6, "in use");

    let fields = |status: Value| status.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    let served = fields(rig.json("status v"));
    drop(server);
    assert_eq!(rig.json("status v")["unlocked"], false);
    assert_eq!(fields(rig.json("status v")), served);
}

#[test]
fn a_forked_server_answers() {
    let rig = Rig::with_volume();
    expect(nbd_command(&rig, "v --fork --pid-file pid").output().unwrap(), 0, "");
    let pid: i32 = String::from_utf8(rig.read("pid")).unwrap().trim().parse().unwrap();
    let status = rig.command("status v --json").output().unwrap();
    let server = Pid::from_raw(pid).unwrap();
    kill_process(server, Signal::TERM).unwrap();
    wait_for_exit(server);
    assert!(!rig.path("pid").exists());
    assert_eq!(serde_json::from_slice::<Value>(&status.stdout).unwrap()["served_by"], pid);
}

#[test]
fn a_read_only_server_answers_and_changes_nothing() {
    let (rig, _) = Rig::with_data();
    let before = rig.read("v");
    let server = Served::start(&rig, "v --read-only");
    assert!(rig.json("status v")["read_only"].is_string());
    rig.ok("check v");
    for line in ["switch v --cipher chacha8", "mirror add v --cipher chacha8 --store w"] {
        rig.fails(line, 6, &format!("stop process {}", server.child.id()));
    }
    server.stop();
    assert!(rig.read("v") == before && !rig.path("w").exists());
}

#[test]
fn the_counter_still_needs_the_secret() {
    let rig = Rig::with_volume();
    let server = Served::start(&rig, "v");
    rig.write("bad", "not it");
    fs::create_dir(rig.path("far")).unwrap();
    let mut attach = rig.command("counter attach ../v --counter file:c --passphrase-file ../pw");
    expect(attach.current_dir(rig.path("far")).output().unwrap(), 0, "");
    rig.ok("status v --counter file:far/c");
    rig.fails("switch v --cipher chacha8 --counter file:c", 5, "and not");
    for line in ["counter detach v", "counter accept v", "counter attach v --counter file:d"] {
        rig.fails(line, 2, "no terminal");
        rig.fails(&format!("{line} --passphrase-file bad"), 3, "wrong passphrase");
    }
    rig.ok(&format!("counter accept v {PW}"));
    assert!(rig.path("far/c").exists());
    rig.ok(&format!("counter detach v {PW}"));
    server.stop();
    assert!(
        rig.json(&format!("status v {PW}"))["counter"].is_null() && !rig.path("far/c").exists()
    );
}
