//! `mirror add` and `mirror drop`, in one store and in two.

use std::fs;

use serde_json::{Value, json};

use crate::rig::{MIB, PW, Rig, expect, pattern};
use crate::server::{Served, closed_and_served, nbd_command};
use crate::wait::ask_until;

/// The role and cipher of each region.
fn regions(rig: &Rig, arguments: &str) -> Value {
    let status = rig.json(&format!("status {arguments}"));
    let regions = status["regions"].as_array().unwrap().iter();
    regions.map(|region| json!([region["role"], region["cipher"]])).collect()
}

/// With a complete mirror of `v` in `w`.
fn pair() -> (Rig, Vec<u8>) {
    let (rig, image) = Rig::with_data();
    rig.ok(&format!("mirror add v --cipher aes256-gcm --store w --wait {PW}"));
    (rig, image)
}

#[test]
fn a_mirror_upgrades_the_cipher() {
    closed_and_served(|rig, pw| {
        rig.ok(&format!("mirror add v --cipher aes256-xts {pw}"));
        rig.ok(&format!("mirror add v --cipher aes256-xts --wait {pw}"));
        let v = format!("v {pw}");
        assert_eq!(regions(rig, &v), json!([["serving", "chacha20"], ["mirror", "aes256-xts"]]));
        rig.fails(&format!("mirror add v --cipher salsa20 {pw}"), 2, "a mirror already");
        rig.fails(
            &format!("mirror add v --cipher aes256-xts --store w {pw}"),
            2,
            "a mirror already",
        );

        rig.ok(&format!("mirror drop v --cipher chacha20 {pw}"));
        assert_eq!(regions(rig, &v), json!([["serving", "aes256-xts"]]));
        assert_eq!(
            rig.json(&format!("status {v}"))["bytes_by_cipher"],
            json!({"aes256-xts": 8 * MIB})
        );
    });
}

#[test]
fn a_drop_takes_neither_a_guess_nor_the_only_full_copy() {
    let (rig, image) = Rig::with_data();
    let server = Served::start(&rig, "v");
    rig.ok("sweep v --pause");
    rig.ok("mirror add v --cipher chacha20");
    rig.fails("mirror drop v --cipher chacha20", 2, "--region");
    rig.fails("mirror drop v --region 0", 2, "still filling");
    assert!(rig.text("status v").contains("filling the mirror, 0% of 8 MiB, paused"));
    rig.ok("mirror drop v --region 1");
    assert!(server.read_all() == image);
}

#[test]
fn a_served_volume_moves_to_another_store() {
    let (rig, image) = Rig::with_data();
    let server = Served::start(&rig, "v");
    fs::create_dir(rig.path("far")).unwrap();
    // The path is the command's, whose working directory is not the server's.
    for wait in ["", "--wait"] {
        let mut add = rig.command(&format!("mirror add ../v --cipher salsa20 --store w {wait}"));
        expect(add.current_dir(rig.path("far")).output().unwrap(), 0, "");
    }
    assert!(rig.text("mirror drop far/w --region 0").ends_with("/far/w\n"));
    rig.fails("status v", 7, "");
    assert_eq!(regions(&rig, "far/w"), json!([["serving", "salsa20"]]));
    server.stop();
    assert!(rig.export("far/w") == image);
}

#[test]
fn either_store_can_be_lost() {
    for (lost, left, number) in [("v", "w", 0), ("w", "v", 1)] {
        let (rig, mut image) = pair();
        fs::remove_file(rig.path(lost)).unwrap();
        rig.fails(&format!("check {left} {PW}"), 1, "--alone");
        expect(nbd_command(&rig, left).output().unwrap(), 1, "--alone");
        assert!(rig.export(&format!("{left} --alone")) == image);

        let server = Served::start(&rig, &format!("{left} --alone"));
        image[..MIB].copy_from_slice(&pattern(9, MIB));
        server.write(&image[..MIB]);
        assert_eq!(regions(&rig, left)[number][0], "stale");
        rig.fails(&format!("mirror drop {left} --region {number}"), 0, "still opens its old data");
        rig.ok(&format!("mirror add {left} --cipher chacha12 --store new --wait"));
        server.stop();
        rig.ok(&format!("check new {PW}"));
        assert!(rig.export("new --alone") == image);
    }
}

#[test]
fn a_store_that_was_left_out_is_refilled() {
    let (rig, _) = pair();
    let image = pattern(5, 8 * MIB);
    rig.import("v --alone", &image);
    rig.ok(&format!("sweep v --wait {PW}"));
    assert!(rig.export("w --alone") == image);
}

#[test]
fn a_store_that_has_moved_can_be_named() {
    let (rig, _) = pair();
    fs::rename(rig.path("w"), rig.path("moved")).unwrap();
    rig.ok(&format!("check v --other-store moved {PW}"));
    rig.fails(&format!("check v --other-store moved --alone {PW}"), 2, "cannot be used with");
    let _server = Served::start(&rig, "v --other-store moved");
    assert_eq!(regions(&rig, "moved"), json!([["serving", "chacha20"], ["mirror", "aes256-gcm"]]));
}

#[test]
fn reads_heal_from_the_mirror() {
    let (rig, image) = Rig::with_data();
    let empty = Rig::with_volume().read("v");
    rig.ok(&format!("mirror add v --cipher aes256-gcm --store w --wait {PW}"));
    rig.damage_data("v", &empty);
    let server = Served::start(&rig, "v");
    let report: Value =
        serde_json::from_slice(&rig.fails("check v --json", 4, "no data is lost").stdout).unwrap();
    assert_eq!((&report["damaged_bytes"], &report["bad_copies"]), (&json!(0), &json!(1)));

    assert!(server.read_all() == image);
    ask_until(|| rig.command("check v").output().unwrap().status.success());
    server.stop();
    assert!(rig.export("v --alone") == image);
}
