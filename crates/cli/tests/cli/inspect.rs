//! `status` and `check`, on sound and on damaged volumes.

use serde_json::{Value, json};

use crate::rig::{MIB, PW, Rig, pattern};

#[test]
fn status_shows_more_with_the_secret() {
    let rig = Rig::with_volume();
    rig.import("v", &pattern(1, MIB));
    let (locked, open) = (rig.json("status v"), rig.json(&format!("status v {PW}")));
    for status in [&locked, &open] {
        assert_eq!(status["size"], 8 * MIB);
        assert_eq!(status.get("counter"), Some(&Value::Null));
    }
    assert_eq!(locked["id"], open["id"]);
    assert_eq!(locked.get("cipher"), Some(&Value::Null));
    assert_eq!(open["bytes_by_cipher"], json!({open["cipher"].as_str().unwrap(): MIB}));
    assert_eq!(open["expansion"], true);
    assert!(String::from_utf8(rig.ok("status v")).unwrap().contains("8 MiB (8388608 bytes)"));
}

#[test]
fn a_flipped_bit_is_listed_and_an_import_heals_it() {
    let rig = Rig::with_volume();
    let (empty, image) = (rig.read("v"), pattern(1, 8 * MIB));
    rig.import("v", &image);
    assert_eq!(rig.json(&format!("check v {PW}"))["verified_bytes"], 8 * MIB);

    rig.damage_data("v", &empty);
    let output = rig.fails(&format!("check v --json {PW}"), 4, "is damaged");
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((&report["clean"], &report["damaged_bytes"]), (&json!(false), &json!(4096)));
    let offset = &report["damaged"][0]["offset"];
    let text = String::from_utf8(rig.fails(&format!("check v {PW}"), 4, "").stdout).unwrap();
    assert!(text.contains(&format!("offset {offset}, length 4096")), "{text}");
    rig.fails(&format!("export v out {PW}"), 4, &offset.to_string());
    assert!(!rig.path("out").exists());

    rig.import("v", &image);
    rig.ok(&format!("check v {PW}"));
}

#[test]
fn what_is_no_volume_is_told_before_any_prompt() {
    let rig = Rig::new();
    rig.write("empty", "");
    rig.write("other", pattern(1, 4 * MIB));
    rustix::fs::mkfifoat(rustix::fs::CWD, rig.path("pipe"), 0o600.into()).unwrap();
    for command in ["status {}", "check {}", "export {} out", "import {} pw"] {
        for name in ["empty", "other", "pipe", "."] {
            rig.fails(&command.replace("{}", name), 7, name);
        }
        rig.fails(&command.replace("{}", "missing"), 1, "cannot open missing");
    }
}
