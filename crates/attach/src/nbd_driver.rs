//! The kernel's NBD driver, over generic netlink.
//!
//! Its older ioctls need a thread that blocks for the life of the device, and any signal to that
//! thread, even Ctrl-Z, takes the disk away. Netlink also picks a free device without a race.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::retry_on_intr;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const HEADER_BYTES: usize = 16;
const GENERIC_HEADER_BYTES: usize = 4;
const REQUEST_WITH_ACK: u16 = 1 | 4;
const ACK: u16 = 2;
const NESTED: u16 = 1 << 15;

/// The family that knows the numbers of the others.
mod control {
    pub const FAMILY: u16 = 16;
    pub const GET_FAMILY: u8 = 3;
    pub const ID: u16 = 1;
    pub const NAME: u16 = 2;
}

mod nbd {
    pub const CONNECT: u8 = 1;
    pub const DISCONNECT: u8 = 2;
    pub const RECONFIGURE: u8 = 3;
    pub const INDEX: u16 = 1;
    pub const SIZE_BYTES: u16 = 2;
    pub const BLOCK_SIZE_BYTES: u16 = 3;
    pub const SERVER_FLAGS: u16 = 5;
    pub const SOCKETS: u16 = 7;
    pub const SOCKET_ITEM: u16 = 1;
    pub const SOCKET_FD: u16 = 1;
}

/// What a handshake would have told the kernel.
pub(super) struct DeviceSettings {
    pub size_bytes: u64,
    pub block_bytes: u32,
    pub flags: u16,
}

pub(super) struct NbdDriver {
    socket: OwnedFd,
    family: u16,
}

impl NbdDriver {
    /// Fails with `NotFound` if the module is not loaded.
    pub fn open() -> io::Result<Self> {
        let (kind, protocol) = (SocketType::RAW, Some(netlink::GENERIC));
        let socket =
            net::socket_with(AddressFamily::NETLINK, kind, SocketFlags::CLOEXEC, protocol)?;
        let mut driver = Self { socket, family: control::FAMILY };
        let reply = driver.call(control::GET_FAMILY, &attribute(control::NAME, b"nbd\0"))?;
        driver.family = u16::from_ne_bytes(find(&reply, control::ID)?);
        Ok(driver)
    }

    /// Starts `device`, or a free one, on `socket`. It gets no timeout: a slow store is no reason
    /// to fail a filesystem.
    pub fn connect(
        &self,
        device: Option<u32>,
        socket: BorrowedFd<'_>,
        settings: &DeviceSettings,
    ) -> io::Result<u32> {
        let descriptor = attribute(nbd::SOCKET_FD, &socket.as_raw_fd().to_ne_bytes());
        let request = [
            device.map_or_else(Vec::new, index),
            attribute(nbd::SIZE_BYTES, &settings.size_bytes.to_ne_bytes()),
            attribute(nbd::BLOCK_SIZE_BYTES, &u64::from(settings.block_bytes).to_ne_bytes()),
            attribute(nbd::SERVER_FLAGS, &u64::from(settings.flags).to_ne_bytes()),
            attribute(nbd::SOCKETS | NESTED, &attribute(nbd::SOCKET_ITEM | NESTED, &descriptor)),
        ];
        let reply = self.call(nbd::CONNECT, &request.concat())?;
        Ok(u32::from_ne_bytes(find(&reply, nbd::INDEX)?))
    }

    pub fn resize(&self, device: u32, size_bytes: u64) -> io::Result<()> {
        let size = attribute(nbd::SIZE_BYTES, &size_bytes.to_ne_bytes());
        self.call(nbd::RECONFIGURE, &[index(device), size].concat()).map(drop)
    }

    pub fn disconnect(&self, device: u32) -> io::Result<()> {
        self.call(nbd::DISCONNECT, &index(device)).map(drop)
    }

    /// Gives the attributes of the reply, if one precedes the acknowledgement.
    fn call(&self, command: u8, attributes: &[u8]) -> io::Result<Vec<u8>> {
        let length = (HEADER_BYTES + GENERIC_HEADER_BYTES + attributes.len()) as u32;
        let (sequence_and_port, version) = ([0; 8], 1);
        let request = [
            &length.to_ne_bytes()[..],
            &self.family.to_ne_bytes(),
            &REQUEST_WITH_ACK.to_ne_bytes(),
            &sequence_and_port,
            &[command, version, 0, 0],
            attributes,
        ];
        net::send(&self.socket, &request.concat(), SendFlags::empty())?;

        let mut reply = Vec::new();
        let mut buffer = [0; 8192];
        loop {
            let (length, _) =
                retry_on_intr(|| net::recv(&self.socket, &mut buffer[..], RecvFlags::empty()))?;
            let message = &buffer[..length];
            if u16::from_ne_bytes(field(message, 4)?) == ACK {
                return match i32::from_ne_bytes(field(message, HEADER_BYTES)?) {
                    0 => Ok(reply),
                    error => Err(io::Error::from_raw_os_error(error.saturating_neg())),
                };
            }
            reply = message.get(HEADER_BYTES + GENERIC_HEADER_BYTES..).unwrap_or_default().to_vec();
        }
    }
}

fn index(device: u32) -> Vec<u8> {
    attribute(nbd::INDEX, &device.to_ne_bytes())
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = 4 + value.len() as u16;
    let mut bytes = [&length.to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn find<const N: usize>(attributes: &[u8], kind: u16) -> io::Result<[u8; N]> {
    let mut start = 0;
    while u16::from_ne_bytes(field(attributes, start + 2)?) != kind {
        let length = u16::from_ne_bytes(field(attributes, start)?);
        start += usize::from(length).max(4).next_multiple_of(4);
    }
    field(attributes, start + 4)
}

fn field<const N: usize>(bytes: &[u8], start: usize) -> io::Result<[u8; N]> {
    let found = bytes.get(start..).and_then(<[u8]>::first_chunk).copied();
    found.ok_or_else(|| io::Error::other("the kernel's reply is incomplete"))
}
