//! No output may be a file that the volume or the command depends on.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use crate::devices::system;
use crate::rig::{CHEAP, PW, Rig, expect};
use crate::server::{Served, nbd_command};

/// The volume `v` has the counter `c`, a backup in `b`, and a second secret in `key`.
fn guarded() -> Rig {
    let rig = Rig::new();
    rig.write("key", "1234\n");
    rig.ok(&format!("create v --size 1M --counter file:c {CHEAP} {PW}"));
    rig.ok(&format!("key add v --new-key-file key {CHEAP} {PW}"));
    rig.import("v", b"data");
    rig.ok(&format!("backup v b {PW}"));
    rig
}

/// Its own name, a symbolic link and a hard link.
fn names(rig: &Rig, name: &str) -> [String; 3] {
    let links = ["soft", "hard"].map(|link| rig.path(link));
    links.iter().for_each(|link| drop(fs::remove_file(link)));
    symlink(name, &links[0]).unwrap();
    fs::hard_link(rig.path(name), &links[1]).unwrap();
    [name, "soft", "hard"].map(str::to_owned)
}

#[track_caller]
fn is_unharmed(rig: &Rig) {
    rig.ok(&format!("check v {PW}"));
    rig.ok("check v --key-file key");
    rig.ok("verify-backup b");
}

#[test]
fn no_command_overwrites_a_secret_or_a_counter() {
    let rig = guarded();
    for line in [
        "export v X",
        "create X --size 1M --force",
        "restore b X --force",
        "mirror add v --cipher chacha8 --store X --force",
    ] {
        for (file, role) in [("pw", "secret"), ("c", "counter")] {
            for name in names(&rig, file) {
                let line = format!("{} {PW}", line.replace('X', &name));
                let code = if line.starts_with(['e', 'c']) { 1 } else { 2 };
                rig.fails(&line, code, role);
            }
        }
    }
    let mut piped = rig.command("create pw --size 1M --force --passphrase-file -");
    expect(piped.stdin(File::open(rig.path("pw")).unwrap()).output().unwrap(), 1, "secret");
    is_unharmed(&rig);
}

#[test]
fn the_name_of_a_blank_counter_is_taken_too() {
    let rig = guarded();
    fs::remove_file(rig.path("c")).unwrap();
    rig.fails(&format!("export v ./c --accept-rollback {PW}"), 1, "the volume's counter");
    rig.fails(&format!("restore b c {PW}"), 2, "the volume's counter");
    assert!(!rig.path("c").exists());
}

#[test]
fn no_command_overwrites_a_backup() {
    let rig = guarded();
    for name in names(&rig, "b/manifest") {
        rig.fails(&format!("restore b {name} --force {PW}"), 2, "in the backup itself");
    }
    for name in ["b/manifest", "soft", "b/flexcrypt-backup", "b/chunks/000/000/new"] {
        rig.fails(&format!("export v {name} {PW}"), 1, "a file of a backup");
        rig.fails(&format!("create {name} --size 1M --force {PW}"), 1, "a file of a backup");
    }
    fs::copy(rig.path("pw"), rig.path("b/manifest.part")).unwrap();
    rig.fails("backup v b --passphrase-file b/manifest.part", 1, "secret");
    is_unharmed(&rig);
}

#[test]
fn standard_output_is_an_output_of_every_command() {
    let rig = guarded();
    rig.ok(&format!("mirror add v --cipher chacha8 --store w --wait {PW}"));
    let refused = |line: &str, file: &str| {
        let before = rig.read(file);
        let stdout = File::options().write(true).open(rig.path(file)).unwrap();
        expect(rig.command(line).stdout(stdout).output().unwrap(), 1, "another file");
        assert!(rig.read(file) == before, "{line} > {file}");
    };
    for file in ["v", "w", "c", "key", "b/manifest"] {
        for line in ["status v", "check v --alone", "export v -", "export v /dev/fd/1"] {
            refused(&format!("{line} --key-file key"), file);
        }
    }
    refused("key add v --recovery --key-file key", "key");
    refused("key list v", "v");
    refused("verify-backup b", "b/manifest");
    rig.write("new", "");
    refused(&format!("create new --size 1M {PW}"), "new");
    refused(&format!("restore b new {PW}"), "new");

    let server = Served::start(&rig, "v");
    ["v", "w", "c", "pw"].into_iter().for_each(|file| refused("status v", file));
    let stdout = File::create(rig.path("report")).unwrap();
    expect(rig.command("status v").stdout(stdout).output().unwrap(), 0, "");
    server.stop();
    is_unharmed(&rig);
}

#[test]
fn the_files_of_a_server_are_spared_by_commands_that_never_heard_of_them() {
    let rig = guarded();
    rig.write("policy", "floor = \"chacha20\"\ndefault = \"chacha20\"\n");
    let server = Served::start(&rig, "v --policy policy --pid-file pid");
    for (file, role) in [("pw", "secret"), ("c", "counter"), ("policy", "policy"), ("pid", "pid")] {
        for name in names(&rig, file) {
            rig.fails(&format!("export v {name} --key-file key"), 1, role);
            rig.fails(&format!("mirror add v --cipher chacha8 --store {name} --force"), 2, role);
        }
    }
    rig.fails("counter attach v --counter file:pid --force --key-file key", 1, "pid file");
    server.write(b"more");
    server.stop();
    is_unharmed(&rig);
}

#[test]
fn the_keys_of_tls_are_spared_at_both_ends() {
    let rig = guarded();
    system(
        &rig,
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/make-certificates pki localhost"),
    );
    rig.ok(&format!("resize v --size 64M {PW}"));
    let server = Served::start(&rig, "v --tls-certificates pki");
    rig.fails(&format!("export v pki/server-key.pem {PW}"), 1, "TLS key");
    let uri = "nbds+unix:///?socket=disk.sock&tls-certificates=pki";
    rig.ok(&format!("create {uri} --force --size 64K {CHEAP} {PW}"));
    rig.fails(&format!("export {uri} pki/client-key.pem {PW}"), 1, "TLS key");
    server.stop();
}

#[test]
fn a_server_spares_its_own_files() {
    let rig = Rig::new();
    rig.write("pw", "1234\n");
    for (options, role) in [
        ("--pid-file pw", "secret"),
        ("--pid-file v", "the volume itself"),
        ("--pid-file c --counter file:c", "counter"),
    ] {
        let line = format!("v --create 1M {CHEAP} --run true {options}");
        expect(nbd_command(&rig, &line).output().unwrap(), 1, role);
    }
    assert!(rig.read("pw") == b"1234\n" && !rig.path("v").exists());
}

#[test]
fn a_file_that_the_volume_writes_is_neither_a_key_nor_an_image() {
    let rig = guarded();
    rig.ok(&format!("resize v --size 4K --force {PW}"));
    rig.ok(&format!("mirror add v --cipher chacha8 --store w --wait {PW}"));
    for file in ["v", "w", "c"] {
        rig.fails(&format!("key change v --new-key-file {file} {PW}"), 2, "its own key");
    }
    rig.fails(&format!("import v c {PW}"), 2, "a part of the volume");
    rig.fails("create x --size 1M --counter file:c --force --key-file c", 2, "the volume's key");
    is_unharmed(&rig);
}
