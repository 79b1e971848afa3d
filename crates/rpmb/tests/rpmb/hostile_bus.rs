//! Lost, replayed, forged, misaddressed and withheld frames.

use std::collections::HashSet;

use flexcrypt_rpmb::frame::Frame;
use flexcrypt_rpmb::{Error, Key};

use crate::chip::{BLANK, Chip, KEY, is_write, lost};

#[test]
fn a_swap_survives_any_one_fault_at_any_step_and_writes_once() {
    for fault in ["lose request", "lose reply", "forge", "replay", "claim blank"] {
        for step in 0..4 {
            let chip = Chip::new();
            let mut earlier = chip.answer(&Frame::read(5, &[0; 16]));
            let mut steps = 0;
            let mut client = chip.behind(|chip, request| {
                steps += 1;
                let fault = if steps - 1 == step { fault } else { "none" };
                if fault == "lose request" {
                    return lost();
                }
                let mut reply = chip.answer(request);
                match fault {
                    "lose reply" => return lost(),
                    "forge" => reply.0[300] ^= 1,
                    "replay" => reply = earlier.clone(),
                    "claim blank" => reply.0[509] = 7,
                    _ => earlier = reply.clone(),
                }
                Ok(reply)
            });
            assert!(client.swap(5, &BLANK, &[1; 256]).unwrap(), "{fault} at {step}");
            drop(client);
            let state = chip.state();
            assert!(steps > 4, "{fault} at {step} went unnoticed");
            assert_eq!((state.counter, state.blocks[5]), (1, [1; 256]), "{fault} at {step}");
        }
    }
}

#[test]
fn a_replayed_read_is_refused_and_no_nonce_repeats() {
    let chip = Chip::new();
    let (mut first, mut nonces) = (None, HashSet::new());
    let mut client = chip.behind(|chip, request| {
        assert!(nonces.insert(request.nonce()));
        Ok(first.get_or_insert_with(|| chip.answer(request)).clone())
    });
    assert_eq!(client.read(0).unwrap(), BLANK);
    assert!(client.read(0).unwrap_err().to_string().contains("earlier request"));
}

#[test]
fn a_read_steered_to_another_block_or_type_is_refused() {
    for (at, byte, complaint) in [(505, 9, "another block"), (511, 2, "wrong type")] {
        let mut client = Chip::new().behind(|chip, request| {
            let mut request = request.clone();
            request.0[at] = byte;
            Ok(chip.answer(&request))
        });
        assert!(client.read(0).unwrap_err().to_string().contains(complaint));
    }
}

#[test]
fn forged_data_is_refused() {
    let mut client = Chip::new().behind(|chip, request| {
        let mut reply = chip.answer(request);
        reply.0[228] ^= 1;
        Ok(reply)
    });
    assert!(matches!(client.read(0), Err(Error::ForeignKey)));
}

#[test]
fn a_dropped_write_is_resent_unchanged_ten_times_whatever_the_reply_claims() {
    let key = Key::new(&KEY);
    let twin = Chip::new();
    let stale = twin.answer(&Frame::write(&key, 0, 5, &BLANK));
    let plausible = twin.answer(&Frame::write(&key, 1, 5, &BLANK));
    let elsewhere = twin.answer(&Frame::write(&key, 2, 6, &BLANK));
    let mut forged = plausible.clone();
    forged.0[200] ^= 1;
    for (reply, complaint) in [
        (None, "timed out"),
        (Some(stale), "another write"),
        (Some(plausible), "did not happen"),
        (Some(elsewhere), "another block"),
        (Some(forged), "not authentic"),
    ] {
        let chip = Chip::new();
        chip.state().counter = 1;
        let mut sent = Vec::new();
        let mut client = chip.behind(|chip, request| {
            if !is_write(request) {
                return Ok(chip.answer(request));
            }
            sent.push(request.0);
            reply.clone().map_or_else(lost, Ok)
        });
        let error = client.swap(5, &BLANK, &[1; 256]).unwrap_err().to_string();
        drop(client);
        assert!(error.contains(complaint), "{error}");
        assert_eq!(sent, [sent[0]; 10]);
        assert!(chip.client().swap(5, &BLANK, &[1; 256]).unwrap());
    }
}

/// The attack of CVE-2020-13799: the chip's reply to the old frame fits the new one too.
#[test]
fn a_frame_withheld_before_a_crash_cannot_pass_for_a_new_write() {
    let chip = Chip::new();
    let withheld = Frame::write(&Key::new(&KEY), 0, 5, &[1; 256]);
    let mut client = chip.behind(|chip, request| {
        Ok(chip.answer(if is_write(request) { &withheld } else { request }))
    });
    assert!(!client.swap(5, &BLANK, &[2; 256]).unwrap());
    assert!(client.swap(5, &[1; 256], &[1; 256]).unwrap());

    assert!(chip.client().swap(5, &[1; 256], &[2; 256]).unwrap());
    assert_eq!(chip.answer(&withheld).outcome(), 3);
    assert_eq!(chip.client().read(5).unwrap(), [2; 256]);
}

#[test]
fn a_block_past_the_end_is_named_as_the_cause() {
    assert!(Chip::new().client().read(512).unwrap_err().to_string().contains("no such block"));
}
