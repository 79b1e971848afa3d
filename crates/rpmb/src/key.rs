//! The chip's key, and the file that keeps it: 32 raw bytes, as `mmc rpmb` also expects.
//!
//! A key file is never overwritten or removed: it may be the only copy for some chip.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, Path};

use zeroize::Zeroizing;

use crate::{Error, Result};

/// The `statfs` types of tmpfs and ramfs.
const IN_MEMORY: [u32; 2] = [0x0102_1994, 0x8584_58f6];

/// The secret shared with one chip. It is wiped on drop.
pub struct Key(Box<Zeroizing<[u8; Key::BYTES]>>);

impl Key {
    /// The length of a key.
    const BYTES: usize = 32;

    /// A copy of `bytes`.
    pub fn new(bytes: &[u8; Self::BYTES]) -> Self {
        let mut key = Self(Box::default());
        key.0.copy_from_slice(bytes);
        key
    }

    /// Reads a key file.
    ///
    /// # Errors
    /// If it cannot be read, or is not a file of exactly 32 bytes.
    pub(crate) fn load(path: &Path) -> Result<Self> {
        Self::load_if_present(path)?.ok_or_else(|| {
            Error::Invalid(format!(
                "there is no key file {}; if the key is elsewhere, add `,key=PATH` to the counter",
                path.display()
            ))
        })
    }

    /// Reads a key file, if there is one.
    ///
    /// # Errors
    /// If it cannot be read, or is not a file of exactly 32 bytes.
    pub fn load_if_present(path: &Path) -> Result<Option<Self>> {
        let failed = |cause| Error::io(format!("read the key file {}", path.display()), cause);
        let metadata = match fs::metadata(path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            result => result.map_err(failed)?,
        };
        if !metadata.is_file() || metadata.len() != Self::BYTES as u64 {
            return Err(Error::Invalid(format!(
                "{} is not an RPMB key, which is a file of exactly 32 raw bytes",
                path.display()
            )));
        }
        let mut key = Self(Box::default());
        File::open(path).and_then(|mut file| file.read_exact(&mut key.0[..])).map_err(failed)?;
        Ok(Some(key))
    }

    pub(crate) fn random() -> Result<Self> {
        let mut key = Self(Box::default());
        getrandom::fill(&mut key.0[..]).map_err(|cause| Error::io("get random bytes", cause))?;
        Ok(key)
    }

    /// The key at `path`, made if there is none, once it is sure to survive a power cut.
    pub(crate) fn make_durable(path: &Path) -> Result<Self> {
        let failed = |cause| Error::io(format!("store the key in {}", path.display()), cause);
        let path = &path::absolute(path).map_err(failed)?;
        if is_in_memory(path).map_err(failed)? {
            return Err(Error::Invalid(format!(
                "{} is kept in memory and would be lost at the next boot; put the key on a disk",
                path.display()
            )));
        }
        if Self::load_if_present(path)?.is_none() {
            Self::random()?.create_file(path).map_err(failed)?;
        }
        sync_with_folders(path).map_err(failed)?;
        Self::load(path)
    }

    pub(crate) fn bytes(&self) -> &[u8; Self::BYTES] {
        &self.0
    }

    /// The file appears whole or not at all, and only its owner can read it.
    fn create_file(&self, path: &Path) -> io::Result<()> {
        let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(self.bytes())?;
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
        Ok(())
    }
}

fn is_in_memory(path: &Path) -> io::Result<bool> {
    let existing = path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(path);
    // The field's width and sign differ between targets; the numbers are 32 bits on all.
    Ok(IN_MEMORY.contains(&(rustix::fs::statfs(existing)?.f_type as u32)))
}

/// Any folder on the way may be new, as far up as the file system reaches.
fn sync_with_folders(path: &Path) -> io::Result<()> {
    let path = path.canonicalize()?;
    File::open(&path)?.sync_all()?;
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let file_system = rustix::fs::stat(folder)?.st_dev;
    for folder in folder.ancestors() {
        if rustix::fs::stat(folder)?.st_dev != file_system {
            break;
        }
        File::open(folder)?.sync_all()?;
    }
    Ok(())
}
