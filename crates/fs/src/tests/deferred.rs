//! Work that is put off or done in steps, with power cuts between them.

use super::rig::{FILE, audit, create, make, mount, open, read_all};
use crate::{Filesystem, Ino, NewFile};

/// A file of `blocks` blocks, nearly each an extent of its own.
fn scattered(filesystem: &Filesystem, name: &str, blocks: u64) -> Ino {
    let ino = make(filesystem, Ino::ROOT, name, FILE).unwrap();
    let mut order: Vec<_> = (0..blocks).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    order.iter().for_each(|block| _ = filesystem.write(ino, block * 4096, &[1; 4096]).unwrap());
    ino
}

#[test]
fn a_large_file_counts_as_free_at_once_and_its_space_can_be_used() {
    let (_, volume) = create(32 << 20);
    let filesystem = mount(&volume);
    scattered(&filesystem, "old", 6000);
    let before = filesystem.usage().unwrap().free_blocks;
    filesystem.remove(Ino::ROOT, b"old", false).unwrap();
    let usage = filesystem.usage().unwrap();
    assert!(usage.inodes == 2 && usage.free_blocks + 100 > before + 6000, "{usage:?}");

    let ino = make(&filesystem, Ino::ROOT, "new", FILE).unwrap();
    assert_eq!(filesystem.write(ino, 0, &vec![2; 24 << 20]).unwrap(), 24 << 20);
    assert_eq!(filesystem.usage().unwrap().inodes, 2);
    audit(&filesystem);
}

#[test]
fn a_cut_at_any_step_of_freeing_harms_no_other_file() {
    let (disk, volume) = create(64 << 20);
    let filesystem = mount(&volume);
    scattered(&filesystem, "old", 9000);
    let kept = scattered(&filesystem, "kept", 200);
    filesystem.remove(Ino::ROOT, b"old", false).unwrap();
    filesystem.close().unwrap();
    let ino = make(&filesystem, Ino::ROOT, "long", FILE).unwrap();
    filesystem.write(ino, 0, &vec![3; 50 << 20]).unwrap();
    filesystem.remove(Ino::ROOT, b"long", false).unwrap();
    let mut steps = 0;
    while filesystem.store().unwrap().has_dying() {
        // New names take pages from the blocks that the step before has freed.
        for number in 0..1000 {
            make(&filesystem, Ino::ROOT, &format!("{steps}-{number:0>100}"), FILE).unwrap();
        }
        filesystem.sync().unwrap();
        let after_cut = mount(&open(disk.0.lock().clone(), false).1);
        audit(&after_cut);
        after_cut.close().unwrap();
        assert!(!after_cut.store().unwrap().has_dying());
        assert!(read_all(&after_cut, kept).unwrap() == vec![1; 200 * 4096]);
        steps += 1;
    }
    assert!(steps > 2);
}

#[test]
fn a_nameless_file_survives_a_cut_only_once_it_is_linked() {
    let (disk, volume) = create(8 << 20);
    let filesystem = mount(&volume);
    let new = NewFile { mode: FILE, ..NewFile::default() };
    let ino = filesystem.make(Ino::ROOT, None, new).unwrap().ino;
    filesystem.write(ino, 0, b"draft").unwrap();
    let inodes_after_cut = || {
        filesystem.sync().unwrap();
        mount(&open(disk.0.lock().clone(), false).1).usage().unwrap().inodes
    };
    assert_eq!(inodes_after_cut(), 1);
    filesystem.link(ino, Ino::ROOT, b"f").unwrap();
    filesystem.forget(ino, 2);
    assert_eq!((inodes_after_cut(), read_all(&filesystem, ino).unwrap()), (2, b"draft".into()));
}

#[test]
fn a_growing_volume_stays_near_the_most_that_it_has_held() {
    let (disk, volume) = create(8 << 20);
    Filesystem::open_with(volume.clone(), true).unwrap().close().unwrap();
    let filesystem = mount(&volume);
    for round in 0..3 {
        let ino = make(&filesystem, Ino::ROOT, "f", FILE).unwrap();
        assert_eq!(filesystem.write(ino, 0, &vec![round; 40 << 20]).unwrap(), 40 << 20);
        volume.flush().unwrap();
        audit(&mount(&open(disk.0.lock().clone(), false).1));
        filesystem.remove(Ino::ROOT, b"f", false).unwrap();
    }
    assert_eq!(volume.size_bytes(), 48 << 20);
}

#[test]
fn a_data_sync_after_an_overwrite_commits_no_names() {
    let (disk, volume) = create(8 << 20);
    let filesystem = mount(&volume);
    let ino = scattered(&filesystem, "f", 4);
    filesystem.sync().unwrap();
    let written = || volume.status().unwrap().io.store_written_bytes;
    let before = written();
    filesystem.write(ino, 10, b"new").unwrap();
    filesystem.sync_data().unwrap();
    assert!(written() - before <= 3 * 4096);
    let after_cut = mount(&open(disk.0.lock().clone(), true).1);
    assert_eq!(&read_all(&after_cut, ino).unwrap()[10..13], b"new");
}

#[test]
fn small_appends_are_written_together_and_never_after_their_size() {
    let (disk, volume) = create(8 << 20);
    let filesystem = mount(&volume);
    let ino = make(&filesystem, Ino::ROOT, "log", FILE).unwrap();
    let before = volume.status().unwrap().io.writes;
    (0..3000).for_each(|at| _ = filesystem.write(ino, at * 4, b"line").unwrap());
    assert!(volume.status().unwrap().io.writes < before + 20);
    filesystem.tick().unwrap();
    volume.flush().unwrap();
    let after_cut = mount(&open(disk.0.lock().clone(), true).1);
    assert!(read_all(&after_cut, ino).unwrap() == b"line".repeat(3000));

    // Under a snapshot an overwrite can run out of space, so the caller must hear of it.
    volume.create_snapshot("now").unwrap();
    let before = volume.status().unwrap().io.writes;
    (3000..3010).for_each(|at| _ = filesystem.write(ino, at * 4, b"line").unwrap());
    assert!(volume.status().unwrap().io.writes >= before + 10);
}
