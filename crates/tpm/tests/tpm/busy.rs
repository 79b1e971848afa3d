//! A TPM that limits how often it is written, or that other programs keep busy.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use flexcrypt_tpm::{connect, link};

use crate::proxy::*;
use crate::swtpm::Swtpm;
use crate::{fails, value};

const RC_NV_RATE: u32 = 0x920;

/// Refuses writes within `recovery` of the last one, and gives the number of each refusal's write.
fn limit_writes(tpm: &Swtpm, proxy: &Proxy, recovery: Duration) -> mpsc::Receiver<u32> {
    // The property's number comes from tpm2-tools, which lists those from 0x200 in order.
    let names = tpm.tool("getcap properties-variable");
    let mut names = names.lines().filter(|line| line.starts_with("TPM2_PT_"));
    let rank = names.position(|line| line.contains("NV_WRITE_RECOVERY")).unwrap();
    let property = (0x200 + rank as u32).to_be_bytes();

    let (refuse, refusals) = mpsc::channel();
    let (mut last, mut writes) = (None::<Instant>, 0);
    proxy.plan(move |command, tpm| {
        if [DEFINE, WRITE, UNDEFINE].contains(&code(command)) {
            if last.is_some_and(|last| last.elapsed() < recovery) {
                refuse.send(writes).unwrap();
                return bare_reply(RC_NV_RATE);
            }
            (last, writes) = (Some(Instant::now()), writes + 1);
        }
        let mut reply = pass(command, tpm)?;
        if code(command) == GET_CAPABILITY && reply.get(19..23) == Some(&property) {
            reply[23..27].copy_from_slice(&(recovery.as_millis() as u32).to_be_bytes());
        }
        Some(reply)
    });
    refusals
}

#[test]
fn a_write_waits_as_long_as_the_tpm_asks() {
    let tpm = Swtpm::start();
    let proxy = Proxy::before(&tpm);
    let refusals = limit_writes(&tpm, &proxy, Duration::from_secs(3));
    let counter = connect(&link(&proxy.target).unwrap()).unwrap();
    assert!(counter.swap(None, Some(&value(1))).unwrap());
    assert!(counter.swap(Some(&value(1)), Some(&value(2))).unwrap());
    assert_eq!(counter.read().unwrap(), Some(value(2)));
    let refusals: Vec<_> = refusals.try_iter().collect();
    assert!(!refusals.is_empty() && refusals.is_sorted_by(|a, b| a < b), "{refusals:?}");
    tpm.assert_nothing_loaded();
}

#[test]
fn a_wait_of_an_hour_is_an_error() {
    let tpm = Swtpm::start();
    let proxy = Proxy::before(&tpm);
    let _refusals = limit_writes(&tpm, &proxy, Duration::from_secs(3600));
    let counter = connect(&link(&proxy.target).unwrap()).unwrap();
    fails(counter.swap(None, Some(&value(1))), "3600s between writes");
}

#[test]
fn a_busy_spell_is_waited_out() {
    const GET_RANDOM: [u8; 12] = [0x80, 1, 0, 0, 0, 12, 0, 0, 1, 0x7b, 0, 8];
    let tpm = Swtpm::start();
    let proxy = Proxy::before(&tpm);
    let counter = connect(&link(&proxy.target).unwrap()).unwrap();
    let mut held = None;
    // swtpm gives no time to recover, and with no refusal another program comes in between.
    for (version, refusal) in (1..).zip([Some(0x904), Some(0x905), Some(RC_NV_RATE), None]) {
        let mut spell = 0..12;
        proxy.plan(move |command, tpm| match refusal {
            _ if code(command) != WRITE || spell.next().is_none() => pass(command, tpm),
            Some(refusal) => bare_reply(refusal),
            None => pass(&GET_RANDOM, tpm).and_then(|_| pass(command, tpm)),
        });
        assert!(counter.swap(held.as_ref(), Some(&value(version))).unwrap());
        held = Some(value(version));
        assert_eq!(counter.read().unwrap(), held);
    }
    tpm.assert_nothing_loaded();
}
