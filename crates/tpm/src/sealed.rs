//! A secret that one TPM gives out, while chosen PCRs are as they were, and perhaps only for a PIN.
//!
//! The TPM stores nothing. The secret goes in and comes out encrypted, in sessions that are salted
//! to the key that it is sealed under.
//!
//! ```text
//! u32 PCRs, as bits   u8 has a PIN   [32] fingerprint of that key   TPM2B_PRIVATE   TPM2B_PUBLIC
//! ```

use std::net::IpAddr;

use bytes::Buf;
use flexcrypt_core::{Error, ErrorKind, Result};
use zeroize::Zeroizing;

use crate::address::{TpmAddress, TpmEndpoint};
use crate::chip::{NULL_ALGORITHM, SaltKey, Tpm, TpmHierarchy};
use crate::counter::converse;
use crate::fault::{TpmError, TpmResult, code};
use crate::session::{Entity, HmacSession, SecretBytes, Sha256Digest, TpmCommand, random, sha256};
use crate::wire::{Marshal, Op, SHA256, take_sized};

const PCRS: u32 = 24;
const KEYED_HASH: u16 = 0x0008;
/// fixedTPM, fixedParent and adminWithPolicy. Without userWithAuth only the policy opens it.
const SEALED: u32 = 0x92;
/// A wrong authValue does not count towards a lockout.
const NO_LOCKOUT: u32 = 0x400;

/// All that must be kept of a sealed secret. None of it is secret.
#[derive(Clone, Debug)]
pub struct SealedSecret {
    /// The PCRs of the SHA-256 bank that it depends on, as bits.
    pub pcrs: u32,
    /// Whether it needs a PIN.
    pub has_pin: bool,
    parent: Sha256Digest,
    private: Vec<u8>,
    public: Vec<u8>,
}

/// A key slot's address is used before it is authenticated, so it may name no file to read, and no
/// other machine.
fn local_address(target: &str) -> Result<TpmAddress> {
    let address = TpmAddress::parse(target)?;
    let is_local = match &address.endpoint {
        TpmEndpoint::Tcp { host, .. } => {
            host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        }
        _ => true,
    };
    if !is_local || address.to_string() != format!("tpm:{}", address.endpoint) {
        let problem = "a key slot's TPM must be on this machine, and its address takes no options; \
                       write device:/dev/tpmrm0";
        return Err(Error::new(ErrorKind::InvalidInput, problem));
    }
    Ok(address)
}

/// A `TPML_PCR_SELECTION`.
fn selection(pcrs: u32) -> Marshal {
    Marshal::default().u32(1).u16(SHA256).u8(3).bytes(&pcrs.to_le_bytes()[..3])
}

fn auth_value(pin: Option<&[u8]>) -> SecretBytes {
    let digest = pin.map(|pin| Zeroizing::new(sha256(&[b"FlexCrypt TPM PIN", pin])));
    Zeroizing::new(digest.map_or_else(Vec::new, |digest| digest.to_vec()))
}

/// How the `TPMT_PUBLIC` starts.
fn public_head(has_pin: bool) -> Marshal {
    let attributes = if has_pin { SEALED } else { SEALED | NO_LOCKOUT };
    Marshal::default().u16(KEYED_HASH).u16(SHA256).u32(attributes)
}

pub(crate) fn is_sealed_by_us(public: &[u8]) -> bool {
    [false, true].into_iter().any(|has_pin| public.starts_with(&public_head(has_pin).0))
}

fn parent_key(chip: &mut Tpm, address: &TpmAddress) -> TpmResult<SaltKey> {
    chip.derive_key(&TpmHierarchy::owner(address)?.without_password(), None)
}

/// The digest of the policy "these PCRs are as now, and the authValue is proved".
pub(crate) fn policy(
    chip: &mut Tpm,
    session: &mut HmacSession,
    pcrs: u32,
) -> TpmResult<Sha256Digest> {
    let mut values = Vec::new();
    for pcr in (0..PCRS).filter(|pcr| pcrs >> pcr & 1 == 1) {
        let query = selection(1 << pcr).0;
        let reply = chip.run(session, &TpmCommand::public(Op::PcrRead, &[], &query))?;
        // After a counter: the same selection, and a list of one digest.
        let head = Marshal(query).u32(1).u16(32).0;
        values.extend(reply.get(4..).and_then(|it| it.strip_prefix(&head[..])).ok_or_else(
            || {
                let problem =
                    "the TPM keeps no SHA-256 PCRs; turn them on in the firmware's settings";
                TpmError::other(ErrorKind::Io, problem)
            },
        )?);
    }
    if !values.is_empty() && values.iter().all(|&byte| matches!(byte, 0 | 0xff)) {
        tracing::warn!("nothing was measured into these PCRs, so they tell no boot from another");
    }
    let by_pcrs = Marshal::default().u32(Op::PolicyPcr as u32).bytes(&selection(pcrs).0);
    let so_far =
        if pcrs == 0 { [0; 32] } else { sha256(&[&[0; 32], &by_pcrs.0, &sha256(&[&values])]) };
    Ok(sha256(&[&so_far, &(Op::PolicyAuthValue as u32).to_be_bytes()]))
}

impl SealedSecret {
    /// Draws a secret, and seals it. This also gives the TPM's address, as it is to be stored.
    ///
    /// # Errors
    /// If there is no such PCR, or the TPM cannot be reached or refuses.
    pub fn create(
        target: &str,
        pcrs: u32,
        pin: Option<&[u8]>,
    ) -> Result<(Self, String, SecretBytes)> {
        let address = local_address(target)?;
        if pcrs >> PCRS != 0 {
            return Err(Error::new(ErrorKind::InvalidInput, "PCRs are numbered 0 to 23"));
        }
        converse(&address, |chip| {
            let (parent, secret) = (parent_key(chip, &address)?, Zeroizing::new(random::<32>()?));
            let mut session = chip.start_session(Some(&parent))?;
            let public = public_head(pin.is_some()).sized(&policy(chip, &mut session, pcrs)?);
            // With room for all of it, so that it leaves no copy behind.
            let sensitive =
                Marshal(Vec::with_capacity(128)).sized(&auth_value(pin)).sized(&*secret);
            let sensitive = Zeroizing::new(sensitive.0);
            // No scheme and no unique field; then no outside data and no PCRs to record.
            let parameters = Marshal::default()
                .sized(&public.u16(NULL_ALGORITHM).sized(&[]).0)
                .sized(&[])
                .u32(0);
            let entities = [&parent.entity];
            let request = TpmCommand::public(Op::Create, &entities, &parameters.0);
            let reply =
                chip.run(&mut session, &TpmCommand { secret: Some(&sensitive), ..request })?;
            let mut reply = &reply[..];
            let (private, public) =
                (take_sized(&mut reply)?.into(), take_sized(&mut reply)?.into());
            let sealed = Self {
                pcrs,
                has_pin: pin.is_some(),
                parent: parent.fingerprint(),
                private,
                public,
            };
            Ok((sealed, address.endpoint.to_string(), Zeroizing::new(secret.to_vec())))
        })
    }

    /// Asks the TPM at `target` for the secret.
    ///
    /// # Errors
    /// Of the kind `WrongSecret` if the TPM is there and says no.
    pub fn unseal(&self, target: &str, pin: Option<&[u8]>) -> Result<SecretBytes> {
        let (address, auth) = (local_address(target)?, auth_value(pin.filter(|_| self.has_pin)));
        let refusal = |problem| TpmError::other(ErrorKind::WrongSecret, problem);
        converse(&address, |chip| {
            let parent = parent_key(chip, &address)?;
            if parent.fingerprint() != self.parent {
                return Err(refusal(
                    "it was enrolled in another TPM, or this one was cleared since",
                ));
            }
            self.load_and_unseal(chip, &parent, &auth).map_err(|fault| match fault {
                TpmError::Refused(code::POLICY_FAIL) => refusal(
                    "the PCRs have changed, as after a firmware update; if you expected that, enrol \
                     again with `flexcrypt key change VOLUME --tpm TCTI`",
                ),
                TpmError::Refused(code::AUTH_FAIL | code::BAD_AUTH) => refusal("the PIN is wrong"),
                fault => fault,
            })
        })
    }

    fn load_and_unseal(
        &self,
        chip: &mut Tpm,
        parent: &SaltKey,
        auth: &[u8],
    ) -> TpmResult<SecretBytes> {
        let mut session = chip.start_session(Some(parent))?;
        let parts = Marshal::default().sized(&self.private).sized(&self.public);
        chip.run(&mut session, &TpmCommand::public(Op::Load, &[&parent.entity], &parts.0))?;
        let object = Entity::object(chip.last_loaded(), &self.public);
        chip.flush(session.handle);

        let mut session = chip.start_policy_session(parent)?;
        let to_session = || Marshal::default().u32(session.handle);
        if self.pcrs != 0 {
            chip.ask(Op::PolicyPcr, to_session().sized(&[]).bytes(&selection(self.pcrs).0))?;
        }
        chip.ask(Op::PolicyAuthValue, to_session())?;
        let entities = [&object];
        let request = TpmCommand { auth, ..TpmCommand::public(Op::Unseal, &entities, &[]) };
        let reply = chip.run(&mut session, &request)?;
        session.decrypt(auth, take_sized(&mut &reply[..])?)
    }

    /// The bytes to store.
    pub fn encode(&self) -> Vec<u8> {
        let head = Marshal::default().u32(self.pcrs).u8(self.has_pin.into()).bytes(&self.parent);
        head.sized(&self.private).sized(&self.public).0
    }

    /// The reverse. `None` if the bytes are no sealed secret.
    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let pcrs = bytes.try_get_u32().ok().filter(|pcrs| pcrs >> PCRS == 0)?;
        let has_pin = bytes.try_get_u8().ok()? != 0;
        let parent = bytes.split_off(..32)?.try_into().ok()?;
        let (private, public) =
            (take_sized(&mut bytes).ok()?.into(), take_sized(&mut bytes).ok()?.into());
        bytes.is_empty().then_some(Self { pcrs, has_pin, parent, private, public })
    }
}
