//! Talking to a server of another release. The messages here are frozen: add to them, and change
//! none.

use std::io::Write;
use std::os::unix::net::UnixListener;
use std::thread;

use flexcrypt_control::requests::*;
use flexcrypt_control::{Progress, Request, Session};
use serde_json::{Value, json};

use crate::rig::Rig;

/// The request is still sent as it was, and its old reply is still understood.
#[track_caller]
fn holds<R: Request>(name: &str, request: &str, reply: &str) {
    let sent = json!(serde_json::from_str::<R>(request).unwrap());
    assert_eq!((R::NAME, sent), (name, serde_json::from_str::<Value>(request).unwrap()));
    serde_json::from_str::<R::Reply>(reply).unwrap();
    if let Some(fields) = request.strip_prefix('{') {
        assert!(serde_json::from_str::<R>(&format!(r#"{{"later": 1, {fields}"#)).is_err());
    }
}

#[test]
fn the_messages_of_the_first_release_hold() {
    let slot = r#"{"slot": 0, "kind": "passphrase", "kdf": "argon2id", "memory_bytes": 8192,
        "passes": 1, "lanes": 1}"#;
    let region = r#"{"number": 0, "role": "serving", "cipher": "a", "store": null,
        "bytes_by_cipher": {"a": 4096}}"#;
    let counter = r#"{"address": "file:/c", "interval_seconds": 0, "commit": 1}"#;
    let range = r#"{"offset": 0, "length": 4096}"#;
    let status = &format!(
        r#"{{"header": {{"id": "0", "size": 4096, "nugget_size": 16384, "metadata_cipher": "a",
            "integrity": "merkle", "key_slots": [{slot}]}},
        "state": {{"cipher": "a", "bytes_by_cipher": {{}}, "on_read": "first", "ahead": 0,
            "regions": [{region}], "pins": [{{"offset": 0, "length": 4096, "cipher": "a"}}],
            "sweep": {{"tasks": ["fill"], "done_bytes": 0, "total_bytes": 1}}, "sweep_rate": null,
            "sweep_paused": false, "queued_nuggets": 0, "counter": {counter}, "store_size": 1,
            "tagless_bytes": 0, "tagless_share": 0.0, "record_page_bytes": 0, "expansion": true,
            "commit": 1, "served_by": 1, "mounted_on": null, "read_only": null,
            "io": {{"reads": 0, "read_bytes": 0, "writes": 0, "written_bytes": 0, "flushes": 0,
                "store_read_bytes": 0, "store_written_bytes": 0, "integrity_read_bytes": 0,
                "integrity_written_bytes": 0, "store_syncs": 0, "checkpoints": 0}}}}}}"#
    );
    let check = &format!(
        r#"{{"clean": false, "verified_bytes": 0, "damaged_bytes": 4096, "damaged": [{range}],
        "damaged_files": [], "bad_copies": 0, "mended_copies": 0, "lost_commits": 0}}"#
    );
    let keys = &format!(r#"{{"affected": [0], "key_slots": [{slot}]}}"#);

    holds::<GetStatus>("status", "null", status);
    holds::<Check>("check", "null", check);
    holds::<Repair>("repair", "null", check);
    let exported = r#"{"skipped_bytes": 0, "skipped": [], "lost_commits": 0}"#;
    holds::<Export>("export", r#"{"salvage": false}"#, exported);
    holds::<BackUp>(
        "backup",
        r#"{"folder": {"Unix": [47]}, "identity": [1, 2], "min_rounds": 0.0, "min_key_bits": 0,
        "min_randomization": 0.0, "recheck": false, "force": false, "max_hold": null}"#,
        r#"{"root": "0", "chunks": 0, "stored_bytes": 0, "copied_chunks": 0, "copied_bytes": 0,
        "lost_bytes": 0, "held_seconds": 0.0}"#,
    );
    let switch = r#"{"cipher": "a", "on_read": "never", "ahead": 0, "converge": true}"#;
    holds::<SwitchCipher>("switch", switch, status);
    holds::<PinRange>("pin", &format!(r#"{{"range": {range}, "cipher": "a"}}"#), status);
    holds::<Unpin>("unpin", range, "null");
    let mirror = r#"{"cipher": "a", "store": "/w", "landmark": "0", "force": false}"#;
    holds::<AddMirror>("mirror-add", mirror, status);
    let dropped = &format!(r#"{{"dropped": {region}, "kept": null}}"#);
    holds::<DropRegion>("mirror-drop", r#"{"number": 0}"#, dropped);
    holds::<DropRegion>("mirror-drop", r#"{"cipher": "a"}"#, dropped);
    holds::<ListKeys>("key-list", "null", keys);
    let key = r#"{"replace": true, "slot": 1, "kdf_time": {"secs": 1, "nanos": 0},
        "kdf_memory": null}"#;
    holds::<SetKey>("key-set", key, keys);
    holds::<RemoveKey>("key-remove", r#"{"slot": null, "force": false}"#, keys);
    holds::<Rekey>("rekey", r#"{"force": false}"#, r#"{"joined": false, "dropped_slots": []}"#);
    holds::<Erase>("erase", "null", r#"["v"]"#);
    holds::<Resize>("resize", r#"{"size": 2, "force": false}"#, r#"{"old_size": 1, "size": 2}"#);
    holds::<PaceSweeps>("sweep-pace", r#"{"rate": 0, "paused": null}"#, status);
    holds::<WaitForSweep>("sweep-wait", "null", status);
    holds::<InsistOnCounter>("counter-insist", r#""file:/c""#, "null");
    let attach = r#"{"spec": "file:/c", "interval": null, "force": false}"#;
    holds::<AttachCounter>("counter-attach", attach, counter);
    holds::<DetachCounter>("counter-detach", "null", "null");
    holds::<AcceptCounter>("counter-accept", "null", counter);
    let progress = r#"{"task": "from-a-later-release", "done_bytes": 0, "total_bytes": 1}"#;
    serde_json::from_str::<Progress>(progress).unwrap();
}

#[test]
fn another_version_of_the_frames_is_refused_with_advice() {
    let rig = Rig::new();
    let listener = UnixListener::bind_addr(&rig.address("")).unwrap();
    let hello = b"\x01\0\0\0\x13flexcrypt-control 2";
    let server = thread::spawn(move || listener.accept().unwrap().0.write_all(hello).unwrap());
    let error = Session::find(&rig.at("v")).err().unwrap().to_string();
    assert!(error.contains("another version") && error.contains("restart"), "{error}");
    server.join().unwrap();
}
