//! A regular file or a block device as a store.
//!
//! The lock is `flock`: it belongs to the inode, so every path and hard link meets it, and the
//! kernel drops it when its holder dies. A block device is also claimed with `O_EXCL`, which meets
//! mounts and other nodes of the same device. udev ignores a device while its `flock` is exclusive,
//! so there a writer takes that only to see that nobody reads, and its claim keeps others out.

use std::any::Any;
use std::fs::{self, File, Metadata};
use std::io::{self, Seek};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use flexcrypt_uring::DirectFile;
use parking_lot::{Mutex, RwLock};
use rustix::fs::{Advice, FallocateFlags, OFlags, SeekFrom};
use rustix::io::{Errno, retry_on_intr};
use rustix::ioctl;

use crate::store::loss_detector::LossDetector;
use crate::store::{Intent, StoreIdentity, lock};
use crate::{BlockDevice, Error, ErrorKind, Location, Result};

pub(crate) struct FileDevice {
    /// Empty once released, so that nothing touches a store whose lock is gone.
    file: RwLock<Option<OpenFile>>,
    is_block_device: bool,
    /// A block device that had a size when it was opened.
    can_vanish: bool,
    /// When the file had last been modified, at the moment that it was locked.
    found_modified: Option<SystemTime>,
    /// Whether the secure discards that nobody has asked about yet all worked.
    secure_discard: Mutex<Option<bool>>,
    /// For a regular file that is open for writing.
    loss_detector: Option<LossDetector>,
}

struct OpenFile {
    file: Arc<File>,
    /// Set once the file bypasses the page cache, after which all transfers must go through this.
    direct: Option<DirectFile>,
    /// These stand in for a `flock` that may not work.
    _names: Vec<UnixDatagram>,
}

impl OpenFile {
    fn locked(file: File, location: &Location, intent: Intent) -> Result<RwLock<Option<Self>>> {
        let failed = |error| Error::io(format_args!("lock {location}"), error);
        let found = lock::may_lack_flock().then(|| file.metadata()).transpose().map_err(failed)?;
        let identities: Vec<_> = found.iter().map(StoreIdentity::of_file).collect();
        let names = lock::retry(|| lock::by_names(&identities, intent)).map_err(failed)?;
        let _names = names.ok_or_else(|| in_use(location, false))?;
        Ok(RwLock::new(Some(Self { file: file.into(), direct: None, _names })))
    }
}

impl FileDevice {
    /// Opens and locks a store that exists.
    pub fn open(path: &Path, intent: Intent) -> Result<Self> {
        let location = &Location::from(path);
        let failed = |error| Error::io(format_args!("open {location}"), error);
        // Opening a pipe would hang, and opening a character device can have effects.
        let found = fs::metadata(path).map_err(failed)?;
        let is_block_device = found.file_type().is_block_device();
        if !is_block_device && !found.is_file() {
            let what = if found.is_dir() { "a folder" } else { "a special file" };
            let problem = format!("{location} is {what}; a volume is a file or a block device");
            return Err(Error::new(ErrorKind::NotAVolume, problem));
        }
        let file = lock::retry(|| try_open(path, intent, is_block_device)).map_err(failed)?;
        let file = file.ok_or_else(|| in_use(location, is_block_device))?;
        let is_watched = intent == Intent::Write && !is_block_device;
        let loss_detector = is_watched.then(|| LossDetector::of(&file, location)).transpose();
        let loss_detector = loss_detector.map_err(failed)?;
        let can_vanish = is_block_device && (&file).seek(io::SeekFrom::End(0)).map_err(failed)? > 0;
        let found_modified = file.metadata().and_then(|it| it.modified()).ok();
        Ok(Self {
            file: OpenFile::locked(file, location, intent)?,
            is_block_device,
            can_vanish,
            found_modified,
            secure_discard: Mutex::default(),
            loss_detector,
        })
    }

    /// Makes and locks an empty file that only its owner can read.
    pub fn create_new(path: &Path) -> Result<Self> {
        let location = &Location::from(path);
        let failed = |error| Error::io(format_args!("create {location}"), error);
        let mut options = File::options();
        options.read(true).write(true).create_new(true).mode(0o600);
        let file = options.open(path).map_err(failed)?;
        let locked = lock::acquired(file.try_lock()).inspect_err(|_| drop(fs::remove_file(path)));
        // Whoever was quicker may be creating a volume in it, so the file stays.
        locked.map_err(failed)?.ok_or_else(|| in_use(location, false))?;
        let loss_detector = Some(LossDetector::of(&file, location).map_err(failed)?);
        Ok(Self {
            file: OpenFile::locked(file, location, Intent::Write)?,
            is_block_device: false,
            can_vanish: false,
            found_modified: None,
            secure_discard: Mutex::default(),
            loss_detector,
        })
    }

    pub fn is_block_device(&self) -> bool {
        self.is_block_device
    }

    pub fn take_secure_discard(&self) -> Option<bool> {
        self.secure_discard.lock().take()
    }

    /// Only the file's owner can.
    pub fn restore_time(&self) {
        if let Some(time) = self.found_modified {
            let _ = self.with(|file| file.set_modified(time));
        }
    }

    pub fn metadata(&self) -> io::Result<Metadata> {
        self.with(File::metadata)
    }

    /// Makes later reads show what is durable. After a failed sync, Linux keeps the pages that it
    /// could not write, and marks them clean.
    pub fn settle(&self) -> io::Result<()> {
        self.with(|file| {
            file.sync_data()?;
            unless_unsupported(rustix::fs::fadvise(file, 0, None, Advice::DontNeed))
        })
    }

    /// Makes the next read at an offset show what another machine has written there. Linux drops
    /// only whole units of its cache, and those can have 2 MiB.
    pub fn forget_cached(&self, offset_bytes: u64) -> io::Result<()> {
        const UNIT_BYTES: u64 = 2 << 20;
        let (start, length) = (offset_bytes / UNIT_BYTES * UNIT_BYTES, UNIT_BYTES.try_into().ok());
        self.with(|file| {
            unless_unsupported(rustix::fs::fadvise(file, start, length, Advice::DontNeed))
        })
    }

    pub fn read_attribute(&self, name: &str, buffer: &mut [u8]) -> io::Result<usize> {
        self.with(|file| Ok(rustix::fs::fgetxattr(file, name, buffer)?))
    }

    pub fn write_attribute(&self, name: &str, value: &[u8]) -> io::Result<()> {
        self.with(|file| {
            Ok(rustix::fs::fsetxattr(file, name, value, rustix::fs::XattrFlags::empty())?)
        })
    }

    /// Moves to direct I/O on io_uring for good, or says why that would not work.
    pub fn bypass_page_cache(&self) -> io::Result<()> {
        if let Some(OpenFile { file, direct: direct @ None, .. }) = &mut *self.file.write() {
            *direct = Some(DirectFile::switch(file)?);
            // What opening left there would only slow each direct write down.
            let _ = rustix::fs::fadvise(file, 0, None, Advice::DontNeed);
        }
        Ok(())
    }

    /// The first offset from `offset_bytes` on that is not known to lie in a hole.
    pub fn next_data(&self, offset_bytes: u64) -> io::Result<Option<u64>> {
        self.with(|file| match rustix::fs::seek(file, SeekFrom::Data(offset_bytes)) {
            Err(Errno::NXIO) => Ok(None),
            found => Ok(Some(found.unwrap_or(offset_bytes))),
        })
    }

    /// Fails if the file was deleted, replaced or cut short since it was opened for writing.
    pub fn check_not_lost(&self) -> io::Result<()> {
        self.loss_detector
            .as_ref()
            .map_or(Ok(()), |loss_detector| self.with(|file| loss_detector.check(file)))
    }

    /// Unlocks and closes the store. All later I/O fails.
    pub fn release(&self) {
        if let Some(OpenFile { file, .. }) = self.file.write().take() {
            // A child between fork and exec would otherwise keep the lock alive.
            let _ = file.unlock();
        }
    }

    fn with<T>(&self, action: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        self.with_open(|open| action(&open.file))
    }

    fn with_open<T>(&self, action: impl FnOnce(&OpenFile) -> io::Result<T>) -> io::Result<T> {
        action(self.file.read().as_ref().ok_or_else(|| io::Error::other("the volume is closed"))?)
    }

    /// For all that changes the store.
    fn change(&self, action: impl FnOnce(&OpenFile) -> io::Result<()>) -> io::Result<()> {
        // A file that was cut short may be on its way to holding something else.
        self.loss_detector.as_ref().map_or(Ok(()), LossDetector::recall)?;
        self.with_open(action).map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => io::Error::new(io::ErrorKind::StorageFull, error),
            // A device that is gone answers so, and a mirror must then go on without it.
            io::ErrorKind::StorageFull => self.size_bytes().err().unwrap_or(error),
            _ => error,
        })
    }
}

/// `None` if someone else has the store.
fn try_open(path: &Path, intent: Intent, is_block: bool) -> io::Result<Option<File>> {
    let open = |flags: OFlags| {
        let mut options = File::options();
        options.read(true).write(intent == Intent::Write).custom_flags(flags.bits() as i32);
        options.open(path)
    };
    if intent == Intent::Peek {
        return open(OFlags::empty()).map(Some);
    }
    let first = match open(if is_block { OFlags::EXCL } else { OFlags::empty() }) {
        Err(error) if error.kind() == io::ErrorKind::ResourceBusy => return Ok(None),
        result => result?,
    };
    // A reader's claim shows that nobody writes, and lasts until the lock keeps writers out.
    // Keeping it longer would shut out other readers.
    let (file, _claim) = match is_block && intent == Intent::Read {
        true => (open(OFlags::empty())?, Some(first)),
        false => (first, None),
    };
    let locked = match intent {
        // The shared lock still holds off a partitioner that asks for the exclusive one.
        Intent::Write if is_block => file.try_lock().and_then(|()| file.try_lock_shared()),
        Intent::Write => file.try_lock(),
        Intent::Read | Intent::Peek => file.try_lock_shared(),
    };
    let Some(()) = lock::acquired(locked)? else { return Ok(None) };
    // The last holder may have removed the file, and what went into it now would be lost.
    let inode = |found: Metadata| (found.dev(), found.ino());
    Ok((inode(file.metadata()?) == inode(fs::metadata(path)?)).then_some(file))
}

fn in_use(location: &Location, is_block_device: bool) -> Error {
    let holder = location.as_path().and_then(|path| lock::holder(&fs::metadata(path).ok()?));
    let by = holder.map(|holder| format!(" by {holder}")).unwrap_or_default();
    let unmount = if is_block_device { "unmount it or " } else { "" };
    let problem = format!("{location} is in use{by}; {unmount}stop the program that has it open");
    Error::new(ErrorKind::InUse, problem)
}

pub(crate) fn unless_unsupported(result: rustix::io::Result<()>) -> io::Result<()> {
    match result {
        Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::NOTTY | Errno::INVAL) => Ok(()),
        result => Ok(result?),
    }
}

const BLKDISCARD: ioctl::Opcode = ioctl::opcode::none(0x12, 119);
const BLKSECDISCARD: ioctl::Opcode = ioctl::opcode::none(0x12, 125);

#[allow(unsafe_code)]
fn discard_blocks<const HOW: ioctl::Opcode>(
    device: &File,
    range: [u64; 2],
) -> rustix::io::Result<()> {
    const { assert!(HOW == BLKDISCARD || HOW == BLKSECDISCARD) };
    // SAFETY: both read two u64 through their pointer, and write no memory of this process.
    unsafe { ioctl::ioctl(device, ioctl::Setter::<HOW, [u64; 2]>::new(range)) }
}

impl BlockDevice for FileDevice {
    fn size_bytes(&self) -> io::Result<u64> {
        // The engine must meet a loss as a failed write, which a mirror survives.
        if let Some(length_bytes) =
            self.loss_detector.as_ref().and_then(LossDetector::length_before_loss)
        {
            return Ok(length_bytes);
        }
        // All I/O is positioned, so the file's own offset is free to use.
        match self.with(|mut file| file.seek(io::SeekFrom::End(0)))? {
            // That is how Linux leaves a disk that was unplugged. Its data is not shown to be lost.
            0 if self.can_vanish => Err(io::Error::other("the device is gone")),
            size_bytes => Ok(size_bytes),
        }
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_many(&mut [(offset_bytes, buffer)])
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8]) -> io::Result<()> {
        self.write_many(&[(offset_bytes, data)])
    }

    fn read_many(&self, reads: &mut [(u64, &mut [u8])]) -> io::Result<()> {
        let outcome = self.with_open(|OpenFile { file, direct, .. }| match direct {
            Some(direct) => direct.read_many(reads),
            None => reads.iter_mut().try_for_each(|(at, buffer)| file.read_exact_at(buffer, *at)),
        });
        outcome.map_err(|error| match error.kind() {
            kind @ io::ErrorKind::UnexpectedEof => io::Error::new(kind, "the store is cut short"),
            _ => error,
        })
    }

    fn write_many(&self, writes: &[(u64, &[u8])]) -> io::Result<()> {
        self.change(|OpenFile { file, direct, .. }| match direct {
            Some(direct) => direct.write_many(writes),
            None => writes.iter().try_for_each(|(at, data)| file.write_all_at(data, *at)),
        })
    }

    fn queue_handle(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        // Only an ordinary write knows to refuse a lost file.
        self.loss_detector.as_ref().map_or(Ok(()), LossDetector::recall).ok()?;
        let open = self.file.read();
        open.as_ref().filter(|open| open.direct.is_some()).map(|open| open.file.clone() as _)
    }

    fn sync(&self) -> io::Result<()> {
        self.with(File::sync_data)?;
        self.check_not_lost()
    }

    fn discard(&self, offset_bytes: u64, length_bytes: u64) -> io::Result<()> {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        self.change(|OpenFile { file, .. }| {
            unless_unsupported(retry_on_intr(|| match self.is_block_device {
                true => discard_blocks::<BLKDISCARD>(file, [offset_bytes, length_bytes]),
                false => rustix::fs::fallocate(file, punch, offset_bytes, length_bytes),
            }))
        })
    }

    fn secure_discard(&self, offset_bytes: u64, length_bytes: u64) -> io::Result<()> {
        if !self.is_block_device {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let range = [offset_bytes, length_bytes];
        let outcome =
            self.with(|file| Ok(retry_on_intr(|| discard_blocks::<BLKSECDISCARD>(file, range))?));
        *self.secure_discard.lock().get_or_insert(true) &= outcome.is_ok();
        outcome
    }

    fn reserve(&self, offset_bytes: u64, length_bytes: u64) -> io::Result<()> {
        if self.is_block_device {
            return Ok(());
        }
        self.change(|OpenFile { file, .. }| {
            unless_unsupported(retry_on_intr(|| {
                rustix::fs::fallocate(file, FallocateFlags::empty(), offset_bytes, length_bytes)
            }))
        })
    }

    fn set_size(&self, size_bytes: u64) -> io::Result<()> {
        if self.is_block_device {
            return Err(io::ErrorKind::Unsupported.into());
        }
        self.change(|OpenFile { file, .. }| match &self.loss_detector {
            Some(loss_detector) => loss_detector.set_length(file, size_bytes),
            None => file.set_len(size_bytes),
        })
    }
}
