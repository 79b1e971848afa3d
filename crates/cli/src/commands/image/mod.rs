//! What `import` and `export` share: naming raw images, telling files apart, and handling zeros.

mod container;
pub mod export;
pub mod import;
mod sink;
mod spool;

use std::fs::{self, Metadata};
use std::ops::Range;
use std::path::Path;

use flexcrypt::{ErrorKind, Location, Result, Volume};

/// How much moves at a time.
const CHUNK_BYTES: usize = 1 << 20;
/// The smallest run of zeros that is worth a hole.
const BLOCK_BYTES: usize = 4096;

/// The name of an image in messages, where `-` stands for `stream`.
fn name(path: &Path, stream: &str) -> String {
    if path == "-" { stream.to_owned() } else { Location::from(path).to_string() }
}

/// Whether `path` leads to this file or device, through whatever link or device node.
fn is_same(file: &Metadata, path: Option<&Path>) -> bool {
    path.and_then(|path| fs::metadata(path).ok())
        .is_some_and(|at| flexcrypt::is_same_file(&at, file))
}

/// Splits `chunk` at block boundaries into runs, each with whether it is all zeros.
fn runs(chunk: &[u8]) -> Vec<(Range<usize>, bool)> {
    let mut runs: Vec<(Range<usize>, bool)> = Vec::new();
    for (index, block) in chunk.chunks(BLOCK_BYTES).enumerate() {
        let start = index * BLOCK_BYTES;
        let is_zero = block == &[0; BLOCK_BYTES][..block.len()];
        match runs.last_mut() {
            Some((run, was_zero)) if *was_zero == is_zero => run.end += block.len(),
            _ => runs.push((start..start + block.len(), is_zero)),
        }
    }
    runs
}

/// Makes a range read as zeros, without touching the parts that were never written.
fn clear(volume: &Volume, mut range: Range<u64>) -> Result<()> {
    while !range.is_empty() {
        let extents = match volume.extents(range.start, range.end - range.start, 1024) {
            // Zeroing is what heals it.
            Err(error) if error.kind() == ErrorKind::Damaged => {
                return volume.zero(range.start, range.end - range.start);
            }
            result => result?,
        };
        for extent in extents {
            let length = extent.length_bytes.min(range.end - range.start);
            if extent.written {
                volume.zero(range.start, length)?;
            }
            range.start += length;
        }
    }
    Ok(())
}
