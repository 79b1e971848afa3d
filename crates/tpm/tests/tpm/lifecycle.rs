//! A counter's life on an honest TPM.

use std::{fs, thread};

use flexcrypt_core::ErrorKind;
use flexcrypt_tpm::{connect, link};

use crate::swtpm::Swtpm;
use crate::{fails, value};

#[test]
fn swaps_compare_first() {
    let tpm = Swtpm::start();
    let link = link(&tpm.target()).unwrap();
    assert_eq!((link.interval_seconds, tpm.indices()), (600, 0));
    let counter = connect(&link).unwrap();
    assert_eq!(counter.read().unwrap(), None);
    for (expected, new, swapped, held) in [
        (None, None, true, None),
        (Some(1), Some(2), false, None),
        (None, Some(1), true, Some(1)),
        (None, Some(1), true, Some(1)),
        (None, Some(2), false, Some(1)),
        (Some(1), Some(2), true, Some(2)),
        (Some(1), Some(3), false, Some(2)),
        (Some(1), None, false, Some(2)),
        (Some(2), None, true, None),
        (Some(2), None, true, None),
    ] {
        let outcome = counter.swap(expected.map(value).as_ref(), new.map(value).as_ref());
        assert_eq!(outcome.unwrap(), swapped, "{expected:?} to {new:?}");
        assert_eq!(counter.read().unwrap(), held.map(value));
    }
    assert_eq!(tpm.indices(), 0);
    tpm.assert_nothing_loaded();
}

#[test]
fn fifty_power_cuts_cause_no_lockout() {
    let mut tpm = Swtpm::start();
    let counter = connect(&link(&tpm.target()).unwrap()).unwrap();
    assert!(counter.swap(None, Some(&value(0))).unwrap());
    for cut in 0..50 {
        tpm.restart();
        assert_eq!(counter.read().unwrap(), Some(value(cut)));
        assert!(counter.swap(Some(&value(cut)), Some(&value(cut + 1))).unwrap());
    }
    assert!(tpm.tool("getcap properties-variable").contains("TPM2_PT_LOCKOUT_COUNTER: 0x0\n"));
    tpm.assert_nothing_loaded();
    tpm.stop();
    fails(counter.read(), "cannot reach the TPM");
}

#[test]
fn a_cleared_tpm_is_blank_and_usable() {
    let tpm = Swtpm::start();
    let counter = connect(&link(&tpm.target()).unwrap()).unwrap();
    assert!(counter.swap(None, Some(&value(1))).unwrap());
    tpm.tool("clear");
    assert_eq!(counter.read().unwrap(), None);
    assert!(!counter.swap(Some(&value(1)), Some(&value(2))).unwrap());
    assert!(counter.swap(None, Some(&value(2))).unwrap());
    assert_eq!(counter.read().unwrap(), Some(value(2)));
}

#[test]
fn another_tpm_is_not_taken_for_a_blank_one() {
    let (ours, other) = (Swtpm::start(), Swtpm::start());
    let mut link = link(&ours.target()).unwrap();
    link.address = format!("tpm:{}", other.target());
    let counter = connect(&link).unwrap();
    fails(counter.read(), "is not the one");
    fails(counter.swap(None, Some(&value(1))), "is not the one");
    assert_eq!(other.indices(), 0);
}

#[test]
fn passwords_are_needed_only_to_define_and_remove() {
    for hierarchy in ["owner", "endorsement"] {
        let tpm = Swtpm::start();
        tpm.tool(&format!("changeauth -c {hierarchy} sesame"));
        let file = tpm.path("password");
        let target = format!("{},{hierarchy}-auth-file={}", tpm.target(), file.display());
        fails(link(&tpm.target()), &format!("{hierarchy}-auth-file=PATH"));
        fails(link(&target), "cannot read the TPM password");
        fs::write(&file, [b'x'; 65]).unwrap();
        fails(link(&target), "64 bytes at most");
        fs::write(&file, "barley\n").unwrap();
        fails(link(&target), &format!("{hierarchy} password is missing or wrong"));

        fs::write(&file, "sesame\n").unwrap();
        let counter = connect(&link(&target).unwrap()).unwrap();
        assert!(counter.swap(None, Some(&value(1))).unwrap());
        fs::remove_file(&file).unwrap();
        assert!(counter.swap(Some(&value(1)), Some(&value(2))).unwrap());
        fails(counter.swap(Some(&value(2)), None), "cannot read the TPM password");
        fs::write(&file, "sesame").unwrap();
        assert!(counter.swap(Some(&value(2)), None).unwrap());
        tpm.assert_nothing_loaded();
    }
}

#[test]
fn an_index_in_use_is_left_alone() {
    let tpm = Swtpm::start();
    let target = format!("{},index=0x01800001", tpm.target());
    let [first, second] = [(); 2].map(|()| connect(&link(&target).unwrap()).unwrap());
    assert!(first.swap(None, Some(&value(1))).unwrap());
    assert!(tpm.tool("nvreadpublic 0x01800001").contains("authwrite|writeall|authread|no_da"));
    assert_eq!(link(&target).err().unwrap().kind(), ErrorKind::WouldOverwrite);
    fails(second.swap(None, Some(&value(2))), "something else in this volume's index 0x01800001");
    fails(second.swap(Some(&value(1)), None), "something else");
    assert_eq!(first.read().unwrap(), Some(value(1)));
}

#[test]
fn volumes_share_a_tpm_and_each_race_has_one_winner() {
    let tpm = Swtpm::start();
    let links = [(); 3].map(|()| link(&tpm.target()).unwrap());
    thread::scope(|scope| {
        let races = links.each_ref().map(|link| {
            [1, 2, 3].map(|n| scope.spawn(move || connect(link)?.swap(None, Some(&value(n)))))
        });
        for (link, race) in links.iter().zip(races) {
            let won = race.map(|runner| runner.join().unwrap().unwrap());
            let held = connect(link).unwrap().read().unwrap().unwrap();
            assert_eq!(won, [1, 2, 3].map(|n| value(n) == held));
        }
    });
    assert_eq!(tpm.indices(), 3);
    tpm.assert_nothing_loaded();
}
