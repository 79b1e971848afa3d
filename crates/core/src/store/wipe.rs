//! Destroying what a store holds: its keys, and its log.

use std::ops::Range;

use super::Store;
use crate::format::{Geometry, HEADER_BLOCKS, LOG_START_BLOCK, ROOT_BLOCKS, ROOT_MAX_BLOCKS};
use crate::units::{BLOCK_BYTES, StoreBlock};
use crate::{ErrorKind, Result};

/// The roots go first: they alone hold the keys of the data.
pub(crate) fn destroy_keys(store: &Store) -> Result<()> {
    ROOT_BLOCKS.into_iter().try_for_each(|block| wipe(store, block, ROOT_MAX_BLOCKS as u64))?;
    store.sync()?;
    HEADER_BLOCKS.into_iter().try_for_each(|block| wipe(store, block, 1))?;
    store.sync()
}

/// After that: has a device that can purge its older copies of the keys, and then `data`.
pub(crate) fn purge(
    store: &Store,
    data: impl IntoIterator<Item = Range<StoreBlock>>,
) -> Result<()> {
    if store.discard_securely(StoreBlock(0)..LOG_START_BLOCK) {
        // What a discarded block reads as is up to the device.
        destroy_keys(store)?;
        data.into_iter().for_each(|extent| _ = store.discard_securely(extent));
    }
    Ok(())
}

/// Leaves no commit in a store.
pub(crate) fn wipe_log(store: &Store, geometry: &Geometry) -> Result<()> {
    wipe(store, LOG_START_BLOCK, geometry.fixed_blocks().end - LOG_START_BLOCK)
}

fn wipe(store: &Store, block: StoreBlock, blocks: u64) -> Result<()> {
    match store.write(block, &vec![0; blocks as usize * BLOCK_BYTES]) {
        // A sparse copy has holes here, which a full host cannot fill and which need no wiping.
        Err(error) if error.kind() == ErrorKind::NoSpace => {
            let (zeros, mut found) = ([0; BLOCK_BYTES], [0; BLOCK_BYTES]);
            ((0..blocks).map(|at| block + at))
                .filter(|&block| store.read(block, &mut found).is_err() || found != zeros)
                .try_for_each(|block| store.write(block, &zeros))
        }
        outcome => outcome,
    }
}

/// Leaves nothing in a store that says it is a volume. It is not left blank either, or a program
/// that still names it would create an empty volume there, and serve that.
pub(crate) fn retire(
    store: &Store,
    data: impl IntoIterator<Item = Range<StoreBlock>>,
) -> Result<()> {
    destroy_keys(store)?;
    purge(store, data)?;
    let mut note = b"This store was dropped from a FlexCrypt volume.\n".to_vec();
    note.resize(BLOCK_BYTES, 0);
    store.write(ROOT_BLOCKS[0], &note)?;
    store.discard(LOG_START_BLOCK..store.end()?.max(LOG_START_BLOCK));
    Ok(())
}
