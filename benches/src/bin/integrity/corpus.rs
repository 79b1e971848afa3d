//! Real files of the paper's five kinds, laid end to end as a filesystem would.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

pub const FLAKE_BYTES: usize = 4096;
pub const KINDS: [&str; 5] = ["text", "objects", "executables", "images", "compressed"];

fn kind_of(path: &Path, is_executable: bool) -> Option<usize> {
    let name = path.file_name()?.to_str()?;
    match name.rsplit_once('.').map(|(_, extension)| extension) {
        Some("txt" | "tex" | "c" | "h" | "cpp" | "hpp" | "java" | "ps" | "pdf") => Some(0),
        Some("so" | "a" | "o") => Some(1),
        _ if name.contains(".so.") => Some(1),
        None if is_executable => Some(2),
        Some("jpg" | "jpeg") => Some(3),
        Some("gz" | "tgz" | "crate") => Some(4),
        _ => None,
    }
}

/// Up to `limit_bytes` of each kind. Every file starts a flake, and its last is padded with zeros.
pub fn gather(folders: &[PathBuf], limit_bytes: usize) -> [Vec<u8>; 5] {
    let mut traces: [Vec<u8>; 5] = Default::default();
    // What cannot be read is no part of the sample.
    for entry in folders.iter().flat_map(|it| WalkDir::new(it).sort_by_file_name()).flatten() {
        let Some(found) = entry.metadata().ok().filter(|it| it.is_file()) else { continue };
        let kind = kind_of(entry.path(), found.permissions().mode() & 0o111 != 0);
        let Some(trace) = kind.map(|kind| &mut traces[kind]) else { continue };
        // No one file may be much of a sample.
        if trace.len() < limit_bytes && found.len() <= limit_bytes as u64 / 4 {
            trace.extend(fs::read(entry.path()).unwrap_or_default());
            trace.resize(trace.len().next_multiple_of(FLAKE_BYTES).min(limit_bytes), 0);
        }
    }
    traces
}
