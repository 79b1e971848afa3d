//! The answer to each option and request, valid or not.

use std::sync::atomic::Ordering::SeqCst;

use flexcrypt::ErrorKind;
use flexcrypt_nbd_wire::handshake::*;
use flexcrypt_nbd_wire::transmission::*;

use crate::client::{contexts, export, option_bytes, request};
use crate::memory_disk::Rig;
use crate::{MIB, noise};

#[test]
fn exports_are_listed_and_described() {
    let mut client = Rig::new(MIB).greet();
    let listing = [(reply::SERVER, vec![0; 4]), (reply::ACK, vec![])];
    assert_eq!(client.option(option::LIST, &[]), listing);
    let query = InfoRequest { export: "", wanted: vec![99, info::BLOCK_SIZE, info::NAME] };
    let facts = [
        (reply::INFO, b"\0\0\0\0\0\0\0\x10\0\0\x0d\x6d".to_vec()),
        (reply::INFO, b"\0\x01".to_vec()),
        (reply::INFO, b"\0\x03\0\0\0\x01\0\0\x10\0\x02\0\0\0".to_vec()),
        (reply::ACK, vec![]),
    ];
    assert_eq!(client.option(option::INFO, &query.encode()), facts);
    assert_eq!(client.verdict(option::ABORT, b"ignored"), reply::ACK);
    client.assert_closed();
}

#[test]
fn negotiation_goes_on_after_a_refused_option() {
    let mut client = Rig::new(MIB).greet();
    for (option, data, verdict) in [
        (11, vec![], reply::ERR_UNSUP),
        (999, vec![1; 100], reply::ERR_UNSUP),
        (option::STARTTLS, vec![], reply::ERR_POLICY),
        (option::LIST, vec![0], reply::ERR_INVALID),
        (option::STRUCTURED_REPLY, vec![0], reply::ERR_INVALID),
        (option::GO, vec![0xff; 6], reply::ERR_INVALID),
        (option::GO, export("other"), reply::ERR_UNKNOWN),
        (option::GO, vec![0; MIB + 1], reply::ERR_TOO_BIG),
        (option::SET_META_CONTEXT, contexts(&[BASE_ALLOCATION]), reply::ERR_INVALID),
    ] {
        assert_eq!(client.verdict(option, &data), verdict, "option {option}");
    }
    assert_eq!(client.open(false).read(0, 1), Ok(vec![0]));
}

#[test]
fn export_name_pads_unless_told_not_to() {
    let rig = Rig::new(MIB);
    for (flags, padding) in [(1, 124), (3, 0)] {
        let mut client = rig.connect().unwrap();
        client.bytes(18);
        client.put(&[0, 0, 0, flags]);
        client.put(&option_bytes(option::EXPORT_NAME, b""));
        assert_eq!(
            client.array(),
            ExportDetails { size_bytes: MIB as u64, flags: 0x0d6d }.encode()
        );
        assert_eq!(client.bytes(padding), vec![0; padding]);
        assert_eq!(client.read(0, 2), Ok(vec![0, 0]));
    }
    let mut client = rig.greet();
    client.put(&option_bytes(option::EXPORT_NAME, b"other"));
    client.assert_closed();
}

#[test]
fn context_queries_match_as_the_protocol_says() {
    let mut client = Rig::new(MIB).greet();
    client.option(option::STRUCTURED_REPLY, &[]);
    for (queries, listed, selected) in [
        (&[][..], 1, 0),
        (&["base:"], 1, 0),
        (&[BASE_ALLOCATION, BASE_ALLOCATION], 1, 1),
        (&["base:other", "qemu:dirty-bitmap:x", "plain"], 0, 0),
    ] {
        assert_eq!(client.option(option::LIST_META_CONTEXT, &contexts(queries)).len(), listed + 1);
        assert_eq!(client.option(option::SET_META_CONTEXT, &contexts(queries)).len(), selected + 1);
    }
    client.option(option::SET_META_CONTEXT, &contexts(&[BASE_ALLOCATION]));
    assert_eq!(client.verdict(option::SET_META_CONTEXT, b"bad"), reply::ERR_INVALID);
    let status = client.open(false).call(request(command::BLOCK_STATUS, 0, 512), &[]);
    assert_eq!(status, Err(errno::EINVAL), "a failed selection clears the one before");
}

#[test]
fn data_of_any_size_and_alignment_comes_back() {
    for structured in [false, true] {
        let mut client = Rig::new(33 * MIB).open(structured);
        for length in [0, 1, 4096, 65_535, 65_536, 65_537, 131_073, MIB, 32 * MIB] {
            let data = noise(length as u64, length);
            client.write(777, &data).unwrap();
            assert!(client.read(777, length) == Ok(data), "{length} bytes");
        }
    }
}

#[test]
fn zeroed_ranges_show_in_reads_and_block_status() {
    let mut client = Rig::new(MIB).open(true);
    client.write(0, &[1; 4096]).unwrap();
    client.call(request(command::TRIM, 512, 512), &[]).unwrap();
    let flags = command_flag::NO_HOLE | command_flag::FAST_ZERO;
    let slow = NbdRequest { flags, ..request(command::WRITE_ZEROES, 0, 512) };
    assert_eq!(client.call(slow, &[]), Err(errno::ENOTSUP));
    let flags = command_flag::FAST_ZERO | command_flag::FUA;
    client.call(NbdRequest { flags, ..request(command::WRITE_ZEROES, 1024, 512) }, &[]).unwrap();
    client.call(request(command::CACHE, 0, MIB), &[]).unwrap();
    assert_eq!(client.read(511, 1026), Ok([&[1][..], &[0; 1024], &[1]].concat()));

    let words = |words: &[u32]| Ok(words.iter().flat_map(|word| word.to_be_bytes()).collect());
    let status = request(command::BLOCK_STATUS, 0, 8192);
    assert_eq!(client.call(status, &[]), words(&[1, 512, 0, 1024, 3, 2560, 0, 4096, 3]));
    let one = NbdRequest { flags: command_flag::REQ_ONE, ..status };
    assert_eq!(client.call(one, &[]), words(&[1, 512, 0]));
}

#[test]
fn zeros_without_a_hole_cover_their_range_and_no_more() {
    let mut client = Rig::new(4 * MIB).open(true);
    for length in [1, MIB, 3 * MIB + 5] {
        let mut expected = vec![1; 4 * MIB];
        client.write(0, &expected).unwrap();
        let zeros = request(command::WRITE_ZEROES, 777, length);
        client.call(NbdRequest { flags: command_flag::NO_HOLE, ..zeros }, &[]).unwrap();
        expected[777..][..length].fill(0);
        assert!(client.read(0, 4 * MIB) == Ok(expected), "{length} bytes");
    }
}

#[test]
fn bad_requests_are_refused_before_the_disk_and_the_connection_lives() {
    let size = 40 * MIB;
    for structured in [false, true] {
        let rig = Rig::new(size);
        let mut client = rig.open(structured);
        let too_big = if structured { errno::EOVERFLOW } else { errno::EINVAL };
        for (bad, error) in [
            (request(command::READ, size, 1), errno::EINVAL),
            (NbdRequest { offset_bytes: u64::MAX, ..request(command::READ, 0, 2) }, errno::EINVAL),
            (request(command::READ, 0, 32 * MIB + 1), too_big),
            (request(command::WRITE, size - 1, 200_000), errno::ENOSPC),
            (request(command::WRITE, 0, 32 * MIB + 1), errno::EINVAL),
            (request(command::WRITE_ZEROES, size, 1), errno::ENOSPC),
            (request(command::TRIM, 1, size), errno::EINVAL),
            (request(command::CACHE, 1, size), errno::EINVAL),
            (request(command::BLOCK_STATUS, 0, 0), errno::EINVAL),
            (request(99, 0, 0), errno::EINVAL),
            (
                NbdRequest { flags: command_flag::DF, ..request(command::WRITE, 0, 9) },
                errno::EINVAL,
            ),
            (NbdRequest { flags: 1 << 15, ..request(command::FLUSH, 0, 0) }, errno::EINVAL),
        ] {
            let length = if bad.command == command::WRITE { bad.length_bytes } else { 0 };
            assert_eq!(client.call(bad, &vec![1; length as usize]), Err(error), "{bad:?}");
        }
        assert_eq!(rig.disk.transfers.get(), 0);
        let fua_read =
            NbdRequest { flags: command_flag::FUA, ..request(command::READ, size - 1, 1) };
        assert_eq!(client.call(fua_read, &[]), Ok(vec![0]));
    }
}

#[test]
fn a_read_only_export_refuses_changes() {
    let rig = Rig::new(MIB);
    rig.disk.read_only.store(true, SeqCst);
    let mut client = rig.open(false);
    assert_eq!(client.write(0, b"x"), Err(errno::EPERM));
    for command in [command::TRIM, command::WRITE_ZEROES] {
        assert_eq!(client.call(request(command, 0, 1), &[]), Err(errno::EPERM));
    }
    assert_eq!(client.flush(), Ok(vec![]));
}

#[test]
fn failures_of_the_disk_become_error_numbers() {
    let rig = Rig::new(MIB);
    for structured in [false, true] {
        let mut client = rig.open(structured);
        for (kind, error) in [
            (ErrorKind::Damaged, errno::EIO),
            (ErrorKind::NoSpace, errno::ENOSPC),
            (ErrorKind::ReadOnly, errno::EIO),
        ] {
            *rig.disk.failure.lock() = Some(kind);
            for length in [512, MIB] {
                assert_eq!(client.read(0, length), Err(error));
                assert_eq!(client.write(0, &vec![1; length]), Err(error));
            }
            assert_eq!(client.flush(), Err(error));
        }
        *rig.disk.failure.lock() = None;
        assert_eq!(client.read(0, 1), Ok(vec![0]));
    }
}
