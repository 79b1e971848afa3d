//! A volume whose host has no space left, on a real tmpfs.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::process::{Command, Output};

use crate::devices::{Undo, mount, system};
use crate::rig::{CHEAP, MIB, PW, Rig, expect, pattern};
use crate::server::{Served, URI};
use crate::wait::{ask_until, watch_until};

/// A tmpfs on `mnt`. The rig's `v` is a link to `mnt/v`.
pub struct SmallHost<'a> {
    rig: &'a Rig,
    _unmount: Undo,
}

impl<'a> SmallHost<'a> {
    pub fn new(rig: &'a Rig, size_mib: usize) -> Self {
        let _unmount = mount(rig, &format!("-t tmpfs -o size={size_mib}m tmpfs"));
        std::os::unix::fs::symlink("mnt/v", rig.path("v")).unwrap();
        Self { rig, _unmount }
    }

    /// Takes all the space that is free.
    pub fn fill(&self) {
        let path = self.rig.path("mnt/filler");
        let mut filler = File::options().create(true).append(true).open(path).unwrap();
        let error =
            std::iter::repeat_with(|| filler.write_all(&[1; 1 << 16])).find_map(Result::err);
        assert_eq!(error.unwrap().kind(), io::ErrorKind::StorageFull);
    }

    pub fn free_bytes(&self) -> usize {
        let usage = rustix::fs::statvfs(self.rig.path("mnt")).unwrap();
        (usage.f_bavail * usage.f_frsize) as usize
    }

    /// Returns once more than `bytes` are free.
    #[track_caller]
    pub fn wait_for_room(&self, bytes: usize) {
        watch_until(&self.rig.path("mnt"), || self.free_bytes() > bytes);
    }

    /// Replaces the volume with a copy that has lost the space which it had set aside.
    pub fn make_sparse(&self) {
        system(self.rig, "cp --sparse=always mnt/v copy");
        system(self.rig, "rm mnt/v");
        system(self.rig, "cp --sparse=always copy mnt/v");
    }
}

/// Runs commands of `qemu-io` on the served volume.
pub fn qemu_io(rig: &Rig, commands: &[&str]) -> Output {
    let mut qemu = Command::new("qemu-io");
    qemu.args(["-f", "raw", "-d", "unmap", URI]).current_dir(rig.path(""));
    let mut output = qemu.args(commands.iter().flat_map(|it| ["-c", it])).output().unwrap();
    // That is where it reports a command that failed.
    output.stderr.append(&mut output.stdout);
    output
}

/// Runs `test` on a 256 MiB volume that holds `data`, on a host of 100 MiB: with and without a
/// counter on the same host, as it was made and as a sparse copy.
fn on_each_kind(data: &[u8], test: impl Fn(&Rig, &SmallHost<'_>)) {
    for is_sparse in [false, true] {
        for counter in ["", "--counter file:mnt/counter"] {
            println!("sparse: {is_sparse} {counter}");
            let rig = Rig::new();
            let host = SmallHost::new(&rig, 100);
            rig.ok(&format!("create mnt/v --size 256M {counter} {PW} {CHEAP}"));
            rig.import("v", data);
            if is_sparse {
                host.make_sparse();
            }
            test(&rig, &host);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn trimming_gives_space_back_as_root() {
    on_each_kind(&pattern(1, 60 * MIB), |rig, host| {
        let served = Served::start(rig, "v");
        expect(qemu_io(rig, &["write -P 7 0 60M", "flush"]), 0, "");
        host.fill();
        let checkpoints = || rig.json("status v")["io"]["checkpoints"].as_u64().unwrap();
        let before = checkpoints();
        expect(qemu_io(rig, &["discard 0 4k", "flush"]), 0, "");
        // The next trim comes after the checkpoint of this one.
        ask_until(|| checkpoints() > before);
        host.fill();
        expect(qemu_io(rig, &["read -P 7 4k 59M", "discard 0 256M", "flush"]), 0, "");
        host.wait_for_room(55 * MIB);
        expect(qemu_io(rig, &["read -P 0 0 60M", "write -P 8 100M 20M", "flush"]), 0, "");
        served.stop();
        rig.ok(&format!("check v {PW}"));
    });
}

#[test]
#[ignore = "needs root"]
fn it_opens_any_number_of_times_and_can_be_trimmed_and_erased_as_root() {
    let data = pattern(1, 60 * MIB);
    on_each_kind(&data, |rig, host| {
        // A sparse copy takes its reserved space back here.
        rig.import("v", b"");
        for round in 0..25 {
            host.fill();
            let served = Served::start(rig, "v");
            expect(qemu_io(rig, &[&format!("discard {}M 4k", 30 + round), "flush"]), 0, "");
            served.stop();
        }
        rig.ok(&format!("check v {PW}"));
        assert!(rig.ok(&format!("export v - {PW}")).starts_with(&data[..30 * MIB]));

        host.fill();
        let served = Served::start(rig, "v");
        expect(qemu_io(rig, &["discard 0 30M", "flush"]), 0, "");
        served.stop();
        assert!(host.free_bytes() > 10 * MIB);
        host.fill();
        rig.ok(&format!("erase v --yes {PW}"));
        assert!(!rig.command(&format!("export v - {PW}")).output().unwrap().status.success());
    });
}

#[test]
#[ignore = "needs root"]
fn a_host_that_filled_before_the_first_open_stops_no_open_or_erase_as_root() {
    let data = pattern(1, 60 * MIB);
    on_each_kind(&data, |rig, host| {
        rig.write("mnt/little", vec![1; MIB]);
        for _ in 0..12 {
            host.fill();
            Served::start(rig, "v").stop();
        }
        assert!(rig.export("v").starts_with(&data));

        // A sparse copy needs some room to record a trim.
        fs::remove_file(rig.path("mnt/little")).unwrap();
        let served = Served::start(rig, "v");
        expect(qemu_io(rig, &["discard 0 60M", "flush"]), 0, "");
        served.stop();
        assert!(host.free_bytes() > 40 * MIB);
        host.make_sparse();
        host.fill();
        rig.ok(&format!("erase v --yes {PW}"));
    });
}

#[test]
#[ignore = "needs root"]
fn a_bad_block_in_the_log_is_never_a_silent_rollback_as_root() {
    /// Both halves of the log of a 256 MiB volume.
    const LOG_BLOCKS: std::ops::Range<u64> = 288..288 + 2 * 272;
    let log = |store: &File| -> Vec<[u8; 4096]> {
        let read = |block| {
            let mut bytes = [0; 4096];
            store.read_exact_at(&mut bytes, block * 4096).unwrap();
            bytes
        };
        LOG_BLOCKS.map(read).collect()
    };
    on_each_kind(&pattern(1, MIB), |rig, host| {
        let store = File::options().read(true).write(true).open(rig.path("v")).unwrap();
        let (before, data) = (log(&store), pattern(2, 3 * MIB));
        let served = Served::start(rig, "v");
        served.write(&data);
        host.fill();
        served.stop();

        let blocks = LOG_BLOCKS.zip(before.iter().zip(log(&store)));
        let commits: Vec<_> = blocks.filter(|(_, (old, new))| *old != new).collect();
        assert!(!commits.is_empty());
        for (block, (_, good)) in commits {
            store.write_all_at(&[0; 4096], block * 4096).unwrap();
            let export = rig.command(&format!("export v plain {PW}")).output().unwrap();
            if export.status.success() {
                let mut found = vec![0; data.len()];
                File::open(rig.path("plain")).unwrap().read_exact_at(&mut found, 0).unwrap();
                assert!(found == data, "block {block}");
            } else {
                rig.fails(&format!("check v {PW}"), 4, "");
            }
            store.write_all_at(&good, block * 4096).unwrap();
        }
    });
}

#[test]
#[ignore = "needs root"]
fn zeros_without_a_hole_keep_their_space_as_root() {
    on_each_kind(&pattern(1, 4 * MIB), |rig, host| {
        let served = Served::start(rig, "v");
        expect(qemu_io(rig, &["write -z -n 2M 30M"]), 1, "not supported");
        expect(qemu_io(rig, &["write -z 2M 30M", "read -P 0 2M 30M", "flush"]), 0, "");
        host.fill();
        expect(qemu_io(rig, &["write -P 7 2M 30M", "flush"]), 0, "");
        expect(qemu_io(rig, &["write -z 100M 100M"]), 1, "No space left");
        served.stop();

        host.fill();
        let served = Served::start(rig, "v");
        expect(qemu_io(rig, &["read -P 7 2M 30M", "write -P 8 2M 30M", "flush"]), 0, "");
        served.stop();
        rig.ok(&format!("check v {PW}"));
    });
}

#[test]
fn a_limit_on_the_size_of_files_counts_as_a_full_host() {
    let rig = Rig::new();
    rig.ok(&format!("create v --size 64M {PW} {CHEAP}"));
    fs::write(rig.path("image"), pattern(1, 64 * MIB)).unwrap();
    let mut import = rig.wrapped("prlimit --fsize=50000000", &format!("import v image {PW}"));
    expect(import.output().unwrap(), 1, "free some space");
    rig.ok(&format!("check v {PW}"));
}
