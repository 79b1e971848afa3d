//! Whatever a bus does to the chip's replies, the client believes nothing false and gives up in
//! bounded time. Each request takes four bytes of input, which say how to treat it.

#![no_main]

use std::io;

use aws_lc_rs::hmac;
use flexcrypt_rpmb::frame::{Block, Frame};
use flexcrypt_rpmb::{BlockContent, Key, RpmbClient, Transport};

const KEY: [u8; 32] = [7; 32];

struct ScriptedBus<'a> {
    script: &'a [[u8; 4]],
    counter: u32,
    blocks: [Block; 2],
    requests: Vec<Frame>,
    replies: Vec<Frame>,
}

impl ScriptedBus<'_> {
    fn chip(&mut self, request: &Frame) -> Frame {
        let mut reply = Frame([0; 512]);
        reply.0[484..506].copy_from_slice(&request.0[484..506]);
        reply.0[510] = request.0[511];
        let block = &mut self.blocks[usize::from(request.address() % 2)];
        match request.0[511] {
            2 => {}
            4 => reply.0[228..484].copy_from_slice(block),
            3 if request.is_signed_by(&Key::new(&KEY)) && request.counter() == self.counter => {
                *block = request.data();
                self.counter += 1;
            }
            _ => reply.0[509] = 3,
        }
        reply.0[500..504].copy_from_slice(&self.counter.to_be_bytes());
        let mac = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &KEY), &reply.0[228..]);
        reply.0[196..228].copy_from_slice(mac.as_ref());
        self.replies.push(reply.clone());
        reply
    }
}

impl Transport for &mut ScriptedBus<'_> {
    fn query(&mut self, request: &Frame) -> io::Result<Frame> {
        let [action, low, high, bits] = self.script.split_off_first().copied().unwrap_or_default();
        let at = usize::from(u16::from_le_bytes([low, high]));
        self.requests.push(request.clone());
        let mut request = request.clone();
        match action % 8 {
            1 => return Err(io::ErrorKind::TimedOut.into()),
            2 => request.0[at % 512] ^= bits,
            3 => request = self.requests[at % self.requests.len()].clone(),
            _ => {}
        }
        let mut reply = self.chip(&request);
        match action % 8 {
            4 => return Err(io::ErrorKind::TimedOut.into()),
            5 => reply.0[at % 512] ^= bits,
            6 => reply = self.replies[at % self.replies.len()].clone(),
            7 => reply.0[at % 512..].fill(bits),
            _ => {}
        }
        Ok(reply)
    }

    fn write(&mut self, request: &Frame, _pause: bool) -> io::Result<Frame> {
        self.query(request)
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Some(block) = data.first_chunk() {
        BlockContent::of(block);
    }
    let script = data.as_chunks().0;
    let mut bus = ScriptedBus {
        script,
        counter: 0,
        blocks: [[0; 256], [99; 256]],
        requests: vec![],
        replies: vec![],
    };
    let mut held = [0; 256];
    for round in 1..=3 {
        let new = [round; 256];
        if let Ok(swapped) = RpmbClient::new(&mut bus, Key::new(&KEY)).swap(0, &held, &new) {
            assert_eq!(swapped, bus.blocks[0] == new);
        }
        if let Ok(read) = RpmbClient::new(&mut bus, Key::new(&KEY)).read(0) {
            assert_eq!(read, bus.blocks[0]);
            held = read;
        }
        assert_eq!(bus.blocks[1], [99; 256]);
    }
});
