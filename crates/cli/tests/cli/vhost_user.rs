//! `flexcrypt serve --vhost-user`, with libblkio as its client. A real guest is in `tests/guest`.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};

use flexcrypt_testkit::vhost::{Action, VhostClient};

use crate::rig::{CHEAP, MIB, PW, Rig, expect, pattern};

struct Server(Child);

impl Server {
    fn start(rig: &Rig, more: &str) -> Self {
        let mut child =
            rig.command(&format!("serve v --vhost-user s {PW} {more}")).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line.trim_end(), rig.path("s").to_str().unwrap());
        Self(child)
    }

    /// Gives its log.
    fn stop(mut self) -> String {
        let pid = rustix::process::Pid::from_child(&self.0);
        rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
        let mut log = String::new();
        self.0.stderr.take().unwrap().read_to_string(&mut log).unwrap();
        assert!(self.0.wait().unwrap().success(), "{log}");
        log
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn connect(rig: &Rig) -> VhostClient {
    VhostClient::connect(&rig.path("s"), (1, false), (1, 8 * MIB)).unwrap()
}

#[test]
fn every_kind_of_request_works_with_and_without_the_page_cache() {
    for more in ["", "--page-cache"] {
        let (rig, mut model) = Rig::with_data();
        let server = Server::start(&rig, more);
        assert_eq!(rig.path("s").metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let mut client = connect(&rig);
        assert_eq!(client.size_bytes(), 8 << 20);
        for (offset, length) in [(0, 4096), (512, 512), (MIB, MIB), (3584, 3 * MIB), (7 * MIB, MIB)]
        {
            model[offset..][..length].copy_from_slice(&pattern(length as u8 + 9, length));
            assert!(client.write(offset as u64, &model[offset..][..length]));
            assert!(client.read(offset as u64, length).unwrap() == model[offset..][..length]);
        }
        for (action, offset) in [(Action::Discard, 5 * MIB), (Action::Zero, 6 * MIB + 512)] {
            assert!(client.call(action, offset as u64, 100 * 512));
            model[offset..][..100 * 512].fill(0);
        }
        for action in [Action::Read, Action::Write, Action::Discard, Action::Zero] {
            assert!(!client.call(action, (8 << 20) - 512, 1024));
            assert!(!client.call(action, u64::MAX - 2047, 1024));
        }
        assert!(client.read(0, 8 * MIB).unwrap() == model && client.call(Action::Flush, 0, 0));
        drop(server);
        assert!(rig.export("v") == model, "a flush outlives a kill");
    }
}

#[test]
fn several_deep_queues_keep_their_writes_through_many_checkpoints() {
    const SLOTS: usize = 32;
    let rig = Rig::new();
    let server = Server::start(&rig, &format!("--queues 2 --create 32M {CHEAP}"));
    assert!(VhostClient::connect(&rig.path("s"), (3, false), (1, 4096)).is_err());
    let mut client = VhostClient::connect(&rig.path("s"), (2, false), (SLOTS, MIB)).unwrap();
    let (mut model, mut seed) = (vec![0; SLOTS * MIB], 1u64);
    for round in 0..120 {
        let ranges: Vec<_> = (0..SLOTS)
            .map(|slot| {
                seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
                let length = [4096, 4096, 4096, 8192, 65536, 1024, MIB][(seed >> 40) as usize % 7];
                let start = slot * MIB + (seed >> 20) as usize % (MIB / length) * length;
                start..start + length
            })
            .collect();
        let is_read = |slot| (slot + round) % 3 == 0;
        for (slot, range) in ranges.iter().enumerate() {
            if !is_read(slot) {
                model[range.clone()].fill((round + slot) as u8);
                client.buffer(slot)[..range.len()].copy_from_slice(&model[range.clone()]);
            }
            let action = if is_read(slot) { Action::Read } else { Action::Write };
            client.start((slot % 2, slot), action, range.start as u64, range.len());
        }
        for queue in 0..2 {
            let mut left = SLOTS / 2;
            while left > 0 {
                for (slot, is_good) in client.wait(queue) {
                    let expected = &model[ranges[slot].clone()];
                    assert!(is_good && client.buffer(slot)[..expected.len()] == *expected);
                    left -= 1;
                }
            }
        }
    }
    assert_eq!(server.stop(), "");
    assert!(rig.export("v") == model && !rig.path("s").exists());
}

#[test]
fn serving_from_a_disk_leaves_the_page_cache_alone() {
    let rig = Rig::new();
    let _server = Server::start(&rig, &format!("--create 64M {CHEAP}"));
    let mut client = connect(&rig);
    for offset in (0..64 << 20).step_by(8 * MIB) {
        assert!(client.write(offset, &pattern(1, 8 * MIB)) && client.read(offset, MIB).is_some());
    }
    let run = |line: &str| {
        let output =
            Command::new("sh").args(["-c", line]).current_dir(rig.path("")).output().unwrap();
        String::from_utf8(expect(output, 0, "").stdout).unwrap().trim().to_owned()
    };
    let cached_bytes: usize = run("fincore --bytes --noheadings --output RES v").parse().unwrap();
    // Other filesystems do not all say that they take direct I/O.
    match &*run("stat --file-system --format %T .") {
        "ext2/ext3" | "xfs" => assert!(cached_bytes < MIB, "{cached_bytes}"),
        "tmpfs" => assert!(cached_bytes >= 64 * MIB, "{cached_bytes}"),
        other => eprintln!("NOT CHECKED: the page cache of {other}"),
    }
}

#[test]
fn a_damaged_read_fails_and_leaves_the_guests_memory_as_it_was() {
    let rig = Rig::with_volume();
    let empty = rig.read("v");
    rig.import("v", &pattern(1, 8 * MIB));
    rig.damage_data("v", &empty);
    let server = Server::start(&rig, "--read-only");
    assert!(VhostClient::connect(&rig.path("s"), (1, false), (1, 4096)).is_err());
    let mut client = VhostClient::connect(&rig.path("s"), (1, true), (1, MIB)).unwrap();
    let fails = |offset: &u64| {
        client.buffer(0).fill(0);
        let is_good = client.call(Action::Read, *offset, MIB);
        assert!(client.buffer(0).iter().all(|&byte| (byte != 0) == is_good));
        !is_good
    };
    assert_eq!((0..8 << 20).step_by(MIB).filter(fails).count(), 1);
    assert!(server.stop().contains("damaged"));
}

#[test]
fn a_client_sees_growth_but_never_zeros_in_place_of_what_a_shrink_took() {
    let rig = Rig::with_data().0;
    let _server = Server::start(&rig, "");
    let mut client = connect(&rig);
    rig.ok("resize v --size 16M");
    assert!(client.size_bytes() == 16 << 20 && client.write(15 << 20, &[7; 4096]));
    rig.ok("resize v --size 4M --force");
    rig.ok("resize v --size 16M");
    assert_eq!((client.size_bytes(), client.read(15 << 20, 4096)), (4 << 20, None));
    drop(client);
    assert_eq!(connect(&rig).read(15 << 20, 4096), Some(vec![0; 4096]));
}

#[test]
fn nonsense_ends_only_its_own_connection() {
    let rig = Rig::with_volume();
    let server = Server::start(&rig, "");
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_ne_bytes()).collect();
    let messages: [Vec<u8>; 7] = [
        b"GET / HTTP/1".into(),
        words(&[1, 1, u32::MAX]),
        words(&[999, 1, 0]),
        words(&[2, 1, 4, 0]),
        words(&[8, 1, 8, 64, 128]),
        words(&[12, 1, 8, 0, 0]),
        words(&[9, 1, 40, 0, 0, 1, 0, 2, 0, 3, 0, 0, 0]),
    ];
    for message in &messages {
        let mut socket = UnixStream::connect(rig.path("s")).unwrap();
        socket.write_all(message).unwrap();
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    }
    assert!(connect(&rig).write(0, &[1; 512]));
    assert_eq!(server.stop().matches("dropped a client").count(), messages.len());
}

#[test]
fn it_runs_a_command_and_refuses_a_socket_that_is_in_the_way() {
    let rig = Rig::with_volume();
    let mut command = rig.command(&format!("serve v --vhost-user s {PW} --run"));
    expect(command.arg("test -S \"$unixsocket\" && exit 9").output().unwrap(), 9, "");
    rig.fails(&format!("serve v --vhost-user pw {PW}"), 1, "not a socket");
    rig.fails(&format!("serve v --vhost-user s --queues 0 {PW}"), 2, "--queues");
    let _server = Server::start(&rig, "");
    rig.fails(&format!("serve w --vhost-user s --create 8M {PW} {CHEAP}"), 6, "in use");
    assert!(!rig.path("w").exists());
}
