//! `import` from an NBD URI.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};

use crate::remote::{Nbdkit, URI};
use crate::rig::{BINARY, CHEAP, MIB, PW, Rig, expect, pattern};
use crate::server::Served;
use crate::wait::watch_until;

const SECRET: &str = "--object secret,id=old,file=old.key";
const LUKS: &str = "driver=luks,key-secret=old,file.filename=old.luks";

fn tool(rig: &Rig, line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(rig.path("")).stdin(Stdio::null());
    command
}

fn run(rig: &Rig, line: &str) {
    expect(tool(rig, line).output().unwrap_or_else(|error| panic!("{line}: {error}")), 0, "");
}

/// Makes `old.luks`, of 6 MiB inside, which `old.key` opens.
pub fn create_luks(rig: &Rig) {
    rig.write("old.key", "old passphrase");
    File::create(rig.path("old.luks")).unwrap().set_len(8 << 20).unwrap();
    run(
        rig,
        "/usr/sbin/cryptsetup luksFormat -q --type luks1 --pbkdf-force-iterations 1000 \
         --offset 4096 --key-size 256 --key-file old.key old.luks",
    );
}

/// `qemu-nbd` on the socket of [`URI`]. It takes one client, and is killed when dropped.
struct Qemu(Child);

impl Qemu {
    fn start(rig: &Rig, image: &str) -> Self {
        let (socket, pid) = (rig.path("sock"), rig.path("qemu.pid"));
        let mut command = tool(rig, &format!("qemu-nbd --read-only {image}"));
        command.arg("--socket").arg(socket).arg("--pid-file").arg(&pid);
        let qemu = Self(command.spawn().expect("qemu-nbd is needed"));
        watch_until(&rig.path(""), || pid.exists());
        qemu
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn a_luks_image_moves_in_through_qemu_nbd() {
    let (rig, image) = (Rig::with_volume(), pattern(1, 3 * MIB));
    create_luks(&rig);
    rig.write("plain", &image);
    run(&rig, &format!("qemu-img convert -n -f raw {SECRET} plain --target-image-opts {LUKS}"));
    // The rest is a hole in the file, which decrypts to noise and must not become zeros.
    run(&rig, &format!("qemu-img convert -O raw {SECRET} --image-opts {LUKS} expected"));
    let _qemu = Qemu::start(&rig, &format!("{SECRET} --image-opts {LUKS}"));
    assert!(rig.text(&format!("import v {URI} {PW}")).starts_with("Imported 6 MiB"));
    let found = rig.export("v");
    assert!(found[..3 * MIB] == image && found[..6 * MIB] == rig.read("expected"));
}

/// Imports `file`, whose disk starts with `image`, and runs the command in the warning.
fn follow_advice(rig: &Rig, file: &str, format: &str, image: &[u8]) {
    let awkward = "-it's a:b,c";
    fs::rename(rig.path(file), rig.path(awkward)).unwrap();
    let piped = rig.piped(&format!("import v - {PW}"), &rig.read(awkward));
    expect(piped, 0, &format!("standard input looks like {format}"));
    let import = rig.command(&format!("import v {PW} --")).arg(awkward).output().unwrap();
    let warning = String::from_utf8(expect(import, 0, format).stderr).unwrap();
    let script = format!(
        "flexcrypt() {{ [ $1 = export ] || set -- \"$@\" {PW}; {BINARY} \"$@\"; }}; {}",
        warning.split('`').nth(1).unwrap()
    );
    expect(tool(rig, "sh -c").arg(script).env("TMPDIR", rig.path("")).output().unwrap(), 0, "");
    assert!(rig.export("v").starts_with(image), "{format}");
}

#[test]
fn a_file_that_is_not_raw_gets_a_warning_whose_command_works() {
    let (rig, image) = (Rig::new(), pattern(1, MIB));
    rig.ok(&format!("create v --size 64M {PW} {CHEAP}"));
    rig.write("plain", &image);
    create_luks(&rig);
    run(&rig, &format!("qemu-img convert -n -f raw {SECRET} plain --target-image-opts {LUKS}"));
    follow_advice(&rig, "old.luks", "LUKS1", &image);
    for format in ["qcow", "qcow2", "vmdk", "vhdx", "vpc"] {
        run(&rig, &format!("qemu-img convert -f raw -O {format} plain old"));
        follow_advice(&rig, "old", format, &image);
    }
    run(&rig, "gzip --keep plain");
    follow_advice(&rig, "plain.gz", "gzip", &image);
    rig.ok(&format!("create old --size 1M --passphrase-file old.key {CHEAP}"));
    expect(rig.command("import old plain --passphrase-file old.key").output().unwrap(), 0, "");
    follow_advice(&rig, "old", "a FlexCrypt volume", &image);
    assert!(rig.fails(&format!("import v plain {PW}"), 0, "").stderr.is_empty());
}

/// Its command needs the kernel's dm-crypt, so it is not run.
#[test]
fn luks2_gets_a_warning_too() {
    let rig = Rig::with_volume();
    create_luks(&rig);
    run(&rig, "/usr/sbin/cryptsetup convert -q --type luks2 old.luks");
    rig.fails(&format!("import v old.luks {PW}"), 0, "`cryptsetup open --readonly ./old.luks old");
    expect(rig.piped(&format!("import v - {PW}"), &rig.read("old.luks")), 0, "looks like LUKS2");
}

#[test]
fn the_holes_of_a_terabyte_are_not_read_and_replace_data() {
    let rig = Rig::new();
    rig.ok(&format!("create v --size 1T {PW} {CHEAP}"));
    rig.import("v", &pattern(1, 2 * MIB));
    run(&rig, "qemu-img create -f qcow2 old.qcow2 1T");
    let mut write = tool(&rig, "qemu-io old.qcow2 -c");
    expect(write.arg("write -P 7 700G 4096").output().unwrap(), 0, "");
    let _qemu = Qemu::start(&rig, "-f qcow2 old.qcow2");
    rig.ok(&format!("import v {URI} {PW}"));
    assert_eq!(rig.json(&format!("check v {PW}"))["verified_bytes"], 4096);
    rig.ok(&format!("export v out {PW}"));
    let mut edge = [1; 2];
    File::open(rig.path("out")).unwrap().read_exact_at(&mut edge, (700 << 30) - 1).unwrap();
    assert_eq!(edge, [0, 7]);
}

#[test]
fn any_server_will_do_and_any_length() {
    let (rig, old) = Rig::with_data();
    let disk = File::create(rig.path("disk")).unwrap();
    disk.write_all_at(&pattern(2, 5000), 3).unwrap();
    disk.write_all_at(&pattern(3, MIB), (3 << 20) + 777).unwrap();
    disk.set_len((6 << 20) + 5).unwrap();
    let image = rig.read("disk");
    for arguments in [
        "-r file disk",
        "--no-sr file disk",
        "--mask-handshake=0 file disk",
        "--filter=error file disk error-extents-rate=1",
    ] {
        rig.import("v", &old);
        let _server = Nbdkit::start(&rig, arguments);
        rig.ok(&format!("import v {URI} {PW}"));
        assert!(rig.export("v") == [&image, &old[image.len()..]].concat(), "{arguments}");
    }
}

#[test]
fn another_volume_moves_in_through_its_server() {
    let (rig, image) = Rig::with_data();
    rig.ok(&format!("create w --size 8M {PW} {CHEAP}"));
    let _server = Served::start(&rig, "v");
    rig.ok(&format!("import w nbd+unix:///?socket=disk.sock {PW}"));
    assert!(rig.export("w") == image);
}

#[test]
fn a_source_that_will_not_do_is_an_error() {
    let rig = Rig::with_volume();
    let before = rig.read("v");
    rig.fails(&format!("import v {URI}"), 1, "cannot open nbd+unix");
    let server = Nbdkit::start(&rig, "pattern 9M");
    rig.fails(&format!("import v {URI}"), 1, "nothing was written");
    rig.fails(&format!("import {URI} {URI}"), 2, "the volume itself");
    assert!(rig.read("v") == before);
    drop(server);
    let _server = Nbdkit::start(&rig, "--filter=error pattern 1M error-pread-rate=1");
    rig.fails(&format!("import v {URI} {PW}"), 1, "an I/O error");
}

#[test]
fn create_makes_a_volume_that_just_holds_the_image() {
    let (rig, image) = (Rig::new(), pattern(1, MIB + 512));
    rig.write("plain", &image);
    let create = format!("--create {PW} {CHEAP}");
    rig.ok(&format!("import v plain {create} --cipher chacha8"));
    assert!(rig.export("v") == [&image[..], &[0; 3584]].concat());
    rig.fails(&format!("import v plain {create}"), 1, "leave out --create");
    rig.fails(&format!("import plain v {create}"), 1, "already holds data");
    rig.fails(&format!("import w plain {create} --size 1M"), 1, "nothing was written");
    expect(rig.piped(&format!("import w - {create}"), &image), 2, "give --size");
    assert!(!rig.path("w").exists());
    expect(rig.piped(&format!("import w - {create} --size 2M"), &image), 0, "");
}
