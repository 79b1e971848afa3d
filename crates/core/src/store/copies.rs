//! The header and the root, which are each kept twice.
//!
//! A copy is written only while the other is durable and whole, so a power cut leaves at least one.

use std::cmp::Reverse;
use std::sync::Arc;

use super::torn::{is_torn_header, is_torn_root};
use super::{Store, View};
use crate::crypto::{Purpose, VolumeKey};
use crate::format::{
    HEADER_BLOCKS, KeyedHeader, ROOT_BLOCKS, ROOT_MAX_BLOCKS, Root, Sealer, UnverifiedHeader,
    envelope,
};
use crate::units::{BLOCK_BYTES, StoreBlock, StoreId, bytes_of};
use crate::{Crypt, Error, ErrorKind, Host, Result};

/// Replaces both copies. What they refer to must be durable already.
pub(crate) fn write_in_turn(store: &Store, places: [StoreBlock; 2], bytes: &[u8]) -> Result<()> {
    for block in places {
        store.write(block, bytes)?;
        store.sync()?;
    }
    Ok(())
}

/// The places of the header and of the root, each pair in an order that is safe to write. A store
/// that failed in the middle of a write has only one whole copy, which must go last.
pub(crate) fn bad_places_first(
    store: &Store,
    header: &KeyedHeader,
    crypt: &dyn Crypt,
) -> Result<[[StoreBlock; 2]; 2]> {
    let mut block = [0; BLOCK_BYTES];
    store.read_around_errors(HEADER_BLOCKS[1], &mut block)?;
    let root = RootBytes::read(store, ROOT_BLOCKS[1])?.open(header, crypt);
    let order = |[a, b]: [StoreBlock; 2], b_is_whole| if b_is_whole { [a, b] } else { [b, a] };
    Ok([
        order(HEADER_BLOCKS, UnverifiedHeader::parse(&block).is_ok()),
        order(ROOT_BLOCKS, root.is_some()),
    ])
}

/// Brings a copy that is behind or damaged up to the other, which is `bytes`.
pub(crate) fn mend(store: &Store, places: [StoreBlock; 2], bytes: &[u8]) -> Result<()> {
    let mut found = vec![0; bytes.len()];
    for block in places {
        if !store.read_around_errors(block, &mut found)?.is_empty() || found != bytes {
            store.write(block, bytes)?;
            store.sync()?;
        }
    }
    Ok(())
}

/// Copies that are bad in a way that no crash leaves them.
#[derive(Default)]
pub(crate) struct BadCopies {
    pub all: u64,
    pub unreadable: u64,
}

/// Counts the bad copies in a store of a volume whose newest header and root are these.
pub(crate) fn count_bad(
    (id, store): (StoreId, &Store),
    keyed: &KeyedHeader,
    root: &Root,
    crypt: &dyn Crypt,
) -> Result<BadCopies> {
    let (mut bad, header, whole) = (BadCopies::default(), &keyed.header, keyed.block_for(id));
    let mut blocks = [[0; BLOCK_BYTES]; 2];
    let mut unreadable = [false; 2];
    for at in 0..2 {
        unreadable[at] = !store.read_around_errors(HEADER_BLOCKS[at], &mut blocks[at])?.is_empty();
    }
    let parsed = blocks.each_ref().map(|block| UnverifiedHeader::parse(block).ok());
    // Headers are written before the root that names them. Until then, either may be found.
    let is_unnamed = root.header != header.stamp;
    // A change of keys that got no further than this store, which the volume was not opened through.
    let is_next = |copy: &UnverifiedHeader| {
        copy.claims.based_on == root.header && copy.claims.stamp != header.stamp && !is_unnamed
    };
    let is_expected = |at: usize| {
        blocks[at][..] == whole
            || parsed[at].as_ref().is_some_and(|copy| {
                let is_before = is_unnamed && copy.claims.stamp.version + 1 == header.stamp.version;
                let is_after = is_next(copy) && blocks[at] == blocks[0];
                let is_authentic = keyed.keys().any(|key| copy.verify(key).is_some());
                copy.store == id && ((is_before && is_authentic) || is_after)
            })
    };
    for at in (0..2).filter(|&at| !is_expected(at)) {
        // The first copy is written first, so a torn second one lies beside a header that is new.
        let is_torn = parsed[at].is_none()
            && (at == 0 || is_unnamed || parsed[0].as_ref().is_some_and(is_next))
            && parsed[1 - at].as_ref().is_some_and(|other| {
                is_expected(1 - at) && is_torn_header(&blocks[at], &blocks[1 - at], &other.claims)
            });
        bad.all += u64::from(!is_torn);
        bad.unreadable += u64::from(unreadable[at]);
    }

    let places = RootBytes::read_both(store)?;
    let opened = places.each_ref().map(|place| place.open(keyed, crypt));
    for at in 0..2 {
        let is_good = match (&opened[at], &opened[1 - at]) {
            (Some(copy), _) => copy.root.stamp.version + 1 >= root.stamp.version,
            (None, Some(other)) => is_torn_root(&places[at].bytes, &other.sealed),
            (None, None) => false,
        };
        bad.all += u64::from(!is_good);
        bad.unreadable += u64::from(!is_good && places[at].error.is_some());
    }
    Ok(bad)
}

pub(crate) fn seal_root(host: &dyn Host, view: &View) -> Result<Vec<u8>> {
    let sealed = view.sealer().seal(host, Purpose::Root, &[&view.root.encode()])?;
    assert!(sealed.len() <= ROOT_MAX_BLOCKS * BLOCK_BYTES, "the tables of a root are bounded");
    Ok(sealed)
}

/// An authentic copy of the root.
#[derive(Clone)]
pub(crate) struct RootCopy {
    pub root: Root,
    pub sealed: Vec<u8>,
    /// The volume key that seals it, and the commits after it.
    pub key: Arc<VolumeKey>,
}

/// What one of the root's places holds.
pub(crate) struct RootBytes {
    bytes: Vec<u8>,
    /// Why some of it could not be read.
    error: Option<Error>,
}

impl RootBytes {
    pub fn read_both(store: &Store) -> Result<[Self; 2]> {
        Ok([Self::read(store, ROOT_BLOCKS[0])?, Self::read(store, ROOT_BLOCKS[1])?])
    }

    fn read(store: &Store, block: StoreBlock) -> Result<Self> {
        let mut bytes = vec![0; BLOCK_BYTES];
        let mut errors = store.read_around_errors(block, &mut bytes)?;
        if let Some(blocks @ 2..=ROOT_MAX_BLOCKS) = envelope::claimed_blocks(&bytes) {
            bytes.resize(blocks * BLOCK_BYTES, 0);
            errors = store.read_around_errors(block + 1, &mut bytes[BLOCK_BYTES..])?;
        }
        Ok(Self { bytes, error: errors.pop().map(|(_, error)| error) })
    }

    pub fn open(&self, header: &KeyedHeader, crypt: &dyn Crypt) -> Option<RootCopy> {
        header.keys().find_map(|key| {
            let (_, body) = Sealer { key, crypt }.open(Purpose::Root, &self.bytes)?;
            let root = Root::decode(&body, &header.header.geometry)?;
            Some(RootCopy { root, sealed: self.bytes.clone(), key: Arc::clone(key) })
        })
    }

    /// Fails if either place could not be read, so that nothing may be concluded from the two.
    pub fn require_readable(places: [Self; 2]) -> Result<()> {
        places.into_iter().find_map(|place| place.error).map_or(Ok(()), Err)
    }
}

/// What the two places of a store's header hold.
pub(crate) struct Headers {
    /// The whole copies, newest first. There is at least one.
    pub whole: Vec<UnverifiedHeader>,
    pub newest_place: StoreBlock,
    pub unreadable: Option<Error>,
}

pub(crate) fn read_headers(store: &Store) -> Result<Headers> {
    let store_bytes = store.size_bytes()?;
    let (mut headers, mut errors, mut unreadable) = (Vec::new(), Vec::new(), None);
    for place in HEADER_BLOCKS {
        let mut block = [0; BLOCK_BYTES];
        if (place + 1).offset_bytes() <= store_bytes {
            let failed = store.read_around_errors(place, &mut block)?.pop();
            unreadable = unreadable.or(failed.map(|(_, error)| error));
        } else if place == StoreBlock(0) && store_bytes > 0 {
            store.read(place, &mut block[..store_bytes as usize])?;
        }
        match UnverifiedHeader::parse(&block) {
            Ok(header) => headers.push((place, header)),
            // Half an upgrade: mending from the older copy would undo it.
            Err(error) if error.kind() == ErrorKind::NewerFormat => return Err(error),
            Err(error) if error.is_damage() && store_bytes < bytes_of(1) => {
                return Err(gutted(store_bytes));
            }
            Err(error) => errors.push(error),
        }
    }
    if headers.is_empty() {
        let most_telling = errors.iter().position(Error::is_damage).unwrap_or(0);
        return Err(unreadable.unwrap_or_else(|| errors.swap_remove(most_telling)));
    }
    headers.sort_by_key(|(_, header)| Reverse(header.claims.stamp.version));
    let newest_place = headers[0].0;
    let whole = headers.into_iter().map(|(_, header)| header).collect();
    Ok(Headers { whole, newest_place, unreadable })
}

pub(crate) fn gutted(store_bytes: u64) -> Error {
    Error::damaged(format!(
        "the store is truncated to {store_bytes} bytes, which hold none of the volume's data; copy \
         it again, or restore a backup"
    ))
}
