//! Blocks of another volume, or of a fork, never win over a store's own header and root.

use std::ops::Range;

use flexcrypt_core::ErrorKind;

use crate::rig::{Rig, read, secret, tiny_format};

const SIZE: u64 = 128 << 10;
/// Either MiB, either header with its root, and either root alone.
const STRAYS: [Range<u64>; 6] = [0..256, 256..416, 0..16, 272..288, 1..16, 273..288];

/// Changes of keys raise every version, and leave the tree as it is.
fn change_keys(rig: &Rig, times: u8) {
    for number in 1..=times {
        let (volume, (slot, key)) = (rig.open().unwrap(), secret(number));
        volume.set_key_slot(number.into(), Some((&slot, &key))).unwrap();
        volume.close().unwrap();
    }
}

fn write(rig: &Rig, byte: u8) {
    let volume = rig.open().unwrap();
    volume.write(0, &[byte; SIZE as usize]).unwrap();
    volume.close().unwrap();
}

fn own_data_wins(own: &Rig, other: &Rig, byte: u8) {
    for blocks in STRAYS {
        let (mut image, stray) = (own.device.cut(), other.device.cut());
        blocks.clone().for_each(|at| image.set_block(at, stray.block(at).clone()));
        let mut rig = own.with_image(image);
        // A fork's commits open under our key, and look like what follows a break in our log.
        if let Err(error) = rig.open_read_only() {
            assert!(error.to_string().contains("journal is damaged"), "{blocks:?}: {error}");
            rig.access.salvage = true;
        }
        rig.open().unwrap().close().unwrap();
        let volume = rig.open().unwrap();
        assert!(read(&volume, 0..SIZE).unwrap() == [byte; SIZE as usize], "{blocks:?}");
        assert!(volume.check(&mut |_, _| Ok(())).unwrap().is_clean(), "{blocks:?}");
    }
}

fn created(seed: u64) -> Rig {
    let rig = Rig::new(tiny_format(SIZE), seed);
    rig.create().unwrap().close().unwrap();
    rig
}

#[test]
fn another_volume_with_the_same_secret_loses_whether_empty_or_not() {
    let (own, other) = (created(1), created(2));
    write(&own, 1);
    change_keys(&other, 3);
    own_data_wins(&own, &other, 1);
    write(&other, 2);
    own_data_wins(&own, &other, 1);
}

#[test]
fn a_fork_loses_even_if_its_tree_is_our_own_older_one() {
    for is_written in [false, true] {
        let own = created(1);
        is_written.then(|| write(&own, 1));
        let fork = own.with_image(own.device.cut());
        write(&own, 2);
        change_keys(&fork, 4);
        own_data_wins(&own, &fork, 2);
        write(&fork, 3);
        own_data_wins(&own, &fork, 2);
    }
}

#[test]
fn where_nothing_tells_two_forks_apart_nothing_is_written() {
    let own = created(1);
    write(&own, 1);
    let fork = own.with_image(own.device.cut());
    change_keys(&own, 1);
    change_keys(&fork, 2);
    let (mut image, stray) = (own.device.cut(), fork.device.cut());
    (256..416).for_each(|at| image.set_block(at, stray.block(at).clone()));
    let mut rig = own.with_image(image);
    assert_eq!(rig.open().err().unwrap().kind(), ErrorKind::Damaged);
    assert_eq!(rig.device.take_log().written, []);
    assert!(rig.open_read_only().unwrap().recovery().warnings[0].contains("disagree"));
    rig.access.salvage = true;
    assert!(read(&rig.open().unwrap(), 0..SIZE).unwrap() == [1; SIZE as usize]);
}
