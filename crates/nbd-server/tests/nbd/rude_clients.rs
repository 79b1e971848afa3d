//! Clients that vanish, stall, crowd in or talk nonsense.

use std::io::Read;
use std::net::Shutdown;
use std::time::Duration;

use flexcrypt_nbd::ServerLimits;
use flexcrypt_nbd_wire::handshake::*;
use flexcrypt_nbd_wire::transmission::*;

use crate::MIB;
use crate::client::{export, option_bytes, request};
use crate::memory_disk::Rig;

/// Room for one largest request, so that any buffer not given back blocks the next such.
fn tight() -> ServerLimits {
    ServerLimits { buffer_bytes: 32 * MIB, ..ServerLimits::default() }
}

#[test]
fn a_client_that_vanishes_at_any_byte_writes_nothing_and_leaks_nothing() {
    let rig = Rig::with_limits(32 * MIB, tight());
    for length in [40, 60_000, 150_000] {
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
    assert!(rig.open(false).read(0, 32 * MIB).is_ok());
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
        assert!(rig.open(false).read(0, 32 * MIB).is_ok());
    }
}

#[test]
fn a_stalled_client_is_dropped_only_when_another_needs_its_memory() {
    let limits = ServerLimits { stall_time: Duration::ZERO, ..tight() };
    let rig = Rig::with_limits(32 * MIB, limits);
    let mut other = rig.open(false);
    let mut stalled = rig.open(false);
    stalled.send(request(command::WRITE, 0, 32 * MIB), &vec![1; 8 * MIB]);
    // The server reconsiders after each timeout. At most one is that of the idle client.
    let timeouts = rig.sockets.timeouts.get();
    rig.sockets.timeouts.wait_for(|count| count >= timeouts + 4);
    assert_eq!(other.read(0, 4096), Ok(vec![0; 4096]));
    assert_eq!(rig.sockets.open.get(), 2);
    assert!(other.read(0, MIB) == Ok(vec![0; MIB]));
    stalled.assert_closed();

    let mut deaf = rig.open(false);
    deaf.send(request(command::READ, 0, 32 * MIB), &[]);
    deaf.bytes(16);
    assert!(other.read(0, MIB).is_ok());
    rig.wait_for_connections(1);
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
