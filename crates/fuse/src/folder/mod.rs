//! The filesystem, served to the kernel.

mod attributes;
mod convert;
mod requests;
mod server;

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use flexcrypt::{Error, Result, Volume};
use fuser::{FileHandle, OpenAccMode, OpenFlags};
use parking_lot::Mutex;

use crate::fs::{self, Filesystem, Ino};
use crate::gate::Gate;
use crate::latch::Latch;
use crate::mount::Contents;
use crate::session::{Session, mount_point};
use crate::{Mount, MountOptions};

/// How often changes go to the volume unasked.
const TICK: Duration = Duration::from_secs(2);

struct Folder {
    filesystem: Filesystem,
    options: MountOptions,
    gate: Gate,
    /// Files that a rename has replaced. They are held until the kernel forgets them, since a
    /// program may have found one by its name and be about to open it.
    replaced: Mutex<HashSet<Ino>>,
    /// The open files that can both read and write, as a shared mapping needs, by their handles.
    mappable: Mutex<HashMap<u64, Ino>>,
    next_handle: AtomicU64,
    closing: Latch,
    /// Its thread ends by saying whether free space is free of leftovers.
    housekeeper: Mutex<Option<JoinHandle<bool>>>,
}

/// The user and the group that own the top of a new filesystem.
pub(crate) fn owner() -> (u32, u32) {
    (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw())
}

pub(crate) fn mount(options: &MountOptions, volume: Arc<Volume>, path: &Path) -> Result<Mount> {
    let (path, config) = (mount_point(path)?, options.config(volume.is_read_only()));
    let folder = Arc::new(Folder {
        filesystem: Filesystem::open(volume, owner())?,
        options: options.clone(),
        gate: Gate::default(),
        replaced: Mutex::default(),
        mappable: Mutex::default(),
        next_handle: AtomicU64::new(0),
        closing: Latch::default(),
        housekeeper: Mutex::default(),
    });
    // On a full host, mount anyway.
    let had_crashed = folder.filesystem.mark_in_use().unwrap_or(true);
    let session = Session::start(server::Server(folder.clone()), path, &config)?;
    let (mount, kept) = (Mount::new(session, folder.clone()), folder.clone());
    let thread = std::thread::Builder::new().name("fuse-tick".into());
    let thread = thread.spawn(move || kept.keep_house(had_crashed));
    *folder.housekeeper.lock() = Some(thread.map_err(|error| Error::io("start a thread", error))?);
    Ok(mount)
}

impl Folder {
    fn open(&self, ino: Ino, flags: OpenFlags) -> fs::Result<FileHandle> {
        self.filesystem.hold(ino)?;
        let handle = self.next_handle.fetch_add(1, Ordering::Relaxed);
        if flags.acc_mode() == OpenAccMode::O_RDWR {
            self.mappable.lock().insert(handle, ino);
        }
        Ok(FileHandle(handle))
    }

    fn release(&self, ino: Ino, handle: FileHandle) {
        self.mappable.lock().remove(&handle.0);
        self.filesystem.release(ino);
    }

    /// Finishes what was cut short last time, and ticks until the mount closes.
    fn keep_house(&self, had_crashed: bool) -> bool {
        // A full host fails every tick in the same way, which is worth one line.
        let last_complaint = Mutex::new(None);
        let report = |outcome: fs::Result<()>| {
            let complaint = outcome.err().map(|fault| Error::from(fault).to_string());
            if std::mem::replace(&mut *last_complaint.lock(), complaint.clone()) != complaint {
                complaint.inspect(|complaint| tracing::warn!("{complaint}"));
            }
        };
        let last_tick = Mutex::new(Instant::now());
        let go_on = || {
            if last_tick.lock().elapsed() >= TICK {
                report(self.filesystem.tick());
                *last_tick.lock() = Instant::now();
            }
            !self.closing.is_set()
        };
        report(self.filesystem.resume_conversions(&go_on));
        let mut is_tidy = !had_crashed;
        if had_crashed {
            report(self.filesystem.trim_leftovers(&go_on).map(|is_done| is_tidy = is_done));
        }
        while !self.closing.wait(TICK) {
            report(self.filesystem.tick());
        }
        is_tidy
    }
}

impl Contents for Folder {
    fn sync(&self) -> Result<()> {
        Ok(self.filesystem.sync()?)
    }

    fn close(&self) -> Result<()> {
        self.closing.set();
        self.filesystem.stop_converting();
        self.gate.shut();
        // A panic there has been printed, and has stopped the filesystem if it had to.
        if let Some(Ok(true)) = self.housekeeper.lock().take().map(JoinHandle::join) {
            // If the mark stays, the next mount only looks for leftovers in vain.
            let _ = self.filesystem.unmark_in_use();
        }
        Ok(self.filesystem.close()?)
    }

    fn mappable(&self) -> Vec<u64> {
        let inodes: HashSet<_> = self.mappable.lock().values().map(|ino| ino.0).collect();
        inodes.into_iter().collect()
    }

    fn files_in(&self, damaged: &[Range<u64>]) -> Result<Vec<PathBuf>> {
        Ok(self.filesystem.files_in(damaged)?)
    }

    fn mend(&self) -> Result<()> {
        self.filesystem.mend_namespace()?;
        self.sync()
    }
}
