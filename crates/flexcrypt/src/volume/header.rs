//! What a volume shows without its secret.

use std::sync::Arc;

use flexcrypt_core::{HeaderClaims, KeySlot, Locked};

use crate::store::{Intent, LockedStore};
use crate::volume::host::SystemHost;
use crate::{Integrity, Location, Result, SecretKind, Token, Volume};

/// The public facts of a volume. None is authenticated: whoever can write to the store can forge
/// them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Header {
    /// Random, fixed at create, and shared by copies.
    pub volume_id: [u8; 16],
    /// The size that clients see.
    pub size_bytes: u64,
    /// The size of a nugget.
    pub nugget_bytes: u32,
    /// The cipher that seals metadata. The one that seals data is secret.
    pub metadata_cipher: String,
    /// How data is proved authentic.
    pub integrity: Integrity,
    /// The key slots in use.
    pub slots: Vec<SlotInfo>,
}

/// One way to unlock a volume, and its Argon2id cost.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SlotInfo {
    /// The slot's place in the header.
    pub number: usize,
    /// What the slot was made from.
    pub kind: SecretKind,
    /// The memory that unlocking takes.
    pub memory_bytes: u64,
    /// Passes over that memory.
    pub passes: u32,
    /// Argon2's lanes.
    pub lanes: u32,
    /// The TPM or Tang server that gives its secret, if one does.
    pub token: Option<Token>,
}

impl Header {
    /// Reads a header. This takes no lock, so it works on a volume in use.
    pub fn read(location: impl Into<Location>) -> Result<Self> {
        let location = location.into();
        let store = LockedStore::open(&location, Intent::Peek)?;
        let host = Arc::new(SystemHost::default());
        let locked = Locked::read(store.device(), host).map_err(|error| location.blame(error))?;
        Ok(Self::of(&locked.claims()))
    }

    pub(crate) fn of(claims: &HeaderClaims) -> Self {
        Self {
            volume_id: claims.volume_id,
            size_bytes: claims.size_bytes,
            nugget_bytes: claims.nugget_bytes,
            metadata_cipher: claims.metadata_crypt.clone(),
            integrity: claims.integrity,
            slots: describe(claims.slots.clone()),
        }
    }
}

impl Volume {
    /// The key slots in use. Unlike those of a [`Header`], they are authenticated.
    pub fn key_slots(&self) -> Vec<SlotInfo> {
        describe(self.engine().map(|engine| engine.key_slots()).unwrap_or_default())
    }
}

fn describe(slots: Vec<(usize, KeySlot)>) -> Vec<SlotInfo> {
    let slots = slots.into_iter().map(|(number, slot)| SlotInfo {
        number,
        kind: slot.kind,
        memory_bytes: u64::from(slot.memory_kib) * 1024,
        passes: slot.passes,
        lanes: slot.lanes,
        token: Token::decode(slot.kind, &slot.token),
    });
    slots.collect()
}
