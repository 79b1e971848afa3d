//! Snapshots: earlier states of a volume's data, which it keeps in its own store.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use flexcrypt_core::{Image, OpenSnapshot, Volume as Engine};

use super::{FixedImage, require_open};
use crate::{Error, Extent, Result, SnapshotInfo, Volume};

impl Volume {
    /// Whether an overwrite may need space, for what a snapshot keeps.
    #[doc(hidden)]
    pub fn keeps_snapshots(&self) -> bool {
        self.engine().is_ok_and(|engine| engine.keeps_snapshots())
    }

    /// Takes a durable snapshot of every write that has returned. The name is 1 to 255 bytes with no
    /// control character, and there can be 3000 snapshots.
    ///
    /// From then on a write or trim may need room to keep the old data, and fails with
    /// [`NoSpace`](crate::ErrorKind::NoSpace) if the store has none. Releases without snapshots
    /// cannot open a volume that has ever had one.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let secret = flexcrypt::Secret::passphrase("open sesame")?;
    /// # let volume = flexcrypt::Volume::create(folder.path().join("v"), 1 << 20, &secret)?;
    /// volume.write_at(0, b"old")?;
    /// volume.create_snapshot("monday")?;
    /// volume.write_at(0, b"new")?;
    ///
    /// let mut then = [0; 3];
    /// volume.open_snapshot("monday")?.read_at(0, &mut then)?;
    /// assert_eq!(&then, b"old");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn create_snapshot(&self, name: &str) -> Result<()> {
        let unix_seconds = crate::unix_time().as_secs();
        self.open_engine()?.create_snapshot(name, unix_seconds)?;
        self.check_stores()
    }

    /// The snapshots, oldest first. It reads their metadata, and so takes longer the more has changed.
    pub fn snapshots(&self) -> Result<Vec<SnapshotInfo>> {
        self.open_engine()?.snapshots()
    }

    /// Their names alone, which is quick.
    #[doc(hidden)]
    pub fn snapshot_names(&self) -> Result<Vec<String>> {
        self.open_engine()?.snapshot_names()
    }

    /// Deletes a snapshot that is not open. Its space returns to the store in the background.
    pub fn delete_snapshot(&self, name: &str) -> Result<()> {
        self.open_engine()?.delete_snapshot(name)
    }

    /// Does that background work now.
    #[doc(hidden)]
    pub fn free_deleted_snapshots(&self) -> Result<()> {
        self.open_engine()?.free_deleted_snapshots()
    }

    /// Gives the volume the data of a snapshot, all or nothing, even in a power cut. Keys, settings
    /// and all snapshots stay as they are. So does the size: what the volume has gained since then
    /// becomes zeros, and one that has shrunk must first grow again.
    ///
    /// A snapshot that is damaged is refused unless `force` is set.
    pub fn revert_to_snapshot(&self, name: &str, force: bool) -> Result<()> {
        self.open_engine()?.revert_to_snapshot(name, force)?;
        self.check_stores()
    }

    /// A snapshot as a read-only volume, which can be read and [exported](Self::export) for as long
    /// as this one is open. It has data and a size only, so methods such as `status` and `check` fail.
    /// The snapshot cannot be deleted until that is dropped.
    pub fn open_snapshot(&self, name: &str) -> Result<Self> {
        self.find_snapshot(name).map(Self::showing)
    }

    /// The same, and this volume stays open until that is dropped.
    #[doc(hidden)]
    pub fn into_snapshot(self, name: &str) -> Result<Self> {
        let (found, needs) = (self.find_snapshot(name)?, self.needs());
        let shown = Self::showing(SnapshotImage { _owner: Some(self), ..found });
        shown.depend_on(needs);
        Ok(shown)
    }

    fn find_snapshot(&self, name: &str) -> Result<SnapshotImage> {
        let (engine, closed) = (self.open_engine()?.clone(), self.closed.clone());
        Ok(SnapshotImage { snapshot: engine.open_snapshot(name)?, engine, closed, _owner: None })
    }
}

struct SnapshotImage {
    snapshot: OpenSnapshot,
    engine: Arc<Engine>,
    closed: Arc<AtomicBool>,
    _owner: Option<Volume>,
}

impl SnapshotImage {
    fn image(&self) -> Result<Image<'_>> {
        require_open(&self.closed).map(|()| self.engine.image(Some(&self.snapshot)))
    }
}

impl FixedImage for SnapshotImage {
    fn volume_id(&self) -> [u8; 16] {
        self.engine.volume_id()
    }

    fn size_bytes(&self) -> u64 {
        self.snapshot.size_bytes()
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8]) -> Result<()> {
        self.image()?.read(offset_bytes, buffer)
    }

    fn extents(&self, offset_bytes: u64, length_bytes: u64, most: usize) -> Result<Vec<Extent>> {
        self.image()?.extents(offset_bytes, length_bytes, most)
    }

    fn is_unreadable(&self, error: &Error) -> bool {
        error.is_unreadable()
    }
}
