//! A repository's objects as the files of a folder. Writers take turns by the folder's lock.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use flexcrypt_repo::{Bytes, Objects, Visit};

use super::folder::{failed, make_folder};
use crate::needs::backup_names::PARTIAL;
use crate::store::paths::{open_plain, publish, sync_parent};
use crate::{Location, Result};

pub(super) struct FolderObjects(pub PathBuf);

impl FolderObjects {
    /// Follows no link, so that nothing outside the folder is ever listed, and so removed.
    fn walk(
        &self,
        name: &str,
        depth: u32,
        visit: &mut dyn FnMut(&str, u64) -> Result<()>,
    ) -> Result<()> {
        let path = self.0.join(name);
        let unreadable = |error| failed("read", &path, error);
        let Some(found) = unless_missing(path.symlink_metadata()).map_err(unreadable)? else {
            return Ok(());
        };
        if found.is_file() {
            // What a crash left half written goes with the object that it was to be.
            let (name, length) =
                name.strip_suffix(PARTIAL).map_or((name, found.len()), |it| (it, u64::MAX));
            return visit(name, length);
        }
        let children = (found.is_dir() && depth > 0).then(|| fs::read_dir(&path)).transpose();
        for child in unless_missing(children).map_err(unreadable)?.flatten().into_iter().flatten() {
            let child = child.map_err(unreadable)?.file_name();
            self.walk(&format!("{name}/{}", child.to_string_lossy()), depth - 1, visit)?;
        }
        Ok(())
    }
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn read_part(path: &Path, range: &Range<u64>, bytes: &mut Vec<u8>) -> io::Result<usize> {
    let mut file = open_plain(path, File::options().read(true))?;
    let length = range.end.min(file.metadata()?.len()).saturating_sub(range.start);
    bytes.clear();
    bytes.try_reserve(length as usize)?;
    file.seek(io::SeekFrom::Start(range.start))?;
    file.take(length).read_to_end(bytes)
}

impl Objects for FolderObjects {
    fn get_each(&self, parts: &[(String, Range<u64>)], visit: Visit<'_>) -> Result<()> {
        let mut bytes = Vec::new();
        parts.iter().enumerate().try_for_each(|(number, (name, range))| {
            let path = self.0.join(name);
            let found = unless_missing(read_part(&path, range, &mut bytes));
            visit(number, found.map_err(|error| failed("read", &path, error))?.map(|_| &mut *bytes))
        })
    }

    fn put(&self, name: &str, bytes: Bytes) -> Result<()> {
        let path = self.0.join(name);
        let levels = Vec::from_iter(path.ancestors().take(name.split('/').count()));
        (levels[1..].iter().rev().try_for_each(|folder| make_folder(folder)))
            .and_then(|()| publish(&path, PARTIAL, |file| file.write_all(&bytes)))
            .and_then(|()| levels.iter().try_for_each(|level| sync_parent(level)))
            .map_err(|error| failed("write to", &self.0, error))
    }

    fn replace(&self, name: &str, expected: Option<&[u8]>, bytes: &[u8]) -> Result<bool> {
        let found = self.get(name, expected.map_or(0, <[u8]>::len) as u64)?;
        (found.as_deref() == expected)
            .then(|| self.put(name, bytes.to_vec().into()))
            .transpose()
            .map(|put| put.is_some())
    }

    fn list(&self, folder: &str, visit: &mut dyn FnMut(&str, u64) -> Result<()>) -> Result<()> {
        self.walk(folder, 2, visit)
    }

    fn delete(&self, names: &[String]) -> Result<()> {
        for path in names
            .iter()
            .flat_map(|name| [name.clone(), format!("{name}{PARTIAL}")])
            .map(|it| self.0.join(it))
        {
            unless_missing(fs::remove_file(&path))
                .map_err(|error| failed("remove", &path, error))?;
            // It fails unless the folder is empty.
            let _ = path.parent().map(fs::remove_dir);
        }
        Ok(())
    }
}

impl fmt::Display for FolderObjects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Location::from(&self.0).fmt(f)
    }
}
