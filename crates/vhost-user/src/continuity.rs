//! Noticing a guest that another server was serving.
//!
//! QEMU can reconnect to a new server without the guest's knowing. The old one may have died with
//! writes that it had answered and not flushed, and the guest would silently read older bytes in
//! their place. So a queue may only start unused, or where this server left it. Otherwise every
//! request fails, until the guest resets the device.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// What this server has seen of the queues, over all its clients.
#[derive(Default)]
pub(crate) struct Continuity {
    /// By queue: how many requests had been answered when it stopped.
    stopped_at: HashMap<usize, u16>,
    is_broken: Arc<AtomicBool>,
}

impl Continuity {
    /// Whether requests must fail, from now on.
    pub fn is_broken(&self) -> Arc<AtomicBool> {
        self.is_broken.clone()
    }

    /// A queue starts, with `answered` requests behind it unless it is unused.
    pub fn start(&mut self, queue: usize, answered: Option<u16>, is_first: bool) {
        let stopped_at = self.stopped_at.remove(&queue);
        if answered.is_none() && is_first {
            self.is_broken.store(false, Relaxed);
        } else if answered.is_some()
            && answered != stopped_at
            && !self.is_broken.swap(true, Relaxed)
        {
            tracing::error!(
                "the guest was using another server, and its last writes may be lost; its \
                 requests will fail until it is restarted"
            );
        }
    }

    pub fn stop(&mut self, queue: usize, answered: u16) {
        if !self.is_broken.load(Relaxed) {
            self.stopped_at.insert(queue, answered);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_reset_gives_a_guest_of_another_server_its_disk_back() {
        let mut continuity = Continuity::default();
        // Each run has an unused queue first, and one that has answered so many requests.
        let mut runs = |answered: Option<u16>, stops_at| {
            continuity.start(0, None, true);
            continuity.start(1, answered, false);
            let is_served = !continuity.is_broken().load(Relaxed);
            continuity.stop(1, stops_at);
            is_served
        };
        assert!(!runs(Some(5), 7), "it comes from elsewhere");
        assert!(!runs(Some(7), 9), "a pause changes nothing");
        assert!(runs(None, 3), "it was reset");
        assert!(runs(Some(3), 0), "it was paused");
        assert!(runs(Some(0), 4), "the count has wrapped");
        assert!(!runs(Some(6), 6), "it was elsewhere meanwhile");
    }
}
