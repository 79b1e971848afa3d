//! The numbers and structures of `linux/ublk_cmd.h` that are used here.

use rustix::ioctl::opcode::{read, read_write};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const GET_DEVICE_INFO: u32 = read::<ControlCommand>(b'u', 0x02) as _;
pub const ADD_DEVICE: u32 = read_write::<ControlCommand>(b'u', 0x04) as _;
pub const DELETE_DEVICE: u32 = read_write::<ControlCommand>(b'u', 0x05) as _;
pub const START_DEVICE: u32 = read_write::<ControlCommand>(b'u', 0x06) as _;
pub const STOP_DEVICE: u32 = read_write::<ControlCommand>(b'u', 0x07) as _;
pub const SET_PARAMETERS: u32 = read_write::<ControlCommand>(b'u', 0x08) as _;
pub const GET_FEATURES: u32 = read::<ControlCommand>(b'u', 0x13) as _;
pub const DELETE_DEVICE_LATER: u32 = read::<ControlCommand>(b'u', 0x14) as _;
pub const UPDATE_SIZE: u32 = read_write::<ControlCommand>(b'u', 0x15) as _;
pub const FETCH: u32 = read_write::<QueueCommand>(b'u', 0x20) as _;
pub const COMMIT_AND_FETCH: u32 = read_write::<QueueCommand>(b'u', 0x21) as _;

pub mod feature {
    pub const IOCTL_ENCODING: u64 = 1 << 6;
    /// Data moves by reading and writing the character device. It came with Linux 6.5.
    pub const USER_COPY: u64 = 1 << 7;
    /// It came with Linux 6.16.
    pub const UPDATE_SIZE: u64 = 1 << 10;
}

pub mod attribute {
    pub const READ_ONLY: u32 = 1;
    pub const VOLATILE_CACHE: u32 = 1 << 2;
    pub const FUA: u32 = 1 << 3;
}

pub mod operation {
    pub const READ: u32 = 0;
    pub const WRITE: u32 = 1;
    pub const FLUSH: u32 = 2;
    pub const DISCARD: u32 = 3;
    pub const WRITE_ZEROES: u32 = 5;
    pub const MASK: u32 = 0xff;
    pub const FUA: u32 = 1 << 13;
    pub const NO_UNMAP: u32 = 1 << 15;
}

pub const SECTOR_BYTES: u64 = 512;
pub const BASIC_PARAMETERS: u32 = 1;
pub const DISCARD_PARAMETERS: u32 = 2;
/// Each queue has room for this many descriptors in the character device.
pub const MAX_DEPTH: usize = 4096;

/// Where a request's data lies in the character device.
pub fn data_offset(queue: u16, tag: u16) -> u64 {
    0x8000_0000 + (u64::from(queue) << 41 | u64::from(tag) << 25)
}

#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct ControlCommand {
    pub device: u32,
    pub queue: u16,
    pub length: u16,
    pub address: u64,
    pub data: u64,
    pub unused: u64,
}

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct DeviceInfo {
    pub queues: u16,
    pub depth: u16,
    pub state: u32,
    pub max_request_bytes: u32,
    pub device: u32,
    pub server: [u32; 2],
    pub features: u64,
    /// The kernel only keeps this.
    pub label: u64,
    pub unused: [u64; 3],
}

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Parameters {
    pub length: u32,
    pub kinds: u32,
    pub attributes: u32,
    /// Of the logical, physical, best and least good size of a request.
    pub shifts: [u8; 4],
    pub max_sectors: u32,
    pub chunk_sectors: u32,
    pub sectors: u64,
    pub boundary_mask: u64,
    pub discard_alignment: u32,
    pub discard_granularity: u32,
    pub max_discard_sectors: u32,
    pub max_zero_sectors: u32,
    pub max_discard_segments: u16,
    pub unused: [u16; 3],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Descriptor {
    pub operation: u32,
    pub sectors: u32,
    pub first_sector: u64,
    pub unused: u64,
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct QueueCommand {
    pub queue: u16,
    pub tag: u16,
    pub result: i32,
    pub unused: u64,
}
