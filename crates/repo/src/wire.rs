//! The pieces that a repository's structures share.

use bytes::{Buf, BufMut};

/// The first release reads this much, and reports a newer format.
const START: &[u8] = b"FlexCrypt backup\x02\0\0\0";

/// How a file of some kind starts.
pub(crate) fn signature(kind: &str) -> Vec<u8> {
    [START, kind.as_bytes()].concat()
}

pub(crate) fn array<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    input.split_off(..N)?.try_into().ok()
}

pub(crate) fn put_list<T>(out: &mut Vec<u8>, items: &[T], mut put: impl FnMut(&T, &mut Vec<u8>)) {
    out.put_u32_le(items.len() as u32);
    items.iter().for_each(|item| put(item, out));
}

/// Memory grows only with the items that are really there.
pub(crate) fn take_list<T>(
    input: &mut &[u8],
    mut take: impl FnMut(&mut &[u8]) -> Option<T>,
) -> Option<Vec<T>> {
    (0..input.try_get_u32_le().ok()?).map(|_| take(input)).collect()
}
