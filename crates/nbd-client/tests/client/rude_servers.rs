//! Scripted servers, for orders of events and breaches that no real one gives on demand.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use flexcrypt_core::BlockDevice;
use flexcrypt_nbd_client::{Client, Mode, Uri};
use flexcrypt_nbd_wire::handshake::{BlockSizes, ExportDetails, OptionReplyHeader, option, reply};
use flexcrypt_nbd_wire::transmission::{NbdRequest, SimpleReply, command, errno};

use crate::{MIB, fails};

const PATIENT: Duration = Duration::from_secs(60);
const HASTY: Duration = Duration::from_secs(2);
const GREETING: [u8; 18] = *b"NBDMAGICIHAVEOPT\0\x03";
/// The client's flags and its `GO` for the default export.
const CLIENT_HANDSHAKE_BYTES: usize = 4 + 16 + 8;

fn answer(kind: u32, data: &[u8]) -> Vec<u8> {
    let header = OptionReplyHeader { option: option::GO, kind, length_bytes: data.len() as u32 };
    [&header.encode(), data].concat()
}

fn welcome() -> Vec<u8> {
    let details = ExportDetails { size_bytes: 1 << 30, flags: 0b101 };
    let export = answer(reply::INFO, &[&[0, 0][..], &details.encode()].concat());
    [export, answer(reply::ACK, &[])].concat()
}

/// A client whose server has already said `script`, and the server's end.
fn scripted(script: &[u8], timeout: Duration) -> (io::Result<Client>, UnixStream) {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    theirs.write_all(script).unwrap();
    (Client::over(ours, Mode::ReadWrite, timeout), theirs)
}

fn connected(timeout: Duration) -> (Client, UnixStream) {
    let (client, mut server) = scripted(&[&GREETING[..], &welcome()].concat(), timeout);
    server.read_exact(&mut [0; CLIENT_HANDSHAKE_BYTES]).unwrap();
    (client.unwrap(), server)
}

fn next_request(server: &mut impl Read) -> NbdRequest {
    let mut bytes = [0; NbdRequest::BYTES];
    server.read_exact(&mut bytes).unwrap();
    let request = NbdRequest::parse(&bytes).unwrap();
    if request.command == command::WRITE {
        server.read_exact(&mut vec![0; request.length_bytes as usize]).unwrap();
    }
    request
}

/// Whether the client neither sends nor hangs up for this long.
fn stays_silent(server: &mut UnixStream, time: Duration) -> bool {
    server.set_read_timeout(Some(time)).unwrap();
    let heard = server.read(&mut [0]);
    server.set_read_timeout(Some(PATIENT)).unwrap();
    heard.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

fn done(request: NbdRequest, error: u32) -> [u8; SimpleReply::BYTES] {
    SimpleReply { error, cookie: request.cookie }.encode()
}

#[test]
fn requests_overlap_and_may_be_answered_in_any_order() {
    let (client, mut server) = connected(PATIENT);
    thread::scope(|scope| {
        scope.spawn(|| {
            let (mut a, mut b) = ([0; 512], [0; 512]);
            client.read_many(&mut [(512, &mut a), (1024, &mut b)]).unwrap();
            assert_eq!((a, b), ([1; 512], [2; 512]));
        });
        scope.spawn(|| client.write_many(&[(0, &[0; 512]), (4096, &[0; 512])]).unwrap());
        scope.spawn(|| client.sync().unwrap());
        let requests: Vec<_> = (0..5).map(|_| next_request(&mut server)).collect();
        for request in requests.into_iter().rev() {
            server.write_all(&done(request, 0)).unwrap();
            if request.command == command::READ {
                server.write_all(&[(request.offset_bytes / 512) as u8; 512]).unwrap();
            }
        }
    });
}

#[test]
fn a_failed_call_leaves_no_write_in_flight() {
    let (client, mut server) = connected(PATIENT);
    let (report_return, returned) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(|| {
            fails(client.write_many(&[(0, &[0; 512]), (4096, &[0; 512])]), "I/O error");
            report_return.send(()).unwrap();
        });
        let (first, second) = (next_request(&mut server), next_request(&mut server));
        server.write_all(&done(first, errno::EIO)).unwrap();
        assert!(returned.recv_timeout(Duration::from_millis(200)).is_err(), "it returned early");
        server.write_all(&done(second, 0)).unwrap();
    });
}

#[test]
fn bad_handshakes_are_named() {
    let after_greeting = |rest: &[u8]| [&GREETING, rest].concat();
    let sizes = |minimum_bytes, maximum_bytes| {
        let sizes = BlockSizes { minimum_bytes, preferred_bytes: 4096, maximum_bytes };
        let fact = [&[0, 3][..], &sizes.encode()].concat();
        after_greeting(&[answer(reply::INFO, &fact), welcome()].concat())
    };
    let huge = OptionReplyHeader { option: option::GO, kind: reply::INFO, length_bytes: u32::MAX };
    for (script, message) in [
        (b"HTTP/1.1 400 Bad NbdRequest\r\n".to_vec(), "not that of an NBD server"),
        (b"NBDMAGIC\0\0\x42\x02\x81\x86\x12\x53\0\0".to_vec(), "newstyle"),
        (after_greeting(&huge.encode()), "too long"),
        (after_greeting(&answer(reply::ACK, &[])), "no size"),
        (after_greeting(&answer(reply::INFO, &[0, 9]).repeat(100)), "do not end"),
        (after_greeting(&answer(reply::ERR_TLS_REQD, &[])), "demands TLS"),
        (after_greeting(&answer(reply::ERR_POLICY, b"no\x1b[2J")), r#"said "no\u{1b}[2J""#),
        (sizes(0, 4096), "impossible"),
        (sizes(512, 0), "impossible"),
    ] {
        fails(scripted(&script, PATIENT).0, message);
    }
}

#[test]
fn a_bad_reply_ends_the_connection() {
    type Script = fn(NbdRequest) -> Vec<u8>;
    let scripts: [(Script, &str); 4] = [
        (|_| vec![7; 16], "wrong magic"),
        (
            |sent| done(NbdRequest { cookie: sent.cookie + 1, ..sent }, 0).into(),
            "matches no request",
        ),
        (|sent| [&done(sent, 0)[..], &[0; 100]].concat(), "hung up"),
        (|sent| done(sent, errno::ESHUTDOWN).into(), "is stopping"),
    ];
    for (script, message) in scripts {
        let (client, mut server) = connected(PATIENT);
        thread::scope(|scope| {
            scope.spawn(|| fails(client.read_at(0, &mut [0; 4096]), message));
            let request = next_request(&mut server);
            server.write_all(&script(request)).unwrap();
            drop(server);
        });
        fails(client.write_at(0, &[0; 4096]), message);
    }
}

#[test]
fn a_silent_listener_times_out() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let uri = format!("nbd://{}?x-timeout=1", listener.local_addr().unwrap());
    let route = uri.parse::<Uri>().unwrap().resolve().unwrap();
    fails(Client::connect(&route, Mode::ReadOnly), "did not finish the handshake");
}

#[test]
fn a_server_that_stops_reading_times_out_every_thread() {
    let (client, _server) = connected(HASTY);
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| fails(client.write_at(0, &vec![0; 4 * MIB]), "took over 2s"));
        }
    });
    assert_eq!(client.sync().unwrap_err().kind(), ErrorKind::TimedOut);
}

#[test]
fn a_trickle_times_out_but_idleness_does_not() {
    let (client, mut server) = connected(HASTY);
    assert!(stays_silent(&mut server, HASTY + Duration::from_millis(200)));
    client.size_bytes().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| fails(client.read_at(0, &mut [0; 65536]), "took over"));
        let request = next_request(&mut server);
        let mut sent = server.write_all(&done(request, 0));
        while sent.is_ok() && stays_silent(&mut server, Duration::from_millis(50)) {
            sent = server.write_all(&[0]);
        }
    });
}

#[test]
fn a_write_that_is_answered_but_never_read_times_out() {
    let (client, mut server) = connected(HASTY);
    thread::scope(|scope| {
        scope.spawn(|| fails(client.write_at(0, &vec![0; MIB]), "took over"));
        let mut header = [0; NbdRequest::BYTES];
        server.read_exact(&mut header).unwrap();
        server.write_all(&done(NbdRequest::parse(&header).unwrap(), 0)).unwrap();
    });
}

#[test]
fn a_stopping_server_finishes_its_replies_and_is_told_goodbye() {
    let (client, mut server) = connected(PATIENT);
    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let mut data = [0; 512];
            client.read_at(0, &mut data).map(|()| data)
        });
        let read = next_request(&mut server);
        let flusher = scope.spawn(|| fails(client.sync(), "is stopping"));
        let flush = next_request(&mut server);
        server.write_all(&done(flush, errno::ESHUTDOWN)).unwrap();
        flusher.join().unwrap();

        // Nothing is sent while a reply is due: neither a new request nor the goodbye.
        fails(client.write_at(0, &[0; 512]), "is stopping");
        assert!(stays_silent(&mut server, Duration::from_millis(200)));
        server.write_all(&[&done(read, 0)[..], &[7; 512]].concat()).unwrap();
        assert_eq!(reader.join().unwrap().unwrap(), [7; 512]);
    });
    assert_eq!(next_request(&mut server).command, command::DISC);
    fails(client.sync(), "is stopping");
    drop(client);
    assert_eq!(server.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_stopping_server_that_falls_silent_times_out() {
    let (client, mut server) = connected(HASTY);
    thread::scope(|scope| {
        scope.spawn(|| fails(client.write_many(&[(0, &[0; 512]), (512, &[0; 512])]), "stopping"));
        let (first, _) = (next_request(&mut server), next_request(&mut server));
        server.write_all(&done(first, errno::ESHUTDOWN)).unwrap();
    });
}

#[test]
fn every_kind_of_full_is_full() {
    let (client, mut server) = connected(PATIENT);
    for error in [rustix::io::Errno::NOSPC, rustix::io::Errno::FBIG, rustix::io::Errno::DQUOT] {
        thread::scope(|scope| {
            scope.spawn(|| assert_eq!(client.sync().unwrap_err().kind(), ErrorKind::StorageFull));
            let request = next_request(&mut server);
            server.write_all(&done(request, error.raw_os_error() as u32)).unwrap();
        });
    }
}
