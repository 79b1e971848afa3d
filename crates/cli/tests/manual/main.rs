//! Holds the manual to the programs. `UPDATE_SNAPSHOTS=1` rewrites the command reference.

mod commands;
mod getting_started;
mod links;

use std::path::{Path, PathBuf};

/// The folder that holds both programs.
fn programs() -> &'static Path {
    let folder = Path::new(env!("CARGO_BIN_EXE_flexcrypt")).parent().unwrap();
    assert!(folder.join("flexcrypt-nbd").exists(), "run scripts/build-for-tests first");
    folder
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join(path)
}
