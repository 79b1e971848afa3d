//! What `status`, `list`, `scrub` and the log tell an operator.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::process::Signal;
use serde_json::Value;

use crate::rig::{CHEAP, MIB, PW, Rig, pattern};
use crate::server::{Served, signal};
use crate::wait::ask_until;

pub fn health(rig: &Rig, volume: &str) -> Value {
    rig.json(&format!("status {volume}"))["health"].take()
}

pub fn log(rig: &Rig) -> String {
    String::from_utf8(rig.read("log")).unwrap()
}

/// Overwrites 64 blocks of the data that `v` has gained since it held `empty`.
fn corrupt(rig: &Rig, empty: &[u8]) {
    let full = rig.read("v");
    let changed: Vec<_> = full.chunks(4096).zip(empty.chunks(4096)).map(|(a, b)| a != b).collect();
    let at = (changed.windows(192).rposition(|run| !run.contains(&false)).unwrap() + 64) * 4096;
    File::options()
        .write(true)
        .open(rig.path("v"))
        .unwrap()
        .write_all_at(&[1; 64 * 4096], at as u64)
        .unwrap();
}

pub fn with_corruption(is_mirrored: bool) -> (Rig, Vec<u8>) {
    let (rig, image) = (Rig::with_volume(), pattern(1, 8 * MIB));
    let empty = rig.read("v");
    rig.import("v", &image);
    if is_mirrored {
        rig.ok(&format!("mirror add v --store w --wait {PW}"));
    }
    assert!(rig.text("status v --health").starts_with("Health:               healthy\n"));
    corrupt(&rig, &empty);
    (rig, image)
}

#[test]
fn a_heal_is_logged_once_and_counted_for_good() {
    let (rig, image) = with_corruption(true);
    let server = Served::logging(&rig, "v");
    assert!(server.read_all() == image);
    ask_until(|| health(&rig, "v")["stores"][0]["healed_blocks"] == 64);
    let metrics = rig.text("status v --prometheus");
    assert!(
        metrics.contains(r#"state="degraded"} 1"#) && metrics.contains(r#"region="0"} 64"#),
        "{metrics}"
    );
    assert!(metrics.contains("flexcrypt_store_request_seconds_total{"));
    server.stop();

    let log = log(&rig);
    let healed = log.lines().filter_map(|line| line.split_once("Z v: healed ")?.1.split_once(' '));
    assert_eq!(healed.map(|it| it.0.parse::<u64>().unwrap()).sum::<u64>(), 64, "{log}");
    assert!(log.lines().count() <= 4 && log.lines().all(|line| line.contains("/v")), "{log}");
    rig.fails("status w --health", 1, "degraded");
    rig.ok(&format!("check v {PW}"));
    let after = health(&rig, "v");
    assert!(after["state"] == "healthy" && after["last_check"]["time"].as_u64() > Some(0));
    assert_eq!(
        [0, 1].map(|at| after["stores"][at]["failed_authentications"].as_u64().unwrap()),
        [64, 0]
    );
}

#[test]
fn a_reader_puts_damage_on_record_and_changes_no_byte() {
    let (rig, image) = with_corruption(false);
    let before = rig.read("v");
    rig.fails(&format!("check v --read-only {PW}"), 4, "damaged");
    rig.ok("status v --health");
    rig.fails(&format!("check v {PW}"), 4, "damaged");
    rig.fails("status v --health", 4, "is damaged");
    assert!(
        rig.read("v") == before && health(&rig, "v")["stores"][0]["failed_authentications"] == 0
    );
    rig.write("image", image);
    rig.ok(&format!("import v image --force {PW}"));
    rig.ok(&format!("check v --repair {PW}"));
    rig.ok("status v --health");
}

#[test]
fn a_volume_that_is_forced_read_only_says_so() {
    let (rig, image) = Rig::with_data();
    std::fs::hard_link(rig.path("v"), rig.path("link")).unwrap();
    rig.ok(&format!("counter attach v --counter file:counter {PW}"));
    let older = rig.read("counter");
    let server = Served::logging(&rig, "v");
    server.write(&image[..MIB]);
    rig.write("counter", older);
    assert!(!server.takes(&image[..MIB]) && !server.takes(&image[..MIB]));
    rig.fails("status link --health", 1, "is read-only");
    assert_eq!(log(&rig).matches("Z v: the volume is now read-only").count(), 1);
}

#[test]
fn the_log_of_a_mount_names_the_file() {
    let rig = Rig::new();
    rig.ok(&format!("create v --size 32M {PW} {CHEAP}"));
    std::fs::create_dir(rig.path("dir")).unwrap();
    let mount = || {
        let mut command = rig.command(&format!("mount v dir --foreground {PW}"));
        let child = command.stderr(File::create(rig.path("log")).unwrap()).spawn().unwrap();
        ask_until(|| rig.json("status v")["mounted_on"].is_string());
        child
    };
    let unmount = |mut child: std::process::Child| {
        rig.ok("unmount dir");
        child.wait().unwrap();
    };
    unmount(mount());
    let (empty, child) = (rig.read("v"), mount());
    rig.write("dir/ledger", pattern(1, 8 * MIB));
    let refusal = rig.fails(&format!("create v --size 1M --force {PW}"), 6, "is in use by process");
    let listed = rig.text("list");
    unmount(child);
    let folder = rig.path("dir").display().to_string();
    assert!(
        String::from_utf8_lossy(&refusal.stderr).contains(&folder)
            && listed.contains(&format!("/v on {folder}"))
    );

    corrupt(&rig, &empty);
    let child = mount();
    let is_readable = std::fs::read(rig.path("dir/ledger")).is_ok();
    let state = health(&rig, "dir")["state"].take();
    unmount(child);
    assert!(!is_readable && state == "damaged");
    assert!(
        log(&rig).lines().any(|it| it.contains("failed authentication") && it.contains("ledger")),
        "{}",
        log(&rig)
    );
}

/// In a network namespace of its own, so that it meets no other test's volumes.
#[test]
fn list_and_scrub_reach_each_open_volume_once() {
    let (rig, _) = with_corruption(true);
    let server = crate::server::nbd_command(&rig, "v");
    let script = format!(
        "{0} list --json >list; {0} scrub --rate 1G; echo $?; {0} status v --health",
        crate::rig::BINARY
    );
    let mut command = std::process::Command::new("unshare");
    command.arg("-rn").arg(server.get_program()).args(server.get_args()).args(["--run", &script]);
    let text =
        String::from_utf8(command.current_dir(rig.path("")).output().unwrap().stdout).unwrap();
    assert!(
        text.contains("/v: 0 B unreadable, 64 bad copies\n4\n") && text.contains("check --repair"),
        "{text}"
    );
    let list: Value = serde_json::from_slice(&rig.read("list")).unwrap();
    assert!(list.as_array().unwrap().len() == 1 && list[0]["health"] == "healthy", "{list}");
}

#[test]
fn a_stopped_server_is_named() {
    let rig = Rig::with_volume();
    let server = Served::start(&rig, "v");
    signal(&server.child, Signal::STOP);
    rig.fails("status v", 6, &format!("`kill -CONT {}`", server.child.id()));
    signal(&server.child, Signal::CONT);
    rig.ok("resize v --size +1M");
    assert_eq!(rig.json("status v")["size"], 9 * MIB);
}
