//! `resize`. Block devices are in `devices`, and NBD stores in `remote`.

use std::fs::{self, File};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use flexcrypt::BlockDevice;
use flexcrypt_nbd_client::{Client, Mode};

use crate::rig::{MIB, PW, Rig, pattern};
use crate::server::{Served, closed_and_served};

#[test]
fn a_mirrored_volume_grows_and_shrinks_with_its_files() {
    for store in ["", "--store w"] {
        let (rig, _) = Rig::with_data();
        rig.ok(&format!("mirror add v --cipher chacha8 --wait {store} {PW}"));
        let length = || fs::metadata(rig.path("v")).unwrap().len();
        let (before, mut image) = (length(), rig.export("v"));
        rig.ok(&format!("resize v --size 20M {PW}"));
        image.resize(20 * MIB, 0);
        assert!(rig.export("v") == image && length() > before);

        let (grown, image) = (length(), pattern(2, 20 * MIB));
        rig.import("v", &image);
        rig.ok(&format!("resize v --size 5000K --force {PW}"));
        assert!(length() < grown);
        rig.ok(&format!("check v {PW}"));
        rig.ok(&format!("mirror drop v --region 0 {PW}"));
        assert!(rig.export(if store.is_empty() { "v" } else { "w" }) == image[..5000 << 10]);
    }
}

#[test]
fn a_doubtful_size_changes_nothing() {
    closed_and_served(|rig, pw| {
        rig.fails(&format!("resize v --size 4M {pw}"), 1, "--force");
        rig.fails(&format!("resize v --size 0 --force {pw}"), 2, "from 4K");
        rig.fails(&format!("resize v --size 9000000 {pw}"), 2, "multiple of 4096");
        rig.fails(&format!("resize v --size 16000000T {pw}"), 2, "from 4K");
        rig.fails(&format!("resize v --size lots {pw}"), 2, "or max");
        assert!(rig.text(&format!("resize v --size 8M {pw}")).contains("stays 8 MiB"));
    });
}

#[test]
fn new_clients_see_the_new_size_and_old_ones_never_wrong_data() {
    let (rig, mut image) = Rig::with_data();
    let server = Served::start(&rig, "v");
    let stream = UnixStream::connect(rig.path("disk.sock")).unwrap();
    let old = Client::over(stream, Mode::ReadWrite, Duration::from_secs(60)).unwrap();
    let read = |at: usize| {
        let mut data = vec![0; MIB];
        old.read_at(at as u64, &mut data).ok().map(|()| data)
    };
    rig.ok("resize v --size 12M");
    image.resize(12 * MIB, 0);
    assert!(server.read_all() == image && read(7 * MIB).unwrap() == image[7 * MIB..8 * MIB]);

    rig.ok("resize v --size 4M --force");
    image.truncate(4 * MIB);
    assert!(server.read_all() == image && read(7 * MIB).is_none());

    let store = File::options().write(true).open(rig.path("v")).unwrap();
    store.set_len(store.metadata().unwrap().len() + (16 << 20)).unwrap();
    rig.ok("resize v --size max");
    let size = rig.json("status v")["size"].as_u64().unwrap() as usize;
    assert!((19 * MIB..=20 * MIB).contains(&size), "{size}");
    assert!(read(7 * MIB).is_none() && old.write_at(7 << 20, &[1; 4096]).is_err());
    assert!(read(3 * MIB).unwrap() == image[3 * MIB..]);
    image.resize(size, 0);
    assert!(server.read_all() == image);
}
