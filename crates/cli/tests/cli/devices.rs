//! Block devices and full disks. These tests need root.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::process::Command;

use rustix::fs::OFlags;

use crate::locks::{kill, stalled_export, stalled_import};
use crate::rig::{CHEAP, MIB, PW, Rig, expect, pattern};
use crate::server::Served;

#[track_caller]
pub fn require_root() {
    assert!(rustix::process::geteuid().is_root(), "this test needs root");
}

#[track_caller]
pub fn system(rig: &Rig, line: &str) -> String {
    let mut words = line.split_whitespace();
    let output = Command::new(words.next().unwrap()).args(words).current_dir(rig.path("")).output();
    let output = expect(output.unwrap_or_else(|error| panic!("{line}: {error}")), 0, "");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Runs a command when dropped, to undo a mount or a loop device even after a failure.
pub struct Undo(pub &'static str, pub Vec<std::ffi::OsString>);

impl Drop for Undo {
    fn drop(&mut self) {
        let _ = Command::new(self.0).args(&self.1).status();
    }
}

fn loop_device(rig: &Rig, name: &str, size_bytes: u64) -> (String, Undo) {
    File::create(rig.path(name)).unwrap().set_len(size_bytes).unwrap();
    let device = system(rig, &format!("losetup --find --show {name}"));
    (device.clone(), Undo("losetup", vec!["--detach".into(), device.into()]))
}

pub fn mount(rig: &Rig, what: &str) -> Undo {
    require_root();
    fs::create_dir(rig.path("mnt")).unwrap();
    system(rig, &format!("mount {what} mnt"));
    Undo("umount", vec![rig.path("mnt").into()])
}

#[test]
#[ignore = "needs root"]
fn a_loop_device_is_filled_locked_and_trimmed_as_root() {
    require_root();
    let rig = Rig::new();
    let (device, _detach) = loop_device(&rig, "disk", 96 << 20);
    rig.fails(&format!("create {device} --size 96M"), 2, "all that fits");
    rig.ok(&format!("create {device} {PW} {CHEAP}"));
    let status = rig.json(&format!("status {device} {PW}"));
    assert_eq!(status["expansion"], false);
    assert!(status["store_size"].as_u64().unwrap() > 95 << 20);

    let image = pattern(1, 16 * MIB);
    rig.import(&device, &image);
    assert!(rig.export(&device).starts_with(&image));
    rig.fails(&format!("export {device} disk {PW}"), 1, "holds a FlexCrypt volume");
    let mirror = format!("mirror add {device} --cipher chacha8 --store disk --force {PW}");
    rig.fails(&mirror, 2, "the volume itself");
    let filled_bytes = rig.allocated_bytes("disk");
    rig.import(&device, &vec![0; 16 * MIB]);
    assert!(rig.allocated_bytes("disk") < filled_bytes - 12 * MIB);

    let writer = stalled_import(&rig, &device, &image[..2 * MIB]);
    rig.fails(&format!("check {device}"), 6, "in use");
    kill(writer);
    let reader = stalled_export(&rig, &device);
    rig.ok(&format!("check {device} {PW}"));
    rig.fails(&format!("import {device} pw"), 6, "in use");
    kill(reader);

    rig.import(&device, &image);
    rig.write("key", "another");
    rig.ok(&format!("create {device} --size 4M --force --key-file key {CHEAP}"));
    rig.fails(&format!("check {device} {PW}"), 3, "wrong passphrase");
    assert!(rig.ok(&format!("export {device} - --key-file key")) == vec![0; 4 * MIB]);
}

#[test]
#[ignore = "needs root"]
fn udev_can_probe_a_device_that_is_being_written_as_root() {
    require_root();
    let rig = Rig::new();
    let (device, _detach) = loop_device(&rig, "disk", 48 << 20);
    rig.ok(&format!("create {device} {PW} {CHEAP}"));
    let writer = stalled_import(&rig, &device, &pattern(1, 2 * MIB));
    system(&rig, &format!("flock --shared --nonblock {device} true"));
    rig.fails(&format!("import {device} pw"), 6, "in use");
    rig.fails(&format!("export {device} out"), 6, "in use");
    // Every release claims the device before it reads or writes, and a partitioner locks it.
    let claim = File::options().read(true).custom_flags(OFlags::EXCL.bits() as i32).open(&device);
    assert_eq!(claim.unwrap_err().kind(), io::ErrorKind::ResourceBusy);
    let other = File::open(&device).unwrap();
    assert!(other.try_lock().is_err());
    kill(writer);

    other.lock_shared().unwrap();
    rig.fails(&format!("import {device} pw"), 6, "in use");
    other.lock().unwrap();
    rig.fails(&format!("check {device}"), 6, "in use");
}

#[test]
#[ignore = "needs root"]
fn a_device_with_a_filesystem_is_protected_as_root() {
    require_root();
    let rig = Rig::with_volume();
    let (device, _detach) = loop_device(&rig, "disk", 64 << 20);
    system(&rig, &format!("mkfs.ext4 -q {device}"));
    rig.fails(&format!("create {device}"), 1, "--force");
    let _unmount = mount(&rig, &device);
    rig.fails(&format!("create {device} --force {PW} {CHEAP}"), 6, "unmount");
    rig.fails(&format!("export v {device} {PW}"), 6, "busy");
}

#[test]
#[ignore = "needs root"]
fn an_export_to_a_device_writes_its_zeros_too_as_root() {
    require_root();
    let rig = Rig::with_volume();
    rig.import("v", b"data");
    let (small, _detach) = loop_device(&rig, "small", 4 << 20);
    rig.fails(&format!("export v {small}"), 1, "larger device");
    let (device, _detach) = loop_device(&rig, "disk", 8 << 20);
    File::options().write(true).open(&device).unwrap().write_all_at(b"old", 5 << 20).unwrap();
    rig.ok(&format!("export v {device} {PW}"));
    assert!(rig.read("disk") == rig.export("v"));
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_loses_nothing_as_root() {
    require_root();
    let rig = Rig::new();
    let _unmount = mount(&rig, "-t tmpfs -o size=48m tmpfs");
    rig.ok(&format!("create mnt/v --size 64M {PW} {CHEAP}"));
    let image = pattern(1, 64 * MIB);
    rig.import("mnt/v", &image[..4 * MIB]);
    expect(rig.piped(&format!("import mnt/v - {PW}"), &image), 1, "free some space");
    let filler = fs::write(rig.path("mnt/filler"), &image).unwrap_err();
    assert_eq!(filler.kind(), io::ErrorKind::StorageFull);

    rig.fails(&format!("create mnt/new --size 64M {PW} {CHEAP}"), 1, "free some space");
    assert!(!rig.path("mnt/new").exists());
    rig.ok(&format!("check mnt/v {PW}"));
    let found = rig.export("mnt/v");
    let kept = found.iter().zip(&image).take_while(|(a, b)| a == b).count();
    assert!(kept >= 4 * MIB && found[kept..].iter().all(|byte| *byte == 0));

    // It still opens for writing, and takes everything once there is room.
    rig.import("mnt/v", b"");
    system(&rig, "mount -o remount,size=160m mnt");
    rig.import("mnt/v", &image);
    assert!(rig.export("mnt/v") == image);
}

#[test]
#[ignore = "needs root"]
fn a_volume_follows_a_loop_device_that_has_grown_as_root() {
    require_root();
    let rig = Rig::new();
    let (device, _detach) = loop_device(&rig, "disk", 48 << 20);
    rig.ok(&format!("create {device} {PW} {CHEAP}"));
    let size = || rig.json(&format!("status {device}"))["size"].as_u64().unwrap() as usize;
    let grow = || {
        let before = size();
        rig.fails(&format!("resize {device} --size {} {PW}", before + 4 * MIB), 1, "enlarge");
        system(&rig, "truncate --size +8M disk");
        system(&rig, &format!("losetup --set-capacity {device}"));
        rig.ok(&format!("resize {device} --size max {PW}"));
        assert!(size() > before + 7 * MIB);
    };
    let mut image = pattern(1, size());
    rig.import(&device, &image);
    grow();
    let server = Served::start(&rig, &device);
    grow();
    image.resize(size(), 0);
    assert!(server.read_all() == image);
    let image = pattern(2, size());
    server.write(&image);
    server.stop();
    assert!(rig.export(&device) == image);
}

#[test]
#[ignore = "needs root"]
fn a_device_without_a_secure_discard_is_said_to_have_none_as_root() {
    require_root();
    let rig = Rig::new();
    let (device, _detach) = loop_device(&rig, "disk", 64 << 20);
    rig.ok(&format!("create {device} --size 4M {PW} {CHEAP}"));
    rig.ok(&format!("mirror add {device} --wait {PW}"));
    for line in [format!("mirror drop {device} --region 0"), format!("erase {device} --yes")] {
        assert!(rig.text(&format!("{line} {PW}")).contains("no secure discard"), "{line}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_mirror_goes_on_when_either_disk_is_unplugged_as_root() {
    require_root();
    for (lost, first) in [(0, "write"), (0, "read"), (1, "write"), (1, "check"), (1, "snapshot")] {
        let (rig, names) = (Rig::new(), ["a", "b"]);
        let disks = names.map(|name| loop_device(&rig, name, 64 << 20));
        rig.ok(&format!("create {} --size 8M {PW} {CHEAP}", disks[0].0));
        rig.ok(&format!("mirror add {} --store {} --wait {PW}", disks[0].0, disks[1].0));
        let served = Served::logging(&rig, &disks[0].0);
        served.write(&pattern(1, 8 * MIB));
        system(&rig, &format!("truncate --size 0 {}", names[lost]));
        system(&rig, &format!("losetup --set-capacity {}", disks[lost].0));
        match first {
            "read" => assert!(served.read_all() == pattern(1, 8 * MIB)),
            "check" => _ = rig.fails(&format!("check {}", disks[0].0), 1, "degraded"),
            "snapshot" => _ = rig.ok(&format!("snapshot create {} s", disks[0].0)),
            _ => {}
        }
        served.write(&pattern(2, 8 * MIB));
        served.stop();
        let log = crate::health::log(&rig);
        assert!(!log.contains("authentication") && !log.contains("damaged"), "{log}");
        assert!(rig.export(&format!("{} --alone", disks[1 - lost].0)) == pattern(2, 8 * MIB));
        rig.fails(&format!("status {}", disks[lost].0), 7, "");
    }
}
