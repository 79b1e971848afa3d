//! What a mounted volume's file takes on its host, and when that file changes.

use std::fs;
use std::io::Write;
use std::process::Command;

use rustix::process::Signal;

use super::{Mounted, write_durably};
use crate::frozen::unpack;
use crate::rig::{CHEAP, MIB, PW, Rig, pattern};
use crate::wait::ask_until;

#[test]
fn a_vault_of_no_size_starts_small_and_grows_with_its_files() {
    let rig = Rig::new();
    let length = || rig.path("v").metadata().unwrap().len() as usize;
    Mounted::new(&rig, &format!("--create auto {CHEAP}")).unmount();
    assert!(length() < 32 * MIB);

    let (mounted, data) = (Mounted::new(&rig, ""), pattern(1, 96 * MIB));
    assert!(rustix::fs::statvfs(rig.path("m")).unwrap().f_bavail > 1 << 16);
    for _ in 0..3 {
        let _ = fs::remove_file(rig.path("m/f"));
        rig.write("m/f", &data);
    }
    let too_much = Command::new("fallocate").args(["-l", "1P"]).arg(rig.path("m/g")).output();
    assert!(String::from_utf8(too_much.unwrap().stderr).unwrap().contains("No space"));
    mounted.unmount();
    assert!(length() < 140 * MIB, "{}", length());
    let _mounted = Mounted::new(&rig, &format!("--create auto {CHEAP}"));
    assert!(rig.read("m/f") == data);
    rig.fails(&format!("mount w n --image --create auto {PW}"), 2, "give a size");
}

#[test]
fn a_mount_that_only_reads_leaves_the_file_alone() {
    let (ours, released) = (Rig::new(), unpack("files"));
    let mounted = Mounted::create(&ours, "");
    ours.write("m/hard", "text");
    mounted.unmount();
    for rig in [ours, released] {
        let state = || (rig.path("v").metadata().unwrap().modified().unwrap(), rig.read("v"));
        let (before, mounted) = (state(), Mounted::new(&rig, ""));
        assert!(!rig.read("m/hard").is_empty() && fs::read_dir(rig.path("m")).unwrap().count() > 0);
        rustix::fs::statvfs(rig.path("m")).unwrap();
        fs::File::open(rig.path("m")).unwrap().sync_all().unwrap();
        rig.ok("status v");
        mounted.unmount();
        assert!(state() == before);
    }
}

#[test]
fn what_a_kill_has_cut_off_goes_back_to_the_host() {
    let rig = Rig::new();
    let mounted = Mounted::new(&rig, &format!("--create 1G {CHEAP}"));
    write_durably(&rig, "m/kept", &pattern(2, MIB));
    let before = rig.allocated_bytes("v");
    let mut file = fs::File::create(rig.path("m/f")).unwrap();
    file.write_all(&pattern(1, 100 * MIB)).unwrap();
    mounted.signal(Signal::KILL);
    drop(file);
    std::mem::forget(mounted);

    let mounted = Mounted::new(&rig, "");
    let _ = fs::remove_file(rig.path("m/f"));
    ask_until(|| rig.allocated_bytes("v") < before + 4 * MIB);
    assert!(rig.read("m/kept") == pattern(2, MIB));
    mounted.unmount();
    rig.ok(&format!("check v {PW}"));
}

#[test]
fn fstrim_makes_a_copy_sparse_again() {
    let rig = Rig::new();
    let mounted = Mounted::new(&rig, &format!("--create 128M {CHEAP}"));
    rig.write("m/kept", pattern(2, MIB + 1));
    mounted.unmount();
    rig.write("v", rig.read("v"));
    let (full, mounted) = (rig.allocated_bytes("v"), Mounted::new(&rig, ""));
    assert!(Command::new("/sbin/fstrim").arg(rig.path("m")).status().unwrap().success());
    assert!(rig.allocated_bytes("v") + 120 * MIB < full);
    mounted.unmount();
    let _mounted = Mounted::new(&rig, "");
    assert!(rig.read("m/kept") == pattern(2, MIB + 1));
}
