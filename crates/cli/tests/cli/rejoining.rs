//! A mirror whose store goes and comes back.

use std::fs::{File, rename};

use crate::health::{health, log};
use crate::remote::{Nbdkit, URI};
use crate::rig::{MIB, PW, Rig, pattern};
use crate::server::Served;
use crate::wait::ask_until;

fn mirrored(store: &str, rig: &Rig) {
    rig.ok(&format!("mirror add v --store {store} --wait {PW}"));
}

fn written_bytes(rig: &Rig) -> usize {
    rig.json("status v")["io"]["store_written_bytes"].as_u64().unwrap() as usize
}

#[test]
fn a_store_that_was_missing_at_the_start_is_given_only_what_it_missed() {
    let (rig, mut image) = Rig::with_data();
    mirrored("w", &rig);
    rename(rig.path("w"), rig.path("away")).unwrap();
    rig.fails(&format!("sweep v --wait {PW}"), 1, "--other-store");
    // What it misses is remembered from one opening to the next.
    for (seed, length) in [(2, MIB), (3, 5000)] {
        let server = Served::logging(&rig, "v --degraded");
        image[..length].copy_from_slice(&pattern(seed, length));
        server.write(&image[..length]);
        rig.fails("status v --health", 1, "degraded");
        server.stop();
    }
    let (server, before) = (Served::logging(&rig, "v --degraded"), rig.read("away"));
    rename(rig.path("away"), rig.path("w")).unwrap();
    ask_until(|| health(&rig, "v")["state"] == "healthy");
    assert!(written_bytes(&rig) < 7 * MIB, "{}", written_bytes(&rig));
    server.stop();
    assert_eq!(log(&rig).matches("is back").count(), 1);
    let changed =
        rig.read("w").chunks(4096).zip(before.chunks(4096)).filter(|(a, b)| a != b).count();
    assert!((256..700).contains(&changed), "{changed}");
    assert!(rig.export("w --alone") == image);
    rig.ok(&format!("check w {PW}"));
}

#[test]
fn a_store_that_fails_while_serving_rejoins_even_as_an_older_copy() {
    let (rig, _) = Rig::with_data();
    File::create(rig.path("disk")).unwrap().set_len(64 << 20).unwrap();
    let mut store = Nbdkit::start(&rig, "file disk");
    mirrored(URI, &rig);
    let (older, server) = (rig.read("disk"), Served::logging(&rig, "v"));
    for seed in [2, 3] {
        drop(store);
        server.write(&pattern(seed, 3 * MIB));
        assert!(health(&rig, "v")["stores"][1]["missing"] == true);
        if seed == 3 {
            rig.write("disk", &older);
        }
        store = Nbdkit::start(&rig, "file disk");
        ask_until(|| health(&rig, "v")["state"] == "healthy");
    }
    let image = server.read_all();
    server.stop();
    let counts = health(&rig, "v")["stores"][1].take();
    assert!(
        ["read_errors", "write_errors"].map(|it| counts[it].as_u64().unwrap()).iter().sum::<u64>()
            >= 2,
        "{counts}"
    );
    assert_eq!(log(&rig).matches("going on without").count(), 2, "{}", log(&rig));
    assert!(rig.export(&format!("{URI} --alone")) == image);
}

#[test]
fn a_store_that_was_used_by_itself_is_left_as_it_is() {
    let (rig, _) = Rig::with_data();
    mirrored("w", &rig);
    rename(rig.path("w"), rig.path("away")).unwrap();
    rig.import("away --alone", &pattern(2, MIB));
    let (before, server) = (rig.read("away"), Served::logging(&rig, "v --degraded"));
    server.write(&pattern(3, 2 * MIB));
    rename(rig.path("away"), rig.path("w")).unwrap();
    ask_until(|| log(&rig).contains("cannot rejoin"));
    server.stop();
    assert!(rig.read("w") == before);
}

#[test]
fn either_store_may_be_missing_and_a_new_place_is_remembered() {
    let (rig, image) = Rig::with_data();
    mirrored("w", &rig);
    rename(rig.path("v"), rig.path("moved")).unwrap();
    assert!(Served::start(&rig, "v --degraded --other-store w --read-only").read_all() == image);
    rig.ok(&format!("mirror remember w --other-store moved {PW}"));
    for store in ["w", "moved"] {
        rig.ok(&format!("check {store} {PW}"));
    }
}
