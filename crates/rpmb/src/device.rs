//! An RPMB node under Linux, such as `/dev/mmcblk0rpmb`.
//!
//! A node is opened only after sysfs has shown it to be an RPMB, so no other device is disturbed.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use crate::frame::{FRAME_BYTES, Frame, RequestType};
use crate::ioctl::{self, Transfer};
use crate::{Error, Result, Transport};

/// After this we go ahead without the lock: its holder may have been stopped.
const TURN_WAIT: Duration = Duration::from_secs(1);

/// A chip's card identification. It is not authenticated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cid(pub u128);

impl fmt::Display for Cid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// The [`Transport`] to a real chip.
pub struct Device {
    file: File,
    cid: Cid,
}

impl Device {
    /// Opens an RPMB node.
    ///
    /// # Errors
    /// If `path` is anything else, or may not be opened.
    pub fn open(path: &Path) -> Result<Self> {
        let cid = identify(path)?;
        let file = (File::options().read(true).write(true).open(path))
            .map_err(|cause| Error::io("open the device", cause))?;
        Ok(Self { file, cid })
    }

    /// Opens the chip `cid`, last seen at `path`. Linux may number chips differently at each boot.
    pub(crate) fn find(path: &Path, cid: Cid) -> Result<Self> {
        let is_wanted = |node: &Path| identify(node).is_ok_and(|found| found == cid);
        if is_wanted(path) {
            return Self::open(path);
        }
        let nodes = fs::read_dir("/dev").into_iter().flatten().flatten();
        let moved = nodes
            .filter(|node| node.file_name().as_encoded_bytes().ends_with(b"rpmb"))
            .map(|node| node.path())
            .find(|node| is_wanted(node));
        Self::open(moved.as_deref().unwrap_or(path))
    }

    /// Which chip this is.
    pub fn cid(&self) -> Cid {
        self.cid
    }

    /// Where this chip's key is kept unless the user names a file.
    pub fn default_key_path(&self) -> PathBuf {
        format!("/etc/flexcrypt/rpmb-{}.key", self.cid).into()
    }
}

impl Transport for Device {
    fn query(&mut self, request: &Frame) -> io::Result<Frame> {
        let mut reply = Frame([0; FRAME_BYTES]);
        ioctl::run(
            &self.file,
            [(Transfer::Send, &mut request.clone()), (Transfer::Receive, &mut reply)],
        )?;
        Ok(reply)
    }

    fn write(&mut self, request: &Frame, pause: bool) -> io::Result<Frame> {
        let mut reply = Frame([0; FRAME_BYTES]);
        let steps = [
            (Transfer::SendReliably { pause }, &mut request.clone()),
            (Transfer::Send, &mut Frame::new(RequestType::FetchResult)),
            (Transfer::Receive, &mut reply),
        ];
        ioctl::run(&self.file, steps)?;
        Ok(reply)
    }

    fn begin_turn(&mut self) {
        let start = Instant::now();
        while matches!(self.file.try_lock(), Err(TryLockError::WouldBlock))
            && start.elapsed() < TURN_WAIT
        {
            thread::sleep(Duration::from_micros(500));
        }
    }

    fn end_turn(&mut self) {
        // A lock that stays only slows the others down.
        let _ = self.file.unlock();
    }
}

fn identify(path: &Path) -> Result<Cid> {
    let not_rpmb = || {
        Error::Invalid(
            "this is not the RPMB of an eMMC chip; look for a device like /dev/mmcblk0rpmb \
             (SD cards have none)"
                .into(),
        )
    };
    let metadata = fs::metadata(path).map_err(|cause| Error::io("find the device", cause))?;
    let class = match metadata.file_type() {
        kind if kind.is_char_device() => "char",
        // As it was before Linux 4.15.
        kind if kind.is_block_device() => "block",
        _ => return Err(not_rpmb()),
    };
    let (major, minor) = (rustix::fs::major(metadata.rdev()), rustix::fs::minor(metadata.rdev()));
    let node = fs::canonicalize(format!("/sys/dev/{class}/{major}:{minor}"))
        .map_err(|cause| Error::io("look the device up in /sys, which must be mounted", cause))?;
    if !node.as_os_str().as_encoded_bytes().ends_with(b"rpmb") {
        return Err(not_rpmb());
    }
    let cid = node.ancestors().find_map(|folder| fs::read_to_string(folder.join("cid")).ok());
    cid.and_then(|text| u128::from_str_radix(text.trim(), 16).ok()).map(Cid).ok_or_else(not_rpmb)
}
