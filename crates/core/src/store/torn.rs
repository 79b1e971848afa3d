//! Telling a header or root that a power cut tore from one that was damaged.
//!
//! A torn copy is a mix of whole sectors of two versions, one of which is the other copy. The
//! second version is not known, so this goes by how the sectors differ. A wrong verdict costs only
//! the wrong word in a report: the next open for writing mends the copy either way.

use crate::format::{StoredHeader, envelope, header};
use crate::units::BLOCK_BYTES;

const SECTOR_BYTES: usize = 512;

fn differing_bytes(left: &[u8], right: &[u8]) -> usize {
    left.iter().zip(right).filter(|(left, right)| left != right).count()
}

/// Whether `bytes` could be fresh ciphertext in the place of `other`.
fn is_other_ciphertext(bytes: &[u8], other: &[u8]) -> bool {
    let repeats = bytes.windows(2).filter(|pair| pair[0] == pair[1]).count();
    differing_bytes(bytes, other) * 8 > bytes.len() * 7 && repeats * 8 < bytes.len()
}

/// Whether `found` may be a mix of the root `whole` and its neighbour in time.
pub(super) fn is_torn_root(found: &[u8], whole: &[u8]) -> bool {
    let Some(blocks) = envelope::claimed_blocks(found) else { return false };
    let sectors = || found.chunks(SECTOR_BYTES).zip(whole.chunks(SECTOR_BYTES));
    let fits = |(at, (found, whole)): (usize, (&[u8], &[u8]))| {
        // Past the first block the earlier root may have had nothing.
        let is_blank = at >= BLOCK_BYTES / SECTOR_BYTES && found.iter().all(|&it| it == found[0]);
        found == whole || is_blank || is_other_ciphertext(found, whole)
    };
    // A longer root may have none of its sectors where the shorter one lies.
    let is_longer = Some(blocks) > envelope::claimed_blocks(whole);
    (is_longer || sectors().any(|(found, whole)| found == whole)) && sectors().enumerate().all(fits)
}

/// Whether `found` may be a mix of `whole`, which encodes `header`, and its neighbour in time.
pub(super) fn is_torn_header(found: &[u8], whole: &[u8], header: &StoredHeader) -> bool {
    let (fields, padding, seal) =
        (..header::MAX_FIELD_BYTES, header::MAX_FIELD_BYTES..header::MAC_AT, header::MAC_AT..);
    let has_other_seal = is_other_ciphertext(&found[seal.clone()], &whole[seal.clone()]);
    if found[padding.clone()] != whole[padding]
        || !(has_other_seal || found[seal.clone()] == whole[seal])
    {
        return false;
    }
    if found[..SECTOR_BYTES] != whole[..SECTOR_BYTES] {
        return header.is_neighbour_of(found);
    }
    // Otherwise only key slots differ, and a slot is far more than a few flipped bits.
    has_other_seal || differing_bytes(&found[fields], &whole[fields]) >= 64
}
