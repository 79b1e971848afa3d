//! The oracle: a tree in memory that takes the same random operations as the filesystem.

use std::collections::BTreeMap;

use fastrand::Rng;
use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::rig::{FILE, FOLDER, make, read_all};
use crate::{Filesystem, Ino, InodeChanges, Renaming, Result, XattrPresence};

/// Everything but the data.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub mode: u32,
    pub size: usize,
    attribute: Option<Vec<u8>>,
    children: BTreeMap<Vec<u8>, Ino>,
}

#[derive(Clone, Default)]
pub struct Model {
    pub nodes: BTreeMap<Ino, Node>,
    pub data: BTreeMap<Ino, std::sync::Arc<Vec<u8>>>,
}

const ATTRIBUTE: &[u8] = b"user.a";

#[track_caller]
fn expect<T>(outcome: Result<T>, succeeds: bool) -> Option<T> {
    let errno = outcome.as_ref().err().map(|error| error.errno());
    assert!(errno.is_none() == succeeds && errno != Some(Errno::IO), "{:?}", outcome.err());
    outcome.ok()
}

impl Model {
    /// What can be reached from the top folder.
    pub fn of(filesystem: &Filesystem) -> Self {
        let (mut model, mut todo, mut links) = (Self::default(), vec![Ino::ROOT], BTreeMap::new());
        while let Some(ino) = todo.pop() {
            let inode = filesystem.inode(ino).unwrap();
            let attribute = filesystem.attribute(ino, ATTRIBUTE).unwrap();
            let mut node = Node { mode: inode.mode, attribute, ..Node::default() };
            *links.entry(ino).or_insert(u32::from(inode.is_folder())) += 1;
            if !inode.is_folder() {
                node.size = inode.size as usize;
                model.data.insert(ino, read_all(filesystem, ino).unwrap().into());
            }
            for entry in filesystem.entries(ino, u64::MAX, usize::MAX).unwrap() {
                let child = filesystem.lookup(ino, &entry.name).unwrap().unwrap();
                assert_eq!((child.ino, child.kind()), (entry.ino, entry.kind));
                assert!(!child.is_folder() || child.parent == ino);
                *links.entry(ino).or_default() += u32::from(child.is_folder());
                node.children.insert(entry.name, entry.ino);
                todo.push(entry.ino);
            }
            model.nodes.insert(ino, node);
        }
        links.iter().for_each(|(&ino, &it)| assert_eq!(filesystem.inode(ino).unwrap().links, it));
        model
    }

    fn node(&mut self, ino: Ino) -> &mut Node {
        self.nodes.get_mut(&ino).unwrap()
    }

    fn is_folder(&self, ino: Ino) -> bool {
        !self.data.contains_key(&ino)
    }

    fn holds(&self, top: Ino, wanted: Ino) -> bool {
        top == wanted || self.nodes[&top].children.values().any(|&it| self.holds(it, wanted))
    }

    /// A folder, a name, and what has that name.
    fn place(&self, rng: &mut Rng) -> (Ino, String, Option<Ino>) {
        let folders: Vec<_> = self.nodes.keys().filter(|&&ino| self.is_folder(ino)).collect();
        let (folder, name) =
            (*folders[rng.usize(..folders.len())], rng.char('a'..='d').to_string());
        (folder, name.clone(), self.nodes[&folder].children.get(name.as_bytes()).copied())
    }

    pub fn step(&mut self, filesystem: &Filesystem, rng: &mut Rng) {
        match rng.choice(self.data.keys().copied()).filter(|_| rng.bool()) {
            Some(ino) => self.change_file(filesystem, ino, rng),
            None => self.change_tree(filesystem, rng),
        }
        let gone: Vec<_> =
            self.nodes.keys().copied().filter(|&it| !self.holds(Ino::ROOT, it)).collect();
        for ino in gone {
            self.nodes.remove(&ino);
            self.data.remove(&ino);
            filesystem.forget(ino, u64::MAX);
        }
    }

    fn change_tree(&mut self, filesystem: &Filesystem, rng: &mut Rng) {
        let ((folder, name, found), (to, new_name, other)) = (self.place(rng), self.place(rng));
        let (from_place, to_place) = ((folder, name.as_bytes()), (to, new_name.as_bytes()));
        let is_empty = |ino: Ino| self.nodes[&ino].children.is_empty();
        // What the two names hold afterwards.
        let after = match (rng.u8(..8), found) {
            (0..3, _) => {
                let mode = if rng.u8(..4) == 0 { FOLDER } else { FILE };
                expect(make(filesystem, to, &new_name, mode), other.is_none()).map(|ino| {
                    self.nodes.insert(ino, Node { mode, ..Node::default() });
                    self.data.extend((mode == FILE).then(|| (ino, Default::default())));
                    (found, Some(ino))
                })
            }
            (3, Some(ino)) => {
                let succeeds = other.is_none() && !self.is_folder(ino);
                expect(filesystem.link(ino, to, to_place.1), succeeds).map(|_| (found, found))
            }
            (4 | 5, Some(ino)) => {
                let swaps = rng.bool();
                let renaming = if swaps { Renaming::Exchange } else { Renaming::Replace };
                let target_allows = match other {
                    Some(other) if swaps => !self.holds(other, folder),
                    Some(other) => self.is_folder(other) == self.is_folder(ino) && is_empty(other),
                    None => !swaps,
                };
                let succeeds = other == found || (target_allows && !self.holds(ino, to));
                let renamed =
                    expect(filesystem.rename(from_place, to_place, renaming, None), succeeds);
                renamed.map(|()| (other.filter(|_| swaps || other == found), found))
            }
            _ => {
                let as_folder = found.is_some_and(|ino| self.is_folder(ino));
                let removed = filesystem.remove(folder, from_place.1, as_folder);
                let other = other.filter(|_| from_place != to_place);
                expect(removed, found.is_some_and(is_empty)).map(|()| (None, other))
            }
        };
        for ((folder, name), ino) in
            after.into_iter().flat_map(|it| [(from_place, it.0), (to_place, it.1)])
        {
            self.node(folder).children.remove(name);
            self.node(folder).children.extend(ino.map(|ino| (name.to_vec(), ino)));
        }
    }

    fn change_file(&mut self, filesystem: &Filesystem, ino: Ino, rng: &mut Rng) {
        let mut data = self.data[&ino].to_vec();
        let unit = if rng.bool() { 1 } else { 4096 };
        let start = if rng.u8(..4) == 0 { data.len() } else { rng.usize(..60_000) / unit * unit };
        let end = start + rng.usize(1..30_000).next_multiple_of(unit);
        let (offset, count) = (start as u64, (end - start) as u64);
        match rng.u8(..14) {
            12.. => {
                // Small writes to one place, which are not read back, so that they stay held.
                // The last comes first, so that the size changes in one step.
                data.resize(data.len().max(start + 35), 0);
                for at in (start..start + 35).step_by(7).rev() {
                    rng.fill(&mut data[at..at + 7]);
                    filesystem.write(ino, at as u64, &data[at..at + 7]).unwrap();
                }
                self.node(ino).size = data.len();
                self.data.insert(ino, data.into());
                return;
            }
            0..5 => {
                data.resize(data.len().max(end), 0);
                rng.fill(&mut data[start..end]);
                assert_eq!(filesystem.write(ino, offset, &data[start..end]).unwrap(), end - start);
            }
            5 | 6 => {
                data.resize(start, 0);
                filesystem
                    .set(ino, InodeChanges { size: Some(offset), ..InodeChanges::default() })
                    .unwrap();
            }
            7 | 8 => {
                use FallocateFlags as F;
                let mode = rng.choice([F::empty(), F::ZERO_RANGE, F::PUNCH_HOLE]).unwrap();
                let keeps_size = mode == F::PUNCH_HOLE || rng.bool();
                let flags = if keeps_size { mode | F::KEEP_SIZE } else { mode };
                filesystem.fallocate(ino, offset, count, flags).unwrap();
                data.resize(if keeps_size { data.len() } else { data.len().max(end) }, 0);
                let cleared = data.iter_mut().take(end).skip(start).filter(|_| !mode.is_empty());
                cleared.for_each(|byte| *byte = 0);
            }
            9 => {
                let value = rng.bool().then(|| vec![rng.u8(..); end - start]);
                filesystem
                    .set_attribute(ino, ATTRIBUTE, value.as_deref(), XattrPresence::Either)
                    .unwrap();
                self.node(ino).attribute = value;
            }
            10 => filesystem.pin(ino, offset, count, rng.bool().then_some("chacha20")).unwrap(),
            _ => filesystem.set_cipher(ino, rng.bool().then_some("chacha20")).unwrap(),
        }
        assert!(read_all(filesystem, ino).unwrap() == data);
        self.node(ino).size = data.len();
        self.data.insert(ino, data.into());
    }
}
