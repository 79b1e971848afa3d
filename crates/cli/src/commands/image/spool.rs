//! Where the image of a volume in use waits until it is whole, if it is bound for a pipe.
//!
//! It is a volume itself, in a file without a name and under a key that only this process has, so
//! no plaintext reaches a disk and nothing is left behind.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use flexcrypt::{CreateOptions, Error, ImageSink, Location, Result, Secret, Volume};

use super::{clear, runs};

pub struct Spool {
    volume: Volume,
    folder: Location,
}

impl Spool {
    pub fn create(size_bytes: u64) -> Result<Self> {
        // Not /tmp, which is often memory.
        let path = env::var_os("TMPDIR").filter(|path| !path.is_empty());
        let path = path.map_or_else(|| PathBuf::from("/var/tmp"), PathBuf::from);
        let folder = Location::from(&path);
        tracing::warn!(
            "the volume is in use and a pipe cannot go back, so the image is first spooled, \
             encrypted, in {folder}"
        );
        let create = || {
            let file = tempfile::Builder::new().prefix(".flexcrypt-spool-").tempfile_in(&path);
            let name = file.map_err(|error| Error::io("create a file", error))?.into_temp_path();
            let mut key = zeroize::Zeroizing::new([0; 32]);
            getrandom::fill(&mut *key).map_err(|error| Error::io("draw a key", error.into()))?;
            let cheap = CreateOptions::new().kdf_time(Duration::ZERO).kdf_memory_bytes(64 << 10);
            cheap.size_bytes(size_bytes).create(&name, &Secret::key(&*key)?)
        };
        Ok(Self { volume: create().map_err(|error| blame(&folder, &error))?, folder })
    }

    pub fn write(&self, offset_bytes: u64, data: &[u8]) -> Result<()> {
        let written = runs(data).into_iter().try_for_each(|(run, is_zero)| {
            let start = offset_bytes + run.start as u64;
            match is_zero {
                true => clear(&self.volume, start..start + run.len() as u64),
                false => self.volume.write_at(start, &data[run]),
            }
        });
        written.map_err(|error| blame(&self.folder, &error))
    }

    pub fn zero(&self, offset_bytes: u64, length_bytes: u64) -> Result<()> {
        let cleared = clear(&self.volume, offset_bytes..offset_bytes + length_bytes);
        cleared.map_err(|error| blame(&self.folder, &error))
    }

    /// Nothing writes to the spool any more, so this is one pass, in order.
    pub fn drain(self, sink: &mut dyn ImageSink) -> Result<()> {
        self.volume.export(sink, false).map(drop)
    }
}

/// Of no kind that would be taken for news about the user's volume.
fn blame(folder: &Location, error: &Error) -> Error {
    let cause = error.io_cause().map_or_else(|| error.to_string(), ToString::to_string);
    let problem = format!(
        "cannot keep a temporary copy of the image in {folder}: {cause}; set TMPDIR to a folder \
         with room for the \
         volume's data, or export to a file"
    );
    Error::new(flexcrypt::ErrorKind::Io, problem)
}
