//! Clients of the right user that break the protocol.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use flexcrypt::ErrorKind;
use flexcrypt_control::requests::{DropRegion, GetStatus};
use flexcrypt_control::{Session, serve};

use crate::rig::{PATIENCE, Rig, secret};

const PROOF: u8 = 2;
const REQUEST: u8 = 4;
const REPLY: u8 = 7;
const FAILURE: u8 = 8;

fn receive(mut stream: &UnixStream) -> (u8, String) {
    let mut head = [0; 5];
    stream.read_exact(&mut head).unwrap();
    let [tag, length @ ..] = head;
    let mut payload = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut payload).unwrap();
    (tag, String::from_utf8(payload).unwrap())
}

fn connect(rig: &Rig) -> UnixStream {
    let stream = UnixStream::connect_addr(&rig.address("")).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(receive(&stream).1, "flexcrypt-control 1");
    stream
}

#[test]
fn a_bad_message_is_refused_and_the_next_is_answered() {
    let rig = Rig::new();
    let _control = serve(rig.volume.clone()).unwrap();
    let mut stream = connect(&rig);
    let deep = format!("pin\n{}", "[".repeat(60_000));
    for (tag, payload, answer) in [
        (REQUEST, &b"status"[..], FAILURE),
        (REQUEST, b"\xff\n", FAILURE),
        (REQUEST, b"switch\n{}", FAILURE),
        (REQUEST, b"sweep-pace\n{\"turbo\":true}", FAILURE),
        (REQUEST, deep.as_bytes(), FAILURE),
        (PROOF, b"", FAILURE),
        (PROOF, b"\0\xff", FAILURE),
        (REPLY, b"null", FAILURE),
        (REQUEST, b"status\nnull", REPLY),
    ] {
        let length = (payload.len() as u32).to_be_bytes();
        stream.write_all(&[&[tag], &length[..], payload].concat()).unwrap();
        assert_eq!(receive(&stream).0, answer, "{}", payload.escape_ascii());
    }
}

#[test]
fn a_bad_frame_ends_its_own_connection_at_once() {
    let rig = Rig::new();
    let _control = serve(rig.volume.clone()).unwrap();
    let mut stalled = connect(&rig);
    stalled.write_all(&[REQUEST, 0]).unwrap();
    for head in [[0; 5], [REQUEST, 0, 1, 0, 1], [PROOF, 255, 255, 255, 255]] {
        let mut stream = connect(&rig);
        stream.write_all(&head).unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    }
    assert_eq!(rig.session().call(GetStatus).unwrap().header.size, 4 << 20);
}

#[test]
fn limits_are_stated() {
    let rig = Rig::new();
    let _control = serve(rig.volume.clone()).unwrap();
    let mut sessions: Vec<_> = (0..64).map(|_| rig.session()).collect();
    assert_eq!(Session::find(&rig.at("v")).err().unwrap().kind(), ErrorKind::InUse);

    let session = &mut sessions[0];
    let error = session.call(DropRegion::Cipher("x".repeat(1 << 16))).unwrap_err();
    assert!(error.to_string().contains("limit of 65536"), "{error}");
    assert_eq!((0..33).filter(|_| session.lend(secret()).is_ok()).count(), 32);
}
