//! One volume's NV index: what identifies it, and the commands that act on it.
//!
//! Only the authValue reads or writes the index, and only whole. Wrong guesses do not count
//! towards the TPM's lockout, so neither do power cuts.

use flexcrypt_core::CounterValue;
use zeroize::Zeroizing;

use crate::chip::{Chip, Hierarchy};
use crate::fault::{Fault, Outcome, code};
use crate::session::{Digest, Entity, Request, Session, sha256};
use crate::stored::{CONTENT_BYTES, decode_content, encode_content};
use crate::wire::{Op, Reader, SHA256, Writer};

// Bits of `TPMA_NV`.
const AUTH_WRITE: u32 = 1 << 2;
const WRITE_ALL: u32 = 1 << 12;
const AUTH_READ: u32 = 1 << 18;
const NO_DA: u32 = 1 << 25;
const WRITTEN: u32 = 1 << 29;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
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
    pub tpm: Digest,
}

impl Index {
    /// Its `TPMS_NV_PUBLIC`. The policy, which nothing satisfies, tells it from other volumes'.
    fn public(&self, stage: Stage) -> Vec<u8> {
        let written = if stage == Stage::Written { WRITTEN } else { 0 };
        let attributes = AUTH_WRITE | WRITE_ALL | AUTH_READ | NO_DA | written;
        let mark = sha256(&[b"FlexCrypt TPM index", &*self.auth]);
        let public = Writer::default().u32(self.handle).u16(SHA256).u32(attributes);
        public.sized(&mark).u16(CONTENT_BYTES).0
    }

    fn entity(&self, stage: Stage) -> Entity {
        let name = Writer::default().u16(SHA256).bytes(&sha256(&[&self.public(stage)])).0;
        Entity { handle: self.handle, name }
    }

    /// The stage according to a reply that anyone may have forged.
    pub fn rumoured_stage(&self, chip: &mut Chip) -> Outcome<Stage> {
        match chip.ask(Op::NvReadPublic, Writer::default().u32(self.handle)) {
            Err(Fault::Refused(code::HANDLE)) => Ok(Stage::Missing),
            reply => self.stage_in(&reply?),
        }
    }

    fn stage_in(&self, reply: &[u8]) -> Outcome<Stage> {
        let public = Reader(reply).sized()?;
        let ours = [Stage::Unwritten, Stage::Written];
        Ok(ours.into_iter().find(|&stage| self.public(stage) == public).unwrap_or(Stage::Foreign))
    }

    /// The value, once the TPM has confirmed `stage`. Unless that is `Written`, the session must be
    /// salted, because no authValue comes into the HMAC.
    pub fn read(
        &self,
        chip: &mut Chip,
        session: &mut Session,
        stage: Stage,
    ) -> Outcome<Option<CounterValue>> {
        let entity = self.entity(stage);
        let confirmed_blank = match stage {
            Stage::Missing => !chip.has(session, self.handle)?,
            Stage::Unwritten => {
                let request = Request {
                    op: Op::NvReadPublic,
                    entities: &[&entity],
                    auth: &[],
                    secret: None,
                    parameters: &[],
                };
                self.stage_in(&chip.run(session, &request)?)? == Stage::Unwritten
            }
            Stage::Written => {
                let range = Writer::default().u16(CONTENT_BYTES).u16(0);
                let reply = self.access(chip, session, Op::NvRead, &entity, range)?;
                return decode_content(Reader(&reply).sized()?).map(Some);
            }
            Stage::Foreign => false,
        };
        if confirmed_blank { Ok(None) } else { Err(Fault::Untrusted) }
    }

    pub fn write(
        &self,
        chip: &mut Chip,
        session: &mut Session,
        stage: Stage,
        value: &CounterValue,
    ) -> Outcome<()> {
        let data = Writer::default().sized(&encode_content(value)).u16(0);
        self.access(chip, session, Op::NvWrite, &self.entity(stage), data).map(drop)
    }

    fn access(
        &self,
        chip: &mut Chip,
        session: &mut Session,
        op: Op,
        entity: &Entity,
        parameters: Writer,
    ) -> Outcome<Vec<u8>> {
        // The index is both the authority and the subject.
        let (entities, parameters) = (&[entity, entity], &parameters.0);
        chip.run(session, &Request { op, entities, auth: &*self.auth, secret: None, parameters })
    }

    pub fn define(&self, chip: &mut Chip, salted: &mut Session, owner: &Hierarchy) -> Outcome<()> {
        let request = Request {
            op: Op::NvDefineSpace,
            entities: &[&owner.entity],
            auth: &owner.password,
            secret: Some(&*self.auth),
            parameters: &Writer::default().sized(&self.public(Stage::Unwritten)).0,
        };
        chip.run(salted, &request).map(drop).map_err(|fault| owner.blame(fault))
    }

    pub fn undefine(
        &self,
        chip: &mut Chip,
        salted: &mut Session,
        stage: Stage,
        owner: &Hierarchy,
    ) -> Outcome<()> {
        let request = Request {
            op: Op::NvUndefineSpace,
            entities: &[&owner.entity, &self.entity(stage)],
            auth: &owner.password,
            secret: None,
            parameters: &[],
        };
        chip.run(salted, &request).map(drop).map_err(|fault| owner.blame(fault))
    }
}
