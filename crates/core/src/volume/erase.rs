//! Destroying what a store holds: its keys, and its log.

use std::sync::Arc;

use super::{Stop, Volume};
use crate::format::layout::{Geometry, HEADER_BLOCKS, ROOT_BLOCKS, ROOT_MAX_BLOCKS};
use crate::keys::RegionKey;
use crate::store::Store;
use crate::units::{BLOCK_BYTES, StoreId};
use crate::{Error, ErrorKind, Result};

impl Volume {
    /// Overwrites every copy of every key, in both stores, and frees the counter. The data is gone
    /// for good, and this handle reads and writes no more.
    ///
    /// # Errors
    /// If the volume is read-only, or a store is out of reach or fails. What could be destroyed is.
    pub fn erase(&self) -> Result<()> {
        let (_admin, _writers) = (self.admin.lock(), self.ranges.lock_all());
        let (_steady, mut log) = (self.checkpoint.lock(), self.log.lock());
        let mut state = self.state.lock();
        if matches!(state.stop, Some(Stop::OpenedReadOnly | Stop::Closed)) {
            return state.check_writable();
        }
        state.stop = Some(Stop::Closed);
        log.durable = state.published;
        let view = Arc::clone(&state.view);
        // Reads end too, and the keys leave memory with the last of them.
        self.size_bytes.store(0, std::sync::atomic::Ordering::Relaxed);
        for region in Arc::make_mut(&mut state.view).root.regions.iter_mut().flatten() {
            (region.key, region.old_key) = (Arc::new(RegionKey::from_bytes(&[0; 32])), None);
        }
        drop(state);

        // Even a store that has failed gets one more try.
        let outcomes: Vec<_> =
            view.stores.iter().flatten().map(|store| destroy_keys(&store.revived())).collect();
        super::freshness::release(log.anchor.take());
        outcomes.into_iter().collect::<Result<()>>()?;
        let mut absent = StoreId::ALL
            .into_iter()
            .filter(|&id| view.root.uses(id) && view.stores[id.index()].is_none());
        absent.next().map_or(Ok(()), |id| {
            let address = &view.root.addresses[id.index()];
            let problem = format!(
                "this store is erased, but {address:?} may still have its keys; erase it with --alone"
            );
            Err(Error::new(ErrorKind::Io, problem))
        })
    }
}

/// The roots go first: they alone hold the keys of the data.
pub(super) fn destroy_keys(store: &Store) -> Result<()> {
    ROOT_BLOCKS.into_iter().try_for_each(|block| wipe(store, block, ROOT_MAX_BLOCKS as u64))?;
    store.sync()?;
    HEADER_BLOCKS.into_iter().try_for_each(|block| wipe(store, block, 1))?;
    store.sync()
}

/// Leaves no commit in a store.
pub(super) fn wipe_log(store: &Store, geometry: &Geometry) -> Result<()> {
    let start = geometry.log_start(0);
    wipe(store, start, geometry.fixed_blocks() - start)
}

fn wipe(store: &Store, block: u64, blocks: u64) -> Result<()> {
    match store.write(block, &vec![0; blocks as usize * BLOCK_BYTES]) {
        // A sparse copy has holes here, which a full host cannot fill and which need no wiping.
        Err(error) if error.kind() == ErrorKind::NoSpace => {
            let (zeros, mut found) = ([0; BLOCK_BYTES], [0; BLOCK_BYTES]);
            (block..block + blocks)
                .filter(|&block| store.read(block, &mut found).is_err() || found != zeros)
                .try_for_each(|block| store.write(block, &zeros))
        }
        outcome => outcome,
    }
}
