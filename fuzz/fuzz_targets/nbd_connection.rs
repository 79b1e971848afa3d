//! Whatever a client sends, the server neither panics nor hangs, and asks nothing improper of the
//! disk. The first byte chooses how the connection starts and how the stream is cut up.

#![no_main]

use std::io::{self, Cursor, IoSlice, Read};
use std::net::Shutdown;
use std::sync::{Arc, Mutex};

use flexcrypt::Result;
use flexcrypt_nbd::{Disk, DiskExtent, NbdExport, NbdServer, ServerLimits, Stream};
use flexcrypt_nbd_wire::handshake::{
    BASE_ALLOCATION, ContextRequest, InfoRequest, OptionHeader, option,
};
use flexcrypt_nbd_wire::tls::Wire;

const SIZE_BYTES: u64 = 1 << 40;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&mode, data)) = data.split_first() else { return };
    let mut input = vec![0, 0, 0, 3];
    let mut ask = |option, data: &[u8]| {
        input.extend(OptionHeader { option, length_bytes: data.len() as u32 }.encode());
        input.extend(data);
    };
    if mode & 1 != 0 {
        ask(option::STRUCTURED_REPLY, &[]);
        let contexts = ContextRequest { export: "", queries: vec![BASE_ALLOCATION] };
        ask(option::SET_META_CONTEXT, &contexts.encode());
    }
    if mode & 2 != 0 {
        ask(option::GO, &InfoRequest { export: "", wanted: vec![] }.encode());
    }
    input.extend(data);

    let disk = Arc::new(StrictDisk { read_only: mode & 4 != 0 });
    let server = NbdServer::new(vec![NbdExport::new("", disk)], ServerLimits::default(), None);
    let step = usize::from(mode >> 3).pow(3) + 1;
    server.serve(&Script { input: Mutex::new(Cursor::new(input)), step });
});

/// Gives out its input a step at a time, and takes half of whatever is sent.
struct Script {
    input: Mutex<Cursor<Vec<u8>>>,
    step: usize,
}

impl Wire for Script {
    fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        assert!(!buffer.is_empty());
        let length = buffer.len().min(self.step);
        self.input.lock().unwrap().read(&mut buffer[..length])
    }

    fn send(&self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        Ok(parts.iter().map(|part| part.len()).sum::<usize>().div_ceil(2))
    }
}

impl Stream for Script {
    fn wait_for_input(&self) -> io::Result<()> {
        Ok(())
    }

    fn shut_down(&self, _: Shutdown) {}
}

/// Stores nothing, and panics on a call that the server should have refused.
struct StrictDisk {
    read_only: bool,
}

impl StrictDisk {
    fn check(&self, offset: u64, length: u64, changes: bool) -> Result<()> {
        assert!(length > 0 && offset.checked_add(length).is_some_and(|end| end <= SIZE_BYTES));
        assert!(!(changes && self.read_only));
        Ok(())
    }
}

impl Disk for StrictDisk {
    fn size_bytes(&self) -> u64 {
        SIZE_BYTES
    }

    fn is_read_only(&self) -> bool {
        self.read_only
    }

    fn read(&self, offset: u64, data: &mut [u8]) -> Result<()> {
        self.check(offset, data.len() as u64, false)
    }

    fn write(&self, offset: u64, data: &mut [u8]) -> Result<()> {
        self.check(offset, data.len() as u64, true)
    }

    fn zero(&self, offset: u64, length: u64) -> Result<()> {
        self.check(offset, length, true)
    }

    fn flush(&self) -> Result<()> {
        Ok(())
    }

    fn extents(&self, offset: u64, length: u64, _: usize) -> Result<Vec<DiskExtent>> {
        self.check(offset, length, false)?;
        Ok(vec![DiskExtent { length_bytes: length, written: offset.is_multiple_of(2) }])
    }

    fn prefetch(&self, offset: u64, length: u64) -> Result<()> {
        self.check(offset, length, false)
    }
}
