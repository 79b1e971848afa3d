//! Telling which files damaged bytes of the volume belong to.
//!
//! Nothing maps blocks to files, or files to names, so this reads the whole namespace, a batch at a
//! time so that other requests get their turn.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::Filesystem;
use super::extents::Extent;
use super::fault::Result;
use super::names::decode_entry;
use super::record::{BLOCK_BYTES, Ino, Key, Topic, split_key};
use super::store::Order;

/// The most files that are named.
const MAX_FILES: usize = 10_000;
/// Folders deeper than this are left out of a path.
const MAX_DEPTH: usize = 2048;

/// A folder, and a name in it.
type Name = (Ino, Vec<u8>);

impl Filesystem {
    /// The paths, from the top folder, of the files with blocks in `damaged`, which are byte ranges
    /// of the volume.
    pub fn files_in(&self, damaged: &[Range<u64>]) -> Result<Vec<PathBuf>> {
        // Sorted by their ends, each starts as early as any that follows, so one probe decides.
        let mut damaged: Vec<_> = damaged.iter().filter(|it| !it.is_empty()).cloned().collect();
        damaged.sort_by_key(|bytes| bytes.end);
        for index in (1..damaged.len()).rev() {
            damaged[index - 1].start = damaged[index - 1].start.min(damaged[index].start);
        }
        let mut hit = BTreeSet::new();
        self.each_record(Topic::Extent, |ino, key, value| {
            let blocks = Extent::decode(key, value)?.in_volume();
            let next = damaged.partition_point(|bytes| bytes.end <= blocks.start * BLOCK_BYTES);
            let is_hit = damaged.get(next).is_some_and(|it| it.start < blocks.end * BLOCK_BYTES);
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
        let path_of = |(_, name): &(Ino, Name)| {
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
    fn names_of(&self, inodes: &BTreeSet<Ino>) -> Result<Vec<(Ino, Name)>> {
        let mut names = Vec::new();
        if !inodes.is_empty() {
            self.each_record(Topic::Position, |folder, key, value| {
                let entry = decode_entry(key, value)?;
                if inodes.contains(&entry.ino) && names.len() < inodes.len().max(MAX_FILES) {
                    names.push((entry.ino, (folder, entry.name)));
                }
                Ok(())
            })?;
        }
        Ok(names)
    }

    pub(super) fn each_record(
        &self,
        wanted: Topic,
        mut visit: impl FnMut(Ino, &[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut from = Some(Key(Vec::new()));
        while let Some(start) = from.take() {
            let mut left = 4096;
            self.look(|store| {
                store.table.scan(start..Key(vec![0xff; 9]), Order::Rising, |key, value| {
                    let (ino, topic, _) = split_key(key)?;
                    if topic == wanted as u8 {
                        visit(ino, key, value)?;
                    }
                    left -= 1;
                    from = (left == 0).then(|| Key(key.to_vec()).next());
                    Ok(left > 0)
                })
            })?;
            super::give_way();
        }
        Ok(())
    }
}
