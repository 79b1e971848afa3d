//! P-521 public keys as JSON Web Keys (RFC 7517), and their thumbprints (RFC 7638).

use aws_lc_rs::digest::{Algorithm, SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use data_encoding::BASE64URL_NOPAD;
use p521::PublicKey;
use p521::elliptic_curve::point::AffineCoordinates;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Jwk {
    crv: String,
    x: String,
    y: String,
    pub key_ops: Vec<String>,
}

impl Jwk {
    /// `None` unless it is a point of the curve.
    pub fn key(&self) -> Option<PublicKey> {
        let [x, y] = [&self.x, &self.y].map(|it| BASE64URL_NOPAD.decode(it.as_bytes()).ok());
        PublicKey::from_sec1_bytes(&[vec![4], x?, y?].concat()).ok().filter(|_| self.crv == "P-521")
    }
}

/// The members that a thumbprint covers, in its order.
fn members(key: &PublicKey) -> String {
    let [x, y] = [key.as_affine().x(), key.as_affine().y()].map(|it| BASE64URL_NOPAD.encode(&it));
    format!(r#""crv":"P-521","kty":"EC","x":"{x}","y":"{y}""#)
}

pub fn for_exchange(key: &PublicKey) -> String {
    format!(r#"{{"alg":"ECMR",{}}}"#, members(key))
}

fn thumbprint_by(hash: &'static Algorithm, key: &PublicKey) -> String {
    BASE64URL_NOPAD.encode(digest(hash, format!("{{{}}}", members(key)).as_bytes()).as_ref())
}

pub fn thumbprint(key: &PublicKey) -> String {
    thumbprint_by(&SHA256, key)
}

/// Older servers show SHA-1 thumbprints.
pub fn has_thumbprint(key: &PublicKey, text: &str) -> bool {
    [&SHA256, &SHA1_FOR_LEGACY_USE_ONLY].iter().any(|hash| thumbprint_by(hash, key) == text.trim())
}
