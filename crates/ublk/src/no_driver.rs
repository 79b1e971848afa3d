//! Takes the place of `driver.rs` on the architectures, such as ARMv7, that the `io-uring` crate has
//! no bindings for. Opening the driver fails, so that NBD is used.

#![allow(missing_docs, reason = "see driver.rs")]

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use flexcrypt_blockdev::dispatch::DiskHandle;

pub struct UblkDriver(Infallible);

impl UblkDriver {
    pub fn open() -> io::Result<Self> {
        Err(io::Error::other("FlexCrypt cannot use ublk on this architecture"))
    }

    pub fn add(&mut self) -> io::Result<u32> {
        match self.0 {}
    }

    pub fn start(
        &mut self,
        _: u32,
        _: (&Arc<DiskHandle>, u32),
        _: Arc<dyn Send + Sync>,
    ) -> io::Result<()> {
        match self.0 {}
    }

    pub fn owner(&mut self, _: u32) -> Option<u32> {
        match self.0 {}
    }

    pub fn resize(&mut self, _: u32, _: u64) -> io::Result<()> {
        match self.0 {}
    }

    pub fn stop(&mut self, _: u32) -> io::Result<()> {
        match self.0 {}
    }

    pub fn delete(&mut self, _: u32) -> io::Result<()> {
        match self.0 {}
    }
}
