//! Sockets of another user. These tests need root, to make them.

use std::io::{self, Read};
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;

use flexcrypt_control::requests::GetStatus;
use flexcrypt_control::serve;
use rustix::process::Uid;

use crate::rig::{PATIENCE, Rig, secret};

/// On Linux each thread has its own user, and a socket remembers the one that set it up.
fn as_stranger<T: Send>(action: impl FnOnce() -> T + Send) -> T {
    let act = || {
        rustix::thread::set_thread_uid(Uid::from_raw(65534)).expect("this test needs root");
        action()
    };
    thread::scope(|scope| scope.spawn(act).join().unwrap())
}

#[test]
#[ignore = "needs root"]
fn another_user_is_not_even_greeted_as_root() {
    let rig = Rig::new();
    let _control = serve(rig.volume.clone()).unwrap();
    let address = rig.address("");
    let mut stream = as_stranger(|| UnixStream::connect_addr(&address).unwrap());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
}

#[test]
#[ignore = "needs root"]
fn a_squatter_stops_nothing_and_receives_nothing_as_root() {
    let rig = Rig::new();
    let addresses = ["", "/0000000000000000", "/full"].map(|suffix| rig.address(suffix));
    let squatters = as_stranger(|| {
        let squatters =
            addresses.each_ref().map(|address| UnixListener::bind_addr(address).unwrap());
        // Its queue is full after one caller, and would make the next one wait.
        rustix::net::listen(&squatters[2], 0).unwrap();
        squatters
    });
    assert!(rig.find("v").is_none());

    let _control = serve(rig.volume.clone()).unwrap();
    let mut session = rig.session();
    session.prove(secret()).unwrap();
    assert_eq!(session.call(GetStatus).unwrap().header.size, 4 << 20);
    for squatter in squatters {
        squatter.set_nonblocking(true).unwrap();
        let callers = squatter.incoming().map_while(Result::ok);
        let heard: Vec<_> =
            callers.map(|mut caller| io::copy(&mut caller, &mut io::sink()).unwrap()).collect();
        assert!(!heard.is_empty() && heard.iter().all(|&bytes| bytes == 0), "{heard:?}");
    }
}
