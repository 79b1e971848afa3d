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

/// Makes the tmpfs on `root` this process's root, in mounts of its own, so that it needs nothing of
/// the initramfs and holds nothing of the system that follows. It must have no second thread yet.
#[allow(unsafe_code, reason = "rustix has no safe unshare")]
pub fn move_into(root: &std::path::Path) -> std::io::Result<()> {
    use rustix::mount::{MountPropagationFlags, mount_bind, mount_change, mount_move};
    use rustix::thread::{UnshareFlags, unshare_unsafe};

    // SAFETY: only unsharing the table of descriptors can break another thread.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    std::env::set_current_dir(root)?;
    for name in ["dev", "proc", "sys", "run"] {
        std::fs::create_dir_all(name)?;
        mount_bind(format!("/{name}"), name)?;
    }
    // Otherwise it would be cut loose when the initramfs is emptied.
    mount_move(".", "/")?;
    std::os::unix::fs::chroot(".")?;
    Ok(())
}
