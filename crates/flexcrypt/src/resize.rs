//! Changing the size of a volume that is in use.

use crate::{Error, ErrorKind, Result, Volume};

impl Volume {
    /// Changes the size that clients see, to a multiple of 4096. New space reads as zeros. A file
    /// grows and shrinks with the volume; any other store must have the room.
    ///
    /// Shrinking **destroys what lies past the new end**, and needs `force`.
    pub fn resize(&self, size_bytes: u64, force: bool) -> Result<()> {
        let _turn = self.host.resizing.lock();
        let (engine, old_bytes) = (self.open_engine()?, self.size_bytes());
        if size_bytes < old_bytes && !force {
            let problem = format!(
                "the volume has {old_bytes} bytes, and shrinking destroys all past byte \
                 {size_bytes}; shrink the filesystem in it first, then give --force"
            );
            return Err(Error::new(ErrorKind::WouldOverwrite, problem));
        }
        engine.resize(size_bytes)
    }

    /// The largest size that fits the stores as they are now. It is never less than the present size.
    pub fn largest_size_bytes(&self) -> Result<u64> {
        self.open_engine()?.largest_size_bytes()
    }

    /// Notices NBD stores that have grown since the volume was opened, which takes a second
    /// connection to each. Files and block devices need no such call.
    #[doc(hidden)]
    pub fn rescan_stores(&self) -> Result<()> {
        let _turn = self.host.resizing.lock();
        let engine = self.open_engine()?;
        // Resizing to the same size writes a header that no earlier copy has.
        let stamp = || engine.resize(engine.size_bytes());
        self.host.stores.remotes().iter().try_for_each(|remote| remote.follow_growth(stamp))
    }
}
