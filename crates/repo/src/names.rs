//! The names of a repository's objects. Nothing with another name is ever removed.
//!
//! Each has the *epoch* of the claim under which it was written.

use hex::FromHex;

use crate::Digest;

/// A folder in the first format has its manifest there, and so the first release refuses a repository.
pub const CATALOG: &str = "manifest";
/// What a store may write to find out how it behaves.
pub const PROBE: &str = "probe";
/// The folder of the versions.
pub const VERSIONS: &str = "versions";
/// Versions that an unfinished backup has left for the next one to go on from.
pub const UNFINISHED: &str = "unfinished";
/// The folder of the packs.
pub const PACKS: &str = "packs";

/// Names the file of a version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct VersionId {
    /// Zero for the backup that a folder held before it became a repository.
    pub epoch: u64,
    /// The hash of the file.
    pub root: Digest,
}

/// Names some packs that were written together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RunId {
    pub epoch: u64,
    pub salt: [u8; 16],
}

impl VersionId {
    /// Its object in `folder`.
    pub fn name(self, folder: &str) -> String {
        format!("{folder}/{:012x}-{}", self.epoch, hex::encode(self.root))
    }

    pub(crate) fn parse(folder: &str, name: &str) -> Option<Self> {
        let (epoch, root) = epoch_and_bytes(name.strip_prefix(folder)?.strip_prefix('/')?)?;
        Some(Self { epoch, root }).filter(|id| id.name(folder) == name)
    }
}

impl RunId {
    /// The object of one of its packs, or with `None` that of their hashes.
    pub fn name(self, pack: Option<usize>) -> String {
        let last = pack.map_or("hashes".to_owned(), |pack| format!("{pack:04x}"));
        format!("{PACKS}/{:012x}-{}/{last}", self.epoch, hex::encode(self.salt))
    }

    pub fn parse(name: &str) -> Option<(Self, Option<usize>)> {
        let (run, last) = name.strip_prefix(PACKS)?.strip_prefix('/')?.split_once('/')?;
        let (epoch, salt) = epoch_and_bytes(run)?;
        let (run, pack) =
            (Self { epoch, salt }, u16::from_str_radix(last, 16).ok().map(usize::from));
        (run.name(pack) == name).then_some((run, pack))
    }
}

fn epoch_and_bytes<T: FromHex>(text: &str) -> Option<(u64, T)> {
    let (epoch, bytes) = text.split_once('-').filter(|(epoch, _)| epoch.len() == 12)?;
    Some((u64::from_str_radix(epoch, 16).ok()?, T::from_hex(bytes).ok()?))
}
