//! `nbds` against nbdkit and qemu-nbd, with certificates made for each test.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;
use std::{fs, thread};

use flexcrypt_nbd_client::{Client, Mode, Uri};
use flexcrypt_nbd_wire::handshake::{Greeting, OptionReplyHeader, option, reply};
use tempfile::TempDir;

use crate::real_servers::Server;
use crate::{MIB, fails};

/// Folders for clients: `good`; `foreign`, of another authority; `anonymous`, with no certificate;
/// and `stranger`, which trusts the server but has the foreign certificate.
struct Certificates(TempDir);

impl Certificates {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let script = r#""$0" good localhost nas.test; "$0" foreign localhost; mkdir anonymous stranger
            cp good/ca-cert.pem anonymous; cp good/ca-cert.pem foreign/client-* stranger"#;
        let make = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/make-certificates");
        let status = Command::new("sh").args(["-ec", script, make]).current_dir(&folder).status();
        assert!(status.unwrap().success());
        Self(folder)
    }

    fn servers(&self) -> [Server; 3] {
        let good = self.0.path().join("good").display().to_string();
        let qemu = |versions| {
            Server::start(&format!(
                "qemu-nbd -t -k $PWD/sock --pid-file $PWD/pid -f raw --tls-creds tls disk --object \
                 tls-creds-x509,id=tls,endpoint=server,verify-peer=on,dir={good},priority={versions}"
            ))
        };
        let nbdkit = format!("--tls=require --tls-verify-peer --tls-certificates={good} file disk");
        [Server::nbdkit(&nbdkit), qemu("NORMAL"), qemu("NORMAL:-VERS-TLS1.3")]
    }

    /// `rest` is a folder's name, and any further parameters.
    fn connect(&self, socket: &Path, rest: &str) -> io::Result<Client> {
        let (socket, folder) = (socket.display(), self.0.path().display());
        let uri = format!("nbds+unix:///?socket={socket}&tls-certificates={folder}/{rest}");
        Client::connect(&uri.parse::<Uri>().unwrap().resolve()?, Mode::ReadWrite)
    }
}

#[test]
fn data_moves_only_when_both_ends_are_verified() {
    let certificates = Certificates::new();
    for server in certificates.servers() {
        let connect = |rest| certificates.connect(&server.path("sock"), rest);
        fails(connect("foreign"), "not signed by an authority");
        fails(connect("good&tls-hostname=other.test"), "for another host");
        fails(connect("anonymous"), "client-cert.pem");
        fails(connect("stranger"), "its log");
        fails(connect("missing"), "ca-cert.pem");
        fails(server.open("", Mode::ReadWrite), "demands TLS");
        server.round_trip(&connect("good").unwrap(), 20 * MIB + 4096);
        server.round_trip(&connect("good&tls-hostname=nas.test").unwrap(), 4096);
    }
}

#[test]
fn a_server_without_tls_is_not_used() {
    let certificates = Certificates::new();
    for server in [
        Server::nbdkit("--tls=off file disk"),
        Server::nbdkit("--mask-handshake=0 file disk"),
        Server::start("qemu-nbd -t -k $PWD/sock --pid-file $PWD/pid -f raw disk"),
    ] {
        fails(certificates.connect(&server.path("sock"), "good"), "does not offer TLS");
    }
}

#[test]
fn a_server_that_agrees_to_tls_must_go_through_with_it() {
    let certificates = Certificates::new();
    let socket = certificates.0.path().join("sock");
    let agree = |option| OptionReplyHeader { option, kind: reply::ACK, length_bytes: 0 }.encode();
    for (then, kind) in
        [(&[][..], ErrorKind::TimedOut), (&agree(option::GO), ErrorKind::InvalidData)]
    {
        let listener = UnixListener::bind(&socket).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut client = listener.accept().unwrap().0;
                client
                    .write_all(
                        &[&Greeting { flags: 3 }.encode()[..], &agree(option::STARTTLS), then]
                            .concat(),
                    )
                    .unwrap();
                let _ = client.read_to_end(&mut Vec::new());
            });
            assert_eq!(certificates.connect(&socket, "good&x-timeout=2").unwrap_err().kind(), kind);
        });
        fs::remove_file(&socket).unwrap();
    }
}
