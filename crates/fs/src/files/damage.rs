//! Telling which files damaged bytes of the volume belong to, and mending the namespace.
//!
//! Nothing maps blocks to files, or files to names, so the whole namespace is read, a batch at a
//! time so that other requests get their turn.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use flexcrypt::Volume;
use rangemap::RangeSet;

use super::Filesystem;
use crate::Result;
use crate::format::{BLOCK_BYTES, DirEntry, FileExtent, Ino, RecordKey, Topic, split_key};
use crate::namespace::ScanOrder;

/// The most files that are named.
const MAX_FILES: usize = 10_000;
/// Folders deeper than this are left out of a path.
const MAX_DEPTH: usize = 2048;

/// A folder, and a name in it.
type NameInFolder = (Ino, Vec<u8>);

/// [`Filesystem::files_in`], for a volume whose filesystem, if it has one, **must not be open**.
pub fn files_in(volume: &Arc<Volume>, damaged: &[Range<u64>]) -> Result<Vec<PathBuf>> {
    open_existing(volume)?.map_or(Ok(Vec::new()), |it| it.files_in(damaged))
}

/// [`Filesystem::mend_namespace`], for such a volume.
pub fn mend(volume: &Arc<Volume>) -> Result<()> {
    open_existing(volume)?.map_or(Ok(()), |it| it.mend_namespace().and_then(|()| it.close()))
}

fn open_existing(volume: &Arc<Volume>) -> Result<Option<Filesystem>> {
    volume.holds_filesystem()?.then(|| Filesystem::open(volume.clone())).transpose()
}

impl Filesystem {
    /// The paths, from the top folder, of up to 10,000 files with blocks in `damaged`, which are
    /// byte ranges of the volume.
    pub fn files_in(&self, damaged: &[Range<u64>]) -> Result<Vec<PathBuf>> {
        let damaged: RangeSet<_> = damaged.iter().filter(|it| !it.is_empty()).cloned().collect();
        let mut hit = BTreeSet::new();
        self.each_record(Topic::Extent, |ino, key, value| {
            let blocks = FileExtent::decode(key, value)?.in_volume();
            let is_hit = damaged.overlaps(&(blocks.start * BLOCK_BYTES..blocks.end * BLOCK_BYTES));
            hit.extend((is_hit && hit.len() < MAX_FILES).then_some(ino));
            Ok(())
        })?;

        let mut folders = BTreeSet::new();
        let files = self.names_of(&hit)?;
        for mut folder in files.iter().map(|(_, (folder, _))| *folder) {
            while folder != Ino::ROOT && folders.insert(folder) {
                folder = self.inode(folder)?.parent;
            }
        }
        let folders: BTreeMap<_, _> = self.names_of(&folders)?.into_iter().collect();
        let path_of = |(_, name): &(Ino, NameInFolder)| {
            let upwards = std::iter::successors(Some(name), |(folder, _)| folders.get(folder));
            let names: Vec<_> = upwards.take(MAX_DEPTH).collect();
            names.into_iter().rev().map(|(_, name)| OsStr::from_bytes(name)).collect()
        };
        Ok(files.iter().map(path_of).collect::<BTreeSet<_>>().into_iter().collect())
    }

    /// Mends each copy of the namespace from the other.
    pub fn mend_namespace(&self) -> Result<()> {
        self.store()?.mend()
    }

    /// Each name of these inodes.
    fn names_of(&self, inodes: &BTreeSet<Ino>) -> Result<Vec<(Ino, NameInFolder)>> {
        let mut names = Vec::new();
        if !inodes.is_empty() {
            self.each_record(Topic::Position, |folder, key, value| {
                let entry = DirEntry::decode(key, value)?;
                if inodes.contains(&entry.ino) && names.len() < inodes.len().max(MAX_FILES) {
                    names.push((entry.ino, (folder, entry.name)));
                }
                Ok(())
            })?;
        }
        Ok(names)
    }

    pub(crate) fn each_record(
        &self,
        wanted: Topic,
        mut visit: impl FnMut(Ino, &[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut from = Some(RecordKey(Vec::new()));
        while let Some(start) = from.take() {
            let mut left = 4096;
            self.look(|store| {
                store.table.scan(
                    start..RecordKey(vec![0xff; 9]),
                    ScanOrder::Rising,
                    |key, value| {
                        let (ino, topic, _) = split_key(key)?;
                        if topic == wanted as u8 {
                            visit(ino, key, value)?;
                        }
                        left -= 1;
                        from = (left == 0).then(|| RecordKey(key.to_vec()).next());
                        Ok(left > 0)
                    },
                )
            })?;
        }
        Ok(())
    }
}
