//! `MMC_IOC_MULTI_CMD`, which runs a whole RPMB sequence with no other command in between.
//!
//! The kernel selects the partition and sends the block counts. The structures have one layout for
//! 32-bit and 64-bit programs.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;

use rustix::ioctl::{self, Opcode, Updater, opcode};

use crate::frame::{FRAME_BYTES, Frame};

/// Its size field counts only the number that precedes the commands.
const MMC_IOC_MULTI_CMD: Opcode = opcode::read_write::<u64>(179, 1);
const READ_MULTIPLE_BLOCK: u32 = 18;
const WRITE_MULTIPLE_BLOCK: u32 = 25;
/// A data transfer with an R1 response.
const FLAGS: u32 = 0xb5;
const RELIABLE: u32 = 1 << 31;

/// What is done with one frame.
#[derive(Clone, Copy)]
pub enum Transfer {
    Send,
    SendReliably { pause: bool },
    Receive,
}

/// The kernel's `struct mmc_ioc_cmd`.
#[repr(C)]
#[derive(Default)]
struct MmcCommand {
    write_flag: u32,
    is_acmd: u32,
    opcode: u32,
    arg: u32,
    response: [u32; 4],
    flags: u32,
    blksz: u32,
    blocks: u32,
    postsleep_min_us: u32,
    postsleep_max_us: u32,
    data_timeout_ns: u32,
    cmd_timeout_ms: u32,
    padding: u32,
    data_ptr: u64,
}

const _: () = assert!(size_of::<MmcCommand>() == 72);

/// The kernel's `struct mmc_ioc_multi_cmd`.
#[repr(C)]
struct Sequence<const N: usize> {
    count: u64,
    commands: [MmcCommand; N],
}

/// Runs the steps on `device`, which must be an RPMB node.
pub fn run<const N: usize>(device: &File, steps: [(Transfer, &mut Frame); N]) -> io::Result<()> {
    let commands = steps.map(|(step, frame)| {
        let (opcode, write_flag, pause) = match step {
            Transfer::Send => (WRITE_MULTIPLE_BLOCK, 1, false),
            Transfer::SendReliably { pause } => (WRITE_MULTIPLE_BLOCK, 1 | RELIABLE, pause),
            Transfer::Receive => (READ_MULTIPLE_BLOCK, 0, false),
        };
        MmcCommand {
            write_flag,
            opcode,
            flags: FLAGS,
            blksz: FRAME_BYTES as u32,
            blocks: 1,
            postsleep_min_us: if pause { 20_000 } else { 0 },
            postsleep_max_us: if pause { 50_000 } else { 0 },
            data_ptr: frame.0.as_mut_ptr().expose_provenance() as u64,
            ..MmcCommand::default()
        }
    });
    let mut sequence = Sequence { count: N as u64, commands };
    // SAFETY: `Sequence` is the argument that this opcode takes, with `count` commands. Each points
    // to `blksz * blocks` bytes, which the caller lends exclusively until this function returns.
    unsafe { ioctl::ioctl(device, Updater::<MMC_IOC_MULTI_CMD, _>::new(&mut sequence)) }?;
    Ok(())
}
