//! Whatever a client sends, the server neither panics nor hangs, and asks nothing improper of the
//! disk. The first byte chooses how the connection starts and how the stream is cut up.

#![no_main]

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use flexcrypt::Result;
use flexcrypt_nbd::{Disk, DiskExtent, NbdExport, NbdServer, ServerLimits};
use flexcrypt_nbd_wire::handshake::{
    BASE_ALLOCATION, ContextRequest, InfoRequest, OptionHeader, option,
};

const SIZE_BYTES: u64 = 1 << 40;

/// A writable one and a read-only one. With little memory to share, the largest requests go in pieces.
static SERVERS: LazyLock<[Arc<NbdServer>; 2]> = LazyLock::new(|| {
    [false, true].map(|read_only| {
        let exports = vec![NbdExport::new("", Arc::new(StrictDisk { read_only }))];
        let limits = ServerLimits { threads: 1, buffer_bytes: 6 << 20, ..ServerLimits::default() };
        NbdServer::new(exports, limits, None).unwrap()
    })
});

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

    let (server, step) = (&SERVERS[usize::from(mode & 4 != 0)], usize::from(mode >> 3).pow(3) + 1);
    let (ours, theirs) = UnixStream::pair().unwrap();
    server.admit(theirs).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &ours, &mut io::sink()));
        let _ = input.chunks(step).try_for_each(|part| (&ours).write_all(part));
        let _ = ours.shutdown(Shutdown::Write);
    });
    assert!(server.wait_for_connections(0, Duration::MAX));
});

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
