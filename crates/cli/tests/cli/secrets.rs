//! Passphrase files, key files, and the memory that unlocking takes.

use crate::rig::{CHEAP, MIB, PW, Rig, expect, pattern};

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

#[test]
fn every_way_of_saving_a_passphrase_unlocks() {
    let rig = Rig::new();
    rig.write("pw", "caf\u{e9} noir\n");
    rig.ok(&format!("create v --size 1M {PW} {CHEAP}"));
    for saved in [
        "caf\u{e9} noir".into(),
        "caf\u{e9} noir\r\n".into(),
        "\u{feff}caf\u{e9} noir\r\n".into(),
        "cafe\u{301} noir\n".into(),
        b"caf\xc3\xa9 noir\nsecond line \xff\n".to_vec(),
        utf16("\u{feff}caf\u{e9} noir\r\nmore", u16::to_le_bytes),
        utf16("\u{feff}cafe\u{301} noir", u16::to_be_bytes),
    ] {
        rig.write("pw", &saved);
        rig.ok(&format!("check v {PW}"));
        expect(rig.piped("check v --passphrase-file -", &saved), 0, "");
    }
    for wrong in ["caf\u{e9} noir \n", " caf\u{e9} noir\n", "Caf\u{e9} noir\n"] {
        rig.write("pw", wrong);
        rig.fails(&format!("check v {PW}"), 3, "wrong passphrase");
    }
}

#[test]
fn a_doubtful_passphrase_file_is_refused_with_the_reason() {
    let rig = Rig::new();
    for (saved, reason) in [
        (b"".to_vec(), "empty"),
        (b"\nsecret\n".to_vec(), "empty"),
        (b"\xef\xbb\xbf\r\n".to_vec(), "empty"),
        (b"caf\xe9\n".to_vec(), "encoding"),
        (utf16("secret\n", u16::to_le_bytes), "encoding"),
        (b"\xff\xfe\0\0s\0\0\0\n\0\0\0".to_vec(), "encoding"),
        (b"\xff\xfes\0e".to_vec(), "encoding"),
        (b"secret\rmore\r".to_vec(), "stray CR"),
    ] {
        rig.write("pw", saved);
        rig.fails(&format!("create v --size 1M {PW} {CHEAP}"), 2, reason);
        assert!(!rig.path("v").exists());
    }
}

#[test]
fn every_byte_of_a_key_file_counts() {
    let rig = Rig::new();
    let mut key = pattern(3, 8 * MIB);
    rig.write("key", &key);
    rig.ok(&format!("create v --size 1M --key-file key {CHEAP}"));
    expect(rig.piped("check v --key-file -", &key), 0, "");
    expect(rig.piped("check v --key-file -", &key[..8 * MIB - 1]), 3, "wrong key");
    key.push(b'\n');
    expect(rig.piped("check v --key-file -", &key), 2, "8 MiB");
    expect(rig.piped("check v --key-file -", b""), 2, "empty");
}

#[test]
fn there_is_one_source_for_the_secret_and_another_for_the_data() {
    let rig = Rig::with_volume();
    rig.fails("check v", 2, "--passphrase-file");
    rig.fails("check v --passphrase-file pw --key-file pw", 2, "cannot be used with");
    for line in ["import v - --passphrase-file -", "import v /dev/stdin --key-file /dev/fd/0"] {
        expect(rig.piped(line, b"open sesame\n"), 2, "both the secret and the image");
    }
}

#[test]
fn too_little_memory_is_not_a_wrong_passphrase() {
    let rig = Rig::new();
    let limited = |line: &str| rig.wrapped("prlimit --as=134217728", line).output().unwrap();
    rig.ok(&format!("create v --size 1M {PW} --kdf-time 0 --kdf-memory 128M"));
    expect(limited(&format!("check v {PW}")), 1, "needs 128 MiB of memory");
    expect(limited(&format!("create new --size 1M {PW} --kdf-memory 128M")), 1, "memory");
    assert!(!rig.path("new").exists());
}
