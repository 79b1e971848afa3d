//! Changing the size of a volume that is in use.

use crate::{Error, ErrorKind, Result, Volume};

/// How the filesystem of a mount starts, and where its second copy is. They are repeated here so
/// that a program that mounts nothing need not carry the filesystem.
const FILESYSTEM_MAGIC: [u8; 16] = *b"FlexCrypt files\0";
const SECOND_SUPERBLOCK_BYTES: u64 = 512 << 10;

impl Volume {
    /// Changes the size that clients see, to a multiple of 4096. New space reads as zeros. A file
    /// grows and shrinks with the volume; any other store must have the room.
    ///
    /// Shrinking **destroys what lies past the new end**, and needs `force`. A volume that holds
    /// the files of `flexcrypt mount` never shrinks, since that would destroy them all.
    pub fn resize(&self, size_bytes: u64, force: bool) -> Result<()> {
        let _turn = self.resizing.lock();
        let (engine, old_bytes) = (self.open_engine()?, self.size_bytes());
        if size_bytes < old_bytes && self.holds_filesystem()? {
            let problem = "the volume holds a FlexCrypt filesystem, which cannot shrink; copy the \
                           files to a smaller volume";
            return Err(Error::new(ErrorKind::WouldOverwrite, problem));
        }
        if size_bytes < old_bytes && !force {
            let problem = format!(
                "the volume has {old_bytes} bytes, and shrinking destroys all past byte \
                 {size_bytes}; shrink the filesystem in it first, then give --force"
            );
            return Err(Error::new(ErrorKind::WouldOverwrite, problem));
        }
        engine.resize(size_bytes)
    }

    /// Whether the volume holds the filesystem of a mount.
    #[doc(hidden)]
    pub fn holds_filesystem(&self) -> Result<bool> {
        let mut start = [0; FILESYSTEM_MAGIC.len()];
        match self.read_at(0, &mut start) {
            Err(_) if self.size_bytes() > SECOND_SUPERBLOCK_BYTES => {
                self.read_at(SECOND_SUPERBLOCK_BYTES, &mut start)?;
            }
            outcome => outcome?,
        }
        Ok(start == FILESYSTEM_MAGIC)
    }

    /// The largest size that fits the stores as they are now. It is never less than the present size.
    pub fn largest_size_bytes(&self) -> Result<u64> {
        self.open_engine()?.largest_size_bytes()
    }

    /// Notices NBD stores that have grown since the volume was opened, which takes a second
    /// connection to each. Files and block devices need no such call.
    #[doc(hidden)]
    pub fn rescan_stores(&self) -> Result<()> {
        let _turn = self.resizing.lock();
        let engine = self.open_engine()?;
        // Resizing to the same size writes a header that no earlier copy has.
        let stamp = || engine.resize(engine.size_bytes());
        self.host.stores.remotes().iter().try_for_each(|remote| remote.follow_growth(stamp))
    }
}
