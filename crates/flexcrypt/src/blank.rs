//! Whether a store holds data that creating a volume would destroy. Any byte but zero is data.

use std::io;
use std::ops::Range;

use crate::BlockDevice;
use crate::file::FileDevice;

const CHUNK_BYTES: u64 = 64 << 10;
/// Partition tables, filesystems, LUKS and RAID keep their labels this near to an end.
const END_BYTES: u64 = 16 << 20;
const SAMPLES: u64 = 256;

/// Reads all of a file but its holes.
pub(crate) fn file_is_blank(file: &FileDevice, size_bytes: u64) -> io::Result<bool> {
    let mut offset = 0;
    while let Some(start) = file.next_data(offset)?.filter(|start| *start < size_bytes) {
        offset = size_bytes.min(start + CHUNK_BYTES);
        if !is_zero(file, start..offset)? {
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
    for range in ends.into_iter().chain(samples) {
        if !is_zero(device, range.start..range.end.min(size_bytes))? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn is_zero(device: &dyn BlockDevice, range: Range<u64>) -> io::Result<bool> {
    let mut buffer = vec![0; CHUNK_BYTES as usize];
    for offset in range.clone().step_by(CHUNK_BYTES as usize) {
        let chunk = &mut buffer[..CHUNK_BYTES.min(range.end - offset) as usize];
        device.read_at(offset, chunk)?;
        if chunk.iter().fold(0, |bits, byte| bits | byte) != 0 {
            return Ok(false);
        }
    }
    Ok(true)
}
