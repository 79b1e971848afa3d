//! Two sessions on a wire that moves few bytes at a time, and often none.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier, mpsc};
use std::thread;
use std::time::Duration;

use flexcrypt_nbd_wire::tls::{TlsAcceptor, TlsSession, Wire, client_session};
use rustix::net::SendFlags;

/// Far more than the socket holds.
const LENGTH: usize = 4 << 20;

/// It reports each send that finds the socket full.
struct Choppy(UnixStream, AtomicUsize, mpsc::Sender<()>);

impl Choppy {
    fn allowance(&self, wanted: usize) -> io::Result<usize> {
        match [1, 0, 7, 70_000, 0, 4095, 16_406][self.1.fetch_add(1, Relaxed) % 7] {
            0 => Err(ErrorKind::WouldBlock.into()),
            most => Ok(wanted.min(most)),
        }
    }
}

impl Wire for Choppy {
    fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.allowance(buffer.len())?;
        (&self.0).read(&mut buffer[..length])
    }

    fn send(&self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        let bytes = &parts[0][..self.allowance(parts[0].len())?];
        rustix::net::send(&self.0, bytes, SendFlags::DONTWAIT).or_else(|_| {
            self.2.send(()).unwrap();
            (&self.0).write(bytes)
        })
    }
}

fn retry<T>(mut step: impl FnMut() -> io::Result<T>) -> T {
    loop {
        match step() {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            outcome => return outcome.unwrap(),
        }
    }
}

/// Sends `data` while it receives as much.
fn exchange(
    session: &TlsSession,
    stream: UnixStream,
    data: &[u8],
    both_stuck: &Barrier,
) -> Vec<u8> {
    let (report_full, full) = mpsc::channel();
    let wire = &Choppy(stream, AtomicUsize::new(0), report_full);
    retry(|| session.handshake(wire));
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut parts = [&data[..28], &[], &data[28..]].map(IoSlice::new);
            let mut rest = &mut parts[..];
            while !rest.is_empty() {
                let count = retry(|| session.send(wire, rest));
                IoSlice::advance_slices(&mut rest, count);
            }
        });
        full.recv().unwrap();
        both_stuck.wait();
        let (mut found, mut filled) = (vec![0; LENGTH], 0);
        while filled < LENGTH {
            let end = LENGTH.min(filled + 1 + filled % 30_011);
            filled += retry(|| session.receive(wire, &mut found[filled..end]));
        }
        found
    })
}

#[test]
fn a_blocked_send_does_not_hold_up_receiving() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("pki");
    let make = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/make-certificates");
    assert!(Command::new(make).arg(&folder).arg("::1").status().unwrap().success());
    let server = TlsAcceptor::load(&folder).unwrap().session().unwrap();
    let client = client_session(&folder, "::1").unwrap();
    let (left, right) = UnixStream::pair().unwrap();
    let (report, reports) = mpsc::channel();
    let both_stuck = Arc::new(Barrier::new(2));
    for (session, stream) in [(server, left), (client, right)] {
        let (report, both_stuck) = (report.clone(), both_stuck.clone());
        let data: Vec<_> = (0..LENGTH).map(|at| (at % 251) as u8).collect();
        thread::spawn(move || report.send(exchange(&session, stream, &data, &both_stuck) == data));
    }
    for _ in 0..2 {
        assert_eq!(reports.recv_timeout(Duration::from_secs(120)), Ok(true));
    }
}
