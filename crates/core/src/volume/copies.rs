//! The header and the root, which are each kept twice.
//!
//! A copy is written only while the other is durable and whole, so a power cut leaves at least one.

use std::sync::Arc;

use crate::format::envelope::{self, Sealer};
use crate::format::header::{KeyedHeader, UnverifiedHeader};
use crate::format::layout::{HEADER_BLOCKS, ROOT_BLOCKS, ROOT_MAX_BLOCKS};
use crate::format::root::Root;
use crate::keys::{Purpose, VolumeKey};
use crate::store::Store;
use crate::units::{BLOCK_BYTES, bytes_of};
use crate::view::View;
use crate::{Crypt, Host, Result};

/// Replaces both copies. What they refer to must be durable already.
pub(super) fn write_in_turn(store: &Store, places: [u64; 2], bytes: &[u8]) -> Result<()> {
    for block in places {
        store.write(block, bytes)?;
        store.sync()?;
    }
    Ok(())
}

/// The places of the header and of the root, each pair in an order that is safe to write. A store
/// that failed in the middle of a write has only one whole copy, which must go last.
pub(super) fn bad_places_first(
    store: &Store,
    header: &KeyedHeader,
    crypt: &dyn Crypt,
) -> Result<[[u64; 2]; 2]> {
    let mut block = [0; BLOCK_BYTES];
    store.read_around_damage(HEADER_BLOCKS[1], &mut block)?;
    let [_, root] = read_roots(store, header, crypt)?;
    let order = |[a, b]: [u64; 2], b_is_whole| if b_is_whole { [a, b] } else { [b, a] };
    Ok([
        order(HEADER_BLOCKS, UnverifiedHeader::parse(&block).is_ok()),
        order(ROOT_BLOCKS, root.is_some()),
    ])
}

/// Which of the two places do not hold `bytes`.
pub(super) fn differing(store: &Store, places: [u64; 2], bytes: &[u8]) -> Result<Vec<u64>> {
    let mut found = vec![0; bytes.len()];
    let mut differing = Vec::new();
    for block in places {
        if !store.read_around_damage(block, &mut found)? || found != bytes {
            differing.push(block);
        }
    }
    Ok(differing)
}

/// Brings a copy that is behind or damaged up to the other, which is `bytes`.
pub(super) fn mend(store: &Store, places: [u64; 2], bytes: &[u8]) -> Result<()> {
    for block in differing(store, places, bytes)? {
        store.write(block, bytes)?;
        store.sync()?;
    }
    Ok(())
}

pub(super) fn seal_root(host: &dyn Host, view: &View) -> Result<Vec<u8>> {
    let sealed = view.sealer().seal(host, Purpose::Root, &[&view.root.encode()])?;
    assert!(sealed.len() <= ROOT_MAX_BLOCKS * BLOCK_BYTES, "the tables of a root are bounded");
    Ok(sealed)
}

/// An authentic copy of the root.
pub(super) struct RootCopy {
    pub root: Root,
    pub sealed: Vec<u8>,
    /// The volume key that seals it, and the commits after it.
    pub key: Arc<VolumeKey>,
}

pub(super) fn read_roots(
    store: &Store,
    header: &KeyedHeader,
    crypt: &dyn Crypt,
) -> Result<[Option<RootCopy>; 2]> {
    let store_bytes = store.size_bytes()?;
    let read = |block: u64| -> Result<Option<RootCopy>> {
        if bytes_of(block + ROOT_MAX_BLOCKS as u64) > store_bytes {
            return Ok(None);
        }
        let mut bytes = vec![0; BLOCK_BYTES];
        store.read_around_damage(block, &mut bytes)?;
        if let Some(blocks @ 2..=ROOT_MAX_BLOCKS) = envelope::claimed_blocks(&bytes) {
            bytes.resize(blocks * BLOCK_BYTES, 0);
            store.read_around_damage(block + 1, &mut bytes[BLOCK_BYTES..])?;
        }
        Ok([&header.key].into_iter().chain(&header.old_key).find_map(|key| {
            let (_, body) = Sealer { key, crypt }.open(Purpose::Root, &bytes)?;
            let root = Root::decode(&body, &header.header.geometry)?;
            Some(RootCopy { root, sealed: bytes.clone(), key: Arc::clone(key) })
        }))
    };
    Ok([read(ROOT_BLOCKS[0])?, read(ROOT_BLOCKS[1])?])
}
