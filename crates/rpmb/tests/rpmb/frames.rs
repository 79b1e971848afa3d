//! Known answers. The write request is byte for byte the one that mmc-utils makes.

use std::array::from_fn;

use flexcrypt_rpmb::Key;
use flexcrypt_rpmb::frame::{Frame, RequestType};

fn key() -> Key {
    Key::new(&from_fn(|at| at as u8))
}

fn frame(mac: &str, data: [u8; 256], nonce: [u8; 16], tail: &str) -> Frame {
    let (mac, tail) = (hex::decode(mac).unwrap(), hex::decode(tail).unwrap());
    Frame([&[0; 196][..], &mac, &data, &nonce, &tail].concat().try_into().unwrap())
}

#[test]
fn a_write_request_matches_its_known_answer() {
    let data = from_fn(|at| at as u8);
    let mac = "46d91f2493b21217722948fdc02c752a0bb91aa1eb5863c99d9ab9ff9f804ca4";
    let known = frame(mac, data, [0; 16], "000000070002000100000003");
    assert_eq!(Frame::write(&key(), 7, 2, &data).0, known.0);
}

#[test]
fn a_known_reply_verifies_until_any_signed_byte_changes() {
    let nonce = from_fn(|at| 0xa0 + at as u8);
    let mac = "cd69e8f45f88aefb496a9d0e3116ff2d64f7c27b3423e8ba59175b3dab904467";
    let reply = frame(mac, [0; 256], nonce, "000000070000000000000200");
    assert!(reply.is_signed_by(&key()) && reply.answers(RequestType::ReadCounter));
    assert_eq!((reply.counter(), reply.nonce(), reply.outcome()), (7, nonce, 0));
    for at in 196..512 {
        let mut forged = reply.clone();
        forged.0[at] ^= 1;
        assert!(!forged.is_signed_by(&key()), "byte {at}");
    }
}
