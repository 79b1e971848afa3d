//! Any bytes as the manifest of a backup cause no panic and no unbounded allocation, and a backup
//! without chunk files verifies only if it lists none.

#![no_main]

use std::fs;
use std::sync::LazyLock;

use flexcrypt::backup::Backup;
use rs_merkle::algorithms::Sha256;
use rs_merkle::{Hasher, MerkleTree};
use tempfile::TempDir;

const ENTRY_BYTES: usize = 56;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

/// `bytes` as the head's fields and the entries of a manifest that agrees with its root.
fn with_root(bytes: &[u8]) -> Option<(Vec<u8>, usize)> {
    let (fields, entries) = bytes.split_at_checked(32)?;
    let (entries, _) = entries.as_chunks::<ENTRY_BYTES>();
    let (magic, chunks) = (b"FlexCrypt backup\x01\0\0\0", (entries.len() as u32).to_le_bytes());
    let head = [magic, fields, &chunks, &4096u32.to_le_bytes(), &[0; 4096]].concat();
    let parts = [&head[..]].into_iter().chain(entries.iter().map(|entry| &entry[..]));
    let leaves: Vec<_> = parts.map(Sha256::hash).collect();
    let root = MerkleTree::<Sha256>::from_leaves(&leaves).root()?;
    Some(([&head, entries.as_flattened(), &root].concat(), entries.len()))
}

fn opens(manifest: &[u8]) -> bool {
    fs::write(FOLDER.path().join("manifest"), manifest).unwrap();
    let Ok(backup) = Backup::open(FOLDER.path(), None) else { return false };
    assert_eq!(backup.verify(|_, _| Ok(())).is_ok(), backup.chunks() == 0);
    true
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    opens(bytes);
    if let Some((manifest, chunks)) = with_root(bytes) {
        assert!(opens(&manifest) || chunks > 0, "the format changed");
    }
});
