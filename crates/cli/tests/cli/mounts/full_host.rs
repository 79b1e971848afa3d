//! Folders and images whose host has no space left.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use rustix::process::Signal;

use super::{Mounted, write_durably};
use crate::full_host::SmallHost;
use crate::rig::{CHEAP, MIB, PW, Rig, pattern};

const M: u64 = MIB as u64;

fn on_a_small_host(test: impl FnOnce(&Rig, &SmallHost<'_>)) {
    let rig = Rig::new();
    let host = SmallHost::new(&rig, 100);
    rig.ok(&format!("create mnt/v --size 256M {PW} {CHEAP}"));
    test(&rig, &host);
    rig.ok(&format!("check v {PW}"));
}

fn sync(rig: &Rig) {
    File::open(rig.path("m")).unwrap().sync_all().unwrap();
}

/// Makes files of `bytes` each in `folder` until there is no space, and gives their number.
fn write_until_full(rig: &Rig, folder: &str, bytes: usize) -> usize {
    let data = pattern(1, bytes);
    let add = |number| fs::write(rig.path(&format!("{folder}/{number:0>100}")), &data);
    let (count, error) = (0..).find_map(|it| Some((it, add(it).err()?))).unwrap();
    assert_eq!(error.kind(), io::ErrorKind::StorageFull);
    count
}

#[test]
#[ignore = "needs root"]
fn deleting_and_truncating_large_files_gives_space_back_each_time_as_root() {
    for is_sparse in [false, true] {
        on_a_small_host(|rig, host| {
            let mounted = Mounted::new(rig, "");
            for number in 0..5 {
                write_durably(rig, &format!("m/{number}"), &pattern(number, 10 * MIB));
            }
            mounted.unmount();
            if is_sparse {
                host.make_sparse();
            }
            let mut mounted = Mounted::new(rig, "");
            for number in 0..4 {
                host.fill();
                let more = File::create(rig.path("m/more"));
                let error =
                    more.and_then(|mut it| it.write_all(&pattern(9, 20 * MIB))).unwrap_err();
                assert_eq!(error.kind(), io::ErrorKind::StorageFull);
                sync(rig);
                for _ in 0..number * 4 {
                    mounted.unmount();
                    host.fill();
                    mounted = Mounted::new(rig, "");
                }
                let path = rig.path(&format!("m/{number}"));
                match number % 2 {
                    0 => fs::remove_file(path).unwrap(),
                    _ => File::options().write(true).open(path).unwrap().set_len(5).unwrap(),
                }
                sync(rig);
                host.wait_for_room(7 * MIB);
            }
            assert!(rig.read("m/4") == pattern(4, 10 * MIB) && rig.read("m/3") == pattern(3, 5));
            write_durably(rig, "m/new", &pattern(5, 2 * MIB));
            mounted.unmount();
        });
    }
}

#[test]
#[ignore = "needs root"]
fn deleting_many_small_files_gives_space_back_as_root() {
    for bytes in [0, 3000] {
        on_a_small_host(|rig, host| {
            rig.write("mnt/other", vec![1; 30 * MIB]);
            let mut mounted = Mounted::new(rig, "");
            write_durably(rig, "m/kept", &pattern(2, MIB));
            fs::create_dir(rig.path("m/d")).unwrap();
            let count = write_until_full(rig, "m/d", bytes);
            assert!(count > 3000, "{count}");
            // Each round takes files from all over the namespace.
            for round in 0..4 {
                host.fill();
                for number in (round..count).step_by(4) {
                    fs::remove_file(rig.path(&format!("m/d/{number:0>100}"))).unwrap();
                    if number % 100 == round {
                        host.fill();
                    }
                }
                sync(rig);
                if round == 1 {
                    mounted.signal(Signal::KILL);
                    drop(mounted);
                } else {
                    mounted.unmount();
                }
                host.fill();
                mounted = Mounted::new(rig, "");
            }
            fs::remove_dir_all(rig.path("m/d")).unwrap();
            assert!(rig.read("m/kept") == pattern(2, MIB));
            mounted.unmount();
            assert!(rig.allocated_bytes("v") < 35 * MIB, "{}", rig.allocated_bytes("v"));
        });
    }
}

#[test]
#[ignore = "needs root"]
fn names_that_were_accepted_are_saved_though_the_host_fills_as_root() {
    on_a_small_host(|rig, host| {
        let mounted = Mounted::new(rig, "");
        (0..3000).for_each(|number| rig.write(&format!("m/{number:x>200}"), ""));
        host.fill();
        sync(rig);
        mounted.signal(Signal::KILL);
        drop(mounted);
        let mounted = Mounted::new(rig, "");
        assert_eq!(fs::read_dir(rig.path("m")).unwrap().count(), 3000);
        mounted.unmount();
    });
}

#[test]
#[ignore = "needs root"]
fn what_fallocate_reserved_can_be_written_as_root() {
    use FallocateFlags as F;
    for (options, name) in [("--image", "m/volume.img"), ("", "m/file")] {
        on_a_small_host(|rig, host| {
            let open = || {
                let mut options = File::options();
                options.read(true).write(true).create(true).open(rig.path(name)).unwrap()
            };
            let (mounted, file) = (Mounted::new(rig, options), open());
            file.write_all_at(b"kept", 0).unwrap();
            file.write_all_at(b"gone", 9 * M).unwrap();
            for (flags, at) in [(F::empty(), 0), (F::ZERO_RANGE, 8 * M), (F::KEEP_SIZE, 16 * M)] {
                fallocate(&file, flags, at, 8 * M).unwrap();
            }
            // In a folder this moves the end of the file over reserved blocks.
            file.write_all_at(&[0], 24 * M - 1).unwrap();
            let mut found = vec![1; 24 * MIB];
            file.read_exact_at(&mut found, 0).unwrap();
            assert!(found.starts_with(b"kept") && found[4..].iter().all(|&byte| byte == 0));
            drop(file);
            mounted.unmount();

            host.fill();
            let (mounted, file) = (Mounted::new(rig, options), open());
            let data = pattern(1, 24 * MIB);
            file.write_all_at(&data, 0).unwrap();
            file.sync_all().unwrap();
            assert_eq!(fallocate(&file, F::empty(), 100 * M, 100 * M), Err(Errno::NOSPC));
            fallocate(&file, F::PUNCH_HOLE | F::KEEP_SIZE, 12 * M, 12 * M).unwrap();
            file.sync_all().unwrap();
            host.wait_for_room(9 * MIB);
            file.read_exact_at(&mut found, 0).unwrap();
            assert!(found[..12 * MIB] == data[..12 * MIB]);
            drop(file);
            mounted.unmount();
        });
    }
}
