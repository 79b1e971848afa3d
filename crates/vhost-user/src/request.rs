//! One request of the guest: what its descriptors ask for, and where the answer goes.

use flexcrypt_blockdev::Buffer;
use flexcrypt_blockdev::dispatch::{DiskHandle, DiskRequest};
use virtio_bindings::virtio_blk::*;
use virtio_queue::DescriptorChain;
use vm_memory::{Address, Bytes, GuestAddress, GuestMemoryBackend, GuestMemoryMmap};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

pub(crate) const SECTOR_BYTES: u64 = 512;
pub(crate) const MAX_DATA_BYTES: usize = 32 << 20;
pub(crate) const MAX_ZERO_SECTORS: u32 = 1 << 21;
/// Zeros that keep their space are written, and a flush may have to wait for them.
pub(crate) const MAX_WRITTEN_ZERO_SECTORS: u32 = 1 << 16;
/// Far more than the device asks for, since not every client heeds that.
const MAX_DESCRIPTORS: usize = 1024;

/// What the device answers when it is asked who it is.
pub type Serial = [u8; VIRTIO_BLK_ID_BYTES as usize];

/// Why a request fails.
#[derive(Clone, Copy)]
pub enum Failure {
    Error = VIRTIO_BLK_S_IOERR as isize,
    Unsupported = VIRTIO_BLK_S_UNSUPP as isize,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Header {
    kind: U32,
    unused: U32,
    sector: U64,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct ZeroRange {
    sector: U64,
    sectors: U32,
    flags: U32,
}

/// Runs of the guest's memory, read or written as one stream.
#[derive(Default)]
struct Segments {
    runs: Vec<(GuestAddress, usize)>,
    /// The runs before this one are used up.
    next: usize,
    left_bytes: usize,
}

impl Segments {
    /// Calls `copy` with each address, and the range of `length` bytes that belongs there.
    fn consume(
        &mut self,
        length: usize,
        mut copy: impl FnMut(GuestAddress, std::ops::Range<usize>) -> bool,
    ) -> Result<(), Failure> {
        self.left_bytes = self.left_bytes.checked_sub(length).ok_or(Failure::Error)?;
        let mut done = 0;
        while done < length {
            let (address, left) = &mut self.runs[self.next];
            let count = (length - done).min(*left);
            copy(*address, done..done + count).then_some(()).ok_or(Failure::Error)?;
            (*address, *left) = (address.unchecked_add(count as u64), *left - count);
            self.next += usize::from(*left == 0);
            done += count;
        }
        Ok(())
    }

    fn read(&mut self, memory: &GuestMemoryMmap, bytes: &mut [u8]) -> Result<(), Failure> {
        self.consume(bytes.len(), |at, range| memory.read_slice(&mut bytes[range], at).is_ok())
    }
}

/// A chain of descriptors that has been read once and for all.
pub struct GuestRequest {
    /// The number by which the guest knows it.
    pub head: u16,
    input: Segments,
    output: Segments,
    /// `None` if the chain is broken, or has no room for a status.
    status: Option<GuestAddress>,
    is_sound: bool,
}

impl GuestRequest {
    /// Takes any chain.
    pub fn new(memory: &GuestMemoryMmap, chain: DescriptorChain<&GuestMemoryMmap>) -> Self {
        let (head, (input, output, status)) = (chain.head_index(), Default::default());
        let mut request = Self { head, input, output, status, is_sound: true };
        for descriptor in chain.take(MAX_DESCRIPTORS) {
            let (address, mut length) = (descriptor.addr(), descriptor.len() as usize);
            request.is_sound &= length == 0 || memory.check_range(address, length);
            let mut segments = &mut request.output;
            if !descriptor.is_write_only() {
                request.is_sound &= segments.runs.is_empty();
                segments = &mut request.input;
            } else if !descriptor.has_next() && length > 0 {
                length -= 1;
                request.status = address.checked_add(length as u64);
            }
            if length > 0 {
                segments.runs.push((address, length));
                segments.left_bytes += length;
            }
        }
        request
    }

    /// What the guest asks of the disk. The data of a write is copied out of its reach.
    pub fn parse(
        &mut self,
        memory: &GuestMemoryMmap,
        handle: &DiskHandle,
        serial: Serial,
    ) -> Result<DiskRequest, Failure> {
        let require = |holds: bool| holds.then_some(()).ok_or(Failure::Error);
        let offset_of = |sector: U64, length_bytes: u64| {
            let offset_bytes = sector.get().checked_mul(SECTOR_BYTES);
            let is_whole = length_bytes > 0 && length_bytes.is_multiple_of(SECTOR_BYTES);
            offset_bytes
                .filter(|&at| is_whole && handle.covers(at, length_bytes))
                .ok_or(Failure::Error)
        };
        require(self.is_sound && self.status.is_some())?;
        let mut header = Header::new_zeroed();
        self.input.read(memory, header.as_mut_bytes())?;
        let (input_bytes, output_bytes) = (self.input.left_bytes, self.output.left_bytes);
        require(input_bytes.max(output_bytes) <= MAX_DATA_BYTES)?;
        let is_writable = !handle.disk().is_read_only();
        Ok(match header.kind.get() {
            VIRTIO_BLK_T_IN => {
                let offset_bytes = offset_of(header.sector, output_bytes as u64)?;
                DiskRequest::Read { offset_bytes, length: output_bytes }
            }
            VIRTIO_BLK_T_OUT => {
                let offset_bytes = offset_of(header.sector, input_bytes as u64)?;
                require(is_writable)?;
                let mut data = Buffer::new(input_bytes).map_err(|_| Failure::Error)?;
                self.input.read(memory, &mut data)?;
                DiskRequest::Write { offset_bytes, data }
            }
            VIRTIO_BLK_T_FLUSH => DiskRequest::Flush,
            VIRTIO_BLK_T_GET_ID => DiskRequest::call(false, move |_| {
                let mut data =
                    flexcrypt_blockdev::dispatch::buffer(output_bytes.min(serial.len()))?;
                data.iter_mut().zip(serial).for_each(|(to, byte)| *to = byte);
                Ok(data)
            }),
            kind @ (VIRTIO_BLK_T_DISCARD | VIRTIO_BLK_T_WRITE_ZEROES) => {
                let mut range = ZeroRange::new_zeroed();
                self.input.read(memory, range.as_mut_bytes())?;
                let is_zeros = kind == VIRTIO_BLK_T_WRITE_ZEROES;
                let known_flags = if is_zeros { VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP } else { 0 };
                if self.input.left_bytes > 0 || range.flags.get() & !known_flags != 0 {
                    return Err(Failure::Unsupported);
                }
                require(is_writable && range.sectors.get() <= MAX_ZERO_SECTORS)?;
                let length_bytes = u64::from(range.sectors.get()) * SECTOR_BYTES;
                let offset_bytes = offset_of(range.sector, length_bytes)?;
                let keeps_space = is_zeros && range.flags.get() == 0;
                require(!keeps_space || range.sectors.get() <= MAX_WRITTEN_ZERO_SECTORS)?;
                DiskRequest::Zero { offset_bytes, length_bytes, keeps_space }
            }
            _ => return Err(Failure::Unsupported),
        })
    }

    /// Gives the guest verified data and the status, and says how many bytes that was.
    pub fn answer(mut self, memory: &GuestMemoryMmap, outcome: Result<&[u8], Failure>) -> u32 {
        let copied = outcome.and_then(|data| {
            let copy = |at, range| memory.write_slice(&data[range], at).is_ok();
            self.output.consume(data.len(), copy).map(|()| data.len() as u32)
        });
        let status = copied.map_or_else(|failure| failure as u8, |_| VIRTIO_BLK_S_OK as u8);
        let is_told = self.status.is_some_and(|at| memory.write_obj(status, at).is_ok());
        copied.unwrap_or(0) + u32::from(is_told)
    }
}
