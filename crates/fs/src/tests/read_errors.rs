//! Errors of the store that pass, and so prove no damage.

use flexcrypt::{Error, ErrorKind, Volume};

use super::rig::{FILE, create, make, mount, open};
use crate::pages::PageMap;
use crate::{Filesystem, Ino};

fn block(volume: &Volume, number: u64) -> [u8; 4096] {
    let mut bytes = [0; _];
    volume.read_at(number * 4096, &mut bytes).unwrap();
    bytes
}

#[test]
fn a_read_error_never_brings_back_the_older_copy_of_the_namespace() {
    let (disk, volume) = create(4 << 20);
    let filesystem = mount(&volume);
    let map = PageMap::load(&volume).unwrap().unwrap();
    let seconds = [map.sheets()[0], map.find(0).unwrap()].map(|place| place.0[1]);
    let older = seconds.map(|number| (number, block(&volume, number)));
    // Enough for the tree to grow, so that the superblock changes too.
    for number in 0..500 {
        make(&filesystem, Ino::ROOT, &format!("{number:0>200}"), FILE).unwrap();
    }
    filesystem.sync().unwrap();
    for (number, bytes) in older {
        assert!(block(&volume, number) != bytes);
        volume.write_at(number * 4096, &bytes).unwrap();
    }
    volume.close().unwrap();

    let (whole, mut refusals) = (disk.0.lock().clone(), 0);
    for &index in whole.blocks.keys() {
        let (disk, volume) = open(whole.clone(), false);
        disk.0.lock().unreadable = Some(index);
        let opened = Filesystem::open(volume.clone());
        disk.0.lock().unreadable = None;
        let filesystem = opened.unwrap_or_else(|error| {
            assert_eq!(Error::from(error).kind(), ErrorKind::Io, "block {index}");
            refusals += 1;
            mount(&volume)
        });
        assert_eq!(filesystem.inode(Ino::ROOT).unwrap().size, 500, "block {index}");
    }
    assert!(refusals >= 2);
}
