//! A secret that can be worked out only with a Tang server's help, by the McCallum-Relyea exchange
//! on P-521. This crate is internal to FlexCrypt and has no stable API.
//!
//! Enrolling draws `c`, keeps `c·G`, and takes the secret from `c·S`, where `S` is the server's
//! exchange key. Later the server multiplies `c·G + e·G` by its private key, for a fresh `e`, and
//! taking away `e·S` gives `c·S` again. Neither the server nor the network learns anything of it.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod advertisement;
mod jwk;
mod server;

use flexcrypt_core::{Error, ErrorKind, Result};
use p521::elliptic_curve::Generate;
use p521::elliptic_curve::point::AffineCoordinates;
use p521::elliptic_curve::sec1::ToSec1Point;
use p521::{NonZeroScalar, ProjectivePoint, PublicKey};
use zeroize::Zeroizing;

pub use crate::advertisement::{Advertisement, Trust};
use crate::jwk::Jwk;
pub use crate::server::TangServer;

const COMPRESSED_BYTES: usize = 67;

/// All that must be kept of an enrolment. None of it is secret.
#[derive(Clone, Debug)]
pub struct TangBinding {
    signing_key: PublicKey,
    exchange_key: PublicKey,
    client_key: PublicKey,
}

fn random_scalar() -> Result<Zeroizing<NonZeroScalar>> {
    let failed = |error| Error::new(ErrorKind::Io, format!("cannot get random bytes: {error}"));
    NonZeroScalar::try_generate().map(Zeroizing::new).map_err(failed)
}

fn secret_of(point: ProjectivePoint) -> Zeroizing<Vec<u8>> {
    Zeroizing::new(Zeroizing::new(point.to_affine().x()).to_vec())
}

impl TangBinding {
    /// Draws a secret for the server's present keys, if they are signed by one that is trusted.
    ///
    /// # Errors
    /// If the server does not answer, or is not the one.
    pub fn create(server: &TangServer, trust: Trust<'_>) -> Result<(Self, Zeroizing<Vec<u8>>)> {
        let path = match trust {
            // So that it signs with that key too, though it has been rotated out.
            Trust::AsBefore(binding) => format!("adv/{}", binding.thumbprint()),
            Trust::Thumbprint(_) => "adv".to_owned(),
        };
        let advertisement =
            Advertisement::parse(&server.get(&path)?).ok_or_else(|| server.nonsense())?;
        let (signing_key, exchange_key) = advertisement.keys(server, trust)?;
        let ours = random_scalar()?;
        let binding =
            Self { signing_key, exchange_key, client_key: PublicKey::from_secret_scalar(&ours) };
        Ok((binding, secret_of(exchange_key.to_projective() * **ours)))
    }

    /// Works the secret out again. A false server gives a wrong one, and no error.
    ///
    /// # Errors
    /// If the server does not answer, or no longer has the key.
    pub fn recover(&self, server: &TangServer) -> Result<Zeroizing<Vec<u8>>> {
        let blinding = random_scalar()?;
        let blinded = self.client_key.to_projective() + ProjectivePoint::GENERATOR * **blinding;
        let blinded = PublicKey::from_affine(blinded.to_affine()).map_err(|_| server.nonsense())?;
        let path = format!("rec/{}", jwk::thumbprint(&self.exchange_key));
        let answer = server.post(&path, &jwk::for_exchange(&blinded))?;
        let answer = serde_json::from_slice(&answer).ok().as_ref().and_then(Jwk::key);
        let answer = answer.ok_or_else(|| server.nonsense())?.to_projective();
        Ok(secret_of(answer - self.exchange_key.to_projective() * **blinding))
    }

    /// Of the server's signing key, as `tang-show-keys` prints it.
    pub fn thumbprint(&self) -> String {
        jwk::thumbprint(&self.signing_key)
    }

    /// The three points, compressed as in SEC 1.
    pub fn encode(&self) -> Vec<u8> {
        let keys = [self.signing_key, self.exchange_key, self.client_key];
        keys.map(|key| key.to_sec1_point(true).as_bytes().to_vec()).concat()
    }

    /// The reverse. `None` if the bytes are no three points of the curve.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let ([signing, exchange, client], []) = bytes.as_chunks::<COMPRESSED_BYTES>() else {
            return None;
        };
        let [signing, exchange, client] =
            [signing, exchange, client].map(|it| PublicKey::from_sec1_bytes(it).ok());
        Some(Self { signing_key: signing?, exchange_key: exchange?, client_key: client? })
    }
}
