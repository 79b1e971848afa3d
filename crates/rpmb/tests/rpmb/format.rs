//! The bytes that releases store. They never change; a new form takes a new version.

use std::array::from_fn;

use flexcrypt_core::{Counter, CounterLink, CounterValue, ErrorKind};
use flexcrypt_rpmb::{choose_block, connect};

use crate::chip::{Chip, value};

const FROZEN: &str = "466c657843727970742052504d422031\
                      101112131415161718191a1b1c1d1e1f\
                      0807060504030201\
                      404142434445464748494a4b4c4d4e4f505152535455565758595a5b5c5d5e5f";

#[test]
fn the_block_is_frozen() {
    let value = CounterValue {
        volume_id: from_fn(|at| 0x10 + at as u8),
        version: 0x0102_0304_0506_0708,
        digest: from_fn(|at| 0x40 + at as u8),
    };
    let chip = Chip::new();
    assert!(chip.counter(3).swap(None, Some(&value)).unwrap());
    assert_eq!(hex::encode(chip.state().blocks[3]), format!("{FROZEN:0<512}"));
    assert_eq!(chip.counter(3).read().unwrap(), Some(value));
}

#[test]
fn a_block_of_another_version_is_named_and_left_alone() {
    let chip = Chip::new();
    assert!(chip.counter(3).swap(None, Some(&value(1, 1))).unwrap());
    chip.state().blocks[3][15] = b'2';
    for error in [
        chip.counter(3).read().unwrap_err(),
        chip.counter(3).swap(Some(&value(1, 1)), None).unwrap_err(),
        choose_block(&mut chip.client(), Some(3)).unwrap_err().at("chip"),
    ] {
        assert_eq!(error.kind(), ErrorKind::NewerFormat);
        assert!(error.to_string().contains("block 3 holds a counter of format version 2"));
    }
    assert_eq!(chip.state().counter, 1);
}

#[test]
fn a_credential_of_another_version_or_length_is_refused() {
    for (credential, kind, words) in [
        (vec![2; 51], ErrorKind::NewerFormat, "format version 2"),
        (vec![9], ErrorKind::NewerFormat, "format version 9"),
        (vec![], ErrorKind::InvalidInput, "no link"),
        (vec![1; 50], ErrorKind::InvalidInput, "no link"),
        (vec![1; 52], ErrorKind::InvalidInput, "no link"),
    ] {
        let (address, credential) = ("rpmb:/a/chip".into(), credential.into());
        let error =
            connect(&CounterLink { address, credential, interval_seconds: 0 }).err().unwrap();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    }
}
