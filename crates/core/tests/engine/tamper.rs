//! Damage to the store gives the right data or an error, and costs at most one nugget per block.

use std::collections::BTreeSet;

use flexcrypt_core::{ErrorKind, Format};

use crate::damage::{
    HARMS, NUGGET, OnPanic, Subject, bytes, five_commits, flipped, lost_flakes, survey,
    without_block, write,
};
use crate::rig::{
    BLOCK, BLOCK_BYTES, Data, EXTRA_CRYPT, Image, Rig, Rng, SCHEMES, layout, read, secret,
    tiny_format,
};

/// Works on and around the damage, then overwrites it.
fn live_with_damage(rig: &Rig, subject: &Subject, mut lost: BTreeSet<u64>, rng: &mut Rng) {
    let mut model = subject.model.clone();
    let volume = rig.open().expect("one bad block must not stop a writable open");
    // Nothing else gives up on a bad sector.
    if rig.device.behave(|behaviour| !behaviour.unreadable.is_empty()) {
        volume.repair(&mut |_, _| Ok(())).unwrap();
    }
    for &flake in &lost {
        let error = volume.write(flake * BLOCK_BYTES + 512, &[1; 512]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Damaged, "the rest of the flake is unknown");
    }
    let near = lost.first().copied().unwrap_or_else(|| rng.pick(&subject.flakes));
    for flake in [near, rng.pick(&subject.flakes)] {
        // One flake goes through the journal, and more move the nugget with what it has lost.
        let count = rng.within(1..NUGGET);
        let start = flake / NUGGET * NUGGET + rng.below(NUGGET - count + 1);
        write(&volume, &mut model, bytes(start..start + count), rng);
        lost.retain(|flake| !(start..start + count).contains(flake));
    }
    assert_eq!(lost_flakes(&volume, &subject.flakes, model.current()), lost);
    volume.flush().unwrap();
    assert_eq!(survey(rig, subject, model.current()).0, lost, "after replay");
    volume.checkpoint().unwrap();
    assert_eq!(survey(rig, subject, model.current()).0, lost, "after a checkpoint");
    for flake in lost {
        if rng.one_in(3) {
            volume.zero(flake * BLOCK_BYTES, BLOCK_BYTES).unwrap();
            model.zero(bytes(flake..flake + 1));
        } else {
            write(&volume, &mut model, bytes(flake..flake + 1), rng);
        }
    }
    volume.close().unwrap();
    assert_eq!(survey(rig, subject, model.current()).0, BTreeSet::new(), "after healing");
    rig.host.check_nonces().unwrap();
}

fn harm_blocks(data: Data, format: &Format, nuggets: &[u64], blocks: fn(&Image) -> Vec<u64>) {
    let [subject, foreign] = [1, 2].map(|seed| Subject::holding(data, format, nuggets, seed));
    let mut rng = Rng::new(3);
    let (mut ever_lost, mut spare_copies) = (BTreeSet::new(), 0);
    for index in blocks(subject.image()) {
        for harm in HARMS {
            let _context = OnPanic(format!("block {index}, {harm:?}"));
            let rig = subject.harmed(index, harm, &foreign, &mut rng);
            let (lost, noticed) = survey(&rig, &subject, subject.model.current());
            let nuggets: BTreeSet<u64> = lost.iter().map(|flake| flake / NUGGET).collect();
            assert!(nuggets.len() <= 1, "one block cost flakes {lost:?}");
            ever_lost.extend(lost.iter().copied());
            spare_copies += u64::from(noticed && lost.is_empty());
            if noticed || rng.one_in(8) {
                live_with_damage(&rig, &subject, lost, &mut rng);
            }
        }
    }
    let mut written = subject.model.current().nonzero(&(0..format.size_bytes)).peekable();
    assert!(written.peek().is_some() && written.all(|flake| ever_lost.contains(&flake)));
    assert!(spare_copies > 0, "check never reported a bad header, root or page");
}

#[test]
fn every_block_of_a_small_volume_is_harmed() {
    let format = tiny_format(8 * NUGGET * BLOCK_BYTES);
    harm_blocks(Data::Random, &format, &[0, 1, 2, 3, 4, 5, 6, 7], |image| {
        (0..image.block_count()).collect()
    });
}

#[test]
fn every_used_block_of_a_deep_tree_is_harmed() {
    let format = tiny_format(5000 * NUGGET * BLOCK_BYTES);
    harm_blocks(Data::Random, &format, &[0, 1, 63, 64, 2000, 4095, 4096, 4999], Image::used_blocks);
}

#[test]
fn every_used_block_of_a_volume_with_extra_bytes_is_harmed() {
    let mut format = tiny_format(4 * NUGGET * BLOCK_BYTES);
    (format.crypt, format.extra_room_bytes) = (EXTRA_CRYPT.into(), 32);
    harm_blocks(Data::Random, &format, &[0, 1, 2, 3], Image::used_blocks);
}

#[test]
fn every_used_block_is_harmed_under_each_scheme() {
    for ((integrity, crypt), data) in
        SCHEMES.into_iter().flat_map(|it| Data::ALL.map(|data| (it, data)))
    {
        let mut format = tiny_format(4 * NUGGET * BLOCK_BYTES);
        (format.integrity, format.crypt, format.extra_room_bytes) = (integrity, crypt.into(), 32);
        harm_blocks(data, &format, &[0, 1, 2, 3], Image::used_blocks);
    }
}

#[test]
fn the_header_and_root_of_another_volume_never_stand_in() {
    let format = tiny_format(4 * NUGGET * BLOCK_BYTES);
    let (rig, other) = (Rig::new(format.clone(), 1), Rig::new(format, 2));
    let (volume, data) = rig.create_filled(BLOCK_BYTES);
    volume.close().unwrap();
    // With a newer header, which is tried first.
    let (slot, key) = secret(1);
    other.create().unwrap().set_key_slot(1, Some((&slot, &key))).unwrap();
    for first in layout::HEADERS {
        let (mut image, foreign) = (rig.device.cut(), other.device.cut());
        (first..first + 16).for_each(|at| image.set_block(at, foreign.block(at).clone()));
        let rig = rig.with_image(image);
        assert_eq!(rig.unlock(1).err().unwrap().kind(), ErrorKind::Damaged);
        assert!(read(&rig.open().unwrap(), 0..BLOCK_BYTES).unwrap() == data);
    }
}

#[test]
fn many_bad_blocks_never_give_wrong_bytes() {
    let subject = Subject::new(&tiny_format(200 * NUGGET * BLOCK_BYTES), &[0, 1, 70, 71, 199], 4);
    let (mut rng, used) = (Rng::new(5), subject.image().used_blocks());
    let mut opened = 0;
    for _ in 0..500 {
        let mut image = subject.image().clone();
        for _ in 0..rng.within(2..30) {
            let index = rng.pick(&used);
            image.set_block(index, flipped(image.block(index), &mut rng));
        }
        let rig = subject.rig.with_image(image);
        let Ok(volume) = rig.open() else { continue };
        opened += 1;
        let mut model = subject.model.clone();
        let mut lost = lost_flakes(&volume, &subject.flakes, model.current());
        let flake = rng.pick(&subject.flakes);
        let (range, trims) = (bytes(flake..flake + 1), rng.one_in(2));
        let data = if trims { vec![0; BLOCK] } else { rng.bytes(BLOCK_BYTES) };
        let outcome = match trims {
            true => volume.zero(range.start, BLOCK_BYTES),
            false => volume.write(range.start, &data),
        };
        // Under a branch with no good copy a change is refused, and must not block the checkpoint.
        match outcome {
            Ok(()) => {
                model.write(range.start, &data);
                lost.remove(&flake);
            }
            Err(error) => assert!(error.kind() == ErrorKind::Damaged && lost.contains(&flake)),
        }
        volume.close().unwrap();
        let volume = rig.open_read_only().unwrap();
        assert_eq!(lost_flakes(&volume, &subject.flakes, model.current()), lost);
    }
    assert!(opened > 250);
}

#[test]
fn a_damaged_commit_before_the_last_is_not_taken_for_a_crash() {
    let (rig, commits) = five_commits();
    let flakes: Vec<u64> = (0..8 * NUGGET).collect();
    for (blocks, _) in &commits[..4] {
        let mut refusals = 0;
        for &index in blocks {
            let rig = without_block(&rig, index);
            match rig.open() {
                Ok(volume) => assert_eq!(lost_flakes(&volume, &flakes, &commits[4].1).len(), 1),
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::Damaged, "{error}");
                    assert_eq!(rig.device.take_log().written, [], "the evidence must stay");
                    refusals += 1;
                }
            }
        }
        assert_eq!(refusals, 1, "the commit is one of blocks {blocks:?}");
    }
}

#[test]
fn a_last_commit_without_its_flake_is_dropped_and_reported() {
    let (rig, commits) = five_commits();
    let flakes: Vec<u64> = (0..8 * NUGGET).collect();
    let volume = without_block(&rig, commits[4].0[0]).open().unwrap();
    assert!(volume.recovery().dropped_commit);
    assert!(lost_flakes(&volume, &flakes, &commits[3].1).is_empty());
}

#[test]
fn a_last_commit_that_cannot_be_read_is_given_up_only_on_request() {
    let (rig, commits) = five_commits();
    let mut rig = rig.with_image(rig.device.cut());
    for &block in &commits[4].0 {
        rig.device.behave(|behaviour| behaviour.unreadable = [block].into());
        assert_eq!(rig.open().err().unwrap().kind(), ErrorKind::Io);
        assert_eq!(rig.device.take_log().written, []);
    }
    rig.access.skip_unreadable = true;
    let warnings = rig.open_read_only().unwrap().recovery().warnings.join("\n");
    assert!(warnings.contains("a block of the journal cannot be read"), "{warnings}");
}
