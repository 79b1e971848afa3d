//! The one block that can be read without a key: the volume's shape and its key slots.
//!
//! It ends with a MAC under the volume key, then a plain checksum. The checksum picks out a whole
//! copy before there is a key; until the MAC is verified, every field is bounded and none trusted.

use std::sync::Arc;

use bytes::{Buf, BufMut};
use subtle::ConstantTimeEq;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};
use zeroize::Zeroizing;

use super::wire::{put_bytes, put_optional, take, take_bytes, take_flag, take_optional, take_text};
use super::{Geometry, Head};
use crate::crypto::{VolumeKey, keys};
use crate::units::{BLOCK_BYTES, StoreId};
use crate::{
    Crypt, Error, ErrorKind, Host, Integrity, JournalSize, KEY_BYTES, Message, NONCE_BYTES, Result,
    SlotKey, TAG_BYTES,
};

const MAGIC: &[u8; 12] = b"FlexCrypt\r\n\x1a";
const VERSION: u32 = 1;
const FEATURE_SNAPSHOTS: u64 = 1 << 8;
const FEATURE_TOKENS: u64 = 1 << 9;
const FEATURE_MULTI_HOST: u64 = 1 << 10;
/// No header has fields past this: the sectors from here to the MAC hold zeros.
pub(crate) const MAX_FIELD_BYTES: usize = 2560;
pub(crate) const MAC_AT: usize = BLOCK_BYTES - 64;
const CHECKSUM_AT: usize = BLOCK_BYTES - 32;

/// How many key slots a volume has.
pub(crate) const KEY_SLOTS: usize = 16;

/// What kind of secret opens a key slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SecretKind {
    /// Text that a person types.
    Passphrase = 1,
    /// The bytes of a file.
    KeyFile = 2,
    /// A generated recovery key.
    Recovery = 3,
    /// A secret that is sealed to a TPM.
    Tpm = 4,
    /// A secret that a Tang server helps to work out.
    Tang = 5,
}

impl SecretKind {
    /// Whether a machine gives the secret, and not a person or a file.
    pub fn is_token(self) -> bool {
        matches!(self, Self::Tpm | Self::Tang)
    }
}

/// The Argon2id parameters that turn a secret into the [`SlotKey`] of one slot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeySlot {
    /// What the secret is.
    pub kind: SecretKind,
    /// From 8 per lane up to 4 GiB.
    pub memory_kib: u32,
    /// 1 to 1024.
    pub passes: u32,
    /// 1 to 16.
    pub lanes: u32,
    /// Random.
    pub salt: [u8; 32],
    /// How to get the secret from a token. It is empty for the other kinds.
    pub token: Vec<u8>,
}

impl KeySlot {
    fn is_bounded(&self) -> bool {
        (1..=16).contains(&self.lanes)
            && (8 * self.lanes..=4 << 20).contains(&self.memory_kib)
            && (1..=1024).contains(&self.passes)
            && (self.kind.is_token() || self.token.is_empty())
    }
}

/// The volume key, sealed under a key that derives from a slot key and a fresh salt.
#[derive(Clone, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct Wrapped {
    salt: [u8; 32],
    ciphertext: [u8; KEY_BYTES],
    tag: [u8; TAG_BYTES],
}

impl Wrapped {
    pub fn new(
        host: &dyn Host,
        crypt: &dyn Crypt,
        under: &SlotKey,
        key: &VolumeKey,
    ) -> Result<Self> {
        let mut salt = [0; 32];
        host.fill_random(&mut salt)?;
        let mut ciphertext = *key.expose();
        let mut batch = [Message::new([0; NONCE_BYTES], &mut ciphertext, &mut [])];
        crypt.seal(under.wrap_key(&salt).expose(), &mut batch);
        let tag = batch[0].tag;
        Ok(Self { salt, ciphertext, tag })
    }

    pub fn open(&self, crypt: &dyn Crypt, under: &SlotKey) -> Option<VolumeKey> {
        let mut key = Zeroizing::new(self.ciphertext);
        let message = Message::new([0; NONCE_BYTES], &mut key[..], &mut []).with_tag(self.tag);
        crypt.open(under.wrap_key(&self.salt).expose(), &mut [message]).ok()?;
        Some(VolumeKey::from_bytes(&key))
    }
}

/// A key slot in use.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct FilledSlot {
    pub parameters: KeySlot,
    pub wrapped: Wrapped,
}

impl FilledSlot {
    pub fn new(
        host: &dyn Host,
        crypt: &dyn Crypt,
        (parameters, slot_key): (&KeySlot, &SlotKey),
        key: &VolumeKey,
    ) -> Result<Self> {
        if !parameters.is_bounded() {
            return Err(Error::invalid(
                "a key slot takes 1 to 16 lanes, 8 KiB per lane up to 4 GiB, and 1 to 1024 passes",
            ));
        }
        Ok(Self {
            parameters: parameters.clone(),
            wrapped: Wrapped::new(host, crypt, slot_key, key)?,
        })
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        use SecretKind::*;
        let code = input.try_get_u8().ok()?;
        let kind =
            [Passphrase, KeyFile, Recovery, Tpm, Tang].into_iter().find(|&it| it as u8 == code)?;
        let [memory_kib, passes, lanes] = take::<[U32; 3]>(input)?.map(U32::get);
        let (salt, wrapped) = (*take(input)?, take(input).cloned()?);
        let token = if kind.is_token() { take_bytes(input, MAX_FIELD_BYTES)? } else { &[] };
        let parameters = KeySlot { kind, memory_kib, passes, lanes, salt, token: token.into() };
        parameters.is_bounded().then_some(Self { parameters, wrapped })
    }

    fn encode(&self, out: &mut Vec<u8>) {
        let KeySlot { kind, memory_kib, passes, lanes, salt, ref token } = self.parameters;
        out.put_u8(kind as u8);
        out.put_slice([memory_kib, passes, lanes].map(U32::new).as_bytes());
        out.put_slice(&salt);
        out.put_slice(self.wrapped.as_bytes());
        if kind.is_token() {
            put_bytes(out, token);
        }
    }
}

/// How a header of any version begins.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Signature {
    magic: [u8; 12],
    version: U32,
    features: U64,
}

#[derive(Clone)]
pub(crate) struct StoredHeader {
    /// New with every change.
    pub stamp: Head,
    /// The header that the root named when this one was written.
    pub based_on: Head,
    pub volume_id: [u8; 16],
    /// For those without a key. The root has the size that counts.
    pub size_bytes: u64,
    pub geometry: Geometry,
    pub metadata_crypt: String,
    pub slots: [Option<FilledSlot>; KEY_SLOTS],
    /// While the volume key is being replaced: the old one, wrapped under the new.
    pub old_key: Option<Wrapped>,
    /// The feature flag that the first snapshot sets, for good.
    pub has_had_snapshots: bool,
    /// Another feature flag.
    pub is_multi_host: bool,
}

/// What a header shows without any secret.
#[non_exhaustive]
pub struct HeaderClaims {
    /// Random, fixed at create, and shared by copies.
    pub volume_id: [u8; 16],
    /// The size that clients see.
    pub size_bytes: u64,
    /// The size of a nugget.
    pub nugget_bytes: u32,
    /// The crypt that seals metadata.
    pub metadata_crypt: String,
    /// How flakes are proved authentic.
    pub integrity: Integrity,
    /// The key slots in use, with their numbers.
    pub slots: Vec<(usize, KeySlot)>,
    /// Whoever writes must keep a heartbeat in the store. That is up to the host.
    pub is_multi_host: bool,
}

impl StoredHeader {
    pub fn public(&self) -> HeaderClaims {
        HeaderClaims {
            volume_id: self.volume_id,
            size_bytes: self.size_bytes,
            nugget_bytes: self.geometry.nugget_bytes(),
            metadata_crypt: self.metadata_crypt.clone(),
            integrity: self.geometry.integrity(),
            is_multi_host: self.is_multi_host,
            slots: self.key_slots().collect(),
        }
    }

    /// Whether its key slots leave room for what a rekey adds.
    pub fn fits(&self) -> bool {
        let is_short = |slot: &FilledSlot| slot.parameters.token.len() <= MAX_FIELD_BYTES;
        let room = MAX_FIELD_BYTES - if self.old_key.is_some() { 0 } else { size_of::<Wrapped>() };
        self.slots.iter().flatten().all(is_short) && self.fields(StoreId::default()).len() <= room
    }

    /// The two stores of a volume have the same header but for `store`.
    pub fn encode(&self, key: &VolumeKey, store: StoreId) -> Vec<u8> {
        let mut block = self.fields(store);
        assert!(block.len() <= MAX_FIELD_BYTES, "the fields of a header fit its block");
        block.resize(MAC_AT, 0);
        block.extend(key.header_mac(&block));
        block.extend(keys::digest(&block));
        block
    }

    fn fields(&self, store: StoreId) -> Vec<u8> {
        let mut block = Vec::with_capacity(BLOCK_BYTES);
        let (out, geometry) = (&mut block, &self.geometry);
        let has_tokens = self.slots.iter().flatten().any(|slot| slot.parameters.kind.is_token());
        let features = (u64::from(self.has_had_snapshots) * FEATURE_SNAPSHOTS
            + u64::from(has_tokens) * FEATURE_TOKENS
            + u64::from(self.is_multi_host) * FEATURE_MULTI_HOST)
            .into();
        out.put_slice(Signature { magic: *MAGIC, version: VERSION.into(), features }.as_bytes());
        out.put_u8(store.0.into());
        self.stamp.encode(out);
        self.based_on.encode(out);
        out.put_slice(&self.volume_id);
        out.put_u64_le(self.size_bytes);
        out.put_u32_le(geometry.nugget_bytes());
        out.put_u32_le(geometry.extra_room_bytes() as u32);
        let JournalSize { data_blocks, log_blocks, spare_slots } = geometry.journal();
        out.put_slice([data_blocks, log_blocks, spare_slots].map(U32::new).as_bytes());
        out.put_u8(geometry.integrity() as u8);
        put_bytes(out, &self.metadata_crypt);
        self.slots.iter().for_each(|slot| put_optional(out, slot, FilledSlot::encode));
        put_optional(out, &self.old_key, |wrapped, out| out.put_slice(wrapped.as_bytes()));
        block
    }

    fn decode(input: &mut &[u8], features: u64) -> Option<Self> {
        let (stamp, based_on) = (Head::decode(input)?, Head::decode(input)?);
        let (volume_id, size_bytes) = (*take(input)?, input.try_get_u64_le().ok()?);
        let [nugget_bytes, extra_room_bytes] = take::<[U32; 2]>(input)?.map(U32::get);
        let [data_blocks, log_blocks, spare_slots] = take::<[U32; 3]>(input)?.map(U32::get);
        let journal = JournalSize { data_blocks, log_blocks, spare_slots };
        let schemes = [Integrity::Merkle, Integrity::Entropy, Integrity::Compress];
        let integrity = *schemes.get(usize::from(input.try_get_u8().ok()?))?;
        let geometry = Geometry::new(nugget_bytes, extra_room_bytes, journal, integrity).ok()?;
        let metadata_crypt = take_crypt_name(input)?;
        let mut slots = [const { None }; KEY_SLOTS];
        for slot in &mut slots {
            *slot = take_optional(input, FilledSlot::decode)?;
        }
        let old_key = take_optional(input, |input| take(input).cloned())?;
        Some(Self {
            stamp,
            based_on,
            volume_id,
            size_bytes,
            geometry,
            metadata_crypt,
            slots,
            old_key,
            has_had_snapshots: features & FEATURE_SNAPSHOTS != 0,
            is_multi_host: features & FEATURE_MULTI_HOST != 0,
        })
    }

    /// Whether `block` begins like the header just before or just after this one.
    pub fn is_neighbour_of(&self, mut block: &[u8]) -> bool {
        let mut read = || {
            take::<Signature>(&mut block).filter(|it| it.magic == *MAGIC)?;
            take_flag(&mut block)?;
            Some((
                Head::decode(&mut block)?,
                Head::decode(&mut block)?,
                take::<[u8; 16]>(&mut block)?,
            ))
        };
        read().is_some_and(|(stamp, _, volume_id)| {
            *volume_id == self.volume_id
                && stamp.version.abs_diff(self.stamp.version) == 1
                && stamp.digest != self.stamp.digest
        })
    }

    /// The key slots in use, with their numbers.
    pub fn key_slots(&self) -> impl Iterator<Item = (usize, KeySlot)> {
        let slots = self.slots.iter().enumerate();
        slots.filter_map(|(number, slot)| Some((number, slot.as_ref()?.parameters.clone())))
    }

    pub fn slot(&self, parameters: &KeySlot) -> Option<&FilledSlot> {
        self.slots.iter().flatten().find(|slot| slot.parameters == *parameters)
    }
}

/// An authentic header, with the keys that it leads to.
#[derive(Clone)]
pub(crate) struct KeyedHeader {
    pub header: StoredHeader,
    pub key: Arc<VolumeKey>,
    /// The root may still be sealed under this.
    pub old_key: Option<Arc<VolumeKey>>,
}

impl KeyedHeader {
    pub fn new(header: &StoredHeader, key: VolumeKey, crypt: &dyn Crypt) -> Self {
        let mut keyed = Self { header: header.clone(), key: Arc::new(key), old_key: None };
        keyed.adopt(header, crypt);
        keyed
    }

    /// Takes another header under the same key.
    pub fn adopt(&mut self, header: &StoredHeader, crypt: &dyn Crypt) {
        let old_key =
            header.old_key.as_ref().and_then(|old| old.open(crypt, &self.key.succession_key()));
        (self.header, self.old_key) = (header.clone(), old_key.map(Arc::new));
    }

    /// The keys that a root may be sealed under.
    pub fn keys(&self) -> impl Iterator<Item = &Arc<VolumeKey>> {
        [&self.key].into_iter().chain(&self.old_key)
    }

    pub fn block_for(&self, store: StoreId) -> Vec<u8> {
        self.header.encode(&self.key, store)
    }
}

/// Names are stored and later shown, so they are kept to plain characters.
pub(crate) fn is_crypt_name(name: &str) -> bool {
    (1..=32).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

pub(super) fn take_crypt_name(input: &mut &[u8]) -> Option<String> {
    take_text(input, usize::MAX).filter(|name| is_crypt_name(name))
}

/// A header that is whole, and that anyone could have written.
pub(crate) struct UnverifiedHeader {
    pub claims: StoredHeader,
    pub store: StoreId,
    block: Vec<u8>,
}

impl UnverifiedHeader {
    /// The error's kind tells a foreign block, a broken header and a newer one apart.
    pub fn parse(block: &[u8; BLOCK_BYTES]) -> Result<Self> {
        let input = &mut &block[..MAX_FIELD_BYTES];
        let signature = take::<Signature>(input).filter(|it| it.magic == *MAGIC);
        let Signature { version, features, .. } = signature.ok_or_else(|| not_a_volume(block))?;
        let broken =
            || Error::damaged("both copies of the volume's header are damaged; restore a backup");
        // Every version keeps the checksum here, so that a flipped bit is not taken for a version.
        if keys::digest(&block[..CHECKSUM_AT]) != block[CHECKSUM_AT..] {
            return Err(broken());
        }
        let (version, features) = (version.get(), features.get());
        let newer = |what: String| {
            let message =
                format!("the volume has {what}, unknown to this release; upgrade FlexCrypt");
            Error::new(ErrorKind::NewerFormat, message)
        };
        if version != VERSION {
            return Err(newer(format!("format version {version}")));
        }
        if let unknown @ 1.. = features & !(FEATURE_SNAPSHOTS | FEATURE_TOKENS | FEATURE_MULTI_HOST)
        {
            return Err(newer(format!("feature flag {}", unknown.trailing_zeros())));
        }
        let store = StoreId(take_flag(input).ok_or_else(broken)?);
        Ok(Self {
            claims: StoredHeader::decode(input, features).ok_or_else(broken)?,
            store,
            block: block.to_vec(),
        })
    }

    pub fn verify(&self, key: &VolumeKey) -> Option<&StoredHeader> {
        let mac = key.header_mac(&self.block[..MAC_AT]);
        bool::from(mac.ct_eq(&self.block[MAC_AT..CHECKSUM_AT])).then_some(&self.claims)
    }
}

fn not_a_volume(block: &[u8]) -> Error {
    let message = if block.starts_with(b"LUKS\xba\xbe") {
        "this is a LUKS volume, not a FlexCrypt one; create a FlexCrypt volume and import its data"
    } else {
        "this is not a FlexCrypt volume; check the path, or make one with `flexcrypt create`"
    };
    Error::new(ErrorKind::NotAVolume, message)
}
