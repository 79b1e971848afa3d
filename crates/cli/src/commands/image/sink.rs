//! Where an exported image goes.
//!
//! A file gets its name only once it is whole and durable, so a failed export spoils no earlier one
//! and leaves no plaintext about. It is sparse, with mode 0600. No volume is ever overwritten,
//! nor a file that this one depends on.

use std::fs::{self, File, Metadata};
use std::io::{self, IsTerminal, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};

use flexcrypt::{Error, ErrorKind, Header, Location, Needs, Result};
use rustix::fs::{Access, AtFlags, CWD, FallocateFlags, Mode, OFlags};
use rustix::io::Errno;
use tempfile::TempPath;

use super::{CHUNK_BYTES, is_same, name, runs};
use crate::common::{output, usage};

const DRAFT_PREFIX: &str = ".flexcrypt-export-";

pub struct ImageOutput {
    file: File,
    name: String,
    /// Absent for a stream or a device, which is written in place.
    draft: Option<Draft>,
    /// Where the image starts, if it goes to a block device.
    device_start: Option<u64>,
    /// How far the image has come.
    length_bytes: u64,
}

struct Draft {
    target: PathBuf,
    /// Only where the filesystem cannot make a file without a name.
    temporary: Option<TempPath>,
}

impl ImageOutput {
    /// Makes sure that the image can be written, and changes nothing yet.
    pub fn open(path: &Path, volume: &Location, needs: &Needs) -> Result<Self> {
        let name = name(path, "standard output");
        let failed = |error| failure(&name, error);
        let stdout = output::unbuffered(io::stdout()).map_err(failed)?;
        let is_stdout = path == "-" || is_same(&stdout.metadata().map_err(failed)?, Some(path));
        let found = match if is_stdout { stdout.metadata() } else { fs::metadata(path) } {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            result => Some(result.map_err(failed)?),
        };
        if let Some(found) = &found {
            let path = if is_stdout { Path::new("/dev/stdout") } else { path };
            refuse_volume(&name, path, found, volume)?;
        }
        spare(path, needs)?;
        let (file, draft) = match found {
            _ if is_stdout => (stdout, None),
            Some(found) if !found.is_file() => {
                // This makes the kernel refuse a mounted device.
                let claim =
                    if found.file_type().is_block_device() { OFlags::EXCL.bits() } else { 0 };
                let file = File::options().write(true).custom_flags(claim as i32).open(path);
                (file.map_err(failed)?, None)
            }
            _ => {
                let (file, draft) = Draft::start(path, found.is_some()).map_err(failed)?;
                (file, Some(draft))
            }
        };
        if file.is_terminal() {
            return Err(usage(format!("{name} is a terminal; name a file, or pipe the image on")));
        }
        let is_device = file.metadata().map_err(failed)?.file_type().is_block_device();
        let device_start = is_device.then(|| (&file).stream_position());
        let device_start = device_start.transpose().map_err(failed)?;
        Ok(Self { file, name, draft, device_start, length_bytes: 0 })
    }

    /// Refuses a device that is too small.
    pub fn must_hold(&mut self, size_bytes: u64) -> Result<()> {
        let room = self.attempt(|file| {
            if !file.metadata()?.file_type().is_block_device() {
                return Ok(u64::MAX);
            }
            let (here, end) = (file.stream_position()?, file.seek(SeekFrom::End(0))?);
            Ok(end.saturating_sub(file.seek(SeekFrom::Start(here))?))
        })?;
        if room < size_bytes {
            let problem = format!(
                "{} has {room} bytes, and the image needs {size_bytes}; use a larger device",
                self.name
            );
            return Err(Error::new(ErrorKind::NoSpace, problem));
        }
        Ok(())
    }

    /// Whether a part of the image can be given again.
    pub fn can_go_back(&self) -> bool {
        self.draft.is_some() || self.device_start.is_some()
    }

    pub fn write(&mut self, offset: u64, data: &[u8]) -> Result<()> {
        if self.draft.is_none() {
            return self.put(offset, data);
        }
        runs(data).into_iter().try_for_each(|(run, is_zero)| match is_zero {
            true => self.zero(offset + run.start as u64, run.len() as u64),
            false => self.put(offset + run.start as u64, &data[run]),
        })
    }

    pub fn zero(&mut self, offset: u64, length_bytes: u64) -> Result<()> {
        let end = offset + length_bytes;
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        if self.draft.is_some()
            && (offset >= self.length_bytes
                || rustix::fs::fallocate(&self.file, punch, offset, length_bytes).is_ok())
        {
            self.length_bytes = self.length_bytes.max(end);
            return Ok(());
        }
        let zeros = vec![0; length_bytes.min(CHUNK_BYTES as u64) as usize];
        (offset..end)
            .step_by(CHUNK_BYTES)
            .try_for_each(|at| self.put(at, &zeros[..(end - at).min(CHUNK_BYTES as u64) as usize]))
    }

    fn put(&mut self, offset: u64, data: &[u8]) -> Result<()> {
        let (start, is_next) = (self.device_start.unwrap_or(0), offset == self.length_bytes);
        self.length_bytes = self.length_bytes.max(offset + data.len() as u64);
        let can_go_back = self.can_go_back();
        self.attempt(|file| match (can_go_back, is_next) {
            (true, _) => file.write_all_at(data, start + offset),
            (false, true) => file.write_all(data),
            (false, false) => {
                Err(io::Error::other("the volume changed, and a pipe cannot go back"))
            }
        })
    }

    pub fn finish(mut self) -> Result<()> {
        let (draft, length_bytes) = (self.draft.take(), self.length_bytes);
        let device_end = self.device_start.map(|start| start + length_bytes);
        self.attempt(|file| match draft {
            Some(draft) => draft.publish(file, length_bytes),
            None => {
                // Whoever shares the descriptor goes on after the image.
                device_end.map(|end| file.seek(SeekFrom::Start(end))).transpose()?;
                sync(file)
            }
        })
    }

    fn attempt<T>(&mut self, action: impl FnOnce(&mut File) -> io::Result<T>) -> Result<T> {
        action(&mut self.file).map_err(|error| failure(&self.name, error))
    }
}

impl Draft {
    fn start(path: &Path, exists: bool) -> io::Result<(File, Self)> {
        let target = if exists { fs::canonicalize(path)? } else { path::absolute(path)? };
        if exists {
            // A rename would go past the file's write protection.
            rustix::fs::access(&target, Access::WRITE_OK)?;
        } else if target.as_os_str().as_encoded_bytes().ends_with(b"/")
            || target.is_symlink()
            || folder_of(&target) == "/dev"
        {
            // A folder, a link's target or a device was meant, and it is not there.
            return Err(Errno::NOENT.into());
        }
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let nameless = rustix::fs::open(folder_of(&target), flags, Mode::RUSR | Mode::WUSR);
        if let Some(file) = nameless.ok().map(File::from).filter(|file| proc_path(file).exists()) {
            return Ok((file, Self { target, temporary: None }));
        }
        let named = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempfile_in(folder_of(&target));
        let (file, temporary) = named?.into_parts();
        Ok((file, Self { target, temporary: Some(temporary) }))
    }

    fn publish(self, file: &mut File, length_bytes: u64) -> io::Result<()> {
        file.set_len(length_bytes)?;
        file.sync_all()?;
        let folder = folder_of(&self.target);
        let link = |name: &Path| {
            Ok(rustix::fs::linkat(CWD, proc_path(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
        };
        let temporary = match self.temporary {
            Some(temporary) => temporary,
            None => tempfile::Builder::new()
                .prefix(DRAFT_PREFIX)
                .make_in(folder, link)?
                .into_temp_path(),
        };
        temporary.persist(&self.target)?;
        sync(&File::open(folder)?)
    }
}

/// Fails if the image would go to one of `needs`.
pub fn spare(path: &Path, needs: &Needs) -> Result<()> {
    if path == "-" { needs.spare_stdout() } else { needs.spare(path, ErrorKind::WouldOverwrite) }
}

fn refuse_volume(name: &str, path: &Path, found: &Metadata, volume: &Location) -> Result<()> {
    let holds_volume =
        || Header::read(path).map_or_else(|error| error.kind() == ErrorKind::NewerFormat, |_| true);
    if (found.is_file() || found.file_type().is_block_device()) && holds_volume() {
        let is_own = is_same(found, volume.as_path());
        let role = if is_own { "is the volume itself" } else { "holds a FlexCrypt volume" };
        let problem = format!("{name} {role}; export to another file");
        return Err(Error::new(ErrorKind::WouldOverwrite, problem));
    }
    Ok(())
}

fn failure(name: &str, error: io::Error) -> Error {
    let kind = match error.kind() {
        io::ErrorKind::ResourceBusy => ErrorKind::InUse,
        _ => ErrorKind::Io,
    };
    // Not `Error::io`, whose advice on a full disk is about the volume's disk.
    Error::new(kind, format!("cannot write {name}: {error}"))
}

/// Pipes and the like have nothing to sync.
fn sync(file: &File) -> io::Result<()> {
    match rustix::fs::fsync(file) {
        Err(Errno::INVAL | Errno::ROFS | Errno::OPNOTSUPP) => Ok(()),
        result => Ok(result?),
    }
}

fn folder_of(absolute: &Path) -> &Path {
    absolute.parent().unwrap_or(absolute)
}

fn proc_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
