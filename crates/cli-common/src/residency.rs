//! What a process that stands in for a disk asks of the kernel's memory management.
//!
//! Both requests need privilege, and the server works without them.

use std::io;

use memmap2::MmapOptions;
use rustix::mm::{MlockAllFlags, mlockall, munlockall};
use rustix::process::{self, Resource, Rlimit};

/// Keeps every page, and so every key, out of swap. A fork's child has to ask again.
pub fn lock_memory() -> io::Result<()> {
    let maximum = process::getrlimit(Resource::Memlock).maximum;
    process::setrlimit(Resource::Memlock, Rlimit { current: maximum, maximum })?;
    // Locking on first use, because most of each thread's stack is never touched.
    mlockall(MlockAllFlags::CURRENT | MlockAllFlags::FUTURE | MlockAllFlags::ONFAULT)?;
    // Under a limit that binds, some later allocation would fail, which is worse than swapping.
    // Whether it binds depends on capabilities and namespaces, so the kernel is asked.
    // One beyond the address space, which 32 bits make possible, never does.
    if let Some(beyond) = maximum.and_then(|limit| usize::try_from(limit).ok()?.checked_add(1))
        && let Err(error) = MmapOptions::new().len(beyond).no_reserve_swap().map_anon()
    {
        munlockall()?;
        return Err(error);
    }
    Ok(())
}

/// Keeps the server's allocations and writes from waiting for write-back, which may be waiting for
/// the server. It covers this thread, and the threads and processes that it starts later.
pub fn set_io_flusher(on: bool) -> io::Result<()> {
    Ok(process::configure_io_flusher_behavior(on)?)
}
