//! The whole key schedule, and the source of nonces.
//!
//! ```text
//! slot key ──wraps──▶ volume key ──▶ header MAC; keys of roots, commits and backups
//!                     root ──holds──▶ region key ──▶ page keys, nugget keys
//! ```
//!
//! Every derivation is BLAKE2b-256, keyed with the parent and personalised with its own label. No
//! key can be printed or cloned, and each is wiped when dropped.

use blake2::digest::consts::U32;
use blake2::digest::{Digest as _, FixedOutput, Update};
use blake2::{Blake2b256, Blake2bMac};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use crate::units::Nugget;
use crate::{Host, KEY_BYTES, NONCE_BYTES, Result};

type KeyBytes = Zeroizing<[u8; KEY_BYTES]>;

/// A BLAKE2b-256 hash.
pub(crate) type Digest = [u8; 32];

pub(crate) fn digest(bytes: &[u8]) -> Digest {
    Blake2b256::digest(bytes).into()
}

/// Only the last part of `context` may vary in length, so that no two contexts run together.
fn derive(parent: &KeyBytes, label: &[u8; 16], context: &[&[u8]]) -> KeyBytes {
    let mut mac = Blake2bMac::<U32>::new_with_salt_and_personal(Some(&parent[..]), &[], label)
        .expect("BLAKE2b takes a 32-byte key and a 16-byte label");
    context.iter().for_each(|part| mac.update(part));
    let mut child = KeyBytes::default();
    mac.finalize_into((&mut *child).into());
    child
}

fn random_key(host: &dyn Host) -> Result<KeyBytes> {
    let mut key = KeyBytes::default();
    host.fill_random(&mut key[..])?;
    Ok(key)
}

fn copy_key(bytes: &[u8; KEY_BYTES]) -> KeyBytes {
    let mut key = KeyBytes::default();
    key.copy_from_slice(bytes);
    key
}

/// A key that a crypt may see. Nothing is derived from it.
pub(crate) struct CryptKey(KeyBytes);

impl CryptKey {
    pub fn expose(&self) -> &[u8; KEY_BYTES] {
        &self.0
    }
}

/// What Argon2id makes of a user's secret with the parameters of one [`KeySlot`](crate::KeySlot).
pub struct SlotKey(KeyBytes);

impl SlotKey {
    /// Takes the output of Argon2id.
    pub fn new(bytes: Zeroizing<[u8; KEY_BYTES]>) -> Self {
        Self(bytes)
    }

    pub(crate) fn wrap_key(&self, salt: &[u8; 32]) -> CryptKey {
        CryptKey(derive(&self.0, b"flexcrypt wrap  ", &[salt]))
    }
}

/// The kinds of metadata that are sealed under a key of their own each time they are written.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Root,
    Commit,
    Chunk,
    Summary,
}

/// The key that every slot wraps.
pub(crate) struct VolumeKey(KeyBytes);

impl VolumeKey {
    pub fn identity(&self) -> Identity {
        Identity(derive(&self.0, b"flexcrypt ident ", &[]))
    }

    pub fn random(host: &dyn Host) -> Result<Self> {
        random_key(host).map(Self)
    }

    pub fn from_bytes(bytes: &[u8; KEY_BYTES]) -> Self {
        Self(copy_key(bytes))
    }

    /// For wrapping only.
    pub fn expose(&self) -> &[u8; KEY_BYTES] {
        &self.0
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.0.ct_eq(&*other.0).into()
    }

    /// Wraps the volume key before this one, for as long as a root may be sealed under that.
    pub fn succession_key(&self) -> SlotKey {
        SlotKey(derive(&self.0, b"flexcrypt former", &[]))
    }

    pub fn header_mac(&self, header: &[u8]) -> Digest {
        *derive(&self.0, b"flexcrypt header", &[header])
    }

    /// Names a commit. It is keyed so that whoever knows only a former key cannot claim the commit.
    pub fn commit_digest(&self, envelope: &[u8]) -> Digest {
        *derive(&self.0, b"flexcrypt chain ", &[envelope])
    }

    /// Names a version of a nugget to a backup, without giving away its records.
    pub fn fingerprint(&self, records: &[u8]) -> Digest {
        *derive(&self.0, b"flexcrypt nugsum", &[records])
    }

    /// Ties a nugget's fingerprint to the file that a backup keeps it in.
    pub fn voucher(&self, fingerprint: &Digest, file: &[u8]) -> Digest {
        *derive(&self.0, b"flexcrypt vouch ", &[fingerprint, file])
    }

    /// `salt` is drawn for each run of a backup's packs.
    pub fn pack_key(&self, salt: &[u8; 16], pack: u32, crypt_name: &str) -> CryptKey {
        CryptKey(derive(
            &self.0,
            b"flexcrypt pack  ",
            &[salt, &pack.to_le_bytes(), crypt_name.as_bytes()],
        ))
    }

    /// `preamble` holds a fresh salt.
    pub fn envelope_key(&self, purpose: Purpose, preamble: &[u8]) -> CryptKey {
        let label = match purpose {
            Purpose::Root => b"flexcrypt root  ",
            Purpose::Commit => b"flexcrypt commit",
            Purpose::Chunk => b"flexcrypt chunk ",
            Purpose::Summary => b"flexcrypt backup",
        };
        CryptKey(derive(&self.0, label, &[preamble]))
    }
}

/// What a volume must hold to show a fingerprint. It opens nothing.
pub(crate) struct Identity(KeyBytes);

impl Identity {
    pub fn from_bytes(bytes: &[u8; KEY_BYTES]) -> Self {
        Self(copy_key(bytes))
    }

    pub fn expose(&self) -> &[u8; KEY_BYTES] {
        &self.0
    }

    pub fn fingerprint(&self) -> Digest {
        *derive(&self.0, b"flexcrypt finger", &[])
    }
}

/// The random key of one copy of the data. It is stored in the root and nowhere else.
pub(crate) struct RegionKey(KeyBytes);

impl RegionKey {
    pub fn random(host: &dyn Host) -> Result<Self> {
        random_key(host).map(Self)
    }

    pub fn from_bytes(bytes: &[u8; KEY_BYTES]) -> Self {
        Self(copy_key(bytes))
    }

    /// For storing in the root only.
    pub fn expose(&self) -> &[u8; KEY_BYTES] {
        &self.0
    }

    pub fn page_key(&self, level: u8, index: u32) -> CryptKey {
        CryptKey(derive(&self.0, b"flexcrypt page  ", &[&[level], &index.to_le_bytes()]))
    }

    /// `scheme` tells the ways of proving a flake apart.
    pub fn nugget_key(&self, nugget: Nugget, scheme: u8, crypt_name: &str) -> CryptKey {
        let context = [&nugget.0.to_le_bytes()[..], &[scheme], crypt_name.as_bytes()];
        CryptKey(derive(&self.0, b"flexcrypt nugget", &context))
    }
}

/// Nonces that count up, modulo 2^96, from a random start.
///
/// The start never comes from the store, which a crash, a restore or a clone could wind back.
pub(crate) struct Keycounts(u128);

impl Keycounts {
    #[cfg(test)]
    pub const ZERO: Self = Self(0);

    pub fn random(host: &dyn Host) -> Result<Self> {
        let mut start = [0; 16];
        host.fill_random(&mut start[..NONCE_BYTES])?;
        Ok(Self(u128::from_le_bytes(start)))
    }

    /// Hands the next `count` nonces to a sequence that must not be asked for more.
    pub fn split_off(&mut self, count: usize) -> Self {
        let taken = Self(self.0);
        self.0 += count as u128;
        taken
    }

    /// The same nonces, for one region. Regions share no key, and no gaps between writes means that
    /// a stream's keycounts are consecutive.
    pub fn for_region(&self) -> Self {
        Self(self.0)
    }

    pub fn take(&mut self) -> [u8; NONCE_BYTES] {
        let bytes = self.split_off(1).0.to_le_bytes();
        *bytes.first_chunk().expect("16 bytes hold 12")
    }
}
