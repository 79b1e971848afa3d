//! A bare NBD client that sends exactly what a test tells it to.

use std::collections::HashMap;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;

use flexcrypt_nbd_wire::handshake::*;
use flexcrypt_nbd_wire::transmission::*;

use crate::PATIENCE;

pub struct Client {
    pub stream: UnixStream,
    next_cookie: u64,
    structured: bool,
    pending: HashMap<u64, NbdRequest>,
}

/// The data of a reply, or its error number.
pub type Answer = Result<Vec<u8>, u32>;

pub fn request(command: u16, offset: usize, length: usize) -> NbdRequest {
    NbdRequest {
        command,
        offset_bytes: offset as u64,
        length_bytes: length as u32,
        ..NbdRequest::default()
    }
}

pub fn option_bytes(option: u32, data: &[u8]) -> Vec<u8> {
    [&OptionHeader { option, length_bytes: data.len() as u32 }.encode(), data].concat()
}

pub fn export(name: &str) -> Vec<u8> {
    InfoRequest { export: name, wanted: vec![] }.encode()
}

pub fn contexts(queries: &[&str]) -> Vec<u8> {
    ContextRequest { export: "", queries: queries.to_vec() }.encode()
}

impl Client {
    pub fn new(stream: UnixStream) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self { stream, next_cookie: 1, structured: false, pending: HashMap::new() }
    }

    pub fn greet(mut self) -> Self {
        assert_eq!(&self.array(), b"NBDMAGICIHAVEOPT\0\x03");
        self.put(&[0, 0, 0, 3]);
        self
    }

    /// Opens the default export. Structured replies come with block status.
    pub fn open(mut self, structured: bool) -> Self {
        if structured {
            assert_eq!(self.verdict(option::STRUCTURED_REPLY, &[]), reply::ACK);
            self.option(option::SET_META_CONTEXT, &contexts(&[BASE_ALLOCATION]));
        }
        assert_eq!(self.verdict(option::GO, &export("")), reply::ACK);
        self
    }

    /// Every reply to an option, as its kind and data.
    pub fn option(&mut self, option: u32, data: &[u8]) -> Vec<(u32, Vec<u8>)> {
        self.structured |= option == option::STRUCTURED_REPLY && data.is_empty();
        self.put(&option_bytes(option, data));
        let mut replies = Vec::new();
        loop {
            let header = OptionReplyHeader::parse(&self.bytes(OptionReplyHeader::BYTES)).unwrap();
            assert_eq!(header.option, option);
            replies.push((header.kind, self.bytes(header.length_bytes as usize)));
            if header.kind == reply::ACK || header.kind & reply::ERROR_BIT != 0 {
                return replies;
            }
        }
    }

    /// The kind of the last reply to an option.
    pub fn verdict(&mut self, option: u32, data: &[u8]) -> u32 {
        self.option(option, data).pop().unwrap().0
    }

    /// Notes a request as pending, and gives its cookie and bytes.
    pub fn prepare(&mut self, request: NbdRequest, data: &[u8]) -> (u64, Vec<u8>) {
        let request = NbdRequest { cookie: self.next_cookie, ..request };
        self.next_cookie += 1;
        self.pending.insert(request.cookie, request);
        (request.cookie, [&request.encode(), data].concat())
    }

    pub fn send(&mut self, request: NbdRequest, data: &[u8]) -> u64 {
        let (cookie, bytes) = self.prepare(request, data);
        self.put(&bytes);
        cookie
    }

    pub fn receive(&mut self) -> (u64, Answer) {
        let start: [u8; 16] = self.array();
        if let Ok(SimpleReply { error, cookie }) = SimpleReply::parse(&start) {
            let request = self.pending.remove(&cookie).expect("a cookie that is pending");
            let is_read = request.command == command::READ;
            assert!(!(is_read && self.structured), "a read must be answered in chunks");
            let length = if is_read { request.length_bytes as usize } else { 0 };
            return (cookie, if error == 0 { Ok(self.bytes(length)) } else { Err(error) });
        }
        let header = [&start[..], &self.array::<4>()].concat();
        let header = ChunkHeader::parse(&header).unwrap();
        assert!(header.flags == chunk::DONE && self.structured);
        let request = self.pending.remove(&header.cookie).expect("a cookie that is pending");
        let mut payload = self.bytes(header.length_bytes as usize);
        let answer = match header.kind {
            chunk::ERROR => {
                assert_eq!(payload[4..6], (payload.len() as u16 - 6).to_be_bytes());
                Err(u32::from_be_bytes(payload[..4].try_into().unwrap()))
            }
            chunk::OFFSET_DATA => {
                assert_eq!(payload[..8], request.offset_bytes.to_be_bytes());
                assert!(payload.len() > 8);
                Ok(payload.split_off(8))
            }
            _ => Ok(payload),
        };
        (header.cookie, answer)
    }

    pub fn call(&mut self, request: NbdRequest, data: &[u8]) -> Answer {
        let cookie = self.send(request, data);
        let (answered, answer) = self.receive();
        assert_eq!(answered, cookie);
        answer
    }

    pub fn read(&mut self, offset: usize, length: usize) -> Answer {
        self.call(request(command::READ, offset, length), &[])
    }

    pub fn write(&mut self, offset: usize, data: &[u8]) -> Answer {
        self.call(request(command::WRITE, offset, data.len()), data)
    }

    pub fn flush(&mut self) -> Answer {
        self.call(request(command::FLUSH, 0, 0), &[])
    }

    pub fn put(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).unwrap();
    }

    pub fn bytes(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.stream.read_exact(&mut bytes).unwrap();
        bytes
    }

    pub fn array<const N: usize>(&mut self) -> [u8; N] {
        self.bytes(N).try_into().unwrap()
    }

    #[track_caller]
    pub fn assert_closed(&mut self) {
        let outcome = self.stream.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(outcome, Ok(0) | Err(ErrorKind::ConnectionReset)), "{outcome:?}");
    }
}
