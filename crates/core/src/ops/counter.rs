//! Attaching and detaching a trusted counter.

use std::sync::Arc;

use crate::engine::{AttachedCounter, Engine};
use crate::{CounterLink, Error, ErrorKind, Result};

pub(crate) fn attach(engine: &Engine, link: CounterLink, force: bool) -> Result<()> {
    if link.address.len() > CounterLink::MAX_ADDRESS_BYTES
        || link.credential.len() > CounterLink::MAX_CREDENTIAL_BYTES
    {
        return Err(Error::invalid("the counter's address is too long; use a shorter path"));
    }
    let _admin = engine.lock_admin();
    engine.gate.check()?;
    let counter = AttachedCounter::connect(&*engine.host, &link, engine.volume_id)?;
    engine.rollback.require_free(&counter, &link.address, force)?;

    // No flush is answered while it is uncertain which of the two counters a crash would leave.
    let writers = engine.ranges.lock_all();
    if !force {
        engine.commit()?;
    }
    // A new commit, since a copy that forks from the last one must not pass as fresh. If only a
    // checkpoint could make room for it, the one after the change has to do.
    match engine.commit_anyway() {
        Err(error) if error.kind() == ErrorKind::InvalidInput && engine.rollback.is_set_aside() => {
        }
        outcome => outcome?,
    }
    let old = hand_over(engine, link, counter, force)?;
    drop(writers);
    engine.commit_anyway()?;
    engine.advance_counter()?;
    // If the two are one counter, it has moved on, and this finds nothing to blank.
    old.into_iter().for_each(AttachedCounter::release);
    Ok(())
}

pub(crate) fn detach(engine: &Engine) -> Result<()> {
    let _admin = engine.lock_admin();
    if engine.view().root.counter.is_some() {
        engine.roots.replace(|view| {
            view.root.counter = None;
            Ok(())
        })?;
        let old = engine.rollback.replace(&engine.log.lock(), None);
        old.into_iter().for_each(AttachedCounter::release);
    }
    Ok(())
}

/// One root takes the volume from the old counter to the new, and both vouch for it just then. It
/// gives the old one.
fn hand_over(
    engine: &Engine,
    link: CounterLink,
    new: AttachedCounter,
    force: bool,
) -> Result<Option<AttachedCounter>> {
    let mut replaced = None;
    // No checkpoint can forget a commit from the moment when the new counter may name it.
    let outcome = engine.roots.replace(|view| {
        replaced =
            Some(engine.rollback.hand_over(&engine.log.lock(), new, (&link.address, force))?);
        view.root.counter = Some(Arc::new(link));
        Ok(())
    });
    if outcome.is_err()
        && let Some(old) = replaced.take()
    {
        engine.rollback.replace(&engine.log.lock(), old);
    }
    outcome.map(|()| replaced.flatten())
}
