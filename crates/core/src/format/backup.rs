//! The two kinds of file in a backup. Both are sealed under the volume key, so the volume's secrets
//! open them and nothing else does.
//!
//! ```text
//! chunk     envelope (nugget, fingerprint, a key of its own, crypt names, records) | written flakes
//! summary   header | envelope (digest of the list of chunks, root)
//! ```

use zeroize::Zeroizing;

use super::header::is_crypt_name;
use super::layout::Geometry;
use super::record::Record;
use super::root::MAX_CRYPTS;
use super::wire::{Reader, Writer};
use crate::crypto::keys::{Digest, RegionKey};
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
        let mut writer = Writer(&mut body);
        writer.u32(self.nugget.0).bytes(&self.fingerprint).bytes(self.key.expose());
        writer.list(&self.crypt_names, |writer, name| writer.text(name));
        writer.list(&self.records, |writer, record| {
            writer.bytes(&record.encode()).bytes(record.extra())
        });
        body
    }

    pub fn decode(body: &[u8], geometry: &Geometry) -> Option<Self> {
        let reader = &mut Reader(body);
        Some(Self {
            nugget: Nugget(reader.u32()?),
            fingerprint: *reader.array()?,
            key: RegionKey::from_bytes(reader.array()?),
            crypt_names: reader
                .list(MAX_CRYPTS, |reader| reader.text().filter(|name| is_crypt_name(name)))?,
            records: reader.list(geometry.nugget_flakes(), |reader| {
                Record::decode(reader.array()?, || reader.bytes(geometry.extra_room_bytes()))
            })?,
        })
    }
}
