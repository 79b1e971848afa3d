//! Making files and their names durable, and opening paths that could be anything.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::OFlags;

use crate::store::file::unless_unsupported;
use crate::{Error, Location, Result, invalid};

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

pub(crate) fn check_folder(path: &Path) -> Result<()> {
    use rustix::fs::{Access, AtFlags, CWD, accessat};
    let location = Location::from(path);
    if path.is_symlink() {
        return Err(invalid(format!("{location} is a link to nothing; give the file's own path")));
    }
    let folder = folder_of(path);
    // A mistyped device name would otherwise give a volume in memory, gone at the next boot.
    if fs::canonicalize(folder).is_ok_and(|folder| folder == Path::new("/dev")) {
        return Err(invalid(format!("there is no device {location}; check its name")));
    }
    unless_unsupported(accessat(CWD, folder, Access::WRITE_OK, AtFlags::EACCESS))
        .map_err(|error| Error::io(format_args!("create {location}"), error))
}

/// Makes a new file's name durable.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    unless_unsupported(rustix::fs::fsync(File::open(folder)?))
}

/// Makes the name of a store durable, if it is a regular file. Even one that was there already may
/// be moments old, and syncing a file says nothing of its name.
pub(crate) fn sync_name(location: &Location) -> io::Result<()> {
    let Some(path) = location.as_path().filter(|path| path.is_file()) else { return Ok(()) };
    sync_parent(&fs::canonicalize(path)?)
}

pub(crate) fn sync_parent(path: &Path) -> io::Result<()> {
    match sync_folder(folder_of(path)) {
        // A folder that may be searched but not read cannot be opened to sync it.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        outcome => outcome,
    }
}

/// Gives `path` new content all at once, by way of its name with `suffix`. The name is durable once its folder is synced.
pub(crate) fn publish<T>(
    path: &Path,
    suffix: &str,
    fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<T>,
) -> io::Result<T> {
    let mut partial = path.as_os_str().to_owned();
    partial.push(suffix);
    // What a crash left there may since have become a link to something else.
    let _ = fs::remove_file(&partial);
    let write = || {
        let file = File::options().write(true).create_new(true).mode(0o600).open(&partial)?;
        let mut file = BufWriter::new(file);
        let outcome = fill(&mut file)?;
        file.into_inner()?.sync_all()?;
        fs::rename(&partial, path).map(|()| outcome)
    };
    write().inspect_err(|_| drop(fs::remove_file(&partial)))
}

/// Opens a regular file, and does not hang on a pipe.
pub(crate) fn open_plain(path: &Path, options: &mut fs::OpenOptions) -> io::Result<File> {
    let file = options.custom_flags(OFlags::NONBLOCK.bits() as i32).open(path)?;
    match file.metadata()?.is_file() {
        true => Ok(file),
        false => Err(io::Error::other("it is not a regular file")),
    }
}
