//! Replies that are lost, replayed and forged, and commands that are overheard and held back.

use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};

use flexcrypt_core::Counter;
use flexcrypt_tpm::{connect, link};

use crate::proxy::*;
use crate::swtpm::Swtpm;
use crate::{fails, value};

const RC_HANDLE: u32 = 0x18b;
const RC_FAILURE: u32 = 0x101;
const RC_EXCLUSIVE: u32 = 0x121;

fn rig() -> (Swtpm, Proxy, Arc<dyn Counter>) {
    let tpm = Swtpm::start();
    let proxy = Proxy::before(&tpm);
    let counter = connect(&link(&proxy.target).unwrap()).unwrap();
    (tpm, proxy, counter)
}

fn swap(counter: &dyn Counter, from: Option<u8>, to: Option<u8>) -> flexcrypt_core::Result<bool> {
    counter.swap(from.map(value).as_ref(), to.map(value).as_ref())
}

const LIFE: [(Option<u8>, Option<u8>); 3] = [(None, Some(1)), (Some(1), Some(2)), (Some(2), None)];

#[test]
fn any_one_reply_may_be_lost() {
    let (_tpm, proxy, counter) = rig();
    for lost in 0..12 {
        for (from, to) in LIFE {
            let mut step = 0..;
            proxy
                .plan(move |command, tpm| pass(command, tpm).filter(|_| step.next() != Some(lost)));
            assert!(swap(&*counter, from, to).unwrap());
            assert_eq!(counter.read().unwrap(), to.map(value));
        }
    }
}

/// Nothing after the cut reaches the TPM, so sessions and keys pile up as after `kill -9`.
#[test]
fn a_crash_at_any_step_leaves_the_old_value_or_the_new() {
    let (tpm, proxy, counter) = rig();
    for cut in 0..12 {
        for (from, to) in LIFE {
            let mut steps = 0..cut;
            proxy.plan(move |command, tpm| match steps.next() {
                Some(_) => pass(command, tpm),
                None => bare_reply(RC_FAILURE),
            });
            let done = swap(&*counter, from, to).is_ok();
            proxy.plan(pass);
            let held = counter.read().unwrap();
            assert!(held == to.map(value) || (!done && held == from.map(value)));
            assert!(swap(&*counter, from, to).unwrap());
        }
    }
    assert_eq!(tpm.indices(), 0);
}

#[test]
fn an_index_that_was_never_written_is_blank_and_can_be_removed() {
    let (tpm, proxy, counter) = rig();
    proxy.plan(|c, tpm| if code(c) == WRITE { bare_reply(RC_FAILURE) } else { pass(c, tpm) });
    fails(swap(&*counter, None, Some(1)), "0x101");
    assert_eq!((counter.read().unwrap(), tpm.indices()), (None, 1));
    assert!(swap(&*counter, None, None).unwrap());
    assert_eq!(tpm.indices(), 0);
    tpm.assert_nothing_loaded();
}

#[test]
fn no_changed_byte_of_a_reply_is_believed() {
    let (tpm, proxy, counter) = rig();
    assert!(swap(&*counter, None, Some(1)).unwrap());
    // The header, the value and the session's nonce, attributes and HMAC.
    for at in 0..10 + 4 + 74 + 69 {
        proxy.plan(move |command, tpm| {
            let mut reply = pass(command, tpm)?;
            if code(command) == READ {
                // Never a slightly greater length, which would only be waited for.
                reply[at] ^= if at == 4 { 0x40 } else { 0x01 };
            }
            Some(reply)
        });
        assert!(counter.read().is_err(), "byte {at}");
    }
    tpm.assert_nothing_loaded();
}

#[test]
fn short_replies_are_errors() {
    let (_tpm, proxy, counter) = rig();
    // A blank read: the rumour, a session, the key, a flush, a salted session and the proof.
    for target in [1, 2, 4, 5] {
        for length in (10..48).step_by(3) {
            let mut step = 0..;
            proxy.plan(move |command, tpm| {
                let mut reply = pass(command, tpm)?;
                if step.next() == Some(target) && code(&reply) == 0 {
                    reply.truncate(length);
                    reply[2..6].copy_from_slice(&(length as u32).to_be_bytes());
                }
                Some(reply)
            });
            fails(counter.read(), "not authentic");
            // What the cut replies left in the TPM does not get in the way.
            proxy.plan(pass);
            assert_eq!(counter.read().unwrap(), None);
        }
    }
}

#[test]
fn old_replies_are_not_believed() {
    for op in [GET_CAPABILITY, DEFINE, READ, WRITE, UNDEFINE] {
        let (_tpm, proxy, counter) = rig();
        let mut recorded = None;
        proxy.plan(move |command, tpm| {
            if code(command) != op {
                return pass(command, tpm);
            }
            recorded.get_or_insert_with(|| pass(command, tpm)).clone()
        });
        let mut lives = LIFE.iter().chain(&LIFE);
        fails(
            lives.try_for_each(|&(from, to)| swap(&*counter, from, to).map(drop)),
            "not authentic",
        );
    }
}

#[test]
fn blankness_cannot_be_forged() {
    let (_tpm, proxy, counter) = rig();
    assert!(swap(&*counter, None, Some(1)).unwrap());
    proxy.plan(|c, tpm| if code(c) == READ_PUBLIC { bare_reply(RC_HANDLE) } else { pass(c, tpm) });
    fails(counter.read(), "not authentic");
    fails(swap(&*counter, Some(1), None), "not authentic");

    proxy.plan(|command, tpm| {
        let mut reply = pass(command, tpm)?;
        if code(command) == READ_PUBLIC && code(&reply) == 0 {
            // TPMA_NV_WRITTEN.
            reply[18] &= !0x20;
        }
        Some(reply)
    });
    fails(counter.read(), "refused");
    proxy.plan(|c, tpm| if code(c) == READ { bare_reply(0x14a) } else { pass(c, tpm) });
    fails(counter.read(), "refused");
}

#[test]
fn a_held_back_command_dies_even_if_its_session_lives() {
    for (op, to) in [(WRITE, Some(2)), (UNDEFINE, None)] {
        let (tpm, proxy, counter) = rig();
        assert!(swap(&*counter, None, Some(1)).unwrap());
        let (keep, kept) = mpsc::channel();
        let mut holding = false;
        proxy.plan(move |command, tpm| match code(command) {
            found if found == op => {
                holding = true;
                keep.send(command.to_vec()).unwrap();
                bare_reply(RC_FAILURE)
            }
            FLUSH if holding => bare_reply(0),
            _ => pass(command, tpm),
        });
        assert!(swap(&*counter, Some(1), to).is_err());
        proxy.plan(pass);
        assert!(swap(&*counter, Some(1), Some(3)).unwrap());

        let mut bus = UnixStream::connect(tpm.path("tpm")).unwrap();
        assert_eq!(code(&pass(&kept.recv().unwrap(), &mut bus).unwrap()), RC_EXCLUSIVE);
        drop(bus);
        assert_eq!(counter.read().unwrap(), Some(value(3)));
    }
}

#[test]
fn another_program_between_read_and_write_costs_a_retry() {
    const GET_RANDOM: [u8; 12] = [0x80, 1, 0, 0, 0, 12, 0, 0, 1, 0x7b, 0, 8];
    let (_tpm, proxy, counter) = rig();
    let mut intrusions = 0..2;
    proxy.plan(move |command, tpm| {
        if code(command) == WRITE && intrusions.next().is_some() {
            pass(&GET_RANDOM, tpm);
        }
        pass(command, tpm)
    });
    assert!(swap(&*counter, None, Some(1)).unwrap());
    assert_eq!(counter.read().unwrap(), Some(value(1)));
}

#[test]
fn no_secret_crosses_the_bus() {
    let tpm = Swtpm::start();
    tpm.tool("changeauth -c owner open-sesame");
    std::fs::write(tpm.path("password"), "open-sesame").unwrap();
    let proxy = Proxy::before(&tpm);
    let (record, recorded) = mpsc::channel();
    proxy.plan(move |command, tpm| {
        pass(command, tpm).inspect(|reply| record.send([command, reply].concat()).unwrap())
    });
    let target = format!("{},owner-auth-file={}", proxy.target, tpm.path("password").display());
    let link = link(&target).unwrap();
    for (from, to) in LIFE {
        assert!(swap(&*connect(&link).unwrap(), from, to).unwrap());
    }
    let traffic: Vec<u8> = recorded.try_iter().flatten().collect();
    let seen = |bytes: &[u8]| traffic.windows(bytes.len()).any(|window| window == bytes);
    assert!(seen(&value(1).to_bytes()));
    assert!(!seen(&link.credential[5..37]) && !seen(b"open-sesame"));
}
