//! What the host does to the store of a mount or a server.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};

use super::{Mounted, write_durably};
use crate::rig::{MIB, Rig, expect, pattern};
use crate::server::{Served, URI, signal};

fn limit_file_size(pid: Pid, bytes: Option<u64>) {
    prlimit(Some(pid), Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();
}

#[test]
fn a_deleted_store_fails_fsync_and_unmount_but_not_reads() {
    for (options, name) in [("", "m/file"), ("--image", "m/volume.img")] {
        let (rig, data) = (Rig::new(), pattern(1, MIB));
        let mounted = Mounted::create(&rig, options);
        let mut file =
            File::options().write(true).create(true).truncate(false).open(rig.path(name)).unwrap();
        file.write_all(&data).and_then(|()| file.sync_all()).unwrap();
        fs::remove_file(rig.path("v")).unwrap();
        let error = file.write_all(b"late").and_then(|()| file.sync_all()).unwrap_err();
        assert_eq!(Errno::from_io_error(&error), Some(Errno::IO));
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
        drop(file);
        assert!(rig.read(name).starts_with(&data));
        assert!(String::from_utf8(rig.read("log")).unwrap().contains("copy the data out"));
        mounted.unmount_with(1, "v was deleted or replaced");
    }
}

#[test]
fn a_moved_store_is_followed() {
    let rig = Rig::new();
    let mounted = Mounted::create(&rig, "");
    fs::rename(rig.path("v"), rig.path("moved")).unwrap();
    write_durably(&rig, "m/file", b"late");
    mounted.unmount();
    assert_eq!(String::from_utf8(rig.read("log")).unwrap().matches("/moved").count(), 1);
    fs::rename(rig.path("moved"), rig.path("v")).unwrap();
    let _mounted = Mounted::new(&rig, "");
    assert_eq!(rig.read("m/file"), b"late");
}

#[test]
fn a_server_of_a_replaced_store_serves_reads_and_exits_with_1() {
    let (rig, image) = Rig::with_data();
    let mut server = Served::start(&rig, "v");
    fs::copy(rig.path("v"), rig.path("copy")).unwrap();
    fs::rename(rig.path("copy"), rig.path("v")).unwrap();
    let mut flush = Command::new("nbdcopy");
    flush.args(["--flush", "pw", URI]).current_dir(rig.path(""));
    expect(flush.output().unwrap(), 1, "Input/output error");
    assert!(server.read_all()[4096..] == image[4096..]);
    signal(&server.child, Signal::TERM);
    assert_eq!(server.child.wait().unwrap().code(), Some(1));
}

#[test]
fn a_limit_on_the_size_of_files_is_a_full_disk() {
    let (rig, data) = (Rig::with_volume(), pattern(1, 4 * MIB));
    rig.write("data", &data);
    let server = Served::start(&rig, "v");
    limit_file_size(Pid::from_child(&server.child), Some(4096));
    let upload = Command::new("nbdcopy").args(["data", URI]).current_dir(rig.path("")).output();
    expect(upload.unwrap(), 1, "No space left on device");
    limit_file_size(Pid::from_child(&server.child), None);
    server.write(&data);
    server.stop();

    let backup = rig.wrapped("prlimit --fsize=4096", "backup v b --passphrase-file pw").output();
    expect(backup.unwrap(), 1, "free some space there");

    for (options, name) in [("", "m/file"), ("--image", "m/volume.img")] {
        let rig = Rig::new();
        let mounted = Mounted::create(&rig, options);
        let mut file =
            File::options().write(true).create(true).truncate(false).open(rig.path(name)).unwrap();
        limit_file_size(mounted.pid, Some(4096));
        let error = file.write_all(&data).and_then(|()| file.sync_all()).unwrap_err();
        assert_eq!(Errno::from_io_error(&error), Some(Errno::NOSPC));
        limit_file_size(mounted.pid, None);
        drop(file);
        mounted.unmount();
    }
}
