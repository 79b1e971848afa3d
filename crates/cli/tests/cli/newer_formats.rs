//! What a later release might store is refused, and left as it is.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::time::Duration;

use flexcrypt::{CreateOptions, Secret, ciphers};

use crate::rig::{CHEAP, MIB, PW, Rig, expect};

const HEADERS: [u64; 2] = [0, 272 * 4096];
const CHECKSUM_AT: usize = 4064;
const VERSION_AT: usize = 12;
const FLAGS_AT: usize = 16;
const SCHEME_AT: usize = 149;
const CIPHER_AT: usize = 152;
/// After the name `chacha20`, and the flag of the first slot.
const SLOT_KIND_AT: usize = 161;
const SUMMARY_AT: usize = 60;

/// Commands that read the volume `v`, mend it or write to it.
const COMMANDS: [&str; 4] =
    ["export v out --salvage", "check v --repair --force", "import v pw", "backup v copy"];

fn with_volume(options: &str) -> Rig {
    let rig = Rig::new();
    rig.ok(&format!("create v --size 1M --cipher chacha20 {options} {PW} {CHEAP}"));
    rig
}

/// The first 32 bytes of what a program such as `sha256sum` prints for `data`.
pub fn digest(rig: &Rig, program: &[&str], data: &[u8]) -> Vec<u8> {
    rig.write("hashed", data);
    let output = Command::new(program[0]).args(&program[1..]).arg(rig.path("hashed")).output();
    hex::decode(&expect(output.unwrap(), 0, "").stdout[..64]).unwrap()
}

/// Changes the header at `place` in a file, and leaves it whole.
fn edit_header(rig: &Rig, name: &str, place: u64, at: usize, bytes: &[u8]) {
    let file = File::options().read(true).write(true).open(rig.path(name)).unwrap();
    let mut header = vec![0; CHECKSUM_AT];
    file.read_exact_at(&mut header, place).unwrap();
    header[at..][..bytes.len()].copy_from_slice(bytes);
    header.extend(digest(rig, &["b2sum", "-l", "256"], &header));
    file.write_all_at(&header, place).unwrap();
}

#[track_caller]
fn assert_refused(rig: &Rig, code: i32, message: &str) {
    let before = rig.read("v");
    for command in COMMANDS {
        rig.fails(&format!("{command} {PW}"), code, message);
    }
    assert!(rig.read("v") == before);
}

#[test]
fn a_version_or_a_flag_in_either_header_is_named() {
    for place in HEADERS {
        for (at, byte, name) in [
            (VERSION_AT, 2, "format version 2"),
            (FLAGS_AT, 1, "feature flag 0"),
            (FLAGS_AT + 7, 128, "feature flag 63"),
        ] {
            let rig = with_volume("");
            edit_header(&rig, "v", place, at, &[byte]);
            assert_refused(&rig, 7, name);
        }
    }
}

#[test]
fn a_flag_in_the_second_store_is_named() {
    let rig = with_volume("");
    rig.ok(&format!("mirror add v --cipher chacha12 --store w --wait {PW}"));
    edit_header(&rig, "w", 0, FLAGS_AT, &[4]);
    let before = rig.read("w");
    assert_refused(&rig, 7, "feature flag 2");
    assert!(rig.read("w") == before);
}

#[test]
fn an_unknown_scheme_or_kind_of_slot_is_damage_unless_a_flag_announces_it() {
    for (at, byte) in [(SCHEME_AT, 3), (SLOT_KIND_AT, 4)] {
        let rig = with_volume("");
        HEADERS.iter().for_each(|&place| edit_header(&rig, "v", place, at, &[byte]));
        assert_refused(&rig, 4, "header");
        edit_header(&rig, "v", 0, FLAGS_AT, &[2]);
        assert_refused(&rig, 7, "feature flag 1");
    }
}

#[test]
fn an_unknown_metadata_cipher_is_named() {
    let rig = with_volume("");
    HEADERS.iter().for_each(|&place| edit_header(&rig, "v", place, CIPHER_AT, b"future-1"));
    assert_refused(&rig, 1, "`future-1`");
}

#[test]
fn data_under_an_unknown_cipher_is_named_and_never_taken_for_damage() {
    let rig = Rig::new();
    let future = ciphers::from_keystream("future-1", |key: &[u8; 32], _: &[u8; 12], data| {
        data.iter_mut().zip(key.iter().cycle()).for_each(|(byte, pad)| *byte ^= pad);
    });
    let secret = Secret::passphrase("open sesame").unwrap();
    let options = CreateOptions::new().size_bytes(MIB as u64).kdf_time(Duration::ZERO);
    let options =
        options.kdf_memory_bytes(64 << 10).cipher("future-1").register_cipher(future.clone());
    let volume = options.create(rig.path("v"), &secret).unwrap();
    volume.write_at(0, &[5; 8192]).unwrap();
    volume.close().unwrap();

    for command in COMMANDS {
        rig.fails(&format!("{command} {PW}"), 1, "`future-1`");
    }
    let volume = flexcrypt::OpenOptions::new().register_cipher(future).open(rig.path("v"), &secret);
    let mut data = [0; 8192];
    volume.unwrap().read_at(0, &mut data).unwrap();
    assert!(data == [5; 8192]);
}

#[test]
fn a_backup_of_a_newer_volume_is_named() {
    let rig = with_volume("");
    rig.ok(&format!("backup v b {PW}"));
    edit_header(&rig, "b/manifest", SUMMARY_AT as u64, FLAGS_AT, &[8]);
    // With no chunks, the Merkle root is the hash of the head.
    let mut manifest = rig.read("b/manifest");
    manifest.truncate(manifest.len() - 32);
    manifest.extend(digest(&rig, &["sha256sum"], &manifest));
    rig.write("b/manifest", manifest);
    rig.fails(&format!("restore b restored {PW}"), 7, "feature flag 3");
    assert!(!rig.path("restored").exists());
}

#[test]
fn a_newer_counter_file_is_left_alone() {
    let rig = with_volume("--counter file:counter");
    let mut counter = rig.read("counter");
    counter["FlexCrypt counter ".len()] = b'2';
    rig.write("counter", &counter);
    assert_refused(&rig, 7, "format version 2");
    assert_eq!(rig.read("counter"), counter);
}
