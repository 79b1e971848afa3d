//! A volume while it is mounted.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use flexcrypt::Result;
use parking_lot::Mutex;

use crate::session::Session;

/// What a mount shows: a filesystem, or an image.
pub(crate) trait Contents: Send + Sync {
    /// Makes every answered request durable.
    fn sync(&self) -> Result<()>;

    /// Shuts its [`Gate`](crate::gate::Gate), and saves everything. Called once.
    fn close(&self) -> Result<()>;

    /// The inodes that a program may have mapped for writing.
    fn mappable(&self) -> Vec<u64> {
        Vec::new()
    }

    fn files_in(&self, _damaged: &[Range<u64>]) -> Result<Vec<PathBuf>> {
        Ok(Vec::new())
    }

    fn mend(&self) -> Result<()> {
        Ok(())
    }
}

/// A mounted volume. Dropping it closes it, but only [`close`](Self::close) can report a failure.
pub struct Mount {
    session: Session,
    contents: Arc<dyn Contents>,
    is_closed: Mutex<bool>,
}

impl Mount {
    pub(crate) fn new(session: Session, contents: Arc<dyn Contents>) -> Self {
        Self { session, contents, is_closed: Mutex::new(false) }
    }

    /// The full path of the folder.
    pub fn folder(&self) -> &Path {
        &self.session.folder
    }

    /// Makes everything durable that has been written so far, through shared mappings too. Call it
    /// before copying the volume.
    pub fn sync(&self) -> Result<()> {
        self.write_back();
        self.contents.sync()
    }

    /// The paths, from the top folder, of up to 10,000 files that have data in `damaged`: byte
    /// ranges of the volume, as its check reports them.
    pub fn files_in(&self, damaged: &[Range<u64>]) -> Result<Vec<PathBuf>> {
        self.contents.files_in(damaged)
    }

    /// Restores each copy of the namespace from the other, where it is damaged.
    pub fn mend(&self) -> Result<()> {
        self.contents.mend()
    }

    /// Takes the mount off its folder at once. Programs that use it go on until they are done.
    pub fn unmount_lazily(&self) -> Result<()> {
        self.session.detach()
    }

    /// Waits until it is unmounted, by anyone, and no program uses it.
    pub fn wait(&self) {
        while !self.wait_timeout(Duration::from_secs(3600)) {}
    }

    /// As [`wait`](Self::wait), but gives `false` once `timeout` has passed.
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        self.session.ended.wait(timeout)
    }

    /// Unmounts if need be, and saves everything. Programs that still use the folder get errors
    /// from here on. The volume stays open.
    pub fn close(&self) -> Result<()> {
        let mut is_closed = self.is_closed.lock();
        if std::mem::replace(&mut *is_closed, true) {
            return Ok(());
        }
        self.write_back();
        let unmounted = self.unmount_lazily();
        // Unless it is in use, its threads end at once, and let go of the volume.
        self.wait_timeout(Duration::from_millis(500));
        self.contents.close().and(unmounted)
    }

    fn write_back(&self) {
        self.contents.mappable().into_iter().for_each(|ino| self.session.write_back(ino));
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::error!("{error}");
        }
    }
}
