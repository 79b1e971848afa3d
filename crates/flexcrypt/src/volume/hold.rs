//! Holding a volume's writes for the last pass of a copy.
//!
//! The hold belongs to a thread of its own, which lets go on time whatever the copy is waiting for.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use flexcrypt_core::Volume as Engine;

use crate::{Error, Result};

/// Runs `work` with writes held, and gives its outcome only if they were held throughout. The hold
/// ends after `limit`, or once `work` has not called its argument for `stall_limit`.
pub(crate) fn while_held<T>(
    engine: &Engine,
    (limit, stall_limit): (Duration, Duration),
    work: impl FnOnce(&mut dyn FnMut()) -> Result<T>,
) -> Result<Option<T>> {
    thread::scope(|scope| {
        let (held, has_hold) = mpsc::channel();
        let (beat, beats) = mpsc::sync_channel(1);
        let keep = move || {
            let _hold = engine.hold_writes()?;
            let (since, _) = (Instant::now(), held.send(()));
            while let Some(left) = limit.checked_sub(since.elapsed()) {
                if let Err(end) = beats.recv_timeout(left.min(stall_limit)) {
                    return Ok(end == mpsc::RecvTimeoutError::Disconnected);
                }
            }
            Ok::<_, Error>(false)
        };
        let keeper = thread::Builder::new().name("flexcrypt-hold".into());
        let keeper = keeper.spawn_scoped(scope, keep);
        let keeper = keeper.map_err(|error| Error::io("start a thread", error))?;
        let outcome =
            has_hold.recv().ok().map(|()| work(&mut || _ = beat.try_send(()))).transpose()?;
        drop(beat);
        let has_lasted = keeper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        Ok(outcome.filter(|_| has_lasted))
    })
}
