//! Keystreams that come as 32-bit words.

/// XORs the little-endian bytes of `keystream` into `data`, which must not be longer.
#[inline]
pub(crate) fn xor_into(data: &mut [u8], keystream: &[u32]) {
    assert!(data.len() <= 4 * keystream.len());
    let (whole, tail) = data.as_chunks_mut();
    for (bytes, word) in whole.iter_mut().zip(keystream) {
        *bytes = (u32::from_le_bytes(*bytes) ^ word).to_le_bytes();
    }
    for (index, byte) in tail.iter_mut().enumerate() {
        *byte ^= keystream[whole.len()].to_le_bytes()[index];
    }
}
