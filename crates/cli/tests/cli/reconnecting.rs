//! `x-reconnect=`, on a server that forgets what was not flushed.

use std::fs::File;
use std::thread;

use flexcrypt_nbd_client::{Client, Mode, Uri};

use crate::health::log;
use crate::remote::{Nbdkit, URI};
use crate::rig::{CHEAP, MIB, PW, Rig, pattern};
use crate::server::Served;
use crate::wait::ask_until;

const FORGETFUL: &str = "--filter=cache file disk cache=writeback";

fn on_nbd() -> (Rig, Nbdkit) {
    let rig = Rig::new();
    File::create(rig.path("disk")).unwrap().set_len(160 << 20).unwrap();
    let store = Nbdkit::start(&rig, FORGETFUL);
    rig.ok(&format!("create {URI} --size 100M {PW} {CHEAP}"));
    (rig, store)
}

fn client(rig: &Rig) -> Client {
    let uri: Uri =
        format!("nbd+unix:///?socket={}", rig.path("disk.sock").display()).parse().unwrap();
    Client::connect(&uri.resolve().unwrap(), Mode::ReadWrite).unwrap()
}

#[test]
fn a_restart_of_the_server_is_a_pause_and_loses_nothing() {
    use flexcrypt::BlockDevice;
    let (rig, mut store) = on_nbd();
    let server = Served::logging(&rig, &format!("{URI}&x-reconnect=60"));
    let (client, mut image) = (client(&rig), vec![0; 100 * MIB]);
    // The second is more than the client keeps.
    for (round, mib) in [(1, 3), (2, 80), (3, 1)] {
        image[..mib * MIB].copy_from_slice(&pattern(round, MIB).repeat(mib));
        client.write_at(0, &image[..mib * MIB]).unwrap();
        drop(store);
        store = thread::scope(|scope| {
            scope.spawn(|| client.sync().unwrap());
            ask_until(|| log(&rig).matches("lost the connection").count() >= round.into());
            Nbdkit::start(&rig, FORGETFUL)
        });
    }
    drop((client, server, store));
    assert!(rig.export("disk") == image);
}

#[test]
fn a_store_that_is_older_foreign_or_was_written_meanwhile_is_refused() {
    let changes: [fn(&Rig, &[u8]); 3] = [
        |rig, older| rig.write("disk", older),
        |rig, _| drop(rig.ok(&format!("create disk --size 150M --force {PW} {CHEAP}"))),
        |rig, _| rig.import("disk", &pattern(9, 4096)),
    ];
    for change in changes {
        let (rig, store) = on_nbd();
        let (older, server) =
            (rig.read("disk"), Served::logging(&rig, &format!("{URI}&x-reconnect=60")));
        server.write(&pattern(1, MIB));
        drop(store);
        change(&rig, &older);
        let (before, store) = (rig.read("disk"), Nbdkit::start(&rig, "file disk"));
        assert!(!server.takes(&pattern(2, MIB)));
        drop((server, store));
        assert!(
            log(&rig).contains("nothing was sent") && rig.read("disk") == before,
            "{}",
            log(&rig)
        );
    }
}

#[test]
fn a_server_that_sits_on_a_write_is_not_taken_back() {
    let (rig, store) = on_nbd();
    drop(store);
    let _store = Nbdkit::start(&rig, "--filter=delay file disk wdelay=3");
    let mut server = crate::server::nbd_command(&rig, &format!("{URI}&x-reconnect=2&x-timeout=1"));
    crate::rig::expect(
        server.args(["--run", "true"]).output().unwrap(),
        1,
        "has not been restarted",
    );
}

#[test]
fn a_server_that_stays_away_ends_the_wait() {
    let (rig, store) = on_nbd();
    let server = Served::logging(&rig, &format!("{URI}&x-reconnect=1"));
    drop(store);
    assert!(!server.takes(&pattern(1, MIB)));
    assert!(log(&rig).contains("in time"), "{}", log(&rig));
}
