//! The entropy and compress schemes drop tags and leaves exactly where they may.

use std::sync::Arc;

use flexcrypt_core::{ErrorKind, Format, Integrity, Switch, Volume};

use crate::rig::{BLOCK, BLOCK_BYTES, Data, Rig, Rng, SCHEMES, finish_sweep, read, tiny_format};

const NUGGET: u64 = 4 * BLOCK_BYTES;

fn rigs() -> impl Iterator<Item = Rig> {
    SCHEMES[..2].iter().map(|&(integrity, crypt)| {
        let mut format = tiny_format(4 * NUGGET);
        (format.integrity, format.crypt) = (integrity, crypt.into());
        Rig::new(format, 0)
    })
}

/// Flakes with no stored tag, and leaves.
fn stored(volume: &Volume) -> [u64; 2] {
    let before = volume.status().unwrap().tagless_bytes;
    volume.checkpoint().unwrap();
    let status = volume.status().unwrap();
    assert_eq!(status.tagless_bytes, before);
    [status.tagless_bytes, status.leaf_bytes].map(|bytes| bytes / BLOCK_BYTES)
}

#[test]
fn a_flake_gains_and_loses_its_tag_as_it_crosses_the_threshold() {
    for rig in rigs() {
        let (volume, mut rng) = (rig.create().unwrap(), Rng::new(1));
        let mut expected = Data::Text.bytes(&mut rng, 4 * NUGGET);
        volume.write(0, &expected).unwrap();
        assert_eq!(stored(&volume), [16, 0]);
        for (data, after) in [(Data::Random, [15, 1]), (Data::Text, [16, 0])].repeat(2) {
            expected[BLOCK..2 * BLOCK].copy_from_slice(&data.bytes(&mut rng, BLOCK_BYTES));
            volume.write(BLOCK_BYTES, &expected[BLOCK..2 * BLOCK]).unwrap();
            assert_eq!(stored(&volume), after);
            assert!(read(&rig.open_read_only().unwrap(), 0..4 * NUGGET).unwrap() == expected);
        }
    }
}

#[test]
fn the_mixed_data_lies_on_both_sides_of_each_threshold() {
    for rig in rigs() {
        let (volume, mut rng) = (rig.create().unwrap(), Rng::new(2));
        // Of the flakes that are neither text nor plainly random, by whether they got a tag.
        let mut seen = [0, 0];
        for _ in 0..400 {
            let flake = Data::Mixed.bytes(&mut rng, BLOCK_BYTES);
            let is_near = match rig.format.integrity {
                Integrity::Entropy => (230..250).contains(flake.iter().max().unwrap()),
                _ => flake.starts_with(&[0; 30]),
            };
            volume.write(0, &flake).unwrap();
            seen[stored(&volume)[0] as usize] += u32::from(is_near);
        }
        assert!(seen.iter().all(|&count| count > 10), "{seen:?}");
    }
}

#[test]
fn an_old_or_misplaced_flake_without_a_tag_is_refused() {
    for rig in rigs() {
        let volume = rig.create().unwrap();
        let write = |offset, byte| {
            rig.device.take_log();
            volume.write(offset, &[byte; BLOCK]).unwrap();
            let index = rig.device.take_log().written[0];
            (index, Arc::clone(rig.device.copy().block(index)))
        };
        let ((home, old), (_, neighbour)) = (write(0, 1), write(BLOCK_BYTES, 2));
        write(0, 2);
        assert_eq!(stored(&volume), [2, 0]);
        for block in [old, neighbour, Arc::new([0; BLOCK])] {
            let mut image = rig.device.copy();
            image.set_block(home, block);
            let error = read(&rig.with_image(image).open().unwrap(), 0..1).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Damaged);
        }
    }
}

#[test]
fn under_a_narrow_cipher_the_entropy_scheme_keeps_its_tags() {
    let volume = rigs().next().unwrap().create().unwrap();
    volume.write(0, &[7; 4 * BLOCK]).unwrap();
    for (crypt, expected) in [("chacha20", [0, 1]), ("adiantum", [4, 0])] {
        let mut switch = Switch::to(crypt);
        switch.converge = true;
        volume.switch(&switch).unwrap();
        finish_sweep(&volume).unwrap();
        assert_eq!(stored(&volume), expected);
    }
}

#[test]
fn a_nugget_written_in_small_requests_in_sequence_has_no_leaf() {
    let mut format = Format::new(1 << 20, "aes256-gcm");
    format.integrity = Integrity::Compress;
    let volume = Rig::new(format, 0).create().unwrap();
    for flake in 0..128 {
        volume.write(flake * BLOCK_BYTES, &[7; BLOCK]).unwrap();
    }
    assert_eq!(stored(&volume), [128, 0]);
    [10, 20].iter().for_each(|flake| volume.write(flake * BLOCK_BYTES, &[8; BLOCK]).unwrap());
    assert_eq!(stored(&volume), [128, 1], "five runs do not fit an entry");
}
