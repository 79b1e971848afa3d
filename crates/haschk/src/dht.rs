//! The OpenDHT back end, through the REST proxy of a node.
//!
//! Anyone can put anything under any key, and the proxy is not trusted, so each value is signed by
//! the publisher, with Ed25519, over the *subject* and the first nine bytes:
//!
//! ```text
//! subject   "haschk dht 1\n"   the domain   "\n"   the file's URN, or nothing for the deployment
//! key       the first 20 bytes of the SHA-256 of the public key and the subject
//! value     u8 listed (1) or revoked (0)   u64 big-endian Unix time in microseconds   [64] signature
//! ```

use std::io::{BufRead, BufReader};
use std::time::{Duration, UNIX_EPOCH};

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use data_encoding::BASE64;
use serde::Deserialize;
use ureq::Body;
use ureq::http::Response;
use zeroize::Zeroizing;

use crate::download::http_config;
use crate::{Answer, Backend, Change, Digest, Domain, Error, Result, unix_seconds};

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: u64 = 16 << 20;
/// Anyone can put an old value back, so a revoked file could otherwise be approved for ever.
const LIFE_SECONDS: u64 = 24 * 3600;

/// A publisher's secret key.
pub struct DhtSigningKey(Ed25519KeyPair);

impl DhtSigningKey {
    /// A new key, as the text to keep in a file.
    pub fn generate() -> Result<Zeroizing<String>> {
        let mut seed = Zeroizing::new([0; 32]);
        aws_lc_rs::rand::fill(&mut *seed)
            .map_err(|_| Error::Failed("cannot get random bytes".into()))?;
        Ok(Zeroizing::new(hex::encode(&seed[..])))
    }

    /// Reads that text.
    pub fn parse(text: &str) -> Result<Self> {
        let mut seed = Zeroizing::new([0; 32]);
        let pair = hex::decode_to_slice(text.trim(), &mut *seed)
            .ok()
            .and_then(|()| Ed25519KeyPair::from_seed_unchecked(&*seed).ok());
        pair.map(Self)
            .ok_or_else(|| Error::Invalid("the file holds no key from `haschk keygen`".into()))
    }

    /// What those who verify must know.
    pub fn public_key(&self) -> [u8; 32] {
        self.0.public_key().as_ref().try_into().expect("an Ed25519 key has 32 bytes")
    }
}

/// One publisher's lists in OpenDHT.
pub struct Dht {
    proxy: String,
    public_key: [u8; 32],
}

#[derive(Deserialize)]
struct DhtValue {
    data: String,
}

fn subject(domain: &Domain, file: Option<&Digest>) -> Vec<u8> {
    format!("haschk dht 1\n{domain}\n{}", file.map(Digest::urn).unwrap_or_default()).into()
}

impl Dht {
    /// `proxy` is a URL such as `http://127.0.0.1:8000`.
    pub fn new(proxy: &str, public_key: [u8; 32]) -> Self {
        Self { proxy: proxy.trim_end_matches('/').into(), public_key }
    }

    /// Puts values that count for a day. A node drops them within an hour, so repeat this more often.
    pub fn update(
        proxy: &str,
        key: &DhtSigningKey,
        domain: &Domain,
        (change, files): (Change, &[Digest]),
    ) -> Result<()> {
        let (dht, is_listed) = (Self::new(proxy, key.public_key()), change == Change::Publish);
        let now = UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as u64);
        let head = [&[u8::from(is_listed)][..], &now.to_be_bytes()].concat();
        for file in files.iter().map(Some).chain(is_listed.then_some(None)) {
            let subject = subject(domain, file);
            let value = [&head[..], key.0.sign(&[&subject[..], &head].concat()).as_ref()].concat();
            let body = serde_json::json!({"data": BASE64.encode(&value), "id": now.to_string(), "type": 0, "permanent": true});
            let request = agent().post(dht.url(&subject)).content_type("application/json");
            dht.body_of(request.send(body.to_string()))?;
        }
        Ok(())
    }

    fn url(&self, subject: &[u8]) -> String {
        let key = digest(&SHA256, &[&self.public_key, subject].concat());
        format!("{}/{}", self.proxy, hex::encode(&key.as_ref()[..20]))
    }

    /// When a line of the proxy's reply was signed and whether it revokes, if it is the publisher's.
    pub(crate) fn statement(&self, subject: &[u8], line: &[u8]) -> Option<(u64, bool)> {
        let value =
            BASE64.decode(serde_json::from_slice::<DhtValue>(line).ok()?.data.as_bytes()).ok()?;
        let (head @ [listed, time @ ..], signature) = value.split_first_chunk::<9>()?;
        UnparsedPublicKey::new(&ED25519, self.public_key)
            .verify(&[subject, head].concat(), signature)
            .ok()?;
        Some((u64::from_be_bytes(*time), *listed != 1))
    }

    /// A redirect is no success, though the client lets it pass.
    fn body_of(&self, reply: Result<Response<Body>, ureq::Error>) -> Result<Body> {
        match reply.map_err(|error| self.failure(error))? {
            reply if reply.status().is_success() => Ok(reply.into_body()),
            reply => Err(self.failure(reply.status())),
        }
    }

    fn failure(&self, why: impl std::fmt::Display) -> Error {
        // What comes before an `@` may be a password.
        let proxy = self.proxy.rsplit('@').next().unwrap_or_default();
        Error::Failed(format!("cannot use the DHT through {proxy}: {why}"))
    }
}

fn agent() -> ureq::Agent {
    http_config().timeout_global(Some(PATIENCE)).build().into()
}

impl Backend for Dht {
    fn ask(&self, domain: &Domain, file: Option<&Digest>) -> Result<Answer> {
        let (subject, mut newest) = (subject(domain, file), None);
        let body = self.body_of(agent().get(self.url(&subject)).call())?;
        let body = body.into_with_config().limit(MAX_REPLY_BYTES).reader();
        for line in BufReader::new(body).split(b'\n') {
            newest =
                newest.max(self.statement(&subject, &line.map_err(|error| self.failure(error))?));
        }
        match newest
            .filter(|&(time, revokes)| revokes || time / 1_000_000 + LIFE_SECONDS > unix_seconds())
        {
            Some((_, revokes)) => Ok(Answer { is_yes: !revokes, is_signed: true }),
            // A value can be crowded out, and whoever has the key knows that it is deployed.
            None if file.is_none() => {
                Err(self
                    .failure(format_args!("it has nothing current for {domain} under that key")))
            }
            None => Ok(Answer { is_yes: false, is_signed: false }),
        }
    }
}
