//! Several volumes, several copies of one volume, and other software on one chip.

use std::thread;

use flexcrypt_core::Counter;
use flexcrypt_rpmb::{Error, choose_block};

use crate::chip::{BLANK, Chip, is_write, value};

#[test]
fn a_swap_compares_and_repeats_harmlessly() {
    let chip = Chip::new();
    let (counter, one, two) = (chip.counter(1), value(1, 1), value(1, 2));
    assert_eq!(counter.read().unwrap(), None);
    assert!(!counter.swap(Some(&one), Some(&two)).unwrap());
    assert!(counter.swap(None, Some(&one)).unwrap());
    assert!(counter.swap(None, Some(&one)).unwrap());
    assert!(!counter.swap(None, Some(&two)).unwrap());
    assert_eq!(counter.read().unwrap(), Some(one));
    assert!(counter.swap(Some(&one), None).unwrap());
    assert_eq!(chip.state().blocks[1], BLANK);
    assert_eq!(chip.state().counter, 2);
}

#[test]
fn a_rival_at_any_step_wins_the_same_block_and_leaves_another_alone() {
    for (rival_block, step) in [5, 6].into_iter().flat_map(|b| (1..=3).map(move |s| (b, s))) {
        let chip = Chip::new();
        let mut steps = 0;
        let mut client = chip.behind(|chip, request| {
            steps += 1;
            if steps == step {
                assert!(chip.client().swap(rival_block, &BLANK, &[2; 256]).unwrap());
            }
            Ok(chip.answer(request))
        });
        assert_eq!(client.swap(5, &BLANK, &[1; 256]).unwrap(), rival_block != 5, "step {step}");
        assert_eq!(chip.state().blocks[usize::from(rival_block)], [2; 256]);
    }
}

#[test]
fn being_overtaken_for_ever_ends_in_an_error() {
    let mut client = Chip::new().behind(|chip, request| {
        chip.state().counter += u32::from(is_write(request));
        Ok(chip.answer(request))
    });
    assert!(matches!(client.swap(5, &BLANK, &[1; 256]), Err(Error::Busy)));
}

#[test]
fn volumes_advance_side_by_side() {
    let chip = Chip::new();
    thread::scope(|scope| {
        for volume in 0..4 {
            let counter = chip.counter(volume.into());
            scope.spawn(move || {
                let mut held = None;
                // Fewer rival writes in all than one swap may lose to.
                for version in 1..=60 {
                    let next = Some(value(volume, version));
                    assert!(counter.swap(held.as_ref(), next.as_ref()).unwrap());
                    held = next;
                }
            });
        }
    });
    assert_eq!(chip.state().counter, 240);
    for volume in 0..4 {
        assert_eq!(chip.counter(volume.into()).read().unwrap(), Some(value(volume, 60)));
    }
}

#[test]
fn only_blank_blocks_are_chosen_and_foreign_ones_are_never_written() {
    let chip = Chip::new();
    chip.state().blocks.fill([7; 256]);
    chip.state().blocks[300] = [0xff; 256];
    let choose = |named| choose_block(&mut chip.client(), named);
    assert_eq!(choose(None).unwrap(), 300);
    assert!(chip.counter(300).swap(None, Some(&value(1, 1))).unwrap());
    assert!(matches!(choose(None), Err(Error::Full)));
    assert_eq!(choose(Some(300)).unwrap(), 300);
    assert!(matches!(choose(Some(2)), Err(Error::ForeignBlock(2))));
    assert!(chip.counter(2).read().is_err());
    assert!(chip.counter(2).swap(None, Some(&value(1, 1))).is_err());
    assert_eq!(chip.state().blocks[2], [7; 256]);
}
