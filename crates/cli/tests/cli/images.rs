//! `import` and `export`.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};

use crate::rig::{CHEAP, MIB, PW, Rig, expect, pattern};

#[test]
fn an_image_of_odd_length_leaves_the_rest_alone() {
    for cipher in ["chacha20", "aes256-gcm"] {
        let rig = Rig::new();
        rig.ok(&format!("create v --size 4M --cipher {cipher} {PW} {CHEAP}"));
        let mut expected = pattern(1, 4 * MIB);
        rig.import("v", &expected);
        assert!(!rig.read("v").windows(32).any(|bytes| bytes == &expected[..32]));
        for image in [pattern(2, 2 * MIB + 777), vec![0; MIB + 5]] {
            rig.write("image", &image);
            rig.ok(&format!("import v image {PW} --cache-size 1M"));
            expected[..image.len()].copy_from_slice(&image);
        }
        rig.ok(&format!("export v out {PW}"));
        assert!(rig.read("out") == expected);
    }
}

#[test]
fn holes_and_zeros_replace_data_and_take_no_space() {
    let rig = Rig::with_volume();
    rig.import("v", &pattern(1, 8 * MIB));
    let image = File::create(rig.path("image")).unwrap();
    image.write_all_at(&vec![0; MIB], 1 << 20).unwrap();
    image.write_all_at(&pattern(2, 8192), 5 << 20).unwrap();
    image.set_len(8 << 20).unwrap();
    rig.ok(&format!("import v image {PW}"));
    let status = rig.json(&format!("status v {PW}"));
    assert_eq!(status["bytes_by_cipher"][status["cipher"].as_str().unwrap()], 8192);

    rig.write("out", pattern(3, 9 * MIB));
    rig.ok(&format!("export v out {PW}"));
    assert!(rig.read("out") == rig.read("image"));
    assert!(rig.allocated_bytes("out") < MIB);
    assert_eq!(fs::metadata(rig.path("out")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_nearly_empty_terabyte_moves_without_reading_its_holes() {
    let rig = Rig::new();
    rig.ok(&format!("create v --size 1T {PW} {CHEAP}"));
    File::create(rig.path("image")).unwrap().write_all_at(b"end", (1 << 40) - 3).unwrap();
    rig.ok(&format!("import v image {PW}"));
    rig.ok(&format!("export v out {PW}"));
    let mut end = [1; 4];
    File::open(rig.path("out")).unwrap().read_exact_at(&mut end, (1 << 40) - 4).unwrap();
    assert_eq!(&end, b"\0end");
}

#[test]
fn an_image_that_is_too_large_is_refused() {
    let rig = Rig::with_volume();
    let image = pattern(1, 8 * MIB + 1);
    rig.write("image", &image);
    let before = rig.read("v");
    rig.fails("import v image", 1, "nothing was written");
    let redirected = File::open(rig.path("image")).unwrap();
    expect(rig.command("import v -").stdin(redirected).output().unwrap(), 1, "nothing was written");
    assert!(rig.read("v") == before);

    expect(rig.piped(&format!("import v - {PW}"), &image), 1, "only its first 8388608 bytes");
    assert!(rig.export("v") == image[..8 * MIB]);
}

#[test]
fn no_volume_and_no_secret_is_overwritten() {
    let rig = Rig::with_volume();
    fs::hard_link(rig.path("v"), rig.path("hard")).unwrap();
    symlink("v", rig.path("soft")).unwrap();
    fs::copy(rig.path("v"), rig.path("copy")).unwrap();
    let before = rig.read("v");
    for name in ["v", "hard", "soft"] {
        rig.fails(&format!("export v {name} {PW}"), 1, "the volume itself");
        rig.fails(&format!("import v {name} {PW}"), 2, "the volume itself");
    }
    let appending = File::options().append(true).open(rig.path("v")).unwrap();
    let output = rig.command(&format!("export v - {PW}")).stdout(appending).output();
    expect(output.unwrap(), 1, "the volume itself");
    rig.fails(&format!("export v copy {PW}"), 1, "holds a FlexCrypt volume");
    rig.fails(&format!("export v pw {PW}"), 1, "secret");
    assert!(rig.read("v") == before && rig.read("copy") == before);
    assert_eq!(rig.read("pw"), b"open sesame\n");
}

#[test]
fn a_failed_export_keeps_the_earlier_one_and_leaves_nothing() {
    let rig = Rig::with_volume();
    rig.import("v", &pattern(1, 2 * MIB));
    rig.write("out", "earlier");
    let line = format!("export v out {PW}");
    expect(rig.wrapped("prlimit --fsize=1000000", &line).output().unwrap(), 1, "too large");
    assert_eq!(rig.read("out"), b"earlier");
    assert_eq!(fs::read_dir(rig.path("")).unwrap().count(), 3);
}

#[test]
fn a_closed_pipe_is_no_panic() {
    let rig = Rig::with_volume();
    for (line, code) in [("export v -", 1), ("status v", 0), ("check v --json", 0)] {
        let closed = || std::io::pipe().unwrap().1;
        let mut command = rig.command(&format!("{line} {PW}"));
        expect(command.stdout(closed()).stderr(closed()).output().unwrap(), code, "");
    }
}
