//! The messages of the vhost-user protocol: a header, a payload, and file descriptors.

use std::io::{self, ErrorKind, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags};
use zerocopy::{FromBytes, IntoBytes};

pub(crate) mod code {
    pub const GET_FEATURES: u32 = 1;
    pub const SET_FEATURES: u32 = 2;
    pub const SET_OWNER: u32 = 3;
    pub const RESET_OWNER: u32 = 4;
    pub const SET_MEMORY_TABLE: u32 = 5;
    pub const SET_QUEUE_SIZE: u32 = 8;
    pub const SET_QUEUE_ADDRESSES: u32 = 9;
    pub const SET_QUEUE_BASE: u32 = 10;
    pub const GET_QUEUE_BASE: u32 = 11;
    pub const SET_QUEUE_KICK: u32 = 12;
    pub const SET_QUEUE_CALL: u32 = 13;
    pub const SET_QUEUE_ERROR: u32 = 14;
    pub const GET_PROTOCOL_FEATURES: u32 = 15;
    pub const SET_PROTOCOL_FEATURES: u32 = 16;
    pub const GET_QUEUE_COUNT: u32 = 17;
    pub const ENABLE_QUEUE: u32 = 18;
    pub const SET_BACK_CHANNEL: u32 = 21;
    pub const GET_CONFIG: u32 = 24;
    pub const SET_CONFIG: u32 = 25;
    pub const GET_MAX_REGIONS: u32 = 36;
    pub const ADD_REGION: u32 = 37;
    pub const REMOVE_REGION: u32 = 38;
    /// On the back channel.
    pub const CONFIG_CHANGED: u32 = 2;
}

const VERSION: u32 = 1;
const VERSION_MASK: u32 = 3;
const IS_REPLY: u32 = 1 << 2;
const WANTS_REPLY: u32 = 1 << 3;
const MAX_PAYLOAD_BYTES: u32 = 4096;
const MAX_FILES: usize = 32;

pub(crate) struct Message {
    pub code: u32,
    pub wants_reply: bool,
    pub payload: Vec<u8>,
    pub files: Vec<OwnedFd>,
}

impl Message {
    /// The end of the stream is an error.
    pub fn receive(mut socket: &UnixStream) -> io::Result<Self> {
        let mut header = [0u32; 3];
        let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
        let mut control = RecvAncillaryBuffer::new(&mut room);
        let received = rustix::io::retry_on_intr(|| {
            let parts = &mut [IoSliceMut::new(header.as_mut_bytes())];
            rustix::net::recvmsg(socket, parts, &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        let mut files = Vec::new();
        for item in control.drain() {
            if let RecvAncillaryMessage::ScmRights(passed) = item {
                files.extend(passed);
            }
        }
        socket.read_exact(&mut header.as_mut_bytes()[received.bytes..])?;
        let [code, flags, length] = header;
        if flags & VERSION_MASK != VERSION || length > MAX_PAYLOAD_BYTES {
            return Err(violation("it does not speak vhost-user"));
        }
        let mut payload = vec![0; length as usize];
        socket.read_exact(&mut payload)?;
        Ok(Self { code, wants_reply: flags & WANTS_REPLY != 0, payload, files })
    }

    /// The numbers that lie in the payload from byte `at` on.
    pub fn field<T: FromBytes>(&self, at: usize) -> io::Result<T> {
        let found = self.payload.get(at..).and_then(|rest| T::read_from_prefix(rest).ok());
        found
            .map(|(value, _)| value)
            .ok_or_else(|| violation("it sent a message that is too short"))
    }

    pub fn take_file(&mut self) -> io::Result<OwnedFd> {
        self.files.pop().ok_or_else(|| violation("it left a file descriptor out of a message"))
    }
}

pub(crate) fn reply(socket: &UnixStream, code: u32, payload: &[u8]) -> io::Result<()> {
    let bytes = [[code, VERSION | IS_REPLY, payload.len() as u32].as_bytes(), payload].concat();
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        let send = || rustix::net::send(socket, rest, SendFlags::NOSIGNAL);
        rest = &rest[rustix::io::retry_on_intr(send)?..];
    }
    Ok(())
}

/// Sends a message with no payload and no reply. A client that has not read the last one misses it.
pub(crate) fn notify(back_channel: &OwnedFd, code: u32) {
    let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
    let _ = rustix::net::send(back_channel, [code, VERSION, 0].as_bytes(), flags);
}

pub(crate) fn violation(reason: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, reason.into())
}
