//! The encodings that [`bytes`] and [`zerocopy`] lack. Every read gives `None` past the end.

use bytes::{Buf, BufMut};
use zerocopy::{FromBytes, Immutable, KnownLayout};

/// Borrows the next value, so that a key is not copied. `T` needs no alignment.
pub(super) fn take<'a, T: FromBytes + KnownLayout + Immutable>(
    input: &mut &'a [u8],
) -> Option<&'a T> {
    let (value, rest) = T::ref_from_prefix(input).ok()?;
    *input = rest;
    Some(value)
}

pub(super) fn take_flag(input: &mut &[u8]) -> Option<bool> {
    flag(input.try_get_u8().ok()?)
}

pub(super) fn flag(byte: u8) -> Option<bool> {
    (byte <= 1).then_some(byte == 1)
}

/// A 16-bit length of at most `limit`, then that many bytes.
pub(super) fn take_bytes<'a>(input: &mut &'a [u8], limit: usize) -> Option<&'a [u8]> {
    let length = take_count(input, limit)?;
    input.split_off(..length)
}

pub(super) fn take_text(input: &mut &[u8], limit: usize) -> Option<String> {
    String::from_utf8(take_bytes(input, limit)?.to_vec()).ok()
}

/// A 16-bit count of at most `limit`, then that many items.
pub(super) fn take_list<T>(
    input: &mut &[u8],
    limit: usize,
    mut item: impl FnMut(&mut &[u8]) -> Option<T>,
) -> Option<Vec<T>> {
    (0..take_count(input, limit)?).map(|_| item(input)).collect()
}

/// A flag, then the item if it is set.
pub(super) fn take_optional<T>(
    input: &mut &[u8],
    item: impl FnOnce(&mut &[u8]) -> Option<T>,
) -> Option<Option<T>> {
    if take_flag(input)? { item(input).map(Some) } else { Some(None) }
}

fn take_count(input: &mut &[u8], limit: usize) -> Option<usize> {
    input.try_get_u16_le().ok().map(usize::from).filter(|&count| count <= limit)
}

pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: impl AsRef<[u8]>) {
    put_list(out, bytes.as_ref(), |&byte, out| out.put_u8(byte));
}

pub(super) fn put_list<T>(out: &mut Vec<u8>, items: &[T], put: impl Fn(&T, &mut Vec<u8>)) {
    out.put_u16_le(items.len().try_into().expect("every table has a small limit"));
    items.iter().for_each(|item| put(item, out));
}

pub(super) fn put_optional<T>(out: &mut Vec<u8>, item: &Option<T>, put: impl Fn(&T, &mut Vec<u8>)) {
    out.put_u8(item.is_some().into());
    item.iter().for_each(|item| put(item, out));
}
