//! The cryptography of an HMAC session (TPM 2.0 Library, part 1), with SHA-256 throughout.
//!
//! Each command has a new nonce, and a reply's parameters come out only once its HMAC holds.

use aws_lc_rs::agreement::{self, ECDH_P256, PrivateKey, UnparsedPublicKey};
use aws_lc_rs::cipher::{
    AES_128, DecryptingKey, DecryptionContext, EncryptingKey, EncryptionContext, UnboundCipherKey,
};
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::iv::FixedLength;
use aws_lc_rs::{constant_time, digest, hmac, rand};
use bytes::Buf;
use flexcrypt_core::ErrorKind;
use zeroize::Zeroizing;

use crate::fault::{TpmError, TpmResult};
use crate::wire::{self, Marshal, Op, SESSIONS, take_sized};

pub(crate) type SecretBytes = Zeroizing<Vec<u8>>;
pub(crate) type Sha256Digest = [u8; 32];

// Bits of `TPMA_SESSION`.
const CONTINUE: u8 = 0x01;
const AUDIT_EXCLUSIVE: u8 = 0x02;
const AUDIT_RESET: u8 = 0x04;
const DECRYPT: u8 = 0x20;
const ENCRYPT: u8 = 0x40;
const AUDIT: u8 = 0x80;

/// Something that a command acts on. The HMAC covers its name in place of its handle.
pub(crate) struct Entity {
    pub handle: u32,
    pub name: Vec<u8>,
}

impl Entity {
    /// A key or a sealed secret, which is named by its `TPMT_PUBLIC`.
    pub fn object(handle: u32, public: &[u8]) -> Self {
        Self { handle, name: Marshal::default().u16(wire::SHA256).bytes(&sha256(&[public])).0 }
    }
}

pub(crate) struct TpmCommand<'a> {
    pub op: Op,
    pub entities: &'a [&'a Entity],
    /// The authValue of the first entity, if the command needs it.
    pub auth: &'a [u8],
    /// A first parameter that travels encrypted.
    pub secret: Option<&'a [u8]>,
    pub parameters: &'a [u8],
}

impl<'a> TpmCommand<'a> {
    /// One that needs no authValue, and carries no secret.
    pub fn public(op: Op, entities: &'a [&'a Entity], parameters: &'a [u8]) -> Self {
        Self { op, entities, auth: &[], secret: None, parameters }
    }
}

/// The seed of a session key, which only the holder of one P-256 key can work out from `point`.
pub(crate) struct Salt {
    value: SecretBytes,
    pub point: Vec<u8>,
}

impl Salt {
    pub fn for_key(x: &[u8; 32], y: &[u8; 32]) -> TpmResult<Self> {
        let ours = PrivateKey::generate(&ECDH_P256)?;
        let public = ours.compute_public_key()?;
        let (our_x, our_y) = public.as_ref()[1..].split_at(32);
        let theirs = UnparsedPublicKey::new(&ECDH_P256, [&[4][..], x, y].concat());
        let value = agreement::agree(&ours, theirs, TpmError::Untrusted, |shared| {
            // One round of KDFe.
            let value = Zeroizing::new(sha256(&[&[0, 0, 0, 1], shared, b"SECRET\0", our_x, x]));
            Ok(Zeroizing::new(value.to_vec()))
        })?;
        Ok(Self { value, point: Marshal::default().sized(our_x).sized(our_y).0 })
    }
}

pub(crate) struct HmacSession {
    pub handle: u32,
    /// Empty without a salt. A reply then proves only as much as the request's `auth` is secret.
    key: SecretBytes,
    our_nonce: Sha256Digest,
    tpm_nonce: Sha256Digest,
    used: bool,
}

impl HmacSession {
    pub fn new(
        handle: u32,
        our_nonce: Sha256Digest,
        tpm_nonce: Sha256Digest,
        salt: Option<&Salt>,
    ) -> Self {
        let key = salt.map(|salt| kdfa(&salt.value, b"ATH\0", &tpm_nonce, &our_nonce));
        Self { handle, key: key.unwrap_or_default(), our_nonce, tpm_nonce, used: false }
    }

    /// The frame for `request`.
    ///
    /// The first command makes this the TPM's exclusive audit session, and each later one runs only
    /// if it still is, that is, if the TPM has run nothing else in between. So a read and a write
    /// are one atomic step, and a write that someone holds back dies with the next read by anyone,
    /// even if they also keep the session from being flushed.
    pub fn seal(&mut self, request: &TpmCommand) -> TpmResult<Vec<u8>> {
        self.our_nonce = random()?;
        let key = self.key_with(request.auth);
        let mut attributes = match (request.op, self.used) {
            // That takes a policy session, which cannot audit. Its reply is a secret.
            (Op::Unseal, _) => CONTINUE | ENCRYPT,
            (_, true) => CONTINUE | AUDIT | AUDIT_EXCLUSIVE,
            (_, false) => CONTINUE | AUDIT | AUDIT_RESET,
        };
        self.used = true;

        let mut parameters = Marshal::default();
        if let Some(secret) = request.secret {
            assert!(!self.key.is_empty(), "secrets travel in salted sessions");
            attributes |= DECRYPT;
            parameters = parameters.sized(&self.encrypt(&key, secret)?);
        }
        let parameters = parameters.bytes(request.parameters).0;

        let names: Vec<u8> = request.entities.iter().flat_map(|e| &e.name).copied().collect();
        let hash = sha256(&[&(request.op as u32).to_be_bytes(), &names, &parameters]);
        let tag = mac(&key, &[&hash, &self.our_nonce, &self.tpm_nonce, &[attributes]]);
        let area = Marshal::default().u32(self.handle).sized(&self.our_nonce).u8(attributes);
        let area = area.sized(tag.as_ref()).0;

        let handles = request.entities.iter().fold(Marshal::default(), |w, e| w.u32(e.handle));
        let body = handles.u32(area.len() as u32).bytes(&area).bytes(&parameters);
        Ok(wire::frame(SESSIONS, request.op as u32, &body.0))
    }

    /// The parameters in `reply`, which starts after the header and any handle.
    pub fn verify<'a>(&mut self, request: &TpmCommand, mut reply: &'a [u8]) -> TpmResult<&'a [u8]> {
        let length = reply.try_get_u32()?;
        let parameters = reply.split_off(..length as usize).ok_or(TpmError::Untrusted)?;
        let nonce =
            Sha256Digest::try_from(take_sized(&mut reply)?).map_err(|_| TpmError::Untrusted)?;
        let (attributes, tag) = (reply.try_get_u8()?, take_sized(&mut reply)?);
        if !reply.is_empty() {
            return Err(TpmError::Untrusted);
        }

        let hash = sha256(&[&[0; 4], &(request.op as u32).to_be_bytes(), parameters]);
        let key = self.key_with(request.auth);
        let expected = mac(&key, &[&hash, &nonce, &self.our_nonce, &[attributes]]);
        constant_time::verify_slices_are_equal(expected.as_ref(), tag)
            .map_err(|_| TpmError::Untrusted)?;
        self.tpm_nonce = nonce;
        Ok(parameters)
    }

    /// The first parameter of the reply that was just verified, which the TPM has encrypted.
    pub fn decrypt(&self, auth: &[u8], ciphertext: &[u8]) -> TpmResult<SecretBytes> {
        assert!(!self.key.is_empty(), "secrets travel in salted sessions");
        let material = kdfa(&self.key_with(auth), b"CFB\0", &self.tpm_nonce, &self.our_nonce);
        let (key, iv) = material.split_at(16);
        let mut bytes = Zeroizing::new(ciphertext.to_vec());
        DecryptingKey::cfb128(UnboundCipherKey::new(&AES_128, key)?)?
            .decrypt(&mut bytes, DecryptionContext::Iv128(FixedLength::try_from(iv)?))?;
        Ok(bytes)
    }

    fn key_with(&self, mut auth: &[u8]) -> SecretBytes {
        // The TPM drops an authValue's trailing zeros.
        while let [rest @ .., 0] = auth {
            auth = rest;
        }
        Zeroizing::new([&self.key, auth].concat())
    }

    fn encrypt(&self, key: &[u8], secret: &[u8]) -> TpmResult<SecretBytes> {
        let material = kdfa(key, b"CFB\0", &self.our_nonce, &self.tpm_nonce);
        let (key, iv) = material.split_at(16);
        let mut bytes = Zeroizing::new(secret.to_vec());
        EncryptingKey::cfb128(UnboundCipherKey::new(&AES_128, key)?)?
            .less_safe_encrypt(&mut bytes, EncryptionContext::Iv128(FixedLength::try_from(iv)?))?;
        Ok(bytes)
    }
}

pub(crate) fn random<const N: usize>() -> TpmResult<[u8; N]> {
    let mut bytes = [0; N];
    rand::fill(&mut bytes)?;
    Ok(bytes)
}

pub(crate) fn sha256(parts: &[&[u8]]) -> Sha256Digest {
    let mut context = digest::Context::new(&digest::SHA256);
    parts.iter().for_each(|part| context.update(part));
    context.finish().as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

pub(crate) fn mac(key: &[u8], parts: &[&[u8]]) -> hmac::Tag {
    let mut context = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, key));
    parts.iter().for_each(|part| context.update(part));
    context.sign()
}

/// 256 bits of KDFa, which take one round.
fn kdfa(key: &[u8], label: &[u8], newer: &Sha256Digest, older: &Sha256Digest) -> SecretBytes {
    let tag = mac(key, &[&1u32.to_be_bytes(), label, newer, older, &256u32.to_be_bytes()]);
    Zeroizing::new(tag.as_ref().to_vec())
}

impl From<Unspecified> for TpmError {
    fn from(_: Unspecified) -> Self {
        Self::other(ErrorKind::Io, "the cryptographic library failed to set up a TPM session")
    }
}
