//! Working on a damaged volume gives up nothing that could still be read, and never passes damage
//! off as zeros, wherever the power is cut.

use std::collections::BTreeSet;
use std::sync::Arc;

use flexcrypt_core::{ErrorKind, Result, Volume};

use crate::damage::{
    Harm, NUGGET, OnPanic, Subject, bytes, five_commits, flipped, lost_flakes, survey,
    without_block, write,
};
use crate::rig::{BLOCK, BLOCK_BYTES, Rig, Rng, finish_sweep, secret, tiny_format};

const NUGGETS: u64 = 200;

fn subject(seed: u64) -> Subject {
    Subject::new(&tiny_format(NUGGETS * NUGGET * BLOCK_BYTES), &[0, 1, 2, 70, 71, 130], seed)
}

fn lost(volume: &Volume, subject: &Subject) -> BTreeSet<u64> {
    lost_flakes(volume, &subject.flakes, subject.model.current())
}

/// Does `work`, and holds every power cut in it to the damage that there was before.
fn under_cuts(rig: &Rig, subject: &Subject, work: impl Fn(&Volume) -> Result<()>) -> Volume {
    let volume = rig.open().unwrap();
    let before = lost(&volume, subject);
    rig.device.take_log();
    rig.device.behave(|behaviour| behaviour.cuts_per_sync = 1);
    work(&volume).unwrap();
    rig.device.behave(|behaviour| behaviour.cuts_per_sync = 0);
    for cut in rig.device.take_log().cuts {
        assert_eq!(lost(&rig.after(cut).open().unwrap(), subject), before);
    }
    assert_eq!(lost(&volume, subject), before);
    volume
}

fn repair(volume: &Volume) -> Result<()> {
    let report = volume.repair(&mut |_, _| Ok(()))?;
    let after = volume.check(&mut |_, _| Ok(()))?;
    assert_eq!((report.bad_copies, after.bad_copies), (0, 0));
    assert_eq!(report.damaged, after.damaged);
    Ok(())
}

/// After a repair every flake takes a write again, and no two nuggets share a slot.
fn overwrite_everything(rig: &Rig, volume: &Volume, subject: &Subject, rng: &mut Rng) {
    let mut model = subject.model.clone();
    write(volume, &mut model, bytes(0..NUGGETS * NUGGET), rng);
    volume.close().unwrap();
    assert_eq!(survey(rig, subject, model.current()), (BTreeSet::new(), false));
    rig.host.check_nonces().unwrap();
}

#[test]
fn one_bad_block_is_mended_or_listed() {
    let (subject, mut rng) = (subject(1), Rng::new(1));
    for index in subject.image().used_blocks() {
        let harm = rng.pick(&[Harm::Flip, Harm::Zero]);
        let _context = OnPanic(format!("block {index}, {harm:?}"));
        let rig = subject.harmed(index, harm, &subject, &mut rng);
        under_cuts(&rig, &subject, repair);
    }
}

/// Machines with many bad blocks, on which the volume still opens.
fn wrecks(subject: &Subject, count: usize) -> Vec<Rig> {
    let (mut rng, used) = (Rng::new(2), subject.image().used_blocks());
    let wreck = || {
        let mut image = subject.image().clone();
        for _ in 0..rng.within(5..50) {
            let index = rng.pick(&used);
            image.set_block(index, flipped(image.block(index), &mut rng));
        }
        let mut rig = subject.rig.with_image(image);
        // A lone root whose whole tree is dead cannot be shown to be the store's own.
        rig.access.salvage = true;
        rig
    };
    std::iter::repeat_with(wreck).filter(|rig| rig.open_read_only().is_ok()).take(count).collect()
}

#[test]
fn dead_branches_are_replaced() {
    let (subject, mut rng, mut dead) = (subject(3), Rng::new(3), 0);
    for (number, rig) in wrecks(&subject, 40).into_iter().enumerate() {
        let _context = OnPanic(format!("wreck {number}"));
        let volume = rig.open_read_only().unwrap();
        dead += u32::from(volume.extents(0, volume.size_bytes(), 100).is_err());
        overwrite_everything(&rig, &under_cuts(&rig, &subject, repair), &subject, &mut rng);
    }
    assert!(dead >= 5);
}

#[test]
fn damage_stays_as_it_is_through_a_rekey_a_mirror_and_a_resize() {
    let subject = subject(4);
    for (number, rig) in wrecks(&subject, 30).into_iter().enumerate() {
        let _context = OnPanic(format!("wreck {number}"));
        under_cuts(&rig, &subject, |volume| {
            volume.rekey(&[(0, &secret(0).1)])?;
            finish_sweep(volume)?;
            volume.add_mirror("chacha20", None)?;
            finish_sweep(volume)?;
            volume.drop_region_with(0, true)?;
            volume.resize(140 * NUGGET * BLOCK_BYTES)
        });
    }
}

#[test]
fn a_broken_journal_is_given_up_only_on_request() {
    let (rig, commits) = five_commits();
    let flakes: Vec<u64> = (0..8 * NUGGET).collect();
    let mut rig = without_block(&rig, *commits[2].0.last().unwrap());
    assert_eq!(rig.open().err().unwrap().kind(), ErrorKind::Damaged);
    rig.access.salvage = true;
    rig.device.behave(|behaviour| behaviour.cuts_per_sync = 5);
    let volume = rig.open().unwrap();
    assert!(volume.recovery().warnings[0].contains("after the break are lost"));
    for cut in rig.device.take_log().cuts {
        assert!(lost_flakes(&rig.after(cut).open().unwrap(), &flakes, &commits[1].1).is_empty());
    }
    rig.access.salvage = false;
    let volume = rig.with_image(rig.device.cut()).open().unwrap();
    assert!(lost_flakes(&volume, &flakes, &commits[1].1).is_empty());
}

#[test]
fn the_first_mebibyte_holds_nothing_that_is_not_elsewhere() {
    let subject = subject(5);
    let mut image = subject.image().clone();
    (0..256).for_each(|index| image.set_block(index, Arc::new([0x55; BLOCK])));
    let rig = subject.rig.with_image(image);
    let volume = rig.open().unwrap();
    assert_eq!(volume.recovery().warnings.len(), 1);
    assert!(lost(&volume, &subject).is_empty());
    assert!(volume.check(&mut |_, _| Ok(())).unwrap().is_clean());
}

#[test]
fn an_erase_that_is_cut_short_leaves_all_of_the_data_or_none() {
    let subject = subject(6);
    let volume = subject.rig.open().unwrap();
    subject.rig.device.take_log();
    subject.rig.device.behave(|behaviour| behaviour.cuts_per_sync = 20);
    volume.erase().unwrap();
    for cut in subject.rig.device.take_log().cuts {
        if let Ok(volume) = subject.rig.after(cut).open() {
            assert!(lost(&volume, &subject).is_empty());
        }
    }
    let erased = subject.rig.with_image(subject.rig.device.cut());
    assert_eq!(erased.open().err().unwrap().kind(), ErrorKind::NotAVolume);
}
