//! Waiting for a descriptor in a tokio task.

use std::io;
use std::os::fd::OwnedFd;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Registers `descriptor` with this thread's runtime.
#[allow(unsafe_code)]
pub fn watch_readiness(descriptor: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: it is owned, so it stays open for as long as it is registered. No caller replaces it.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, interest) }?)
}
