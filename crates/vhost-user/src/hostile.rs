//! A guest whose memory holds any bytes at all, for the tests and the fuzzer.

use std::sync::Arc;

use flexcrypt::Result;
use flexcrypt_blockdev::dispatch::{DiskHandle, DiskRequest};
use flexcrypt_blockdev::{Disk, DiskExtent};
use virtio_queue::{Queue, QueueOwnedT, QueueT};
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

use crate::request::{GuestRequest, MAX_DATA_BYTES};

const DISK_BYTES: u64 = 1 << 30;
const MEMORY_BYTES: usize = 16 << 10;
const QUEUE_SIZE: u16 = 8;
/// The descriptors come first.
const AVAILABLE_RING: GuestAddress = GuestAddress(128);

/// Takes the requests of a guest whose memory starts with `bytes`, and panics if one that is accepted
/// asks anything improper of the disk. Says how many were accepted, and how many refused.
pub fn take_requests(bytes: &[u8], is_read_only: bool) -> [usize; 2] {
    let memory = &GuestMemoryMmap::from_ranges(&[(GuestAddress(0), MEMORY_BYTES)]).unwrap();
    memory.write_slice(&bytes[..bytes.len().min(MEMORY_BYTES)], GuestAddress(0)).unwrap();
    let (mut queue, mut counts) = (Queue::new(QUEUE_SIZE).unwrap(), [0; 2]);
    queue.try_set_avail_ring_address(AVAILABLE_RING).unwrap();
    queue.set_ready(true);
    let handle = DiskHandle::new(Arc::new(NoDisk { is_read_only }));
    for chain in queue.iter(memory).into_iter().flatten() {
        let mut request = GuestRequest::new(memory, chain);
        let parsed = request.parse(memory, &handle, [b'x'; _]);
        let (offset, length, changes) = match &parsed {
            Ok(DiskRequest::Read { offset_bytes, length }) => {
                (*offset_bytes, *length as u64, false)
            }
            Ok(DiskRequest::Write { offset_bytes, data }) => {
                (*offset_bytes, data.len() as u64, true)
            }
            Ok(DiskRequest::Zero { offset_bytes, length_bytes, .. }) => {
                (*offset_bytes, *length_bytes, true)
            }
            _ => (0, 1, false),
        };
        assert!(length > 0 && offset + length <= DISK_BYTES && !(changes && is_read_only));
        let data = if let Ok(DiskRequest::Read { length, .. }) = parsed {
            vec![7; length]
        } else {
            vec![]
        };
        assert!(data.len() <= MAX_DATA_BYTES);
        counts[usize::from(parsed.is_err())] += 1;
        assert!(request.answer(memory, parsed.map(|_| &data[..])) as usize <= data.len() + 1);
    }
    counts
}

/// Parsing asks a disk only for these two facts.
struct NoDisk {
    is_read_only: bool,
}

impl Disk for NoDisk {
    fn size_bytes(&self) -> u64 {
        DISK_BYTES
    }

    fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    fn read(&self, _: u64, _: &mut [u8]) -> Result<()> {
        unreachable!()
    }

    fn write(&self, _: u64, _: &mut [u8]) -> Result<()> {
        unreachable!()
    }

    fn zero(&self, _: u64, _: u64) -> Result<()> {
        unreachable!()
    }

    fn flush(&self) -> Result<()> {
        unreachable!()
    }

    fn extents(&self, _: u64, _: u64, _: usize) -> Result<Vec<DiskExtent>> {
        unreachable!()
    }

    fn prefetch(&self, _: u64, _: u64) -> Result<()> {
        unreachable!()
    }
}

#[test]
fn each_byte_of_a_request_can_hold_anything() {
    let (next, writable) = (1u16, 2);
    let descriptor = |address: u64, length: u32, flags: u16, to: u16| {
        [&address.to_le_bytes()[..], &length.to_le_bytes(), &flags.to_le_bytes(), &to.to_le_bytes()]
            .concat()
    };
    // A read, a write, a discard, and zeros.
    for (kind, data_at, length, flags) in
        [(0, 4096, 512, writable), (1, 4096, 512, 0), (11, 176, 16, 0), (13, 176, 16, 0)]
    {
        let chain = [
            descriptor(160, 16, next, 1),
            descriptor(data_at, length, next | flags, 2),
            descriptor(8192, 1, writable, 0),
        ];
        let mut sound = chain.concat();
        sound.resize(192, 0);
        // One request is available, and its range has one sector.
        (sound[130], sound[160], sound[184]) = (1, kind, 1);
        assert_eq!(take_requests(&sound, false), [1, 0]);
        assert_eq!(take_requests(&sound, true), if kind == 0 { [1, 0] } else { [0, 1] });
        let mut refused = 0;
        for (at, byte) in
            (0..sound.len()).flat_map(|at| [0, 1, 2, 4, 5, 0x7f, 0xff].map(|it| (at, it)))
        {
            let mut changed = sound.clone();
            changed[at] = byte;
            refused += take_requests(&changed, false)[1];
        }
        assert!(refused > 100, "{refused}");
    }
}
