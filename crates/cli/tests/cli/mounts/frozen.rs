//! The filesystem as the first release stored it. `tests/frozen/make-format-1` wrote these files.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::{Mounted, write_durably};
use crate::frozen::unpack;
use crate::rig::{MIB, PW, Rig};

/// What `seq` prints.
fn numbers(last: u32) -> Vec<u8> {
    (1..=last).flat_map(|number| format!("{number}\n").into_bytes()).collect()
}

fn attribute(rig: &Rig, file: &str, name: &str) -> String {
    let mut value = [0; 100];
    let length = rustix::fs::getxattr(rig.path(file), name, &mut value).unwrap();
    String::from_utf8(value[..length].to_vec()).unwrap()
}

fn names(rig: &Rig, folder: &str) -> String {
    let entries = fs::read_dir(rig.path(folder)).unwrap();
    let mut names: Vec<_> =
        entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names.join(" ")
}

fn assert_first_files(rig: &Rig) {
    assert_eq!(names(rig, "m"), "chosen folder hard pinned soft sparse");
    for (name, last) in
        [("folder/numbers", 2000), ("hard", 2000), ("chosen", 1000), ("pinned", 1500)]
    {
        assert!(rig.read(&format!("m/{name}")) == numbers(last), "{name}");
    }
    assert!(rig.read("m/sparse") == [&vec![0; 3 * MIB][..], b"the end\n"].concat());
    assert_eq!(fs::read_link(rig.path("m/soft")).unwrap().as_os_str(), "folder/numbers");

    let [file, link, folder] =
        ["m/folder/numbers", "m/hard", "m/folder"].map(|name| rig.path(name).metadata().unwrap());
    assert_eq!((file.mode(), file.nlink(), file.ino()), (0o100640, 2, link.ino()));
    assert_eq!((file.mtime(), file.mtime_nsec()), (1_000_000_000, 123_456_789));
    assert_eq!(folder.mode(), 0o40750);

    assert_eq!(attribute(rig, "m/hard", "user.note"), "kept for ever");
    assert_eq!(attribute(rig, "m/chosen", "user.flexcrypt.cipher"), "salsa20");
    assert_eq!(attribute(rig, "m/folder", "user.flexcrypt.cipher"), "chacha12");
    assert_eq!(attribute(rig, "m/pinned", "user.flexcrypt.pins").trim(), "4096 4096 rabbit");
}

#[test]
fn the_first_filesystem_mounts_and_takes_new_files() {
    let rig = unpack("files");
    rig.ok(&format!("check v {PW}"));
    let mounted = Mounted::new(&rig, "");
    assert_first_files(&rig);
    assert_eq!(names(&rig, "m/folder"), "numbers");
    write_durably(&rig, "m/folder/new", &numbers(500));
    mounted.unmount();

    // A sweep must leave the ciphers that files chose.
    rig.ok(&format!("switch v --cipher chacha20 --wait {PW}"));
    rig.ok(&format!("check v {PW}"));
    let status = rig.json(&format!("status v {PW}"));
    for cipher in ["salsa20", "rabbit", "chacha12"] {
        assert_eq!(status["bytes_by_cipher"][cipher], 4096, "{status}");
    }
    let mounted = Mounted::new(&rig, "");
    assert_first_files(&rig);
    assert!(rig.read("m/folder/new") == numbers(500));
    mounted.unmount();
}
