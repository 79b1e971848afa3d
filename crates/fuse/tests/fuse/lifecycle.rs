//! Mounting, saving and unmounting.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use flexcrypt::ErrorKind;
use flexcrypt_fs::{files_in, mend};
use flexcrypt_fuse::{MountOptions, unmount};
use tempfile::TempDir;

use crate::rig::{PATIENCE, Rig, create, eventually};

#[test]
fn a_busy_folder_is_unmounted_only_lazily() {
    let rig = Rig::new(16 << 20);
    let mut file = File::create(rig.path("f")).unwrap();
    assert_eq!(unmount(rig.mount.folder(), false).unwrap_err().kind(), ErrorKind::InUse);
    rig.mount.unmount_lazily().unwrap();
    assert!(!rig.path("f").exists());
    file.write_all(b"late").unwrap();
    drop(file);
    assert!(rig.mount.wait_timeout(PATIENCE));
    assert_eq!(rig.remount().shell("cat f"), "late");
}

#[test]
fn closing_under_an_open_file_keeps_every_write_that_was_answered() {
    let rig = Rig::new(16 << 20);
    let mut file = File::create(rig.path("f")).unwrap();
    file.write_all(b"kept").unwrap();
    rig.mount.close().unwrap();
    assert_eq!(file.write_all(b"lost").unwrap_err().kind(), io::ErrorKind::NotConnected);
    assert_eq!(rig.remount().shell("cat f"), "kept");
}

#[test]
fn an_outside_unmount_ends_the_wait_and_leaves_the_next_mount_alone() {
    let (first, scratch) = (Rig::new(16 << 20), TempDir::new().unwrap());
    let file = File::create(first.path("f")).unwrap();
    let folder = first.mount.folder();
    assert!(Command::new("fusermount3").arg("-uz").arg(folder).status().unwrap().success());
    let second = MountOptions::default().mount(create(scratch.path(), 8 << 20), folder).unwrap();
    fs::write(first.path("g"), "second").unwrap();
    first.mount.close().unwrap();
    assert_eq!(first.shell("ls"), "g");
    drop((file, second));
    assert!(first.mount.wait_timeout(PATIENCE));
    assert_eq!(first.remount().shell("ls"), "f");
}

#[test]
fn fsync_on_a_file_or_a_folder_survives_a_kill() {
    let rig = Rig::new(16 << 20);
    rig.shell("echo one >f; sync f");
    assert_eq!(rig.snapshot(false).shell("cat f"), "one");
    rig.shell("mv f g; sync .");
    let copy = rig.snapshot(true);
    assert_eq!(copy.shell("cat g"), "one");
    let refusal = fs::write(copy.path("h"), "").unwrap_err();
    assert_eq!(refusal.kind(), io::ErrorKind::ReadOnlyFilesystem);
    copy.mount.close().unwrap();
}

#[test]
fn an_asynchronous_direct_write_that_asks_for_a_sync_survives_a_kill() {
    let rig = Rig::new(16 << 20);
    rig.shell("head -c 4096 /dev/zero >f; sync f");
    rig.shell(
        "fio --name=f --filename=f --ioengine=libaio --direct=1 --sync=dsync --rw=write --size=4k \
         --buffer_pattern=0x78",
    );
    assert_eq!(rig.snapshot(true).shell("head -c 3 f"), "xxx");
}

#[test]
fn changes_are_saved_unasked_within_seconds() {
    let rig = Rig::new(16 << 20);
    rig.shell("echo one >f");
    eventually("a save", || {
        rig.volume.flush().unwrap();
        rig.snapshot(true).shell("cat f || true") == "one"
    });
}

#[test]
fn sync_takes_in_a_mapping_that_is_still_open() {
    let rig = Rig::new(16 << 20);
    rig.shell("truncate -s 3 f; mkfifo ../written ../copied");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            rig.python(
                "m = mmap.mmap(os.open('f', os.O_RDWR), 3); m[:] = b'new'\n\
                 open('../written', 'w').close(); open('../copied').read()",
            )
        });
        rig.shell("cat ../written");
        rig.mount.sync().unwrap();
        let copy = rig.snapshot(true);
        rig.shell(": >../copied");
        assert_eq!(copy.shell("cat f"), "new");
    });
}

/// Linux maps an image from 6.6 on.
#[test]
fn an_image_too_is_synced_with_its_open_mapping() {
    let scratch = TempDir::new().unwrap();
    let (volume, folder) = (create(scratch.path(), 1 << 20), scratch.path().join("mount"));
    fs::create_dir(&folder).unwrap();
    let mount = MountOptions::default().mount_image(volume.clone(), &folder).unwrap();
    let script = "import mmap, os, sys; m = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 3)\n\
                  m[:] = b'new'; print(flush=True); sys.stdin.read()";
    let mut python = Command::new("python3");
    python.args(["-c", script]).arg(folder.join("volume.img"));
    let mut python = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    python.stdout.as_mut().unwrap().read_exact(&mut [0]).expect("the image cannot be mapped");
    mount.sync().unwrap();
    let mut found = [0; 3];
    volume.read_at(0, &mut found).unwrap();
    assert!(python.wait().unwrap().success());
    assert_eq!(&found, b"new");
}

#[test]
fn options_reach_the_mount_table() {
    let options = MountOptions { source: Some("a b,c".into()), noexec: true, ..Default::default() };
    let shown = Rig::with(8 << 20, &options).shell("findmnt -rno SOURCE,FSTYPE,OPTIONS \"$PWD\"");
    assert!(shown.starts_with("a\\x20b,c fuse.flexcrypt rw,nosuid,nodev,noexec"), "{shown}");
}

#[test]
fn a_refused_mount_changes_nothing() {
    let scratch = TempDir::new().unwrap();
    let volume = create(scratch.path(), 8 << 20);
    let refusal =
        |name| MountOptions::default().mount(volume.clone(), &scratch.path().join(name)).map(drop);
    assert!(refusal("nowhere").unwrap_err().to_string().contains("make it first"));
    assert!(refusal("volume").unwrap_err().to_string().contains("not a folder"));
    mend(&volume).unwrap();
    assert!(files_in(&volume, &[0..1, 1..8 << 20]).unwrap().is_empty());
    assert!(!volume.holds_filesystem().unwrap());
    volume.write_at(4096, b"other data").unwrap();
    assert_eq!(refusal("").unwrap_err().kind(), ErrorKind::WouldOverwrite);
}

#[test]
fn files_are_named_mounted_or_not() {
    let rig = Rig::new(8 << 20);
    rig.shell("mkdir d; echo one >d/f; : >empty");
    let (ranges, expected) = ([7 << 20..8 << 20, 0..8 << 20, 0..1], [PathBuf::from("d/f")]);
    assert_eq!(rig.mount.filesystem().unwrap().files_in(&ranges).unwrap(), expected);
    rig.mount.filesystem().unwrap().mend_namespace().unwrap();
    rig.mount.close().unwrap();
    assert!(rig.volume.holds_filesystem().unwrap());
    assert_eq!(files_in(&rig.volume, &ranges).unwrap(), expected);
}
