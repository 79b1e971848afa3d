//! The two kinds of file in a backup. Both are sealed under the volume key, so the volume's secrets
//! open them and nothing else does.
//!
//! ```text
//! chunk     envelope (nugget, fingerprint, a key of its own, crypt names, records) | written flakes
//! summary   header | envelope (digest of the list of chunks, root)
//! ```

use bytes::{Buf, BufMut};
use zeroize::Zeroizing;

use super::header::take_crypt_name;
use super::wire::{put_bytes, put_list, take, take_list};
use super::{Geometry, MAX_CRYPTS, Record};
use crate::crypto::{Digest, RegionKey};
use crate::units::Nugget;

/// What a chunk says of its flakes.
pub(crate) struct ChunkHead {
    pub nugget: Nugget,
    pub fingerprint: Digest,
    /// Random, so that a backup holds no key of the volume's data.
    pub key: RegionKey,
    pub crypt_names: Vec<String>,
    /// One for each flake of the nugget that lies in the volume.
    pub records: Vec<Record>,
}

impl ChunkHead {
    /// More than any chunk's head takes.
    pub const MAX_BYTES: usize = 48 << 10;

    pub fn encode(&self) -> Zeroizing<Vec<u8>> {
        // Room for the largest, so that no growing leaves a copy of the key behind.
        let mut body = Zeroizing::new(Vec::with_capacity(Self::MAX_BYTES));
        body.put_u32_le(self.nugget.0);
        body.put_slice(&self.fingerprint);
        body.put_slice(self.key.expose());
        put_list(&mut body, &self.crypt_names, |name, out| put_bytes(out, name));
        put_list(&mut body, &self.records, Record::put_with_extra);
        body
    }

    pub fn decode(mut body: &[u8], geometry: &Geometry) -> Option<Self> {
        let input = &mut body;
        let record =
            |input: &mut &[u8]| Record::take_with_extra(input, geometry.extra_room_bytes());
        Some(Self {
            nugget: Nugget(input.try_get_u32_le().ok()?),
            fingerprint: *take(input)?,
            key: RegionKey::from_bytes(take(input)?),
            crypt_names: take_list(input, MAX_CRYPTS, take_crypt_name)?,
            records: take_list(input, geometry.nugget_flakes(), record)?,
        })
    }
}
