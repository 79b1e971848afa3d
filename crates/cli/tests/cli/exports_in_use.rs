//! `export` of a volume that a client keeps writing to.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Condvar, Mutex};
use std::thread;

use flexcrypt::BlockDevice;
use flexcrypt_nbd_client::{Client, Mode, Uri};

use crate::locks::{kill, stalled_export};
use crate::rig::{CHEAP, MIB, PW, Rig, expect};
use crate::server::Served;
use crate::wait::PATIENCE;

const PLACES: u64 = 61;
const STRIDE_BYTES: usize = MIB / 2;

/// Consecutive writes land far apart, both ahead of a copy and behind it.
fn offset_of(number: u64) -> usize {
    (number * 23 % PLACES) as usize * STRIDE_BYTES
}

/// Every seventh write is zeros, which must replace what an earlier pass copied.
fn block_of(number: u64) -> Vec<u8> {
    if number.is_multiple_of(7) { 0 } else { number }.to_le_bytes().repeat(512)
}

/// Gives the number of the last write in `image`, which must hold exactly the writes up to that.
#[track_caller]
fn moment_of(image: &[u8]) -> u64 {
    let number_at = |place: &[u8]| u64::from_le_bytes(*place.first_chunk().unwrap());
    let newest = image.chunks(STRIDE_BYTES).map(number_at).max().unwrap();
    let is_as_of = |last: &u64| {
        let mut expected = vec![0; 32 * MIB];
        for number in last + 1 - PLACES..=*last {
            expected[offset_of(number)..][..4096].copy_from_slice(&block_of(number));
        }
        image == expected
    };
    [newest, newest + 1].into_iter().find(is_as_of).expect("the image mixes moments")
}

#[derive(Default)]
struct WriteCount {
    count: Mutex<u64>,
    changed: Condvar,
}

impl WriteCount {
    fn get(&self) -> u64 {
        *self.count.lock().unwrap()
    }

    fn set(&self, count: u64) {
        *self.count.lock().unwrap() = count;
        self.changed.notify_all();
    }

    #[track_caller]
    fn wait_for_more(&self, more: u64) {
        let count = self.count.lock().unwrap();
        let goal = *count + more;
        let waited = self.changed.wait_timeout_while(count, PATIENCE, |count| *count <= goal);
        let has_stalled = waited.unwrap().1.timed_out();
        assert!(!has_stalled, "the writes have stopped");
    }
}

/// Runs `test` on a served volume `v`, with the count of the writes that a client has finished.
fn under_a_writer(test: impl FnOnce(&Rig, &WriteCount)) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let rig = Rig::new();
    rig.ok(&format!("create v --size 32M {PW} {CHEAP}"));
    let server = Served::start(&rig, "v");
    let uri = format!("nbd+unix:///?socket={}", rig.path("disk.sock").display());
    let route = uri.parse::<Uri>().unwrap().resolve().unwrap();
    let client = Client::connect(&route, Mode::ReadWrite).unwrap();
    let (written, is_over) = (WriteCount::default(), AtomicBool::new(false));
    thread::scope(|scope| {
        let _stop = Stop(&is_over);
        scope.spawn(|| {
            for number in (1..).take_while(|_| !is_over.load(SeqCst)) {
                client.write_at(offset_of(number) as u64, &block_of(number)).unwrap();
                written.set(number);
            }
        });
        written.wait_for_more(2 * PLACES);
        test(&rig, &written);
    });
    drop(client);
    server.stop();
}

#[test]
fn a_file_and_a_pipe_each_get_one_moment() {
    under_a_writer(|rig, written| {
        fs::create_dir(rig.path("spool")).unwrap();
        for target in ["out", "-", "out"] {
            let before = written.get();
            let mut command = rig.command(&format!("export v {target} {PW}"));
            let note = if target == "-" { "spooled, encrypted, in spool" } else { "" };
            let output = expect(command.env("TMPDIR", "spool").output().unwrap(), 0, note);
            let moment = moment_of(&if target == "-" { output.stdout } else { rig.read(target) });
            assert!(before < moment && moment <= written.get() + 1);
        }
        assert_eq!(fs::read_dir(rig.path("spool")).unwrap().count(), 0);
        let mut command = rig.command(&format!("export v - {PW}"));
        expect(command.env("TMPDIR", "missing").output().unwrap(), 1, "set TMPDIR");
    });
}

#[test]
fn a_reader_that_stalls_or_dies_holds_no_write() {
    under_a_writer(|rig, written| {
        let export = stalled_export(rig, "v");
        written.wait_for_more(PLACES);
        kill(export);
        written.wait_for_more(PLACES);
    });
}

#[test]
fn the_secret_is_needed_and_a_read_only_server_needs_no_spool() {
    let (rig, image) = Rig::with_data();
    rig.write("bad", "not it");
    let _server = Served::start(&rig, "v --read-only");
    rig.fails("export v out", 2, "no terminal");
    rig.fails("export v out --passphrase-file bad", 3, "wrong passphrase");
    assert!(!rig.path("out").exists());
    let output = rig.fails(&format!("export v - {PW}"), 0, "");
    assert!(output.stdout == image && output.stderr.is_empty());
}
