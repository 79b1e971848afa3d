//! Volumes on an NBD server: nbdkit, serving the file `disk`.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::process::{Child, Command, Stdio};

use crate::locks::{kill, stalled_export, stalled_import};
use crate::rig::{CHEAP, MIB, PW, Rig, expect, pattern};
use crate::server::{Served, nbd_command};
use crate::wait::watch_until;

pub const URI: &str = "nbd+unix:///?socket=sock";
const PLAIN: &str = "file disk";

/// Killed when dropped.
pub struct Nbdkit(Child);

impl Nbdkit {
    pub fn start(rig: &Rig, arguments: &str) -> Self {
        let _ = (fs::remove_file(rig.path("sock")), fs::remove_file(rig.path("pid")));
        let mut command = Command::new("nbdkit");
        command.args(["-f", "--exit-with-parent", "-U", "sock", "-P", "pid"]);
        command.args(arguments.split_whitespace()).current_dir(rig.path(""));
        let server = Self(command.stderr(Stdio::null()).spawn().expect("nbdkit is needed"));
        watch_until(&rig.path(""), || rig.path("pid").exists());
        server
    }
}

impl Drop for Nbdkit {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// With an empty 8 MiB volume at [`URI`].
fn served(arguments: &str) -> (Rig, Nbdkit) {
    let rig = Rig::new();
    File::create(rig.path("disk")).unwrap().set_len(64 << 20).unwrap();
    let server = Nbdkit::start(&rig, arguments);
    rig.ok(&format!("create {URI} --size 8M {PW} {CHEAP}"));
    (rig, server)
}

#[test]
fn a_remote_volume_is_the_same_as_a_local_one() {
    let (rig, _server) = served(
        "--filter=blocksize-policy --filter=delay file disk rdelay=1ms wdelay=1ms \
         blocksize-minimum=4096 blocksize-maximum=64K blocksize-error-policy=error",
    );
    let image = pattern(1, 8 * MIB);
    rig.import(URI, &image);
    rig.ok(&format!("check {URI} {PW}"));
    assert!(rig.export(URI) == image && rig.export("disk") == image);
    rig.fails(&format!("create {URI} {PW} {CHEAP}"), 1, "already holds data");
    rig.fails(&format!("create {URI} --size 1G --force {PW} {CHEAP}"), 2, "all that fits");
    rig.ok(&format!("create {URI} --force {PW} {CHEAP}"));
    assert!(rig.json(&format!("status {URI}"))["size"].as_u64().unwrap() > 16 << 20);
}

#[test]
fn a_server_creates_a_volume_only_in_a_blank_export() {
    let rig = Rig::new();
    let mut disk = vec![0; 32 * MIB];
    disk[5 * MIB] = 1;
    rig.write("disk", &disk);
    let _server = Nbdkit::start(&rig, PLAIN);
    let creating = format!("{URI} --create 1M {CHEAP}");
    let refused = nbd_command(&rig, &format!("{creating} --run true")).output().unwrap();
    expect(refused, 7, "holds other data");
    assert!(rig.read("disk") == disk);

    rig.write("disk", vec![0; 32 * MIB]);
    let (served, image) = (Served::start(&rig, &creating), pattern(1, MIB));
    served.write(&image);
    served.stop();
    assert!(Served::start(&rig, &creating).read_all() == image);
}

#[test]
fn a_server_creates_nothing_in_place_of_one_of_two_stores() {
    let rig = Rig::with_volume();
    let refusal = |arguments: &str, message: &str| {
        let line = format!("{arguments} --create 1M {CHEAP} --run true");
        let output = expect(nbd_command(&rig, &line).output().unwrap(), 7, message);
        String::from_utf8(output.stderr).unwrap()
    };
    rig.ok(&format!("mirror add v --cipher chacha8 --store w --wait {PW}"));
    let mirror = rig.read("w");
    rig.write("w", "");
    assert!(!refusal("v", "give --alone").contains("create"), "v is the only copy");
    refusal("w --other-store v", "open the other with --alone");

    rig.write("w", mirror);
    rig.ok(&format!("mirror drop w --region 0 {PW}"));
    refusal("v", "holds other data");
}

#[test]
fn openers_exclude_each_other_by_every_name_until_they_are_killed() {
    let (rig, _server) = served(PLAIN);
    symlink("sock", rig.path("soft")).unwrap();
    fs::hard_link(rig.path("sock"), rig.path("hard")).unwrap();
    let writer = stalled_import(&rig, URI, &pattern(1, 2 * MIB));
    rig.fails("import nbd+unix:///?socket=./soft pw", 6, "in use");
    rig.fails("check nbd+unix:///?socket=hard", 6, "in use");
    assert_eq!(rig.json(&format!("status {URI}"))["size"], 8 * MIB);
    kill(writer);
    let reader = stalled_export(&rig, URI);
    rig.ok(&format!("check {URI} {PW}"));
    rig.fails(&format!("import {URI} pw"), 6, "in use");
    kill(reader);
    rig.import(URI, b"next");
}

#[test]
fn a_server_that_dies_leaves_a_prefix_of_the_writes() {
    let (rig, server) = served(PLAIN);
    let (old, new) = (pattern(1, 8 * MIB), pattern(2, 6 * MIB));
    rig.import(URI, &old);
    let mut writer = stalled_import(&rig, URI, &new[..4 * MIB]);
    drop(server);
    let _server = Nbdkit::start(&rig, PLAIN);
    // The import may have given up already.
    let _ = writer.stdin.take().unwrap().write_all(&new[4 * MIB..]);
    expect(writer.wait_with_output().unwrap(), 1, "connection is lost");
    rig.ok(&format!("check {URI} {PW}"));
    let found = rig.export(URI);
    let cut = found.iter().zip(&new).take_while(|(a, b)| a == b).count();
    assert!(cut <= 4 * MIB && found[cut..] == old[cut..], "not a prefix: {cut}");
}

#[test]
fn a_failing_server_is_named_and_costs_no_data() {
    let (rig, mut server) = served(PLAIN);
    let image = pattern(1, 8 * MIB);
    rig.import(URI, &image);
    for (arguments, message) in [
        ("-r file disk", "is read-only"),
        ("--filter=error file disk error-pread-rate=1", "the server reported an I/O error"),
        ("--filter=error file disk error-pwrite-rate=1", "the server reported an I/O error"),
        ("--filter=error file disk error=ENOSPC error-pwrite-rate=1", "no space left"),
    ] {
        drop(server);
        server = Nbdkit::start(&rig, arguments);
        rig.fails(&format!("import {URI} pw {PW}"), 1, message);
    }
    drop(server);
    rig.fails(&format!("status {URI}"), 1, "check that the NBD server is running");
    let _server = Nbdkit::start(&rig, "-r file disk");
    assert!(rig.export(URI) == image);
}

#[test]
fn a_counter_catches_a_server_that_goes_back_in_time() {
    let (rig, _server) = served(PLAIN);
    rig.ok(&format!("counter attach {URI} --counter file:counter {PW}"));
    let before = rig.read("disk");
    rig.import(URI, b"newer");
    rig.write("disk", before);
    rig.fails(&format!("check {URI} {PW}"), 5, "counter accept");
}

#[test]
fn a_served_remote_volume_is_found_by_every_name() {
    let (rig, _store) = served(PLAIN);
    symlink("sock", rig.path("soft")).unwrap();
    fs::hard_link(rig.path("sock"), rig.path("hard")).unwrap();
    let server = Served::start(&rig, URI);
    for socket in ["./%73ock", "soft", "hard"] {
        let status = rig.json(&format!("status nbd+unix:///?socket={socket}"));
        assert_eq!(status["served_by"], server.child.id());
    }
}

#[test]
fn a_remote_mirror_carries_on_when_the_local_store_is_lost() {
    let (rig, image) = Rig::with_data();
    File::create(rig.path("disk")).unwrap().set_len(64 << 20).unwrap();
    let _store = Nbdkit::start(&rig, PLAIN);
    let server = Served::start(&rig, "v");
    rig.ok(&format!("mirror add v --cipher aes256-gcm --store {URI} --wait"));
    assert_eq!(rig.json(&format!("status {URI}"))["served_by"], server.child.id());
    drop(server);
    fs::remove_file(rig.path("v")).unwrap();
    assert!(rig.export(&format!("{URI} --alone")) == image);
}

#[test]
fn a_served_volume_follows_its_export_as_it_grows_but_not_to_a_copy() {
    let (rig, _server) = served(PLAIN);
    let enlarge = |mib: u64| {
        File::options().write(true).open(rig.path("disk")).unwrap().set_len(mib << 20).unwrap();
    };
    let server = Served::start(&rig, URI);
    rig.fails(&format!("resize {URI} --size 66M"), 1, "enlarge the store");
    enlarge(128);
    rig.ok(&format!("resize {URI} --size 66M"));
    let image = pattern(1, 66 * MIB);
    server.write(&image);

    fs::rename(rig.path("disk"), rig.path("true")).unwrap();
    fs::copy(rig.path("true"), rig.path("disk")).unwrap();
    enlarge(160);
    rig.fails(&format!("resize {URI} --size max"), 1, "another disk");
    server.stop();
    assert!(rig.export("true") == image);
}
