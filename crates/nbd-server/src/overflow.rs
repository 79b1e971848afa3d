//! Room for one largest write beyond the shared memory, which clients take in turn.
//!
//! Without it, large writes that arrive together could each hold a part of the memory, and none would
//! fit. They would all have to be applied in pieces, before their data is known to arrive whole.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, timeout_at};

/// A holder that has received no piece for this long is not waited for.
const STALL_TIME: Duration = Duration::from_millis(750);

pub(crate) struct Overflow {
    turn: Arc<tokio::sync::Mutex<()>>,
    last_progress: Mutex<Instant>,
}

impl Default for Overflow {
    fn default() -> Self {
        Self { turn: Arc::default(), last_progress: Instant::now().into() }
    }
}

impl Overflow {
    /// Waits for the room, and gives nothing if its holder stalls.
    pub async fn take(&self) -> Option<OwnedMutexGuard<()>> {
        let mut turn = std::pin::pin!(self.turn.clone().lock_owned());
        loop {
            let seen = *self.last_progress.lock();
            if let Ok(turn) = timeout_at(seen + STALL_TIME, &mut turn).await {
                self.note_progress();
                return Some(turn);
            }
            if seen == *self.last_progress.lock() {
                return None;
            }
        }
    }

    /// For the holder.
    pub fn note_progress(&self) {
        *self.last_progress.lock() = Instant::now();
    }
}
