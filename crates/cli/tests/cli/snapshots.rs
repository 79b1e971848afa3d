//! `flexcrypt snapshot`, and `--snapshot` on closed and served volumes.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::rig::{CHEAP, MIB, PW, Rig, expect, pattern};
use crate::server::{Served, URI, closed_and_served, nbd_command};
use crate::wait::ask_until;

fn names(rig: &Rig, pw: &str) -> Value {
    let list = rig.json(&format!("snapshot list v {pw}"));
    list.as_array().unwrap().iter().map(|it| it["name"].clone()).collect()
}

#[test]
fn a_snapshot_is_exported_backed_up_served_and_reverted_to() {
    for is_served in [false, true] {
        let ((rig, old), new) = (Rig::with_data(), pattern(2, MIB));
        let server = is_served.then(|| Served::start(&rig, "v"));
        rig.ok(&format!("snapshot create v old {PW}"));
        match &server {
            Some(server) => server.write(&new),
            None => rig.import("v", &new),
        }
        let now = rig.export("v");
        assert!(now[..MIB] == new);
        rig.ok(&format!("snapshot create v new {PW}"));
        let list = rig.json(&format!("snapshot list v {PW}"));
        assert_eq!((&list[0]["unique_bytes"], &list[1]["unique_bytes"]), (&json!(MIB), &json!(0)));
        assert!(list[0]["time"].as_u64() > Some(1_700_000_000));
        assert!(rig.json(&format!("status v {PW}"))["snapshot_bytes"].as_u64() > Some(MIB as u64));

        assert!(rig.export("v --snapshot old") == old);
        rig.ok(&format!("backup v copy --snapshot old {PW}"));
        rig.ok(&format!("restore copy w {PW}"));
        assert!(rig.export("w") == old && rig.read("w")[17] == 0);
        let mut reader = Command::new(nbd_command(&rig, "").get_program());
        let script = r#"nbdinfo --is read-only "$uri" && nbdcopy "$uri" -"#;
        reader.args(["v", "--snapshot", "old", "--passphrase-file", "pw", "--run", script]);
        assert!(expect(reader.current_dir(rig.path("")).output().unwrap(), 0, "").stdout == old);

        rig.ok(&format!("snapshot revert v old {PW}"));
        assert!(rig.export("v") == old && rig.export("v --snapshot new") == now);
        assert!(server.is_none_or(|server| server.read_all() == old));
        rig.ok(&format!("check v {PW}"));
    }
}

#[test]
fn names_stay_text_and_keep_counts_only_its_prefix() {
    closed_and_served(|rig, pw| {
        let odd = r#"../a "b" $(c) é"#;
        expect(rig.command(&format!("snapshot create v {pw}")).arg(odd).output().unwrap(), 0, "");
        for name in ["h-3", "h-1", "other", "h-2"] {
            rig.ok(&format!("snapshot create v {name} --keep 2 --prefix h- {pw}"));
        }
        assert_eq!(names(rig, pw), json!([odd, "h-1", "other", "h-2"]));
        assert!(rig.text(&format!("snapshot list v {pw}")).contains(odd));
        let made = rig.text(&format!("snapshot create v --keep 1 --prefix h- {pw}"));
        assert!(
            made.starts_with("Created h-20") && made.ends_with("Z\nDeleted h-1\nDeleted h-2\n")
        );
        rig.ok(&format!("snapshot delete v --keep 0 --prefix h- {pw}"));

        rig.fails(&format!("snapshot create v other {pw}"), 1, "already");
        rig.fails(&format!("snapshot create v a\x1bb {pw}"), 2, r"a\u{1b}b");
        rig.fails(&format!("snapshot create v a --keep 0 {pw}"), 2, "--keep");
        for line in
            ["snapshot delete v nope", "snapshot revert v nope", "export v x --snapshot nope"]
        {
            rig.fails(&format!("{line} {PW}"), 2, "no snapshot \"nope\"");
        }
        assert_eq!(names(rig, pw), json!([odd, "other"]));
    });
}

#[test]
fn a_client_stops_a_revert_and_a_reader_stops_a_delete() {
    let (rig, image) = Rig::with_data();
    let server = Served::start(&rig, "v");
    rig.ok("snapshot create v old");
    rig.fails("snapshot revert v old", 2, "--passphrase-file");
    rig.fails("export v x --snapshot old", 2, "--passphrase-file");
    let mut client = Command::new("qemu-io");
    client.args(["-f", "raw", URI]).current_dir(rig.path(""));
    let mut client = client.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    client.stdout.as_mut().unwrap().read_exact(&mut [0; 7]).unwrap();
    rig.fails(&format!("snapshot revert v old {PW}"), 6, "a client is using");
    drop(client.stdin.take());
    client.wait().unwrap();

    let mut reader = Command::new(nbd_command(&rig, "").get_program());
    reader.args(["v", "--snapshot", "old", "--passphrase-file", "pw", "--socket", "old.sock"]);
    let mut reader = reader.current_dir(rig.path("")).stdout(Stdio::null()).spawn().unwrap();
    ask_until(|| {
        UnixStream::connect(rig.path("old.sock")).and_then(|mut it| it.read(&mut [0])).is_ok()
    });
    rig.fails("snapshot delete v old", 6, "in use");
    rig.ok("snapshot delete v --keep 0");
    assert_eq!(names(&rig, ""), json!(["old"]));
    reader.kill().and_then(|()| reader.wait()).unwrap();
    ask_until(|| rig.command("snapshot delete v old").output().unwrap().status.success());
    assert!(server.read_all() == image);
}

#[test]
fn deleting_gives_the_space_back_to_the_host() {
    let (rig, _) = Rig::with_data();
    rig.ok(&format!("snapshot create v old {PW}"));
    rig.import("v", &pattern(2, 8 * MIB));
    let before = rig.allocated_bytes("v");
    rig.ok(&format!("snapshot delete v old {PW}"));
    assert!(rig.allocated_bytes("v") + 8 * MIB <= before);
}

#[test]
fn a_revert_moves_the_counter_on_and_leaves_keys_alone() {
    let rig = Rig::new();
    rig.ok(&format!("create v --size 1M --counter file:counter {PW} {CHEAP}"));
    rig.ok(&format!("snapshot create v old {PW}"));
    rig.import("v", b"new");
    rig.write("pw2", "another\n");
    rig.ok(&format!("key change v --new-passphrase-file pw2 {PW} {CHEAP}"));
    rig.write("stale", rig.read("v"));
    rig.ok("snapshot revert v old --passphrase-file pw2");
    assert!(rig.ok("export v - --passphrase-file pw2") == [0; MIB]);
    rig.fails(&format!("check v {PW}"), 3, "");
    rig.fails("check stale --passphrase-file pw2", 5, "");
}

#[test]
fn what_stays_under_a_weak_cipher_is_named() {
    let (rig, _) = Rig::with_data();
    rig.ok(&format!("pin v --offset 0 --length 4K --cipher chacha8 --wait {PW}"));
    rig.ok(&format!("snapshot create v old {PW}"));
    rig.import("v", &pattern(2, MIB));
    let said = "the snapshot \"old\" still has data under chacha8;";
    rig.fails(&format!("switch v --cipher aes256-gcm --wait {PW}"), 0, said);
}

#[test]
fn check_names_a_damaged_snapshot_and_export_salvages_it() {
    let (rig, old) = Rig::with_data();
    let end = rig.read("v").len();
    rig.ok(&format!("snapshot create v old {PW}"));
    rig.import("v", &pattern(2, 8 * MIB));
    let mut store = rig.read("v");
    // Well inside what was kept.
    store[end + 5 * MIB] ^= 1;
    rig.write("v", store);
    for repair in ["", "--repair"] {
        let output = rig.fails(&format!("check v {repair} {PW}"), 4, "present data is whole");
        assert!(String::from_utf8(output.stdout).unwrap().contains("Damaged snapshot: old"));
    }
    rig.fails(&format!("snapshot revert v old {PW}"), 4, "--force");
    rig.fails(&format!("export v x --snapshot old {PW}"), 4, "--salvage");
    rig.fails(&format!("export v x --snapshot old --salvage {PW}"), 4, "4 KiB of damaged");
    assert_eq!(rig.read("x").chunks(4096).zip(old.chunks(4096)).filter(|(a, b)| a != b).count(), 1);
    rig.ok(&format!("snapshot delete v old {PW}"));
    rig.ok(&format!("check v {PW}"));
}

#[test]
fn a_backup_of_a_served_volume_that_has_had_snapshots_holds_no_writer() {
    let (rig, image) = Rig::with_data();
    let _server = Served::start(&rig, "v");
    rig.ok("snapshot create v old");
    rig.ok("snapshot delete v old");
    assert_eq!(rig.json("backup v copy")["held_seconds"], 0.0);
    assert_eq!(rig.json("backup v copy")["copied_chunks"], 0);
    assert!(rig.export("v") == image && names(&rig, "") == json!([]));
    ask_until(|| rig.json("status v")["snapshot_bytes"] == 0);
}
