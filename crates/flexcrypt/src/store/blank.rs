//! Whether a store holds data that creating a volume would destroy. Any byte but zero is data.

use std::io;
use std::ops::Range;

use crate::BlockDevice;
use crate::store::LockedStore;
use crate::store::file::FileDevice;

const CHUNK_BYTES: u64 = 64 << 10;
/// Partition tables, filesystems, LUKS and RAID keep their labels this near to an end.
const END_BYTES: u64 = 16 << 20;
const SAMPLES: u64 = 256;
/// Chunks asked for at once, which spares a remote store as many round trips.
const BATCH: usize = 32;

pub(crate) fn is_blank(store: &LockedStore, size_bytes: u64) -> io::Result<bool> {
    match store.as_file() {
        Some(file) => file_is_blank(file, size_bytes),
        None => device_is_blank(&*store.device(), size_bytes),
    }
}

/// Reads all of a file but its holes.
fn file_is_blank(file: &FileDevice, size_bytes: u64) -> io::Result<bool> {
    let mut offset = 0;
    while let Some(start) = file.next_data(offset)?.filter(|start| *start < size_bytes) {
        offset = size_bytes.min(start + CHUNK_BYTES);
        if !is_zero(file, std::iter::once(start..offset))? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Reads both ends of a device and samples between them, since reading it all could take hours.
pub(crate) fn device_is_blank(device: &dyn BlockDevice, size_bytes: u64) -> io::Result<bool> {
    let size_bytes = size_bytes / 4096 * 4096;
    let ends = [0..END_BYTES, size_bytes.saturating_sub(END_BYTES)..size_bytes];
    let stride = size_bytes / SAMPLES / 4096 * 4096;
    let samples = (1..SAMPLES).map(|n| n * stride..n * stride + CHUNK_BYTES);
    let ranges = ends.into_iter().chain(samples);
    is_zero(device, ranges.map(|range| range.start..range.end.min(size_bytes)))
}

fn is_zero(device: &dyn BlockDevice, ranges: impl Iterator<Item = Range<u64>>) -> io::Result<bool> {
    let mut chunks = ranges.flat_map(|Range { start, end }| {
        let chunk = move |offset| (offset, vec![0; CHUNK_BYTES.min(end - offset) as usize]);
        (start..end).step_by(CHUNK_BYTES as usize).map(chunk)
    });
    loop {
        let mut batch: Vec<(u64, Vec<u8>)> = chunks.by_ref().take(BATCH).collect();
        if batch.is_empty() {
            return Ok(true);
        }
        let reads = batch.iter_mut().map(|(offset, chunk)| (*offset, &mut chunk[..]));
        device.read_many(&mut reads.collect::<Vec<_>>())?;
        if batch.iter().any(|(_, chunk)| chunk.iter().fold(0, |bits, byte| bits | byte) != 0) {
            return Ok(false);
        }
    }
}
