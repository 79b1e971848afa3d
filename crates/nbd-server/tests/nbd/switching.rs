//! fio verifies its data over NBD while the volume changes ciphers underneath.
//!
//! The first half of the disk is written once, so only sweeps and fills can change its cipher. The
//! second half is overwritten and verified without a pause.

use std::fs::{self, File};
use std::os::unix::net::UnixListener;
use std::process::Command;
use std::sync::Arc;
use std::thread;

use flexcrypt::{CreateOptions, OnRead, RegionRole, Switch, Volume, ciphers};
use flexcrypt_blockdev::VolumeDisk;
use flexcrypt_blockdev::serve::FrontEnd;
use flexcrypt_nbd::{NbdServer, ServerLimits, exports};

use crate::program::{Folder, Process, expect};
use crate::wait_until;

/// Small, for the sake of Freestyle. Small nuggets keep a sweep several steps long.
const HALF_BYTES: u64 = 1 << 20;
const NUGGET_BYTES: u64 = 256 << 10;
const OLD: &str = "--name=old --bs=64k";
const BUSY: &str = "--name=busy --offset=1m --rw=randwrite --bsrange=512-64k --fsync=256 \
                    --verify_backlog=16 --time_based --runtime=1h --trigger-file=stop";

fn fio(folder: &Folder, socket: &str, job: &str) -> Command {
    let mut fio = Command::new("fio");
    fio.args(["--ioengine=nbd", &format!("--uri=nbd+unix:///?socket={socket}"), "--iodepth=8"]);
    // Unlike a process, a thread ends when its fio is killed.
    fio.args(["--thread", "--verify=crc32c", "--verify_fatal=1", &format!("--size={HALF_BYTES}")]);
    fio.args(job.split_whitespace()).current_dir(folder.path(""));
    fio
}

/// A served volume under load.
struct Load {
    busy: Process,
    volume: Arc<Volume>,
    server: Arc<NbdServer>,
    folder: Folder,
}

impl Load {
    fn start(cipher: &str) -> Self {
        let folder = Folder::new();
        let options = CreateOptions::new().size_bytes(2 * HALF_BYTES).cipher(cipher);
        let volume = Arc::new(folder.create(options.nugget_bytes(NUGGET_BYTES)));
        let exports = exports::all(VolumeDisk::new(volume.clone(), false), None);
        let server = NbdServer::new(exports, ServerLimits::default(), None).unwrap();
        let (listener, host) = (UnixListener::bind(folder.path("live")).unwrap(), server.clone());
        thread::spawn(move || {
            for client in listener.incoming() {
                host.admit(client.unwrap()).unwrap();
            }
        });
        expect(&mut fio(&folder, "live", &format!("{OLD} --rw=write")), 0);
        let (mut busy, log) =
            (fio(&folder, "live", BUSY), File::create(folder.path("fio")).unwrap());
        busy.stdout(log.try_clone().unwrap()).stderr(log);
        let mut load = Self { busy: Process(busy.spawn().unwrap()), volume, server, folder };
        load.work();
        load
    }

    fn report(&self) -> String {
        fs::read_to_string(self.folder.path("fio")).unwrap()
    }

    /// Waits until fio has written and verified more than it can have had in flight.
    fn work(&mut self) {
        let before = self.volume.status().unwrap().io;
        wait_until("fio has made progress", || {
            assert!(self.busy.0.try_wait().unwrap().is_none(), "{}", self.report());
            let now = self.volume.status().unwrap().io;
            now.writes >= before.writes + 32 && now.reads >= before.reads + 32
        });
    }

    fn verify(&mut self) {
        self.work();
        expect(&mut fio(&self.folder, "live", &format!("{OLD} --rw=randread")), 0);
    }

    /// Waits for the sweep, which must leave one cipher in each region.
    #[track_caller]
    fn settle(&self, expected: &[&str]) {
        self.volume.wait_for_sweep(|_| Ok(())).unwrap();
        let regions = self.volume.status().unwrap().regions;
        let held = regions.iter().flat_map(|region| &region.bytes_by_cipher);
        let held: Vec<_> = held.filter(|(_, bytes)| **bytes > 0).collect();
        assert_eq!(held.iter().map(|(cipher, _)| *cipher).collect::<Vec<_>>(), expected);
        assert!(held.iter().all(|(_, bytes)| **bytes > HALF_BYTES), "{held:?}");
    }

    /// Ends fio, and checks that the real program then serves the same bytes.
    fn finish(mut self) {
        File::create(self.folder.path("stop")).unwrap();
        wait_until("fio has ended", || self.busy.0.try_wait().unwrap().is_some());
        let report = self.report();
        assert!(self.busy.0.wait().unwrap().success() && report.contains("err= 0"), "{report}");
        self.server.stop();
        let mut image = vec![0; 2 * HALF_BYTES as usize];
        self.volume.read_at(0, &mut image).unwrap();
        self.volume.close().unwrap();

        assert!(self.folder.inspect().check(|_, _| Ok(())).unwrap().is_clean());
        let served = self.folder.serve("");
        assert!(served.open().read(0, image.len()) == Ok(image));
        expect(&mut fio(&self.folder, "socket", &format!("{OLD} --rw=read")), 0);
        served.stop();
    }
}

#[test]
fn fio_verifies_through_every_cipher() {
    let names: Vec<_> = ciphers::all().map(|info| info.name).collect();
    assert_eq!(names.len(), 20);
    let mut load = Load::start(names[18]);
    let ways = [OnRead::First, OnRead::Second, OnRead::Never];
    for (cipher, on_read) in names.into_iter().zip(ways.into_iter().cycle()) {
        let mut switch = Switch::to(cipher);
        (switch.on_read, switch.ahead, switch.converge) = (on_read, 1, true);
        load.volume.switch(&switch).unwrap();
        load.verify();
        load.settle(&[cipher]);
    }
    load.finish();
}

#[test]
fn fio_verifies_through_a_mirror_upgrade_in_one_store_and_in_two() {
    for second_store in [false, true] {
        let mut load = Load::start("chacha8");
        // So that fio meets the mirror unfilled too, however fast the fill is.
        load.volume.pause_sweeps(true);
        if second_store {
            load.volume.add_mirror_in("aes256-gcm", load.folder.path("second"), false).unwrap();
        } else {
            load.volume.add_mirror("aes256-gcm").unwrap();
        }
        load.verify();
        assert_eq!(load.volume.status().unwrap().regions[1].role, RegionRole::Filling);
        load.volume.pause_sweeps(false);
        load.verify();
        load.settle(&["chacha8", "aes256-gcm"]);
        load.volume.drop_region(0).unwrap();
        load.verify();
        load.settle(&["aes256-gcm"]);
        if second_store {
            fs::rename(load.folder.path("second"), load.folder.path("volume")).unwrap();
        }
        load.finish();
    }
}
