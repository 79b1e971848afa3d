//! Secrets that a machine gives: a TPM, or a Tang server.
//!
//! A token's key slot holds, in the clear, what it takes to ask for the secret:
//!
//! ```text
//! [16] the start of a hash of the secret   u8 length, and the address   the rest, by kind
//! ```

use std::fmt;

use blake2::{Blake2b256, Digest};
#[cfg(feature = "tang")]
use flexcrypt_tang::{TangBinding, TangServer, Trust};
use flexcrypt_tpm::SealedSecret;
use zeroize::Zeroizing;

use crate::{Error, ErrorKind, Result, Secret, SecretKind, invalid};

const CHECK_BYTES: usize = 16;

/// How a key slot gets its secret from a TPM or a Tang server. [`SlotInfo`](crate::SlotInfo) has it.
///
/// Anyone can enrol a volume of their own in your TPM or server. So unless a person vouches for the
/// volume, use [`Secret::insist_on_fingerprint`].
///
/// ```no_run
/// use flexcrypt::{Header, KeyOptions, Secret, Token, Volume};
///
/// let volume = Volume::open("disk.fc", &Secret::passphrase("typed once")?)?;
/// volume.add_key(&Token::enrol_tpm("device:/dev/tpmrm0", &[7], None)?, &KeyOptions::new())?;
/// let fingerprint = volume.status()?.fingerprint;
/// volume.close()?;
///
/// let token = Header::read("disk.fc")?.slots.into_iter().find_map(|slot| slot.token).unwrap();
/// Volume::open("disk.fc", &token.secret(None)?.insist_on_fingerprint(fingerprint))?;
/// # Ok::<(), flexcrypt::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Token {
    kind: SecretKind,
    check: [u8; CHECK_BYTES],
    address: String,
    rest: Vec<u8>,
}

/// Tells a wrong answer from the right one without the volume, so that the next slot can be tried.
fn check_of(secret: &[u8]) -> [u8; CHECK_BYTES] {
    let digest = Blake2b256::new_with_prefix("flexcrypt token").chain_update(secret).finalize();
    *digest.first_chunk().expect("the digest is longer")
}

fn new_secret(kind: SecretKind, address: &str, rest: Vec<u8>, secret: &[u8]) -> Result<Secret> {
    if address.len() > u8::MAX.into() {
        return Err(invalid("the address is over 255 bytes"));
    }
    let token = Token { kind, check: check_of(secret), address: address.into(), rest };
    Secret::of_token(kind, secret, token.encode())
}

impl Token {
    /// A new secret for [`Volume::add_key`](crate::Volume::add_key), which the TPM at `tcti` gives
    /// out while these PCRs of its SHA-256 bank are as they are now, and only for `pin` if there is
    /// one. `tcti` is `device:PATH`, or a `swtpm:` address on this machine.
    pub fn enrol_tpm(tcti: &str, pcrs: &[u8], pin: Option<&Secret>) -> Result<Secret> {
        let pcrs = pcrs.iter().fold(0, |all, &pcr| all | 1 << pcr.min(31));
        let target = tcti.strip_prefix("tpm:").unwrap_or(tcti);
        let (sealed, address, secret) =
            SealedSecret::create(target, pcrs, pin.map(Secret::expose_bytes))?;
        new_secret(SecretKind::Tpm, &address, sealed.encode(), &secret)
    }

    /// The same for a Tang server, which must sign with the key of this thumbprint.
    #[cfg(feature = "tang")]
    pub fn enrol_tang(url: &str, thumbprint: &str) -> Result<Secret> {
        Self::bind_to(url, Trust::Thumbprint(thumbprint))
    }

    /// The same for this token's server, whose new keys must be signed by the one that it had.
    #[cfg(feature = "tang")]
    #[doc(hidden)]
    pub fn follow_rotation(&self) -> Result<Secret> {
        Self::bind_to(&self.address, Trust::AsBefore(&self.binding()?))
    }

    /// The thumbprints that a server offers. Nothing vouches for them.
    #[cfg(feature = "tang")]
    #[doc(hidden)]
    pub fn tang_thumbprints(url: &str) -> Result<Vec<String>> {
        TangServer::new(url)?.thumbprints()
    }

    #[cfg(feature = "tang")]
    fn bind_to(url: &str, trust: Trust<'_>) -> Result<Secret> {
        let server = TangServer::new(url)?;
        let (binding, secret) = TangBinding::create(&server, trust)?;
        new_secret(SecretKind::Tang, &server.to_string(), binding.encode(), &secret)
    }

    #[cfg(feature = "tang")]
    fn binding(&self) -> Result<TangBinding> {
        TangBinding::decode(&self.rest)
            .filter(|_| self.kind == SecretKind::Tang)
            .ok_or_else(malformed)
    }

    /// Asks the token for the slot's secret. A Tang server gets four seconds to answer.
    pub fn secret(&self, pin: Option<&Secret>) -> Result<Secret> {
        let secret = self.ask(pin)?;
        if check_of(&secret) != self.check {
            return Err(Error::new(ErrorKind::WrongSecret, format!("{self} gave a wrong answer")));
        }
        Secret::of_token(self.kind, &secret, self.encode())
    }

    fn ask(&self, pin: Option<&Secret>) -> Result<Zeroizing<Vec<u8>>> {
        match self.kind {
            // Trying without would count as a wrong PIN.
            SecretKind::Tpm if self.needs_pin() && pin.is_none() => {
                Err(Error::new(ErrorKind::WrongSecret, "it needs a PIN"))
            }
            SecretKind::Tpm => self
                .sealed()
                .ok_or_else(malformed)?
                .unseal(&self.address, pin.map(Secret::expose_bytes)),
            #[cfg(feature = "tang")]
            _ => self.binding()?.recover(&TangServer::new(&self.address)?),
            #[cfg(not(feature = "tang"))]
            _ => Err(invalid("this program was built without the feature `tang` of flexcrypt")),
        }
    }

    /// [`Tpm`](SecretKind::Tpm) or [`Tang`](SecretKind::Tang).
    pub fn kind(&self) -> SecretKind {
        self.kind
    }

    /// The TPM's TCTI, or the server's URL.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Whether it is a TPM that wants a PIN.
    pub fn needs_pin(&self) -> bool {
        self.sealed().is_some_and(|sealed| sealed.has_pin)
    }

    /// The PCRs that a TPM's secret depends on.
    pub fn pcrs(&self) -> Vec<u8> {
        let bits = self.sealed().map_or(0, |sealed| sealed.pcrs);
        (0..32).filter(|pcr| bits >> pcr & 1 == 1).collect()
    }

    fn sealed(&self) -> Option<SealedSecret> {
        SealedSecret::decode(&self.rest).filter(|_| self.kind == SecretKind::Tpm)
    }

    /// The bytes of its slot.
    #[doc(hidden)]
    pub fn encode(&self) -> Vec<u8> {
        [&self.check[..], &[self.address.len() as u8], self.address.as_bytes(), &self.rest].concat()
    }

    /// `None` unless these are the bytes of a token's slot.
    #[doc(hidden)]
    pub fn decode(kind: SecretKind, bytes: &[u8]) -> Option<Self> {
        let (&check, bytes) = bytes.split_first_chunk()?;
        let (&length, bytes) = bytes.split_first()?;
        let (address, rest) = bytes.split_at_checked(length.into())?;
        // It is shown, and nothing has authenticated it.
        let address = str::from_utf8(address).ok().filter(|it| !it.contains(char::is_control))?;
        kind.is_token().then(|| Self { kind, check, address: address.into(), rest: rest.into() })
    }
}

fn malformed() -> Error {
    Error::new(ErrorKind::Damaged, "what the slot says of its token makes no sense; enrol it again")
}

impl fmt::Display for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = if self.kind == SecretKind::Tpm { "the TPM" } else { "the Tang server" };
        write!(formatter, "{what} at {}", self.address)
    }
}
