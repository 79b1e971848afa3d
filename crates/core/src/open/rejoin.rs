//! Taking back a store while the volume is open. As in `pairing`, what must not happen is to refill
//! a store that holds writes which the volume lacks.

use std::sync::Arc;

use super::arbitrate::Candidate;
use super::pairing::trusts;
use crate::engine::Engine;
use crate::ops::refill;
use crate::store::{RootBytes, RootCopy, Store, read_headers};
use crate::{BlockDevice, Error, ErrorKind, Result};

pub(crate) fn rejoin(engine: &Engine, device: Arc<dyn BlockDevice>) -> Result<()> {
    engine.roots.record_staleness()?;
    let (view, header) = (engine.view(), engine.roots.header());
    let Some(number) = view.store_down() else { return Ok(()) };
    let store = Arc::new(Store::new(device));
    store.sync()?;
    let is_ours = (read_headers(&store)?.whole.iter())
        .all(|copy| copy.claims.volume_id == engine.volume_id && copy.store == number);
    let places = RootBytes::read_both(&store)?;
    let roots: Vec<_> =
        places.iter().filter_map(|it| it.open(&header, &*view.metadata_crypt)).collect();
    RootBytes::require_readable(places)?;
    let is_behind = |copy: RootCopy| {
        let is_partner =
            copy.root.pairing == view.root.pairing && trusts(&copy.root, number.other());
        let keys = (&*engine.host, &view.metadata_crypt);
        is_partner
            && !Candidate::new(copy, &header, (number, &store), keys).has_forked_from(&view.root)
    };
    if !is_ours || roots.is_empty() || !roots.into_iter().all(is_behind) {
        return Err(Error::new(
            ErrorKind::WouldOverwrite,
            "it was used by itself, missed a rekey or holds another volume, so it is left as it is; \
             to overwrite it, remove it with `flexcrypt mirror drop`, and add it with --force",
        ));
    }
    refill::refill_stale(engine, Some(store))
}
