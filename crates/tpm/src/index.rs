//! One volume's NV index: what identifies it, and the commands that act on it.
//!
//! Only the authValue reads or writes the index, and only whole. Wrong guesses do not count
//! towards the TPM's lockout, so neither do power cuts.

use flexcrypt_core::CounterValue;
use zeroize::Zeroizing;

use crate::chip::{Tpm, TpmHierarchy};
use crate::fault::{TpmError, TpmResult, code};
use crate::session::{Entity, HmacSession, Sha256Digest, TpmCommand, sha256};
use crate::stored::{CONTENT_BYTES, decode_content, encode_content};
use crate::wire::{Marshal, Op, SHA256, take_sized};

// Bits of `TPMA_NV`.
const AUTH_WRITE: u32 = 1 << 2;
const WRITE_ALL: u32 = 1 << 12;
const AUTH_READ: u32 = 1 << 18;
const NO_DA: u32 = 1 << 25;
const WRITTEN: u32 = 1 << 29;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IndexState {
    Missing,
    /// Defined, but a crash came before the first write.
    Unwritten,
    Written,
    /// Defined by someone else.
    Foreign,
}

pub(crate) struct Index {
    pub handle: u32,
    pub auth: Zeroizing<[u8; 32]>,
    /// The fingerprint of the TPM's endorsement-hierarchy key, which outlives a clear.
    pub tpm: Sha256Digest,
}

impl Index {
    /// Its `TPMS_NV_PUBLIC`. The policy, which nothing satisfies, tells it from other volumes'.
    fn public(&self, state: IndexState) -> Vec<u8> {
        let written = if state == IndexState::Written { WRITTEN } else { 0 };
        let attributes = AUTH_WRITE | WRITE_ALL | AUTH_READ | NO_DA | written;
        let mark = sha256(&[b"FlexCrypt TPM index", &*self.auth]);
        let public = Marshal::default().u32(self.handle).u16(SHA256).u32(attributes);
        public.sized(&mark).u16(CONTENT_BYTES).0
    }

    fn entity(&self, state: IndexState) -> Entity {
        let name = Marshal::default().u16(SHA256).bytes(&sha256(&[&self.public(state)])).0;
        Entity { handle: self.handle, name }
    }

    /// The state according to a reply that anyone may have forged.
    pub fn unverified_state(&self, chip: &mut Tpm) -> TpmResult<IndexState> {
        match chip.ask(Op::NvReadPublic, Marshal::default().u32(self.handle)) {
            Err(TpmError::Refused(code::HANDLE)) => Ok(IndexState::Missing),
            reply => self.state_in(&reply?),
        }
    }

    fn state_in(&self, mut reply: &[u8]) -> TpmResult<IndexState> {
        let public = take_sized(&mut reply)?;
        let ours = [IndexState::Unwritten, IndexState::Written];
        Ok(ours
            .into_iter()
            .find(|&state| self.public(state) == public)
            .unwrap_or(IndexState::Foreign))
    }

    /// The value, once the TPM has confirmed `state`. Unless that is `Written`, the session must be
    /// salted, because no authValue comes into the HMAC.
    pub fn read(
        &self,
        chip: &mut Tpm,
        session: &mut HmacSession,
        state: IndexState,
    ) -> TpmResult<Option<CounterValue>> {
        let entity = self.entity(state);
        let confirmed_blank = match state {
            IndexState::Missing => !chip.has(session, self.handle)?,
            IndexState::Unwritten => {
                let reply =
                    chip.run(session, &TpmCommand::public(Op::NvReadPublic, &[&entity], &[]))?;
                self.state_in(&reply)? == IndexState::Unwritten
            }
            IndexState::Written => {
                let range = Marshal::default().u16(CONTENT_BYTES).u16(0);
                let reply = self.access(chip, session, Op::NvRead, &entity, range)?;
                return decode_content(take_sized(&mut &reply[..])?).map(Some);
            }
            IndexState::Foreign => false,
        };
        if confirmed_blank { Ok(None) } else { Err(TpmError::Untrusted) }
    }

    pub fn write(
        &self,
        chip: &mut Tpm,
        session: &mut HmacSession,
        state: IndexState,
        value: &CounterValue,
    ) -> TpmResult<()> {
        let data = Marshal::default().sized(&encode_content(value)).u16(0);
        self.access(chip, session, Op::NvWrite, &self.entity(state), data).map(drop)
    }

    fn access(
        &self,
        chip: &mut Tpm,
        session: &mut HmacSession,
        op: Op,
        entity: &Entity,
        parameters: Marshal,
    ) -> TpmResult<Vec<u8>> {
        // The index is both the authority and the subject.
        let (entities, parameters) = (&[entity, entity], &parameters.0);
        chip.run(session, &TpmCommand { op, entities, auth: &*self.auth, secret: None, parameters })
    }

    pub fn define(
        &self,
        chip: &mut Tpm,
        salted: &mut HmacSession,
        owner: &TpmHierarchy,
    ) -> TpmResult<()> {
        let request = TpmCommand {
            op: Op::NvDefineSpace,
            entities: &[&owner.entity],
            auth: &owner.password,
            secret: Some(&*self.auth),
            parameters: &Marshal::default().sized(&self.public(IndexState::Unwritten)).0,
        };
        chip.run(salted, &request).map(drop).map_err(|fault| owner.blame(fault))
    }

    pub fn undefine(
        &self,
        chip: &mut Tpm,
        salted: &mut HmacSession,
        state: IndexState,
        owner: &TpmHierarchy,
    ) -> TpmResult<()> {
        let request = TpmCommand {
            op: Op::NvUndefineSpace,
            entities: &[&owner.entity, &self.entity(state)],
            auth: &owner.password,
            secret: None,
            parameters: &[],
        };
        chip.run(salted, &request).map(drop).map_err(|fault| owner.blame(fault))
    }
}
