//! The kernel's table of mounts. Reading it touches no mount, so a dead one does not get in the way.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use flexcrypt::{Error, Result};
use flexcrypt_control::MountName;

const OUR_TYPE: &[u8] = b"fuse.flexcrypt";

/// One mount.
pub struct MountEntry {
    /// Where it is.
    pub folder: PathBuf,
    /// For a mount of FlexCrypt's.
    pub ours: Option<MountName>,
}

/// From the lowest mount to the topmost.
pub fn read() -> Result<Vec<MountEntry>> {
    let table = std::fs::read("/proc/self/mountinfo")
        .map_err(|error| Error::io("read /proc/self/mountinfo", error))?;
    Ok(table.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

/// FlexCrypt's mount on `folder`, which is a resolved path, unless another covers it.
pub fn mounted_on(folder: &Path) -> Result<Option<MountName>> {
    Ok(read()?.into_iter().rfind(|entry| entry.folder == folder).and_then(|entry| entry.ours))
}

/// FlexCrypt's mount with this device number.
pub fn with_device(device: u64) -> Result<Option<(PathBuf, MountName)>> {
    let mut ours = read()?.into_iter().filter_map(|entry| Some((entry.folder, entry.ours?)));
    Ok(ours.find(|(_, mount)| mount.device == device))
}

fn parse(line: &[u8]) -> Option<MountEntry> {
    let fields: Vec<_> = line.split(|&byte| byte == b' ').collect();
    let dash = 6 + fields.get(6..)?.iter().position(|field| *field == b"-")?;
    let &[kind, source, options] = fields.get(dash + 1..)? else { return None };
    let name = || {
        let (major, minor) = str::from_utf8(fields[2]).ok()?.split_once(':')?;
        let mut options = str::from_utf8(options).ok()?.split(',');
        Some(MountName {
            user: options.find_map(|option| option.strip_prefix("user_id="))?.parse().ok()?,
            device: rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?),
            source: unescape(source),
        })
    };
    let folder = OsString::from_vec(unescape(fields[4])).into();
    Some(MountEntry { folder, ours: if kind == OUR_TYPE { name() } else { None } })
}

/// The kernel writes some bytes as a backslash and three octal digits.
fn unescape(mut text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Some((&first, rest)) = text.split_first() {
        let digits = rest.get(..3).filter(|_| first == b'\\');
        let code = digits.and_then(|it| u8::from_str_radix(str::from_utf8(it).ok()?, 8).ok());
        bytes.push(code.unwrap_or(first));
        text = &rest[if code.is_some() { 3 } else { 0 }..];
    }
    bytes
}
