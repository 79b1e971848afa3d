//! Pipelining, and what may or may not wait for what. Gates in the disk decide the order of
//! events, so no test depends on how fast the machine is.

use std::collections::HashMap;
use std::io::Write;
use std::thread;
use std::time::Duration;

use flexcrypt_blockdev::serve::FrontEnd;
use flexcrypt_nbd::ServerLimits;
use flexcrypt_nbd_wire::transmission::*;

use crate::client::request;
use crate::memory_disk::Rig;
use crate::{MIB, Random, noise};

#[test]
fn a_long_mixed_pipeline_is_served_on_fast_and_slow_disks() {
    const SLOT_BYTES: usize = 160_000;
    const SLOTS: usize = 300;
    for (structured, delay_micros, buffer_bytes) in
        [(false, 0, 1 << 30), (true, 1000, 1 << 30), (false, 300, 0)]
    {
        let rig = Rig::with_limits(
            SLOTS * SLOT_BYTES,
            ServerLimits { buffer_bytes, ..ServerLimits::default() },
        );
        let mut model = noise(1, SLOTS * SLOT_BYTES);
        rig.disk.bytes.lock().copy_from_slice(&model);
        *rig.disk.delay.lock() = Duration::from_micros(delay_micros);
        let mut client = rig.open(structured);

        let mut random = Random::new(delay_micros);
        let (mut script, mut expected) = (Vec::new(), HashMap::new());
        for offset in (0..model.len()).step_by(SLOT_BYTES) {
            let longest = [600, 9000, SLOT_BYTES][random.below(3)];
            let range = &mut model[offset..][..random.below(longest)];
            let command =
                [command::READ, command::WRITE, command::TRIM, command::FLUSH][random.below(7) % 4];
            let (mut sent, mut answer) = (vec![], vec![]);
            match command {
                command::READ => answer = range.to_vec(),
                command::WRITE => {
                    sent = noise(random.next(), range.len());
                    range.copy_from_slice(&sent);
                }
                command::TRIM => range.fill(0),
                _ => {}
            }
            let flags = if random.below(4) == 0 { command_flag::FUA } else { 0 };
            let (cookie, bytes) = client
                .prepare(NbdRequest { flags, ..request(command, offset, range.len()) }, &sent);
            script.extend(bytes);
            expected.insert(cookie, Ok(answer));
        }
        script.extend(request(command::DISC, 0, 0).encode());

        let mut stream = client.stream.try_clone().unwrap();
        let sender = thread::spawn(move || {
            script.chunks(50_001).for_each(|part| stream.write_all(part).unwrap());
        });
        let answers: HashMap<_, _> = (0..SLOTS).map(|_| client.receive()).collect();
        sender.join().unwrap();
        client.assert_closed();
        assert!(answers == expected);
        assert!(*rig.disk.bytes.lock() == model);
    }
}

#[test]
fn requests_of_one_connection_overlap_on_a_slow_disk() {
    for (command, length) in [(command::READ, 4096), (command::WRITE, 4096), (command::READ, MIB)] {
        let rig = Rig::new(MIB);
        *rig.disk.delay.lock() = Duration::from_millis(5);
        let mut client = rig.open(true);
        let data = vec![1; if command == command::WRITE { length } else { 0 }];
        for _ in 0..3 {
            client.call(request(command, 0, length), &data).unwrap();
        }
        let gate = rig.disk.io_gate.write();
        for _ in 0..8 {
            client.send(request(command, 0, length), &data);
        }
        rig.disk.transfers.wait_for(|begun| begun == 3 + 8);
        drop(gate);
        assert!((0..8).all(|_| client.receive().1.is_ok()));
    }
}

#[test]
fn flushes_hold_up_only_themselves_and_share_the_next() {
    let rig = Rig::new(MIB);
    let mut client = rig.open(false);
    let gate = rig.disk.flush_gate.write();
    client.send(request(command::FLUSH, 0, 0), &[]);
    rig.disk.flushes.wait_for(|begun| begun == 1);
    client.send(NbdRequest { flags: command_flag::FUA, ..request(command::WRITE, 1, 1) }, b"x");
    for _ in 0..50 {
        client.send(request(command::FLUSH, 0, 0), &[]);
    }
    // This fails if the reply to any request above comes first.
    assert_eq!(client.read(0, 1), Ok(vec![0]));
    drop(gate);
    assert!((0..52).all(|_| client.receive().1.is_ok()));
    assert_eq!(rig.disk.flushes.get(), 2, "a flush under way covers no later request");
}

#[test]
fn a_flush_covers_other_connections_and_leaving_flushes() {
    let rig = Rig::new(MIB);
    let (mut writer, mut other) = (rig.open(false), rig.open(false));
    writer.write(0, b"x").unwrap();
    other.flush().unwrap();
    assert_eq!(rig.disk.flushes.get(), 1);
    writer.write(1, b"y").unwrap();
    assert_eq!(other.read(0, 2), Ok(b"xy".to_vec()));
    drop((writer, other));
    rig.wait_for_connections(0);
    assert_eq!(rig.disk.flushes.get(), 2);
}

#[test]
fn stopping_finishes_what_has_begun_and_waits_for_no_client() {
    // The gate holds up the thread that meets it, so each client gets its own.
    let rig = Rig::with_limits(32 * MIB, ServerLimits { threads: 4, ..ServerLimits::default() });
    let (mut idle, mut negotiating, mut deaf) = (rig.open(false), rig.greet(), rig.open(false));
    deaf.send(request(command::READ, 0, 32 * MIB), &[]);
    deaf.bytes(16);

    let mut busy = rig.open(false);
    let gate = rig.disk.io_gate.write();
    let (begun, first) = busy.prepare(request(command::WRITE, 0, 1), b"x");
    let (late, second) = busy.prepare(request(command::WRITE, 1, 1), b"y");
    busy.put(&[first, second].concat());
    rig.disk.transfers.wait_for(|begun| begun == 2);
    thread::scope(|scope| {
        scope.spawn(|| rig.server.stop());
        idle.assert_closed();
        negotiating.assert_closed();
        drop(gate);
    });
    assert_eq!(busy.receive(), (begun, Ok(vec![])));
    assert_eq!(busy.receive(), (late, Err(errno::ESHUTDOWN)));
    assert_eq!(rig.disk.bytes.lock()[..2], *b"x\0");
    assert!(rig.connect().is_err());
}
