//! The signed list of keys that a server offers: a JSON Web Signature (RFC 7515).

use aws_lc_rs::signature::{ECDSA_P521_SHA512_FIXED, UnparsedPublicKey};
use data_encoding::BASE64URL_NOPAD;
use flexcrypt_core::{Error, ErrorKind, Result};
use p521::PublicKey;
use p521::elliptic_curve::sec1::ToSec1Point;
use serde::Deserialize;

use crate::jwk::{self, Jwk};
use crate::{TangBinding, TangServer};

/// The most keys and signatures that are looked at.
const MAX_ITEMS: usize = 16;

/// Which signing key vouches for a server.
#[derive(Clone, Copy)]
pub enum Trust<'a> {
    /// The one that it offers with this thumbprint.
    Thumbprint(&'a str),
    /// The one of an earlier enrolment.
    AsBefore(&'a TangBinding),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Signature {
    protected: String,
    signature: String,
}

#[derive(Deserialize)]
struct Jws {
    payload: String,
    #[serde(default)]
    signatures: Vec<Signature>,
    /// A single signature may stand beside the payload.
    #[serde(flatten)]
    only: Signature,
}

#[derive(Deserialize)]
struct JwkSet {
    keys: Vec<Jwk>,
}

/// What a server says of itself. Nothing in it is verified yet.
pub struct Advertisement {
    jws: Jws,
    keys: Vec<Jwk>,
}

impl Advertisement {
    /// `None` if the bytes are no advertisement.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let jws: Jws = serde_json::from_slice(bytes).ok()?;
        let set: JwkSet =
            serde_json::from_slice(&BASE64URL_NOPAD.decode(jws.payload.as_bytes()).ok()?).ok()?;
        Some(Self { jws, keys: set.keys })
    }

    /// Those of the keys that have signed it.
    pub fn thumbprints(&self) -> Vec<String> {
        self.signers().map(|key| jwk::thumbprint(&key)).collect()
    }

    /// A signing key and an exchange key, if a trusted key has signed them.
    pub(crate) fn keys(
        &self,
        server: &TangServer,
        trust: Trust<'_>,
    ) -> Result<(PublicKey, PublicKey)> {
        let signer = match trust {
            Trust::Thumbprint(text) => self.signers().find(|key| jwk::has_thumbprint(key, text)),
            Trust::AsBefore(old) => {
                self.signers().next().filter(|_| self.is_signed_by(&old.signing_key))
            }
        };
        let signer = signer.ok_or_else(|| {
            let problem = format!(
                "{server} has not signed with the key that was expected, so it may be another \
                 server; run `tang-show-keys` there, and give what that prints as --thumbprint"
            );
            Error::new(ErrorKind::Damaged, problem)
        })?;
        Ok((signer, self.keys_for("deriveKey").next().ok_or_else(|| server.nonsense())?))
    }

    fn keys_for(&self, purpose: &str) -> impl Iterator<Item = PublicKey> {
        let fit = self.keys.iter().filter(move |key| key.key_ops.iter().any(|it| it == purpose));
        fit.take(MAX_ITEMS).filter_map(Jwk::key)
    }

    fn signers(&self) -> impl Iterator<Item = PublicKey> {
        self.keys_for("verify").filter(|key| self.is_signed_by(key))
    }

    fn is_signed_by(&self, key: &PublicKey) -> bool {
        let key = UnparsedPublicKey::new(&ECDSA_P521_SHA512_FIXED, key.to_sec1_point(false));
        self.jws.signatures.iter().take(MAX_ITEMS).chain([&self.jws.only]).any(|it| {
            let signed = format!("{}.{}", it.protected, self.jws.payload);
            let signature = BASE64URL_NOPAD.decode(it.signature.as_bytes());
            signature.is_ok_and(|signature| key.verify(signed.as_bytes(), &signature).is_ok())
        })
    }
}
