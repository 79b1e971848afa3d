//! The four patterns of requests.

use flexcrypt::Volume;
use flexcrypt_benches::shuffle;

use crate::Result;

pub const MIB: u64 = 1 << 20;
/// What one pass covers. Its tenths are whole large requests.
pub const PASS_BYTES: u64 = 60 * MIB;

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub writes: bool,
    request_bytes: u64,
}

impl Workload {
    pub const LARGE_WRITES: Self = Self { name: "1 MiB write", writes: true, request_bytes: MIB };
    pub const ALL: [Self; 4] = [
        Self { name: "1 MiB read", writes: false, request_bytes: MIB },
        Self::LARGE_WRITES,
        Self { name: "4 KiB read", writes: false, request_bytes: 4096 },
        Self { name: "4 KiB write", writes: true, request_bytes: 4096 },
    ];

    /// One pass, which touches each byte once: large requests in order, small ones shuffled.
    pub fn offsets(self) -> Vec<u64> {
        let mut offsets: Vec<_> = (0..PASS_BYTES).step_by(self.request_bytes as usize).collect();
        if self.request_bytes < MIB {
            shuffle(&mut offsets, 0);
        }
        offsets
    }

    pub fn buffer(self) -> Vec<u8> {
        vec![0xa5; self.request_bytes as usize]
    }

    /// Makes one request as the server would, which is without a copy.
    pub fn request(self, volume: &Volume, offset_bytes: u64, buffer: &mut [u8]) -> Result<()> {
        if self.writes {
            Ok(volume.write_scratch_at(offset_bytes, buffer)?)
        } else {
            Ok(volume.read_at(offset_bytes, buffer)?)
        }
    }
}

/// Writes 1 MiB at each offset.
pub fn fill(volume: &Volume, offsets: impl IntoIterator<Item = u64>) -> Result<()> {
    let mut buffer = Workload::LARGE_WRITES.buffer();
    offsets.into_iter().try_for_each(|offset| volume.write_scratch_at(offset, &mut buffer))?;
    Ok(volume.flush()?)
}
