//! Clients that vanish, stall, crowd in or talk nonsense.

use std::io::Read;
use std::net::Shutdown;
use std::time::Duration;

use flexcrypt_nbd::ServerLimits;
use flexcrypt_nbd_wire::handshake::*;
use flexcrypt_nbd_wire::transmission::*;
use rustix::process::{Resource, Rlimit};

use crate::client::{export, option_bytes, request};
use crate::memory_disk::Rig;
use crate::program::{CREATE, Folder};
use crate::{MIB, noise};

/// Room for one largest request, and one thread for all clients.
fn tight() -> ServerLimits {
    ServerLimits { buffer_bytes: 48 * MIB, threads: 1, ..ServerLimits::default() }
}

/// Memory that was not given back would make the largest read go in pieces.
#[track_caller]
fn assert_no_leak(rig: &Rig) {
    let before = rig.disk.transfers.get();
    assert!(rig.open(false).read(0, 32 * MIB).is_ok());
    assert_eq!(rig.disk.transfers.get(), before + 1);
}

#[test]
fn a_client_that_vanishes_at_any_byte_writes_nothing_and_leaks_nothing() {
    let rig = Rig::with_limits(32 * MIB, tight());
    for length in [40, 60_000, 150_000, 5 * MIB] {
        let script = [
            &[0, 0, 0, 3][..],
            &option_bytes(option::STRUCTURED_REPLY, &[]),
            &option_bytes(option::GO, &export("")),
            &request(command::WRITE, 0, length).encode(),
            &vec![1; length],
        ]
        .concat();
        let cuts =
            if length == 40 { (0..script.len()).collect() } else { vec![100, script.len() - 1] };
        for cut in cuts {
            let mut client = rig.connect().unwrap();
            client.put(&script[..cut]);
            // Closing outright would end the server's side at its first reply, short of the cut.
            client.stream.shutdown(Shutdown::Write).unwrap();
            client.stream.read_to_end(&mut Vec::new()).unwrap();
            rig.wait_for_connections(0);
        }
    }
    assert_eq!(rig.disk.transfers.get(), 0);
    assert_no_leak(&rig);
}

#[test]
fn a_client_that_vanishes_before_its_replies_leaks_nothing() {
    for delay_millis in [0, 5] {
        let rig = Rig::with_limits(32 * MIB, tight());
        *rig.disk.delay.lock() = Duration::from_millis(delay_millis);
        drop(rig.connect().unwrap());
        let mut client = rig.open(true);
        for _ in 0..40 {
            client.send(request(command::READ, 0, MIB), &[]);
            client.send(request(command::FLUSH, 0, 0), &[]);
        }
        client.bytes(5 * MIB);
        drop(client);
        rig.wait_for_connections(0);
        assert_no_leak(&rig);
    }
}

#[test]
fn clients_that_stall_on_all_the_shared_memory_hold_up_nobody_and_can_go_on() {
    let rig = Rig::with_limits(96 * MIB, tight());
    let data = noise(1, 32 * MIB);
    let stall = |number| {
        let mut client = rig.open(number % 4 == 1);
        if number % 2 == 0 {
            client.send(request(command::WRITE, 0, 32 * MIB), &data[..20 * MIB + 5]);
        } else {
            (0..number).for_each(|_| {
                _ = client.send(request(command::READ, 32 * MIB, 32 * MIB / number), &[])
            });
        }
        client
    };
    let stalled: Vec<_> = (0..8).map(stall).collect();
    for structured in [false, true] {
        let mut other = rig.open(structured);
        for (offset, length) in [(0, 4096), (0, MIB), (1, MIB + 1), (0, 32 * MIB), (777, 3 * MIB)] {
            other.write(64 * MIB + offset, &data[..length]).unwrap();
            assert!(other.read(64 * MIB + offset, length).unwrap() == data[..length]);
        }
    }
    for (number, mut client) in stalled.into_iter().enumerate() {
        if number % 2 == 0 {
            client.put(&data[20 * MIB + 5..]);
        }
        assert!((0..if number % 2 == 0 { 1 } else { number }).all(|_| client.receive().1.is_ok()));
    }
    assert!(rig.disk.bytes.lock()[..32 * MIB] == data);
    rig.wait_for_connections(0);
    assert_no_leak(&rig);
}

#[test]
fn a_large_request_that_fails_in_pieces_gets_an_error_and_keeps_its_connection() {
    let rig = Rig::with_limits(8 * MIB, ServerLimits { buffer_bytes: 0, ..tight() });
    let mut client = rig.open(false);
    *rig.disk.failure.lock() = Some(flexcrypt::ErrorKind::Io);
    assert_eq!(client.read(0, 8 * MIB), Err(errno::EIO));
    assert_eq!(client.write(0, &vec![1; 8 * MIB]), Err(errno::EIO));
    *rig.disk.failure.lock() = None;
    assert!(client.read(0, 8 * MIB) == Ok(vec![0; 8 * MIB]));
}

#[test]
fn a_thousand_idle_clients_cost_no_thread() {
    let limit = rustix::process::getrlimit(Resource::Nofile).maximum;
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: limit, maximum: limit })
        .unwrap();
    let folder = Folder::new();
    let served = folder.serve(&format!("{CREATE} 8M"));
    let threads = served.status("Threads");
    let mut clients: Vec<_> = (0..1000).map(|_| served.open()).collect();
    assert!(served.status("Threads") <= threads);
    assert!(clients.iter_mut().all(|client| client.read(0, 4096).is_ok()));
    served.stop();
}

#[test]
fn connections_and_handshakes_are_limited() {
    let rig = Rig::with_limits(MIB, ServerLimits { connections: 2, ..ServerLimits::default() });
    let (first, _second) = (rig.greet(), rig.open(false));
    assert!(rig.connect().is_err());
    drop(first);
    rig.wait_for_connections(1);
    assert!(rig.open(false).read(0, 1).is_ok());

    let handshake_time = Duration::from_millis(10);
    let mut silent =
        Rig::with_limits(MIB, ServerLimits { handshake_time, ..ServerLimits::default() })
            .connect()
            .unwrap();
    silent.bytes(18);
    silent.assert_closed();
}

#[test]
fn nonsense_ends_the_connection() {
    let rig = Rig::new(MIB);
    let mut unknown_flags = rig.connect().unwrap();
    unknown_flags.bytes(18);
    let huge_option = OptionHeader { option: option::GO, length_bytes: u32::MAX }.encode();
    let huge_write = request(command::WRITE, 0, u32::MAX as usize).encode();
    for (mut client, nonsense) in [
        (unknown_flags, &b"GET "[..]),
        (rig.greet(), &[7; 16]),
        (rig.greet(), &huge_option),
        (rig.open(false), &[7; 28]),
        (rig.open(false), &huge_write),
    ] {
        client.put(nonsense);
        client.assert_closed();
    }
    rig.wait_for_connections(0);
}
