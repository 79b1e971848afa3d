//! The four patterns of requests.

use std::thread;
use std::time::{Duration, Instant};

use flexcrypt::Volume;

use crate::{Result, shuffle};

/// In bytes.
pub const MIB: u64 = 1 << 20;
/// What one pass covers. Its tenths are whole large requests.
pub const PASS_BYTES: u64 = 60 * MIB;
/// Short, so that two windows that are compared meet the same machine.
pub const WINDOW: Duration = Duration::from_millis(100);

/// A size and a direction of request.
#[derive(Clone, Copy)]
pub struct Workload {
    /// For a table.
    pub name: &'static str,
    /// Else it reads.
    pub writes: bool,
    request_bytes: u64,
}

impl Workload {
    /// In order.
    pub const LARGE_READS: Self = Self { name: "1 MiB read", writes: false, request_bytes: MIB };
    /// In order.
    pub const LARGE_WRITES: Self = Self { name: "1 MiB write", writes: true, request_bytes: MIB };
    /// In the order of the tables.
    pub const ALL: [Self; 4] = [
        Self::LARGE_READS,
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

    /// Room for one request.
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

    /// Keeps `threads` clients busy for one [`WINDOW`], each in its own part of a pass that begins at
    /// `start_bytes`.
    pub fn requests_per_second(
        self,
        volume: &Volume,
        start_bytes: u64,
        threads: usize,
    ) -> Result<f64> {
        let offsets = self.offsets();
        let start = Instant::now();
        let client = |own: &[u64]| -> Result<u64> {
            let (mut buffer, mut requests) = (self.buffer(), 0);
            for offset in own.iter().cycle().take_while(|_| start.elapsed() < WINDOW) {
                self.request(volume, start_bytes + offset, &mut buffer)?;
                requests += 1;
            }
            Ok(requests)
        };
        let requests: Result<u64> = thread::scope(|scope| {
            let parts = offsets.chunks_exact(offsets.len() / threads).take(threads);
            let clients: Vec<_> = parts.map(|own| scope.spawn(|| client(own))).collect();
            clients.into_iter().map(|client| client.join().map_err(|_| "a client panicked")?).sum()
        });
        Ok(requests? as f64 / start.elapsed().as_secs_f64())
    }
}

/// Writes 1 MiB at each offset.
pub fn fill(volume: &Volume, offsets: impl IntoIterator<Item = u64>) -> Result<()> {
    let mut buffer = Workload::LARGE_WRITES.buffer();
    offsets.into_iter().try_for_each(|offset| volume.write_scratch_at(offset, &mut buffer))?;
    Ok(volume.flush()?)
}
