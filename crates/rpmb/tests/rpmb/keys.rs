//! Blank chips, our key, a foreign key, an expired counter, and programming.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use flexcrypt_core::Counter;
use flexcrypt_rpmb::{Error, Key, KeyState, choose_block, key_state, program_key};
use tempfile::TempDir;

use crate::chip::{Chip, KEY, is_write, lost, value};

/// Not under /tmp, which may be in memory.
fn folder() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

#[test]
fn a_blank_chip_and_a_foreign_key_are_told_apart_and_left_alone() {
    for (key, state, message) in [
        (None, KeyState::Blank, "has no RPMB key"),
        (Some([1; 32]), KeyState::Foreign, "has another RPMB key"),
    ] {
        let mut chip = Chip::with_key(key);
        assert_eq!(key_state(&mut chip, Some(&Key::new(&KEY))).unwrap(), state);
        assert_eq!(key_state(&mut chip, None).unwrap(), state);
        assert!(chip.counter(0).read().unwrap_err().to_string().contains(message));
        let error = chip.counter(0).swap(None, Some(&value(1, 1))).unwrap_err();
        assert!(error.to_string().contains(message));
        assert_eq!(chip.state().key, key);
    }
}

#[test]
fn the_last_write_succeeds_and_an_expired_chip_still_reads() {
    let chip = Chip::new();
    chip.state().counter = u32::MAX - 1;
    let (counter, last) = (chip.counter(0), value(1, 1));
    assert!(counter.swap(None, Some(&last)).unwrap());
    let error = counter.swap(Some(&last), Some(&value(1, 2))).unwrap_err();
    assert!(error.to_string().contains("has expired"));
    assert_eq!(counter.read().unwrap(), Some(last));
    assert!(matches!(choose_block(&mut chip.client(), None), Err(Error::Expired)));
}

#[test]
fn the_key_is_in_its_private_file_before_the_chip_sees_it() {
    let (folder, chip) = (folder(), Chip::with_key(None));
    let path = folder.path().join("new/folder/key");
    let mut writes = 0;
    let mut bus = chip.bus(|chip, request| {
        let reply = chip.answer(request);
        if !is_write(request) {
            return Ok(reply);
        }
        assert_eq!(fs::read(&path).unwrap(), request.0[196..228]);
        writes += 1;
        lost()
    });
    program_key(&mut bus, &path).unwrap();
    program_key(&mut bus, &path).unwrap();
    drop(bus);
    assert_eq!(writes, 1);
    assert_ne!(chip.state().key, Some([0; 32]));
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn interrupted_programming_resumes_with_the_same_key() {
    let (folder, mut chip) = (folder(), Chip::with_key(None));
    let path = folder.path().join("key");
    let mut bus =
        chip.bus(|chip, request| if is_write(request) { lost() } else { Ok(chip.answer(request)) });
    assert!(matches!(program_key(&mut bus, &path), Err(Error::Io(..))));
    let first = fs::read(&path).unwrap();
    program_key(&mut chip, &path).unwrap();
    assert_eq!(chip.state().key.unwrap()[..], first);
}

#[test]
fn nothing_is_programmed_without_a_sound_key_file_on_a_disk() {
    let (folder, mut chip) = (folder(), Chip::with_key(None));
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let text = folder.path().join("text");
    fs::write(&text, "4b".repeat(32)).unwrap();
    for (path, message) in [
        (memory.path().join("a/key"), "lost at the next boot"),
        (text.join("key"), "Not a directory"),
        (text, "exactly 32 raw bytes"),
        (folder.path().into(), "exactly 32 raw bytes"),
    ] {
        let error = program_key(&mut chip, &path).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
        assert_eq!(chip.state().key, None);
    }
}

#[test]
fn a_chip_that_is_taken_gets_no_key_file() {
    let folder = folder();
    let path = folder.path().join("key");
    assert!(matches!(program_key(&mut Chip::new(), &path), Err(Error::ForeignKey)));
    assert!(!path.exists());
}
