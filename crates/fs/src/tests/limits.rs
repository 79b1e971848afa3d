//! Full volumes, damage, strangers' data and ciphers.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;

use flexcrypt::{Error, ErrorKind, Switch, Volume};
use rustix::io::Errno;

use super::rig::{FILE, FOLDER, audit, create, make, mount, open, read_all};
use crate::format::Topic;
use crate::{Filesystem, Ino, Renaming, Result};

fn written_bytes(volume: &Volume, cipher: &str) -> u64 {
    volume.status().unwrap().bytes_by_cipher.get(cipher).copied().unwrap_or(0)
}

fn refusal(volume: Arc<Volume>) -> Error {
    Filesystem::open(volume).err().unwrap().into()
}

/// Makes files of `bytes` each until there is no space, and gives how many there are.
fn fill(filesystem: &Filesystem, bytes: usize) -> usize {
    let add = |number: &usize| -> Result<usize> {
        let ino = make(filesystem, Ino::ROOT, &format!("{number:0>200}"), FILE)?;
        filesystem.write(ino, 0, &vec![1; bytes])
    };
    let failure = (0..).find_map(|number| add(&number).err());
    assert_eq!(failure.unwrap().errno(), Errno::NOSPC);
    filesystem.inode(Ino::ROOT).unwrap().size as usize
}

#[test]
fn a_full_filesystem_says_so_and_deleting_gives_the_space_back() {
    for (size, bytes) in [(4 << 20, 1), (32 << 20, 0), (32 << 20, 1), (32 << 20, 300_000)] {
        let (_, volume) = create(size);
        let filesystem = mount(&volume);
        let before = filesystem.usage().unwrap().free_blocks;
        let mut numbers: Vec<_> = (0..fill(&filesystem, bytes)).collect();
        assert!(filesystem.usage().unwrap().available_blocks < 200);
        filesystem.close().unwrap();

        let filesystem = mount(&volume);
        fastrand::Rng::with_seed(0).shuffle(&mut numbers);
        for number in numbers {
            filesystem.remove(Ino::ROOT, format!("{number:0>200}").as_bytes(), false).unwrap();
        }
        filesystem.close().unwrap();
        audit(&filesystem);
        let usage = filesystem.usage().unwrap();
        assert!(usage.free_blocks + 300 > before, "{usage:?} after {before}, of {bytes}");
        let kept = usage.blocks - usage.available_blocks + 128;
        assert!(written_bytes(&volume, "aes256-gcm") <= kept * 4096);
    }
}

#[test]
fn a_full_filesystem_takes_overwrites_and_grows_with_its_volume() {
    let (_, volume) = create(8 << 20);
    let filesystem = mount(&volume);
    fill(&filesystem, 100_000);
    assert_eq!(filesystem.write(Ino(2), 0, &[2; 100_000]).unwrap(), 100_000);
    volume.resize(16 << 20, false).unwrap();
    assert_eq!(filesystem.write(Ino(2), 0, &vec![2; 7 << 20]).unwrap(), 7 << 20);
    audit(&filesystem);
}

#[test]
fn the_library_does_not_shrink_a_filesystem() {
    let (_, volume) = create(8 << 20);
    mount(&volume).close().unwrap();
    for force in [false, true] {
        let error = volume.resize(6 << 20, force).unwrap_err();
        assert!(error.to_string().contains("cannot shrink"), "{error}");
    }
    assert_eq!(volume.size_bytes(), 8 << 20);
    audit(&mount(&volume));
}

#[test]
fn an_open_file_outlives_its_name_but_not_a_crash() {
    let (disk, volume) = create(8 << 20);
    let filesystem = mount(&volume);
    let ino = make(&filesystem, Ino::ROOT, "f", FILE).unwrap();
    filesystem.hold(ino).unwrap();
    filesystem.remove(Ino::ROOT, b"f", false).unwrap();
    filesystem.write(ino, 0, b"still here").unwrap();
    filesystem.sync().unwrap();
    assert_eq!(read_all(&filesystem, ino).unwrap(), b"still here");
    let after_crash = mount(&open(disk.0.lock().clone(), false).1);
    filesystem.forget(ino, 1);
    for filesystem in [filesystem, after_crash] {
        assert_eq!(filesystem.usage().unwrap().inodes, 1);
        audit(&filesystem);
    }
}

#[test]
fn other_data_and_tiny_volumes_are_left_alone() {
    let (_, volume) = create(8 << 20);
    volume.write_at((8 << 20) - 1, &[1]).unwrap();
    assert_eq!(refusal(volume.clone()).kind(), ErrorKind::WouldOverwrite);
    assert_eq!(written_bytes(&volume, "aes256-gcm"), 4096);
    assert!(refusal(create(1 << 20).1).to_string().contains("at least 4M"));
}

#[test]
fn one_bad_block_costs_only_files_of_its_nugget_and_check_names_them() {
    let (disk, volume) = create(8 << 20);
    let filesystem = mount(&volume);
    let folder = make(&filesystem, Ino::ROOT, "d", FOLDER).unwrap();
    for number in 0..6 {
        let ino = make(&filesystem, folder, &number.to_string(), FILE).unwrap();
        filesystem.write(ino, 0, &[number; 150_000]).unwrap();
    }
    filesystem.close().unwrap();
    volume.close().unwrap();
    let (whole, mut ever_failed) = (disk.0.lock().clone(), BTreeSet::new());
    for &index in whole.blocks.keys() {
        let mut image = whole.clone();
        image.blocks.insert(index, Arc::from([0x77; 4096]));
        let (_, volume) = open(image, false);
        let filesystem = mount(&volume);
        let fails = |number: &u8| {
            let inode = filesystem.lookup(folder, number.to_string().as_bytes()).unwrap().unwrap();
            read_all(&filesystem, inode.ino)
                .map(|data| assert!(data == [*number; 150_000]))
                .is_err()
        };
        let failed: Vec<_> =
            (0..6).filter(fails).map(|it| PathBuf::from(format!("d/{it}"))).collect();
        // A nugget of 128 blocks can touch five files of 37.
        assert!(failed.len() <= 5, "block {index}");
        filesystem.mend_namespace().unwrap();
        let damaged = volume.check(|_, _| Ok(())).unwrap().damaged;
        assert_eq!(filesystem.files_in(&damaged).unwrap(), failed, "block {index}");
        assert_eq!(damaged.is_empty(), failed.is_empty(), "block {index}");
        ever_failed.extend(failed);
    }
    assert_eq!(ever_failed.len(), 6);
}

#[test]
fn a_file_keeps_its_cipher_through_writes_and_sweeps() {
    let (_, volume) = create(8 << 20);
    let filesystem = mount(&volume);
    let folder = make(&filesystem, Ino::ROOT, "d", FOLDER).unwrap();
    filesystem.set_cipher(folder, Some("salsa20")).unwrap();
    let ino = make(&filesystem, folder, "f", FILE).unwrap();
    filesystem.write(ino, 0, &[1; 40_000]).unwrap();
    filesystem.pin(ino, 5000, 4000, Some("hc128")).unwrap();
    filesystem.write(ino, 40_900, &[2; 10]).unwrap();
    filesystem.write(ino, 4000, &[2; 200]).unwrap();
    let mut switch = Switch::to("chacha20");
    switch.converge = true;
    volume.switch(&switch).unwrap();
    volume.wait_for_sweep(|_| Ok(())).unwrap();
    let blocks = || ["salsa20", "hc128"].map(|cipher| written_bytes(&volume, cipher) / 4096);
    assert_eq!(blocks(), [8, 2]);
    filesystem.pin(ino, 0, 8192, None).unwrap();
    assert_eq!(blocks(), [9, 1]);
    filesystem.set_cipher(ino, None).unwrap();
    assert_eq!(blocks(), [0, 1]);
    assert_eq!(filesystem.set_cipher(ino, Some("rot13")).unwrap_err().errno(), Errno::INVAL);
}

#[test]
fn half_a_change_that_panicked_is_never_saved() {
    let (_, volume) = create(8 << 20);
    let filesystem = mount(&volume);
    let halfway = |store: &mut crate::namespace::Namespace| -> Result<()> {
        store.edit(Ino::ROOT, |inode| inode.size = 99)?;
        panic!("halfway");
    };
    assert!(catch_unwind(AssertUnwindSafe(|| filesystem.change(halfway))).is_err());
    assert!(filesystem.tick().is_err() && filesystem.close().is_err());
    drop(filesystem);
    assert_eq!(mount(&volume).inode(Ino::ROOT).unwrap().size, 0);
}

#[test]
fn data_that_a_crash_left_in_free_space_is_trimmed() {
    let (disk, volume) = create(16 << 20);
    let filesystem = mount(&volume);
    let ino = make(&filesystem, Ino::ROOT, "f", FILE).unwrap();
    filesystem.write(ino, 0, &[1; 9000]).unwrap();
    filesystem.sync().unwrap();
    filesystem.write(ino, 1 << 20, &vec![2; 8 << 20]).unwrap();
    volume.flush().unwrap();

    let (_, volume) = open(disk.0.lock().clone(), false);
    let filesystem = mount(&volume);
    assert!(written_bytes(&volume, "aes256-gcm") > 8 << 20);
    filesystem.clear_litter(&|| true).unwrap();
    let spare_bytes = filesystem.store().unwrap().accounts().1.blocks() * 4096;
    assert!(written_bytes(&volume, "aes256-gcm") < spare_bytes + (1 << 20));
    filesystem.close().unwrap();
    let filesystem = mount(&volume);
    assert_eq!(read_all(&filesystem, ino).unwrap(), [1; 9000]);
    assert!(!filesystem.store().unwrap().has_mark(Topic::InUse).unwrap());
}

#[test]
fn a_first_mount_that_fails_at_any_write_can_be_repeated() {
    for writes in 0.. {
        let (disk, volume) = create(8 << 20);
        disk.0.lock().fails_after = Some(writes);
        let outcome = Filesystem::open(volume.clone()).map(drop);
        let has_failed = disk.0.lock().fails_after.take().is_none();
        audit(&mount(&volume));
        if !has_failed {
            assert!(outcome.is_ok() && writes > 5);
            break;
        }
    }
}

#[test]
fn longer_names_and_pins_leave_the_reserve_alone() {
    let (_, volume) = create(8 << 20);
    let filesystem = mount(&volume);
    let files: Vec<_> =
        (0..3000).map(|it| make(&filesystem, Ino::ROOT, &it.to_string(), FILE).unwrap()).collect();
    fill(&filesystem, 50_000);
    let mut refusals = 0;
    for (number, ino) in files.into_iter().enumerate() {
        let (short, long) = (number.to_string(), format!("{number:x>255}"));
        let (from, to) = ((Ino::ROOT, short.as_bytes()), (Ino::ROOT, long.as_bytes()));
        let renamed = filesystem.rename(from, to, Renaming::Refuse, None);
        let pinned = filesystem.pin(ino, 0, 1, Some("chacha20"));
        for error in [renamed, pinned].into_iter().filter_map(Result::err) {
            assert_eq!(error.errno(), Errno::NOSPC);
            refusals += 1;
        }
    }
    assert!(refusals > 0);
    filesystem.remove(Ino::ROOT, format!("{:0>200}", 0).as_bytes(), false).unwrap();
    filesystem.close().unwrap();
}

#[test]
fn too_many_attributes_do_not_make_a_volume_grow() {
    let volume = create(8 << 20).1;
    let filesystem = Filesystem::open_with(volume.clone(), true).unwrap();
    let ino = make(&filesystem, Ino::ROOT, "f", FILE).unwrap();
    let set = |number| {
        let name = format!("user.{number:0>250}");
        filesystem.set_attribute(ino, name.as_bytes(), Some(b""), crate::XattrPresence::Either)
    };
    assert_eq!((0..).find_map(|number| set(number).err()).unwrap().errno(), Errno::NOSPC);
    let size_bytes = volume.size_bytes();
    assert!(set(999).is_err() && volume.size_bytes() == size_bytes && size_bytes <= 128 << 20);
}
