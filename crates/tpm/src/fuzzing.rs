//! Plays arbitrary bytes to the client as a TPM's replies.
//!
//! Each reply is a byte that says how to send it, a length byte, and that many bytes. An even first
//! byte sends them as they are. An odd one makes them the parameters of a successful reply, with the
//! right HMAC in a session, since no fuzzer could follow the client's nonces.

use std::io;

use bytes::Buf;
use zeroize::Zeroizing;

use crate::address::TpmAddress;
use crate::chip::Tpm;
use crate::counter::TpmCounter;
use crate::fault::{TpmError, TpmResult};
use crate::index::{Index, IndexState};
use crate::session::{mac, sha256};
use crate::transport::Tcti;
use crate::wire::{self, Marshal, NO_SESSIONS, Op, SESSIONS, take_sized};

const AUTH: [u8; 32] = [1; 32];
/// The length of a command's session area, which no handle of these commands equals.
const AREA_BYTES: u32 = 73;

struct Script<'a> {
    replies: &'a [u8],
    key: &'a [u8],
}

impl Script<'_> {
    fn reply(&mut self, mut command: &[u8]) -> TpmResult<Vec<u8>> {
        let (how, length) = (self.replies.try_get_u8()?, self.replies.try_get_u8()?);
        let bytes = self.replies.split_off(..length.into()).ok_or(TpmError::Untrusted)?;
        let (tag, _length, op) =
            (command.try_get_u16()?, command.try_get_u32()?, command.try_get_u32()?);
        if how % 2 == 0 {
            return Ok(bytes.to_vec());
        } else if tag == NO_SESSIONS {
            return Ok(wire::frame(tag, 0, bytes));
        }
        while command.try_get_u32()? != AREA_BYTES {}
        let (_session, their_nonce, attributes) =
            (command.try_get_u32()?, take_sized(&mut command)?, command.try_get_u8()?);
        let (hash, nonce) = (sha256(&[&[0; 4], &op.to_be_bytes(), bytes]), [how; 32]);
        let hmac = mac(self.key, &[&hash, &nonce, their_nonce, &[attributes]]);
        let handle: &[u8] = if op == Op::CreatePrimary as u32 { &[0x80, 0, 0, 0] } else { &[] };
        let body = Marshal::default().bytes(handle).u32(length.into()).bytes(bytes);
        Ok(wire::frame(SESSIONS, 0, &body.sized(&nonce).u8(attributes).sized(hmac.as_ref()).0))
    }
}

impl Tcti for Script<'_> {
    fn exchange(&mut self, command: &[u8]) -> io::Result<Vec<u8>> {
        self.reply(command).map_err(|_| io::ErrorKind::UnexpectedEof.into())
    }
}

fn index() -> Index {
    Index { handle: 0x0180_0000, auth: Zeroizing::new(AUTH), tpm: [2; 32] }
}

fn play<T>(replies: &[u8], key: &[u8], talk: impl Fn(&mut Tpm) -> TpmResult<T>) -> TpmResult<T> {
    let mut script = Script { replies, key };
    let mut chip = Tpm::new(&mut script);
    talk(&mut chip).inspect_err(|fault| drop(chip.make_room(fault)))
}

/// Starts past the index's mark and the TPM's fingerprint, which a fuzzer would hardly guess.
fn reads(replies: &[u8], key: &[u8], state: IndexState) -> bool {
    let talk = |chip: &mut Tpm| {
        let mut session = chip.start_session(None)?;
        index().read(chip, &mut session, state)
    };
    play(replies, key, talk).is_ok()
}

/// Panics unless an address that is accepted means the same once it has been written down.
pub fn parse_address(text: &str) {
    let Ok(written) = TpmAddress::parse(text).map(|it| it.to_string()) else { return };
    let again = TpmAddress::parse(&written["tpm:".len()..]).expect("it was accepted before");
    assert_eq!(again.to_string(), written);
}

/// Reads the PCRs for a new key slot.
pub fn read_pcrs(replies: &[u8]) {
    let _ = play(replies, &[], |chip| {
        let mut session = chip.start_session(None)?;
        crate::sealed::policy(chip, &mut session, 0x81)
    });
}

/// Whether any operation believes `replies` from a forger, who can sign only with the empty key.
pub fn believes_a_forger(replies: &[u8]) -> bool {
    let address = TpmAddress::parse("device:/unused").expect("the address is valid");
    let counter = TpmCounter::new(address, index());
    play(replies, &[], |chip| counter.read_once(chip)).is_ok()
        || play(replies, &[], |chip| counter.swap_once(chip, None, None)).is_ok()
        || reads(replies, &[], IndexState::Written)
}

/// Whether `replies` from a TPM that has the keys confirm a missing, unwritten and written index.
pub fn believes_the_tpm(replies: &[u8]) -> [bool; 3] {
    [(IndexState::Missing, &[][..]), (IndexState::Unwritten, &[]), (IndexState::Written, &AUTH)]
        .map(|(state, key)| reads(replies, key, state))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A session's start, then `parameters` in that session.
    fn replies(parameters: &[u8]) -> Vec<u8> {
        let start = Marshal::default().u32(0x0200_0000).sized(&[0; 32]).0;
        [&start, parameters].map(|bytes| [&[1, bytes.len() as u8], bytes].concat()).concat()
    }

    #[test]
    fn inputs_reach_past_the_hmac_only_with_the_key() {
        let content = Marshal::default().sized(&[&b"FlexCrypt TPM v1"[..], &[0; 56]].concat()).0;
        assert!(believes_the_tpm(&replies(&content))[2]);
        assert!(!believes_a_forger(&replies(&content)));
        assert_eq!(believes_the_tpm(&replies(&[0; 9])), [true, false, false]);
    }
}
