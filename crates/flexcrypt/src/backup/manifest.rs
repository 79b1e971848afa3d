//! The file that makes a set of chunks a backup, and its Merkle tree. See docs/reference/format.md.
//!
//! A leaf is the SHA-256 of the head or of one entry. Neither is ever 64 bytes long, so no leaf can
//! pass for an inner node.

use std::io::{self, Read, Write};
use std::str::FromStr;
use std::{fmt, mem};

use flexcrypt_core::{Backup as Sealer, Chunk, FLAKE_BYTES, Point};
use flexcrypt_repo::CatalogEntry;
use flexcrypt_repo::names::VersionId;
use hex::FromHex;
use rs_merkle::algorithms::Sha256;
use rs_merkle::{Hasher, MerkleTree};

use crate::{Error, Result, invalid};

const MAGIC: [u8; 16] = *b"FlexCrypt backup";
const VERSION: u32 = 1;
const MIN_SUMMARY_BYTES: usize = 4096;

/// The hash that covers every byte of a backup. It is written as 64 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Root(pub(super) [u8; 32]);

impl fmt::Display for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl FromStr for Root {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let problem = "a root is the 64 hex digits that `flexcrypt backup` printed";
        FromHex::from_hex(text.trim()).map(Self).map_err(|_| invalid(problem))
    }
}

pub(super) fn sha256(bytes: &[u8]) -> [u8; 32] {
    Sha256::hash(bytes)
}

/// The file of one chunk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct ChunkFile {
    pub nugget: u32,
    pub length_bytes: u32,
    pub digest: [u8; 32],
    /// Lets a later backup keep the file. Zeros if a part of the nugget was lost.
    pub voucher: [u8; 16],
}

impl ChunkFile {
    /// What the voucher is about.
    pub fn file(&self) -> Vec<u8> {
        [&self.nugget.to_le_bytes()[..], &self.length_bytes.to_le_bytes(), &self.digest].concat()
    }

    pub fn is_whole(&self) -> bool {
        self.voucher != [0; 16]
    }

    fn encode(&self) -> Vec<u8> {
        [&self.file()[..], &self.voucher].concat()
    }

    fn read(input: &mut impl Read) -> io::Result<Self> {
        Ok(Self {
            nugget: u32::from_le_bytes(array(input)?),
            length_bytes: u32::from_le_bytes(array(input)?),
            digest: array(input)?,
            voucher: array(input)?,
        })
    }
}

/// All of a manifest but its entries.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct ManifestHead {
    pub volume_id: [u8; 16],
    pub size_bytes: u64,
    pub unix_seconds: u64,
    pub chunks: u32,
    /// The volume's header and its sealed settings, in whole blocks. Then its [`Point`], and
    /// the lost bytes unless there are none.
    pub summary: Vec<u8>,
}

impl ManifestHead {
    /// The commit that was backed up. It is in the clear, to outlast a rekey. The first release left
    /// it out.
    pub fn point(&self) -> Option<Point> {
        self.summary.as_chunks::<FLAKE_BYTES>().1.first_chunk().map(Point::from_bytes)
    }

    fn encode(&self) -> Vec<u8> {
        let parts: [&[u8]; 8] = [
            &MAGIC,
            &VERSION.to_le_bytes(),
            &self.volume_id,
            &self.size_bytes.to_le_bytes(),
            &self.unix_seconds.to_le_bytes(),
            &self.chunks.to_le_bytes(),
            &(self.summary.len() as u32).to_le_bytes(),
            &self.summary,
        ];
        parts.concat()
    }

    /// Writes the whole manifest. `entries` are `self.chunks` many, by rising nugget.
    pub fn write<'a>(
        &self,
        entries: impl Iterator<Item = &'a ChunkFile>,
        output: &mut impl Write,
    ) -> io::Result<Root> {
        let mut tree = MerkleBuilder::default();
        for part in [self.encode()].into_iter().chain(entries.map(ChunkFile::encode)) {
            tree.push(&part);
            output.write_all(&part)?;
        }
        let root = tree.root();
        output.write_all(&root.0).map(|()| root)
    }
}

/// A manifest that agrees with its own root.
#[derive(Debug)]
pub(super) struct Manifest {
    pub head: ManifestHead,
    /// By rising nugget.
    pub entries: Vec<ChunkFile>,
    pub root: Root,
}

/// Why a manifest was not read.
#[derive(Debug)]
pub(super) enum ManifestError {
    Io(io::Error),
    Damaged,
    Newer(u32),
}

impl From<io::Error> for ManifestError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Damaged,
            _ => Self::Io(error),
        }
    }
}

impl Manifest {
    /// How a repository lists it.
    pub fn entry(&self) -> CatalogEntry {
        let ManifestHead { size_bytes, unix_seconds, ref summary, .. } = self.head;
        let stated =
            summary.as_chunks::<FLAKE_BYTES>().1.get(Point::BYTES..).and_then(<[u8]>::first_chunk);
        // The first release only marks the chunks that have lost something.
        let least_bytes =
            self.entries.iter().filter(|entry| !entry.is_whole()).count() * FLAKE_BYTES;
        let lost_bytes = stated.copied().map_or(least_bytes as u64, u64::from_le_bytes);
        CatalogEntry {
            id: VersionId { epoch: 0, root: self.root.0 },
            unix_seconds,
            size_bytes,
            lost_bytes,
        }
    }

    /// The size of its chunks.
    pub fn stored_bytes(&self) -> u64 {
        self.entries.iter().map(|entry| u64::from(entry.length_bytes)).sum()
    }

    /// Memory grows only with entries that are really there.
    pub fn read(input: &mut impl Read) -> Result<Self, ManifestError> {
        require(array(input)? == MAGIC)?;
        match (u32::from_le_bytes(array(input)?), Self::read_rest(input)) {
            (VERSION, outcome) | (_, outcome @ Err(ManifestError::Io(_))) => outcome,
            // The root covers the version. If it fits ours, only that number is damaged.
            (0, _) | (_, Ok(_)) => Err(ManifestError::Damaged),
            (version, Err(_)) => Err(ManifestError::Newer(version)),
        }
    }

    fn read_rest(input: &mut impl Read) -> Result<Self, ManifestError> {
        let mut head = ManifestHead {
            volume_id: array(input)?,
            size_bytes: u64::from_le_bytes(array(input)?),
            unix_seconds: u64::from_le_bytes(array(input)?),
            chunks: u32::from_le_bytes(array(input)?),
            summary: Vec::new(),
        };
        let summary_bytes = u32::from_le_bytes(array(input)?) as usize;
        require((MIN_SUMMARY_BYTES..=Sealer::MAX_SUMMARY_BYTES).contains(&summary_bytes))?;
        head.summary.resize(summary_bytes, 0);
        input.read_exact(&mut head.summary)?;

        let (mut tree, mut entries) = (MerkleBuilder::default(), Vec::<ChunkFile>::new());
        tree.push(&head.encode());
        for _ in 0..head.chunks {
            let entry = ChunkFile::read(input)?;
            require(entries.last().is_none_or(|last| last.nugget < entry.nugget))?;
            require(entry.length_bytes as usize <= Chunk::MAX_BYTES)?;
            tree.push(&entry.encode());
            entries
                .try_reserve(1)
                .map_err(|_| ManifestError::Io(io::ErrorKind::OutOfMemory.into()))?;
            entries.push(entry);
        }
        let root = tree.root();
        require(array(input)? == root.0 && input.read(&mut [0])? == 0)?;
        Ok(Self { head, entries, root })
    }
}

fn require(holds: bool) -> Result<(), ManifestError> {
    holds.then_some(()).ok_or(ManifestError::Damaged)
}

fn array<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

/// Builds the tree a subtree at a time, since `rs_merkle` keeps several copies of every node.
#[derive(Default)]
struct MerkleBuilder {
    subtrees: Vec<[u8; 32]>,
    leaves: Vec<[u8; 32]>,
}

impl MerkleBuilder {
    /// A power of two, which makes the root that of one tree over all leaves.
    const SUBTREE_LEAVES: usize = 1024;

    fn push(&mut self, part: &[u8]) {
        self.leaves.push(sha256(part));
        if self.leaves.len() == Self::SUBTREE_LEAVES {
            self.subtrees.extend(root_of(&mem::take(&mut self.leaves)));
        }
    }

    fn root(mut self) -> Root {
        self.subtrees.extend(root_of(&self.leaves));
        Root(root_of(&self.subtrees).expect("the head is a leaf"))
    }
}

fn root_of(leaves: &[[u8; 32]]) -> Option<[u8; 32]> {
    MerkleTree::<Sha256>::from_leaves(leaves).root()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(chunks: u32) -> (ManifestHead, Vec<ChunkFile>, Vec<u8>, Root) {
        let summary = vec![7; MIN_SUMMARY_BYTES];
        let head =
            ManifestHead { volume_id: [1; 16], size_bytes: 2, unix_seconds: 3, chunks, summary };
        let entry =
            |nugget| ChunkFile { nugget, length_bytes: 4, digest: [5; 32], voucher: [6; 16] };
        let (entries, mut bytes): (Vec<_>, _) = ((0..chunks).map(entry).collect(), Vec::new());
        let root = head.write(entries.iter(), &mut bytes).unwrap();
        (head, entries, bytes, root)
    }

    #[test]
    fn the_root_is_that_of_one_tree() {
        for chunks in [0, 1, 2, 1022, 1023, 1024, 2047, 2500, 4100] {
            let (head, entries, bytes, root) = sample(chunks);
            let parts = [head.encode()].into_iter().chain(entries.iter().map(ChunkFile::encode));
            let leaves: Vec<_> = parts.map(|part| sha256(&part)).collect();
            assert_eq!(root_of(&leaves), Some(root.0));
            let read = Manifest::read(&mut &bytes[..]).unwrap();
            assert_eq!((read.head, read.entries, read.root), (head, entries, root));
            assert_eq!(root.to_string().to_uppercase().parse::<Root>().unwrap(), root);
        }
    }

    #[test]
    fn every_byte_counts() {
        let (_, _, bytes, _) = sample(3);
        for at in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 0x80;
            assert!(Manifest::read(&mut &flipped[..]).is_err(), "{at}");
            assert!(matches!(Manifest::read(&mut &bytes[..at]), Err(ManifestError::Damaged)));
        }
        assert!(Manifest::read(&mut (&bytes[..]).chain(&[0][..])).is_err());
    }
}
