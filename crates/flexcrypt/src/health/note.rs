//! The block in which each store keeps the volume's health. `docs/reference/format.md` has its layout.
//!
//! It is not authenticated, so that monitoring needs no secret, and nothing but reports depends on
//! it. A reader changes no byte of a store, so what it learns goes to an extended attribute.

use blake2::{Blake2s256, Digest};
use flexcrypt_core::Volume as Engine;

use super::{Health, LastCheck, StoreHealth};
use crate::store::LockedStore;

const MAGIC: &[u8; 16] = b"FlexCrypt health";
const ATTRIBUTE: &str = "user.flexcrypt.health";
const NUMBERS: usize = 15;
const BYTES: usize = 32 + 8 * NUMBERS + 32;
/// Counts stay under this, so that adding to them cannot overflow.
const MAX_NUMBER: u64 = 1 << 62;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct HealthNote {
    /// Of several notes, the highest counts.
    pub(super) serial: u64,
    pub(super) is_damaged: bool,
    pub(super) last_check: Option<LastCheck>,
    pub(super) stores: [Option<StoreHealth>; 2],
}

impl HealthNote {
    /// The newest that the stores have. One that will not read is passed over.
    pub fn read(stores: &[LockedStore], volume_id: &[u8; 16]) -> Self {
        let notes = stores.iter().flat_map(|store| {
            let (mut block, mut attribute) = ([0; 4096], [0; 4096]);
            let _ = store.device().read_at(Engine::HEALTH_NOTE_OFFSET, &mut block);
            store.as_file().map(|file| file.read_attribute(ATTRIBUTE, &mut attribute));
            [block, attribute].map(|bytes| Self::decode(&bytes[..BYTES], volume_id))
        });
        notes.flatten().max_by_key(|note| note.serial).unwrap_or_default()
    }

    pub fn write_as_reader(&self, stores: &[LockedStore], volume_id: &[u8; 16]) {
        for file in stores.iter().filter_map(LockedStore::as_file) {
            let _ = file.write_attribute(ATTRIBUTE, &self.encode(volume_id)[..BYTES]);
        }
    }

    pub fn health(&self) -> Health {
        let mut stores: Vec<_> = self.stores.iter().flatten().cloned().collect();
        stores.resize(stores.len().max(1), StoreHealth::default());
        Health { is_damaged: self.is_damaged, failure: None, last_check: self.last_check, stores }
    }

    pub(super) fn has_news(&self) -> bool {
        let is_blank = |store: &StoreHealth| {
            *store == StoreHealth { region: store.region, ..StoreHealth::default() }
        };
        self.is_damaged || self.last_check.is_some() || !self.stores.iter().flatten().all(is_blank)
    }

    pub fn encode(&self, volume_id: &[u8; 16]) -> [u8; 4096] {
        let check =
            self.last_check.map_or([0; 3], |it| [it.unix_seconds, it.damaged_bytes, it.bad_copies]);
        let stores = self.stores.each_ref().map(|store| {
            store.as_ref().map_or([0; 5], |it| {
                let flags = [true, it.region == 1, it.is_missing, it.is_filling, it.has_new_faults];
                let flags = (0..).zip(flags).map(|(bit, is_set)| u64::from(is_set) << bit).sum();
                [
                    flags,
                    it.read_errors,
                    it.write_errors,
                    it.failed_authentications,
                    it.healed_blocks,
                ]
            })
        });
        let numbers =
            [&[self.serial, self.is_damaged.into()], &check[..], stores.as_flattened()].concat();
        let mut bytes = [*MAGIC, *volume_id].concat();
        bytes.extend(numbers.into_iter().flat_map(u64::to_le_bytes));
        bytes.extend(Blake2s256::digest(&bytes));
        std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
    }

    fn decode(bytes: &[u8], volume_id: &[u8; 16]) -> Option<Self> {
        let (body, hash) = bytes.split_last_chunk::<32>()?;
        let numbers = body.strip_prefix(MAGIC)?.strip_prefix(volume_id)?.as_chunks().0;
        (Blake2s256::digest(body)[..] == *hash).then_some(())?;
        let numbers: [u64; NUMBERS] =
            std::array::from_fn(|at| u64::from_le_bytes(numbers[at]).min(MAX_NUMBER));
        let [serial, is_damaged, unix_seconds, damaged_bytes, bad_copies, stores @ ..] = numbers;
        let store =
            |[flags, read_errors, write_errors, failed_authentications, healed_blocks]: [u64;
                 5]| {
                let [is_there, region, is_missing, is_filling, has_new_faults] =
                    [0, 1, 2, 3, 4].map(|bit| flags >> bit & 1 == 1);
                let (address, region) = (None, region.into());
                is_there.then_some(StoreHealth {
                    address,
                    region,
                    is_missing,
                    is_filling,
                    has_new_faults,
                    read_errors,
                    write_errors,
                    failed_authentications,
                    healed_blocks,
                })
            };
        Some(Self {
            serial,
            is_damaged: is_damaged != 0,
            last_check: (unix_seconds > 0).then_some(LastCheck {
                unix_seconds,
                damaged_bytes,
                bad_copies,
            }),
            stores: [0, 1].map(|number| store(stores.as_chunks().0[number])),
        })
    }
}
