//! Ending the use of a volume: closing it, or erasing it.

use crate::engine::{AttachedCounter, Engine};
use crate::format::RegionRoot;
use crate::store::{closed_note, destroy_keys, wipe};
use crate::units::StoreId;
use crate::{Error, ErrorKind, Result};

pub(crate) fn close(engine: &Engine) -> Result<()> {
    let _admin = engine.lock_admin();
    let _writers = engine.ranges.lock_all();
    if engine.gate.is_closed() {
        return Ok(());
    }
    let outcome = engine.commit().and_then(|()| engine.advance_counter()).and_then(|()| {
        engine.checkpointer.run().or_else(|error| close_with_journal(engine, error))
    });
    // A step on another thread must not write after this returns.
    let _tree = engine.tree.lock();
    let log = engine.log.lock();
    let outcome = outcome.and_then(|()| {
        let view = engine.view();
        engine
            .failover
            .on_each_store(&view, |_, store| closed_note::write(store, Some(log.head())))?;
        engine.failover.sync(&view)
    });
    engine.gate.close();
    outcome
}

/// Ends a close whose checkpoint failed. The writes are safe in the journal, and the root says
/// where that ends, so that damage to the last commit is not taken for a crash.
fn close_with_journal(engine: &Engine, error: Error) -> Result<()> {
    let version = engine.log.head().version;
    let marked = engine.roots.replace(|view| {
        view.root.closed_at_version = version;
        Ok(())
    });
    match error.kind() {
        ErrorKind::NoSpace => {
            tracing::warn!("the volume is closed with writes in its journal: {error}");
            marked
        }
        ErrorKind::InvalidInput if engine.rollback.is_set_aside() => marked,
        _ => Err(error),
    }
}

pub(crate) fn erase(engine: &Engine) -> Result<()> {
    let (_admin, _writers) = (engine.lock_admin(), engine.ranges.lock_all());
    let (tree, mut log) = (engine.tree.lock(), engine.log.lock());
    if engine.gate.is_closed() {
        return engine.gate.check();
    }
    engine.gate.close();
    log.give_up();
    engine.roots.forget_keys(&tree);
    let view = engine.view();

    // Even a store that has failed gets one more try.
    let stores = || {
        StoreId::ALL.into_iter().zip(&view.stores).filter_map(|(id, it)| Some((id, it.as_ref()?)))
    };
    let outcomes: Vec<_> = stores().map(|(id, it)| (id, destroy_keys(&it.revived()))).collect();
    // Only now, since this may take minutes.
    for (id, store) in stores() {
        let data =
            view.root.regions().filter(|it| it.store == id).flat_map(RegionRoot::all_extents);
        let _ = wipe::purge(&store.revived(), data);
    }
    engine.rollback.replace(&log, None).into_iter().for_each(AttachedCounter::release);
    let address = |id: StoreId| &view.root.addresses[id.index()];
    for (id, outcome) in outcomes {
        outcome.map_err(|error| match view.root.uses(id.other()) {
            true => {
                let advice = "may still have its keys; erase it with --alone";
                Error::new(error.kind(), format!("{error}; {:?} {advice}", address(id)))
            }
            false => error,
        })?;
    }
    let mut absent = StoreId::ALL
        .into_iter()
        .filter(|&id| view.root.uses(id) && view.stores[id.index()].is_none());
    absent.next().map_or(Ok(()), |id| {
        let problem = format!(
            "this store is erased, but {:?} may still have its keys; erase it with --alone",
            address(id)
        );
        Err(Error::new(ErrorKind::Io, problem))
    })
}
