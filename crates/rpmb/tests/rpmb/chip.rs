//! A chip that works on raw frames, sharing no code with the client, and a bus to tamper with.

use std::io;
use std::sync::Arc;

use aws_lc_rs::hmac;
use flexcrypt_core::CounterValue;
use flexcrypt_rpmb::frame::{Block, Frame};
use flexcrypt_rpmb::{BlockCounter, Key, RpmbClient, Transport};
use parking_lot::{Mutex, MutexGuard};

pub const KEY: [u8; 32] = [0x4b; 32];
pub const BLANK: Block = [0; 256];

pub struct State {
    pub key: Option<[u8; 32]>,
    pub counter: u32,
    pub blocks: Vec<Block>,
}

#[derive(Clone)]
pub struct Chip(Arc<Mutex<State>>);

impl Chip {
    pub fn with_key(key: Option<[u8; 32]>) -> Self {
        Self(Arc::new(Mutex::new(State { key, counter: 0, blocks: vec![BLANK; 512] })))
    }

    pub fn new() -> Self {
        Self::with_key(Some(KEY))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub fn client(&self) -> RpmbClient<Self> {
        RpmbClient::new(self.clone(), Key::new(&KEY))
    }

    pub fn counter(&self, block: u16) -> BlockCounter<Self> {
        BlockCounter::new(self.client(), block, "chip")
    }

    /// A bus on which `tamper` handles every request.
    pub fn bus<F: FnMut(&Chip, &Frame) -> io::Result<Frame>>(&self, tamper: F) -> Bus<F> {
        Bus(self.clone(), tamper)
    }

    pub fn behind<F: FnMut(&Chip, &Frame) -> io::Result<Frame>>(&self, f: F) -> RpmbClient<Bus<F>> {
        RpmbClient::new(self.bus(f), Key::new(&KEY))
    }

    pub fn answer(&self, request: &Frame) -> Frame {
        let mut state = self.state();
        let mut reply = Frame([0; 512]);
        reply.0[510] = request.0[511];
        reply.0[509] = state.execute(&request.0, &mut reply.0).err().unwrap_or(0);
        if state.counter == u32::MAX {
            reply.0[509] |= 0x80;
        }
        if let Some(key) = state.key.filter(|_| request.0[511] != 1) {
            let mac = mac(&key, &reply.0);
            reply.0[196..228].copy_from_slice(mac.as_ref());
        }
        reply
    }
}

impl State {
    fn execute(&mut self, request: &[u8; 512], reply: &mut [u8; 512]) -> Result<(), u8> {
        let require = |condition: bool, code: u8| if condition { Ok(()) } else { Err(code) };
        if request[511] == 1 {
            require(self.key.is_none(), 5)?;
            self.key = request[196..228].try_into().ok();
            return Ok(());
        }
        let key = self.key.ok_or(7)?;
        let address = usize::from(u16::from_be_bytes([request[504], request[505]]));
        reply[484..500].copy_from_slice(&request[484..500]);
        reply[504..506].copy_from_slice(&request[504..506]);
        match request[511] {
            2 => reply[500..504].copy_from_slice(&self.counter.to_be_bytes()),
            3 => {
                require(self.counter != u32::MAX, 5)?;
                require(address < self.blocks.len(), 4)?;
                require(request[506..508] == [0, 1], 1)?;
                require(mac(&key, request).as_ref() == &request[196..228], 2)?;
                require(request[500..504] == self.counter.to_be_bytes(), 3)?;
                self.blocks[address].copy_from_slice(&request[228..484]);
                self.counter += 1;
                reply[500..504].copy_from_slice(&self.counter.to_be_bytes());
            }
            4 => reply[228..484].copy_from_slice(self.blocks.get(address).ok_or(4)?),
            _ => return Err(1),
        }
        Ok(())
    }
}

fn mac(key: &[u8; 32], frame: &[u8; 512]) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), &frame[228..])
}

impl Transport for Chip {
    fn query(&mut self, request: &Frame) -> io::Result<Frame> {
        assert!(!is_write(request), "a write must be reliable");
        Ok(self.answer(request))
    }

    fn write(&mut self, request: &Frame, _pause: bool) -> io::Result<Frame> {
        assert!(is_write(request));
        Ok(self.answer(request))
    }
}

pub struct Bus<F>(Chip, F);

impl<F: FnMut(&Chip, &Frame) -> io::Result<Frame>> Transport for Bus<F> {
    fn query(&mut self, request: &Frame) -> io::Result<Frame> {
        self.1(&self.0, request)
    }

    fn write(&mut self, request: &Frame, _pause: bool) -> io::Result<Frame> {
        self.1(&self.0, request)
    }
}

pub fn is_write(request: &Frame) -> bool {
    matches!(request.0[511], 1 | 3)
}

pub fn lost() -> io::Result<Frame> {
    Err(io::ErrorKind::TimedOut.into())
}

pub fn value(volume: u8, version: u64) -> CounterValue {
    CounterValue { volume_id: [volume; 16], version, digest: [version as u8; 32] }
}
