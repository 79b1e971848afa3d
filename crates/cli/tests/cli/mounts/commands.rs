//! The other commands, on a volume that holds a filesystem.

use std::fs;
use std::os::unix::fs::FileExt;

use super::{Mounted, is_mounted, write_durably};
use crate::rig::{CHEAP, MIB, PW, Rig, pattern};
use crate::server::Served;

fn bytes_under(rig: &Rig, cipher: &str) -> usize {
    rig.json("status v")["bytes_by_cipher"][cipher].as_u64().unwrap_or(0) as usize
}

#[test]
fn ciphers_mirrors_and_keys_change_under_a_mount() {
    let (rig, data) = (Rig::new(), pattern(1, 2 * MIB));
    let mounted = Mounted::create(&rig, "--cipher chacha20");
    rig.write("m/a", &data);
    assert_eq!(
        rig.json("status v")["mounted_on"],
        rig.path("m").canonicalize().unwrap().to_str().unwrap()
    );
    rig.ok("pin m/a --offset 4K --length 64K --cipher salsa20");
    rig.ok("switch v --cipher chacha12 --wait");
    assert_eq!((bytes_under(&rig, "salsa20"), bytes_under(&rig, "chacha20")), (64 << 10, 0));
    rig.ok("unpin m/a --offset 4K --length 16K");
    assert_eq!(bytes_under(&rig, "salsa20"), 48 << 10);
    rig.fails("pin m/a --offset 0 --length 4K --cipher rot13", 2, "rot13");
    rig.fails("pin m --offset 0 --length 4K --cipher salsa20", 2, "not a regular file");

    rig.ok("mirror add v --cipher chacha8 --store second --wait");
    rig.write("new", "another\n");
    rig.ok(&format!("rekey v {PW} --wait"));
    rig.ok(&format!("key add v {PW} --new-passphrase-file new {CHEAP}"));
    mounted.unmount();
    rig.ok("mount second m --passphrase-file new --log log");
    let _mounted = Mounted::found(&rig);
    assert!(rig.read("m/a") == data);
}

#[test]
fn a_policy_sets_the_cipher_and_its_floor_holds_for_files() {
    let rig = Rig::new();
    fs::create_dir(rig.path("power")).unwrap();
    rig.write("policy", "floor = 'chacha12'\ndefault = 'chacha12'\npower_supply = 'power'\n");
    let _mounted = Mounted::create(&rig, "--policy policy");
    assert_eq!(rig.json("status v")["cipher"], "chacha12");
    rig.write("m/a", "text");
    rig.fails("pin m/a --offset 0 --length 4K --cipher chacha8", 2, "policy");
}

#[test]
fn a_backup_and_an_export_hold_unsynced_files() {
    let (rig, restored, imported) = (Rig::new(), Rig::new(), Rig::new());
    let _mounted = Mounted::create(&rig, "");
    rig.write("m/a", "before the backup");
    rig.ok(&format!("backup v {}", restored.path("backup").display()));
    rig.write("m/b", "before the export");
    let image = rig.export("v");
    for line in [
        "backup v m/c",
        "export v m/a",
        "mirror add v --cipher chacha8 --store m/c",
        "counter attach v --counter file:m/c",
    ] {
        rig.fails(&format!("{line} {PW}"), 2, "inside v itself");
    }
    assert_eq!(fs::read_dir(rig.path("m")).unwrap().count(), 2);

    restored.ok(&format!("restore backup v {PW}"));
    let _restored = Mounted::new(&restored, "");
    assert_eq!(restored.read("m/a"), b"before the backup");
    imported.ok(&format!("create v --size 64M {PW} {CHEAP}"));
    imported.import("v", &image);
    let _imported = Mounted::new(&imported, "");
    assert_eq!(imported.read("m/b"), b"before the export");
}

#[test]
fn the_filesystem_grows_and_never_shrinks() {
    let rig = Rig::with_volume();
    let mounted = Mounted::new(&rig, "");
    assert!(fs::write(rig.path("m/a"), pattern(1, 12 * MIB)).is_err());
    rig.ok("resize v --size 32M");
    rig.write("m/a", pattern(1, 12 * MIB));
    rig.fails("resize v --size 28M --force", 1, "cannot shrink");
    mounted.unmount();
    rig.fails(&format!("resize v --size 28M --force {PW}"), 1, "cannot shrink");
    let server = Served::start(&rig, "v");
    rig.fails("resize v --size 28M --force", 1, "cannot shrink");
    server.stop();
    rig.ok(&format!("resize v --size 48M {PW}"));
    let _mounted = Mounted::new(&rig, "");
    assert_eq!(rustix::fs::statvfs(rig.path("m")).unwrap().f_blocks, 48 * 256);
    assert!(rig.read("m/a") == pattern(1, 12 * MIB));
}

#[test]
fn an_image_replaces_files_only_by_force() {
    let rig = Rig::new();
    let mounted = Mounted::create(&rig, "");
    rig.write("m/a", "kept");
    mounted.unmount();
    rig.write("image", b"QFI\xfb");
    rig.fails(&format!("import v image {PW}"), 1, "holds files");
    rig.fails(&format!("import image v {PW}"), 2, "name the volume first");
    let mounted = Mounted::new(&rig, "");
    assert_eq!(rig.read("m/a"), b"kept");
    mounted.unmount();
    rig.fails(&format!("import v image --force {PW}"), 0, "looks like qcow2");
    assert!(rig.export("v").starts_with(b"QFI\xfb"));
}

#[test]
fn erasing_ends_the_mount() {
    let rig = Rig::new();
    let mounted = Mounted::create(&rig, "");
    let file = fs::File::create(rig.path("m/a")).unwrap();
    rig.ok(&format!("erase v --yes {PW}"));
    assert!(!is_mounted(&rig));
    crate::wait::wait_for_exit(mounted.pid);
    assert!(file.write_at(b"late", 0).is_err());
    assert!(String::from_utf8(rig.read("log")).unwrap().contains("erased"));
}

#[test]
fn check_names_a_damaged_file() {
    let rig = Rig::new();
    rig.ok(&format!("create v --size 16M {PW} {CHEAP}"));
    // The filesystem's spare blocks are not to be taken for the file.
    Mounted::new(&rig, "").unmount();
    let (empty, mounted) = (rig.read("v"), Mounted::new(&rig, ""));
    fs::create_dir(rig.path("m/sub")).unwrap();
    rig.write("m/good", "fine");
    write_durably(&rig, "m/sub/bad", &pattern(1, 8 * MIB));
    mounted.unmount();
    rig.damage_data("v", &empty);

    let names_it = |line: &str| {
        let report = rig.fails(line, 4, "delete the listed files").stdout;
        let report = String::from_utf8(report).unwrap();
        let files: Vec<_> = report.lines().filter(|line| line.contains("file")).collect();
        assert_eq!(files, ["Damaged file: sub/bad"]);
    };
    names_it(&format!("check v {PW}"));
    names_it(&format!("check v --repair {PW}"));
    let _mounted = Mounted::new(&rig, "");
    names_it("check v");
    assert!(fs::read(rig.path("m/sub/bad")).is_err() && rig.read("m/good") == b"fine");
    fs::remove_file(rig.path("m/sub/bad")).unwrap();
    rig.ok("check v --repair");
}

/// Whichever block of the store is hit, be it the namespace's or the record of free blocks.
#[test]
fn repair_leaves_a_filesystem_without_data_whole() {
    let rig = Rig::with_volume();
    let (empty, mounted) = (rig.read("v"), Mounted::new(&rig, ""));
    fs::create_dir(rig.path("m/kept")).unwrap();
    mounted.unmount();
    let (whole, mut repairs) = (rig.read("v"), 0);
    let blocks = whole.chunks(4096).zip(empty.chunks(4096)).enumerate();
    let mut run = 0;
    for (index, (now, before)) in blocks {
        run = if now == before { 0 } else { run + 1 };
        // Long runs are spare blocks, all alike, so a sample of them will do.
        if run == 0 || (run > 16 && run % 16 != 0) {
            continue;
        }
        let mut store = whole.clone();
        store[index * 4096 + 100] ^= 1;
        rig.write("v", store);
        let report = rig.command(&format!("check v {PW}")).output().unwrap().stdout;
        if !report.starts_with(b"Damaged: ") {
            continue;
        }
        repairs += 1;
        let mounted = (repairs % 4 == 0).then(|| Mounted::new(&rig, ""));
        rig.ok(&format!("check v --repair {PW}"));
        assert!(mounted.is_none() || rig.path("m/kept").is_dir());
    }
    assert!(repairs >= 8, "{repairs}");
}

#[test]
fn a_folder_works_under_each_integrity_scheme() {
    for scheme in ["entropy", "compress"] {
        let (rig, text) = (Rig::new(), b"a line of text\n".repeat(50_000));
        let mounted = Mounted::create(&rig, &format!("--integrity {scheme}"));
        rig.write("m/text", &text);
        assert!(rig.json("status v")["tagless_share"].as_f64().unwrap() > 0.9);
        mounted.unmount();
        let _mounted = Mounted::new(&rig, "");
        assert!(rig.read("m/text") == text);
    }
}
