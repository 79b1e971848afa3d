//! nbdkit and qemu-nbd, each serving a file `disk` in a scratch folder.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use flexcrypt_core::BlockDevice;
use flexcrypt_nbd_client::{Client, Mode, Uri};
use tempfile::TempDir;

use crate::{MIB, fails, pattern};

const NBDKIT: &str = "nbdkit -f --exit-with-parent -U $PWD/sock -P pid";
/// A plugin with only what the protocol requires.
const BARE: &str = "eval get_size='echo 33554432' \
    pread='dd if=disk skip=$4 count=$3 iflag=skip_bytes,count_bytes status=none' \
    pwrite='dd of=disk seek=$4 oflag=seek_bytes conv=notrunc status=none'";

pub struct Server {
    process: Child,
    folder: TempDir,
}

impl Server {
    pub fn start(line: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        File::create(folder.path().join("disk")).unwrap().set_len(32 << 20).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", &format!("exec {line}")]).current_dir(&folder).stdin(Stdio::null());
        let log = File::create(folder.path().join("log")).unwrap();
        let mut server = Self { process: command.stderr(log).spawn().unwrap(), folder };
        let deadline = Instant::now() + Duration::from_secs(60);
        while !server.path("pid").exists() {
            let is_alive = server.process.try_wait().unwrap().is_none();
            let log = fs::read_to_string(server.path("log")).unwrap();
            assert!(is_alive && Instant::now() < deadline, "{line} did not start: {log}");
            thread::sleep(Duration::from_millis(10));
        }
        server
    }

    pub fn nbdkit(arguments: &str) -> Self {
        Self::start(&format!("{NBDKIT} {arguments}"))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn open(&self, export: &str, mode: Mode) -> io::Result<Client> {
        let uri = format!("nbd+unix:///{export}?socket={}", self.path("sock").display());
        Client::connect(&uri.parse::<Uri>().unwrap().resolve()?, mode)
    }

    fn writer(&self) -> Client {
        self.open("", Mode::ReadWrite).unwrap()
    }

    /// What goes in reaches the file, and comes back.
    pub fn round_trip(&self, client: &Client, length: usize) {
        let data = pattern(length, length);
        client.write_at(8192, &data).unwrap();
        client.sync().unwrap();
        assert!(fs::read(self.path("disk")).unwrap()[8192..][..length] == data);
        let mut found = vec![0; length];
        client.read_at(8192, &mut found).unwrap();
        assert!(found == data);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

#[test]
fn qemu_nbd_stores_trims_and_knows_its_exports() {
    let server = Server::start(
        "qemu-nbd -t -k $PWD/sock --pid-file $PWD/pid -f raw --discard unmap -x 'a b' disk",
    );
    fails(server.open("other", Mode::ReadOnly), "no such export");
    let client = server.open("a%20b", Mode::ReadWrite).unwrap();
    assert_eq!(client.size_bytes().unwrap(), 32 << 20);
    server.round_trip(&client, 20 * MIB + 4096);
    client.discard(0, 32 << 20).unwrap();
    assert!(fs::metadata(server.path("disk")).unwrap().blocks() < 2048);
    fails(client.read_at(32 << 20, &mut [0; 4096]), "cut short");
    fails(client.write_at(u64::MAX - 4095, &[0; 4096]), "cut short");
    client.close();
    fails(client.sync(), "closed");
}

#[test]
fn threads_get_their_own_replies() {
    let server = Server::nbdkit("--filter=delay file disk rdelay=2ms");
    let client = &server.writer();
    thread::scope(|scope| {
        for number in 0..8 {
            scope.spawn(move || {
                for round in 0..20 {
                    let data = pattern(number * 20 + round, (round + 1) * 8192);
                    let at = |part: usize| (number * MIB + part * 8192) as u64;
                    let writes = data.chunks(4096).enumerate().map(|(n, part)| (at(n), part));
                    client.write_many(&writes.collect::<Vec<_>>()).unwrap();
                    let mut found = vec![0; data.len()];
                    let reads = found.chunks_mut(4096).enumerate().map(|(n, part)| (at(n), part));
                    client.read_many(&mut reads.collect::<Vec<_>>()).unwrap();
                    assert!(found == data);
                }
            });
        }
    });
}

#[test]
fn block_size_limits_are_obeyed_or_refused() {
    let policy = |minimum, preferred, maximum| {
        Server::nbdkit(&format!(
            "--filter=blocksize-policy file disk blocksize-error-policy=error \
             blocksize-minimum={minimum} blocksize-preferred={preferred} blocksize-maximum={maximum}"
        ))
    };
    for server in [policy(4096, 4096, 12288), policy(512, 512, 1536)] {
        let client = server.writer();
        server.round_trip(&client, MIB);
        fails(client.write_at(1, &[0; 4096]), "whole blocks");
    }
    fails(policy(8192, 8192, 65536).open("", Mode::ReadWrite), "minimum block size is 8192");
}

#[test]
fn read_write_and_flush_are_enough() {
    for handshake in ["", "--mask-handshake=0"] {
        let server = Server::nbdkit(&format!("{handshake} {BARE} flush='touch flushed'"));
        let client = server.writer();
        server.round_trip(&client, 65536);
        assert!(server.path("flushed").exists());
        client.discard(0, 1 << 20).unwrap();
    }
}

#[test]
fn servers_that_cannot_keep_writes_are_only_read() {
    for (arguments, message) in [(BARE, "cannot flush"), ("-r file disk", "is read-only")] {
        let server = Server::nbdkit(arguments);
        fails(server.open("", Mode::ReadWrite), message);
        let client = server.open("", Mode::ReadOnly).unwrap();
        client.read_at(0, &mut [1; 4096]).unwrap();
        client.sync().unwrap();
        assert_eq!(
            client.write_at(0, &[1; 4096]).unwrap_err().kind(),
            ErrorKind::ReadOnlyFilesystem
        );
    }
}

#[test]
fn an_error_fails_its_call_and_no_other() {
    for (name, kind) in [("EIO", ErrorKind::Other), ("ENOSPC", ErrorKind::StorageFull)] {
        let server = Server::nbdkit(&format!(
            "--filter=error file disk error={name} error-rate=1 error-file=$PWD/broken"
        ));
        let client = server.writer();
        File::create(server.path("broken")).unwrap();
        assert_eq!(client.write_at(0, &vec![1; 12 * MIB]).unwrap_err().kind(), kind);
        assert_eq!(client.read_at(0, &mut vec![0; 12 * MIB]).unwrap_err().kind(), kind);
        fs::remove_file(server.path("broken")).unwrap();
        server.round_trip(&client, MIB);
    }
}

#[test]
fn a_killed_server_fails_every_thread_for_good() {
    let server = Server::nbdkit("--filter=delay file disk rdelay=600");
    let client = server.writer();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| fails(client.read_at(0, &mut [0; 4096]), "the server hung up"));
        }
        client.write_at(0, &[1; 4096]).unwrap();
        drop(server);
    });
    fails(client.sync(), "connection is lost");
}
