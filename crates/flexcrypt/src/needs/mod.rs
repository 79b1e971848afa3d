//! The files that a volume or a command depends on, and that no output may be.
//!
//! Files are told apart by what they are, so links, device nodes and descriptors hide nothing. Paths
//! are looked at anew for each question, because a counter is a new file after every flush.

pub(crate) mod backup_names;

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{major, minor};

use crate::store::location::Place;
use crate::store::paths::folder_of;

use crate::{Error, ErrorKind, Location, Result, counter};

const STORE: &str = "is the volume itself";
const OTHER_STORE: &str = "is a store of the volume";
pub(crate) const COUNTER: &str = "is the volume's counter";
/// As many links as the kernel follows.
const MAX_LINKS: usize = 40;

/// Absolute paths, each with its role, such as "is the policy file". A folder stands for all that
/// it holds. A file need not exist yet.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Needs(Vec<(String, PathBuf)>);

impl Needs {
    /// Adds a file, if there is one.
    pub fn file<'a>(mut self, role: &str, path: impl Into<Option<&'a Path>>) -> Self {
        self.0.extend(path.into().and_then(resolve).map(|path| (role.to_owned(), path)));
        self
    }

    /// Adds the store that a volume is opened by.
    pub fn store(self, store: &Location) -> Self {
        self.store_as(STORE, store)
    }

    /// Adds its second store.
    pub fn other_store(self, store: &Location) -> Self {
        self.store_as(OTHER_STORE, store)
    }

    fn store_as(self, role: &str, store: &Location) -> Self {
        match store.place() {
            // Opening says better that a folder is no store.
            Place::Path(path) => self.file(role, Some(&**path).filter(|path| !path.is_dir())),
            Place::Uri(uri) => self.certificates(uri.certificates()),
        }
    }

    /// Adds the files of the counter with this spec.
    pub fn counter(self, spec: Option<&str>) -> Self {
        spec.into_iter().flat_map(counter::files).fold(self, |all, file| all.file(COUNTER, &*file))
    }

    /// Adds the keys and certificates in a folder.
    pub fn certificates(self, folder: Option<&Path>) -> Self {
        let files = folder.into_iter().flat_map(children);
        let files = files.filter(|file| file.extension().is_some_and(|it| it == "pem"));
        files.fold(self, |all, file| all.file("is a TLS key or certificate in use", &*file))
    }

    /// Adds all of `more`.
    pub fn and(mut self, more: impl IntoIterator<Item = (String, PathBuf)>) -> Self {
        self.0.extend(more);
        self
    }

    pub(crate) fn extend(&mut self, more: Self) {
        self.0.extend(more);
    }

    /// Fails with `kind` if `output` is one of these, or belongs to any counter or backup.
    pub fn spare(&self, output: &Path, kind: ErrorKind) -> Result<()> {
        let role = self.role_of(output).or_else(|| evident_role(output));
        role.map_or(Ok(()), |role| Err(refusal(Location::from(output), role, kind)))
    }

    /// The same for a store that is about to be overwritten.
    pub fn spare_store(&self, output: &Location, kind: ErrorKind) -> Result<()> {
        output.as_path().map_or(Ok(()), |path| self.spare(path, kind))
    }

    /// The same for standard output.
    pub fn spare_stdout(&self) -> Result<()> {
        let Some(found) = stdout_file() else { return Ok(()) };
        let path = Path::new("/dev/stdout");
        let role = self.find(Some(&found), resolve(path)).or_else(|| evident_role(path));
        role.map_or(Ok(()), |role| Err(refusal("standard output", role, ErrorKind::WouldOverwrite)))
    }

    /// Whether [`spare_stdout`](Self::spare_stdout) could fail at all.
    pub fn stdout_is_stored() -> bool {
        stdout_file().is_some()
    }

    /// Whether `input` is a file that the volume writes to.
    pub fn changes(&self, input: &Path) -> bool {
        let is_written = |need: &&(String, _)| [STORE, OTHER_STORE, COUNTER].contains(&&*need.0);
        Self(self.0.iter().filter(is_written).cloned().collect()).role_of(input).is_some()
    }

    /// Like [`spare`](Self::spare), for an output that is meant to belong to a counter or a backup.
    /// It may have the role `own`.
    pub(crate) fn spare_but(&self, own: Option<&str>, output: &Path) -> Result<()> {
        let role = self.role_of(output).filter(|&role| Some(role) != own);
        let kind = ErrorKind::WouldOverwrite;
        role.map_or(Ok(()), |role| Err(refusal(Location::from(output), role, kind)))
    }

    fn role_of(&self, path: &Path) -> Option<&str> {
        self.find(fs::metadata(path).ok().as_ref(), resolve(path))
    }

    fn find(&self, found: Option<&Metadata>, place: Option<PathBuf>) -> Option<&str> {
        if found.is_some_and(|found| !is_stored(found)) {
            return None;
        }
        let is_it = |need: &Path| match (fs::metadata(need), found) {
            (Ok(folder), _) if folder.is_dir() => {
                let is_folder =
                    |at: &Path| fs::metadata(at).is_ok_and(|at| is_same_file(&at, &folder));
                place.as_ref().is_some_and(|place| place.ancestors().any(is_folder))
                    || found.is_some_and(|found| found.nlink() > 1 && has_link(need, found))
            }
            (Ok(need), Some(found)) => lies_on(found, &need) || lies_on(&need, found),
            _ => place.as_deref() == Some(need),
        };
        self.0.iter().find(|(_, need)| is_it(need)).map(|(role, _)| &**role)
    }
}

impl IntoIterator for Needs {
    type Item = (String, PathBuf);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

fn refusal(output: impl std::fmt::Display, role: &str, kind: ErrorKind) -> Error {
    Error::new(kind, format!("{output} {role}; name another file"))
}

/// What a file shows itself to be, whichever volume it serves.
fn evident_role(path: &Path) -> Option<&'static str> {
    if counter::is_counter_file(path) {
        return Some("is the counter of a volume");
    }
    backup_names::is_backup_file(&resolve(path)?).then_some("is a file of a backup")
}

/// Terminals, pipes and `/dev/null` keep nothing, so they may be input and output at once.
fn is_stored(found: &Metadata) -> bool {
    found.is_file() || found.file_type().is_block_device()
}

fn stdout_file() -> Option<Metadata> {
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned().ok()?);
    stdout.metadata().ok().filter(is_stored)
}

/// Where `path` leads, or where a file that is made through it would be.
fn resolve(path: &Path) -> Option<PathBuf> {
    fs::canonicalize(path).ok().or_else(|| {
        let follow = |link: &PathBuf| Some(folder_of(link).join(fs::read_link(link).ok()?));
        let end = std::iter::successors(Some(path.to_owned()), follow).take(MAX_LINKS).last()?;
        Some(fs::canonicalize(folder_of(&end)).ok()?.join(end.file_name()?))
    })
}

/// Whether these are one file or device, through whatever link or device node.
pub fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    let identity = |found: &Metadata| match found.file_type().is_block_device() {
        true => (found.rdev(), None),
        false => (found.dev(), Some(found.ino())),
    };
    identity(one) == identity(other)
}

/// Whether `upper` is `lower`, or is a partition or a loop device whose bytes lie there.
fn lies_on(upper: &Metadata, lower: &Metadata) -> bool {
    let beneath = |found: &Metadata| {
        let number = found.file_type().is_block_device().then(|| found.rdev())?;
        let device = PathBuf::from(format!("/sys/dev/block/{}:{}", major(number), minor(number)));
        let path = match fs::read_to_string(device.join("loop/backing_file")) {
            Ok(line) => PathBuf::from(line.strip_suffix('\n')?),
            Err(_) if device.join("partition").exists() => {
                Path::new("/dev").join(fs::canonicalize(device.join("..")).ok()?.file_name()?)
            }
            Err(_) => return None,
        };
        fs::metadata(path).ok()
    };
    std::iter::successors(Some(upper.clone()), beneath)
        .take(MAX_LINKS)
        .any(|it| is_same_file(&it, lower))
}

/// Whether `file` has a name anywhere under `folder`.
fn has_link(folder: &Path, file: &Metadata) -> bool {
    children(folder).any(|child| match child.symlink_metadata() {
        Ok(found) if found.is_dir() => has_link(&child, file),
        found => found.is_ok_and(|found| is_same_file(&found, file)),
    })
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|child| child.path())
}
