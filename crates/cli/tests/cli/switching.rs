//! `switch`, `pin`, `unpin` and `sweep`.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Child;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::rig::{CHEAP, MIB, PW, Rig, expect};
use crate::server::{Served, closed_and_served, signal};
use crate::wait::ask_until;

/// The least rate, at which the rig's volume takes a minute.
const SLOW: &str = "--rate 128K";

#[test]
fn a_switch_converts_old_data_only_when_asked() {
    closed_and_served(|rig, pw| {
        let said = rig.text(&format!("switch v --cipher chacha8 --on-read never --ahead 3 {pw}"));
        assert_eq!(said, "New writes use chacha8; 8 MiB of data is under other ciphers\n");
        let status = rig.json(&format!("status v {pw}"));
        assert_eq!(status["bytes_by_cipher"], json!({"chacha20": 8 * MIB}));
        let settings = ["cipher", "on_read", "ahead", "sweep"].map(|field| &status[field]);
        assert_eq!(json!(settings), json!(["chacha8", "never", 3, null]));

        rig.ok(&format!("switch v --cipher chacha8 --wait {pw}"));
        assert_eq!(
            rig.json(&format!("status v {pw}"))["bytes_by_cipher"],
            json!({"chacha8": 8 * MIB})
        );
    });
}

#[test]
fn a_pin_outlasts_a_switch_until_it_is_lifted() {
    closed_and_served(|rig, pw| {
        rig.ok(&format!("pin v --offset 1M --length 2M --cipher aes256-xts --wait {pw}"));
        rig.ok(&format!("unpin v --offset 2M --length 1M {pw}"));
        rig.ok(&format!("switch v --cipher salsa20 --wait {pw}"));
        let status = rig.json(&format!("status v {pw}"));
        assert_eq!(status["bytes_by_cipher"], json!({"aes256-xts": MIB, "salsa20": 7 * MIB}));
        assert_eq!(status["pins"], json!([{"offset": MIB, "length": MIB, "cipher": "aes256-xts"}]));
        assert!(rig.text(&format!("status v {pw}")).contains("length 1048576, aes256-xts"));
    });
}

#[test]
fn bad_input_changes_nothing() {
    closed_and_served(|rig, pw| {
        rig.write("bad", "not it");
        let settings = || {
            let status = rig.json(&format!("status v {pw}"));
            ["cipher", "pins", "regions", "sweep", "sweep_rate"].map(|field| status[field].clone())
        };
        let before = settings();
        for (line, code, message) in [
            ("switch v --cipher rot13 --wait --rate 1M", 2, "no cipher is named"),
            ("switch v --cipher \x1b[2J", 2, r"\u{1b}[2J"),
            ("switch v --cipher chacha8 --ahead 257", 2, "at most 256"),
            ("switch v --cipher chacha8 --on-read third", 2, "first, second, never"),
            ("pin v --offset 1 --length 4K --cipher chacha8", 2, "whole 4 KiB blocks"),
            ("pin v --offset 0 --length 0 --cipher chacha8", 2, "whole 4 KiB blocks"),
            ("pin v --offset 8M --length 4K --cipher chacha8", 1, "end"),
            ("unpin v --offset 16777215T --length 16777215T", 1, "end"),
            ("sweep v", 2, "--wait"),
            ("sweep v --rate 5", 2, "at least 128K"),
            ("mirror drop v", 2, "--cipher"),
            ("mirror drop v --region 0", 2, "only full copy"),
            ("mirror drop v --region 7", 2, "has region 0 (chacha20)"),
            ("mirror drop v --cipher chacha8", 2, "no such region"),
            ("mirror add v --cipher chacha8 --store v", 2, "the volume itself"),
            ("mirror add v --cipher chacha8 --store bad", 1, "--force"),
            ("mirror add v --cipher chacha8 --store nowhere/w", 1, "nowhere/w"),
            ("mirror add v --cipher rot13 --store w", 2, "no cipher is named"),
        ] {
            rig.fails(&format!("{line} {pw}"), code, message);
        }
        rig.fails("switch v --cipher chacha8 --passphrase-file bad", 3, "wrong passphrase");
        rig.fails(&format!("mirror add v --cipher chacha8 --store pw --force {PW}"), 2, "secret");
        assert_eq!(settings(), before);
        assert!(rig.read("bad") == b"not it" && !rig.path("w").exists());
    });
}

#[test]
fn a_cipher_that_expands_needs_room() {
    let rig = Rig::new();
    rig.ok(&format!("create v --size 1M --no-expansion {PW} {CHEAP}"));
    rig.fails(&format!("switch v --cipher freestyle-fast {PW}"), 2, "freestyle-fast");
    rig.fails(&format!("sweep v --rate 1M {PW}"), 2, "add --wait");
}

#[test]
fn reads_of_a_served_volume_convert_it() {
    let (rig, image) = Rig::with_data();
    let server = Served::start(&rig, "v");
    rig.ok("switch v --cipher chacha12");
    assert!(server.read_all() == image);
    ask_until(|| rig.json("status v")["bytes_by_cipher"] == json!({"chacha12": 8 * MIB}));
}

/// A command with `--wait`, once it has reported progress.
fn waiting(rig: &Rig, line: &str) -> Child {
    let (mut child, mut report) = (rig.command(line).spawn().unwrap(), String::new());
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut report).unwrap();
    assert!(report.starts_with("Converting: ") && report.ends_with("% of 8 MiB\n"), "{report}");
    child
}

fn interrupt(child: Child, last_words: &str) {
    signal(&child, Signal::INT);
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.signal(), Some(Signal::INT.as_raw()));
    assert!(String::from_utf8(output.stderr).unwrap().contains(last_words));
}

fn done_bytes(status: &Value) -> u64 {
    status["sweep"]["done_bytes"].as_u64().expect("a sweep is under way")
}

#[test]
fn a_sweep_resumes_after_ctrl_c_a_stop_and_a_kill() {
    let (rig, image) = Rig::with_data();
    let command = waiting(&rig, &format!("switch v --cipher freestyle-fast --wait {SLOW} {PW}"));
    // Meanwhile it answers as a server does.
    ask_until(|| done_bytes(&rig.json("status v")) > 0);
    interrupt(command, "resumes when the volume is next open");
    let first = done_bytes(&rig.json(&format!("status v {PW}")));
    assert!(first > 0);

    let server = Served::start(&rig, "v --sweep-rate 128K");
    ask_until(|| done_bytes(&rig.json("status v")) > first);
    interrupt(waiting(&rig, "sweep v --wait"), "goes on in the background");
    let command = waiting(&rig, "switch v --cipher freestyle-fast --wait");
    server.stop();
    expect(command.wait_with_output().unwrap(), 1, "is stopping");
    assert!(done_bytes(&rig.json(&format!("status v {PW}"))) > first);

    drop(Served::start(&rig, "v --sweep-rate 128K"));
    assert_eq!(rig.text(&format!("sweep v --wait {PW}")), "Background work: none\n");
    let status = rig.json(&format!("status v {PW}"));
    assert_eq!(status["bytes_by_cipher"], json!({"freestyle-fast": 8 * MIB}));
    assert!(rig.export("v") == image);
}

#[test]
fn a_paused_sweep_waits() {
    let (rig, _) = Rig::with_data();
    let _server = Served::start(&rig, "v");
    assert_eq!(
        rig.text("sweep v --pause --rate 2M/s"),
        "Background work: none, at most 2 MiB/s, paused\n"
    );
    rig.ok("switch v --cipher chacha8 --converge");
    let status = rig.json("status v");
    assert_eq!(
        status["sweep"],
        json!({"tasks": ["converge"], "done_bytes": 0, "total_bytes": 8 * MIB})
    );
    assert_eq!(status["sweep_rate"], 2 * MIB);
    rig.ok("sweep v --resume --rate unlimited");
    ask_until(|| rig.json("status v")["sweep"].is_null());
    assert_eq!(rig.json("status v")["bytes_by_cipher"], json!({"chacha8": 8 * MIB}));
}
