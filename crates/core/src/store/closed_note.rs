//! The block that says that a volume was closed, and at which commit.
//!
//! Where the next commit would start, a block that will not read may hide a flush, and so stops an
//! open. This note shows that there is no such commit, so that one bad sector cannot lock the owner
//! out of a closed volume. It needs no authentication: whoever could forge it could as well remove
//! the last commit, which only a counter detects.

use super::{Store, View};
use crate::crypto::keys;
use crate::format::{CLOSED_NOTE_BLOCK, Head};
use crate::units::{BLOCK_BYTES, StoreBlock};
use crate::{ErrorKind, Result};

/// A commit's digest is secret, and so is its plain hash, which is what a counter must hold.
fn note_for(last: Head) -> Vec<u8> {
    let mut block = keys::digest(&[b"flexcrypt closed", &last.digest[..]].concat()).to_vec();
    block.resize(BLOCK_BYTES, 0);
    block
}

/// Whether the volume was closed after the commit `last`.
pub(crate) fn names(view: &View, last: Head) -> bool {
    let mut block = [0; BLOCK_BYTES];
    view.stores().any(|(_, store)| {
        store.read_patiently(CLOSED_NOTE_BLOCK, &mut block).is_ok() && block[..] == note_for(last)
    })
}

/// Writes the note, or with `None` removes it. That needs no sync of its own, since the sync of the
/// first commit covers it. A full host must not stop an open or a close.
pub(crate) fn write(store: &Store, last: Option<Head>) -> Result<()> {
    // A store that nothing has changed keeps the note that it had.
    if store.is_untouched() {
        return Ok(());
    }
    write_with(last, |block, bytes| store.write(block, bytes))
}

pub(super) fn write_with(
    last: Option<Head>,
    write: impl FnOnce(StoreBlock, &[u8]) -> Result<()>,
) -> Result<()> {
    match write(CLOSED_NOTE_BLOCK, &last.map_or_else(|| vec![0; BLOCK_BYTES], note_for)) {
        Err(error) if error.kind() == ErrorKind::NoSpace => Ok(()),
        outcome => outcome,
    }
}
