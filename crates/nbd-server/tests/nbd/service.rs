//! The program as a service: socket activation, notices, the example units and `--counter`.
//!
//! Whatever needs the kernel's NBD driver is in `tests/guest` instead.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::program::{CREATE, Folder, Process, expect};
use crate::{PATIENCE, wait_until};

const SERVER: &str = env!("CARGO_BIN_EXE_flexcrypt-nbd");

/// Listens on `socket` in the folder, and becomes the server when a client comes.
fn activate(folder: &Folder, options: &str, arguments: &str) -> Process {
    let script = format!(
        r#"exec systemd-socket-activate -l "$PWD/socket" {options} "$server" volume \
           --passphrase-file passphrase {CREATE} 8M {arguments} >output 2>log"#
    );
    let process = Process(folder.script("", &script).env("server", SERVER).spawn().unwrap());
    wait_until("it listens", || {
        fs::read_to_string(folder.path("log")).is_ok_and(|log| log.contains("Listening on"))
    });
    process
}

#[test]
fn a_passed_socket_is_served_and_left_in_place() {
    let folder = Folder::new();
    let mut server = activate(&folder, "", "");
    assert_eq!(folder.run("nbd+unix:///?socket=socket", r#"nbdinfo --size "$uri""#), "8388608\n");
    assert!(server.end(Signal::TERM).success());
    assert!(folder.path("socket").exists());
    assert_eq!(fs::read(folder.path("output")).unwrap(), b"");
}

#[test]
fn libnbd_can_start_the_server_itself() {
    let folder = Folder::new();
    let script = format!(
        r#"nbdinfo --size -- [ "$server" volume --passphrase-file passphrase {CREATE} 8M ]"#
    );
    assert_eq!(expect(folder.script("", &script).env("server", SERVER), 0).0, "8388608\n");
}

#[test]
fn a_passed_socket_that_cannot_be_used_is_refused_before_a_volume_is_made() {
    for (options, arguments, reason) in
        [(r#"-l "$PWD/second""#, "", "pass only one"), ("", "--socket other", "leave out --socket")]
    {
        let folder = Folder::new();
        let mut server = activate(&folder, options, arguments);
        let _client = std::os::unix::net::UnixStream::connect(folder.path("socket")).unwrap();
        assert_eq!(server.0.wait().unwrap().code(), Some(2));
        assert!(folder.log().contains(reason), "{}", folder.log());
        assert!(!folder.path("volume").exists());
    }
    let folder = Folder::new();
    let script = r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$server" volume 3<passphrase"#;
    let (_, error) = expect(folder.script("", script).env("server", SERVER), 2);
    assert!(error.contains("not a listening stream"), "{error}");
}

#[test]
fn the_service_manager_hears_of_readiness_and_stopping() {
    let folder = Folder::new();
    let path = folder.path("notify").to_str().unwrap().to_owned();
    for (name, address) in [
        (path.clone(), SocketAddr::from_pathname(&path)),
        (format!("@{path}"), SocketAddr::from_abstract_name(&path)),
    ] {
        let manager = UnixDatagram::bind_addr(&address.unwrap()).unwrap();
        manager.set_read_timeout(Some(PATIENCE)).unwrap();
        let notice = || {
            let mut buffer = [0; 100];
            let length = manager.recv(&mut buffer).unwrap();
            String::from_utf8(buffer[..length].to_vec()).unwrap()
        };
        let mut command = folder.server(&format!("{CREATE} 8M --socket socket"));
        let mut server =
            Process(command.env("NOTIFY_SOCKET", name).stdout(Stdio::null()).spawn().unwrap());
        assert_eq!(notice(), format!("READY=1\nMAINPID={}\n", server.0.id()));
        folder.run("nbd+unix:///?socket=socket", r#"nbdinfo --size "$uri""#);
        assert!(server.end(Signal::TERM).success());
        assert_eq!(notice(), "STOPPING=1\n");
    }
}

#[test]
fn systemd_finds_no_fault_in_the_example_units() {
    let folder = Folder::new();
    let mut verify = Command::new("systemd-analyze");
    verify.args(["verify", "--man=no"]);
    for entry in
        fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../contrib/systemd")).unwrap()
    {
        let entry = entry.unwrap();
        let unit = fs::read_to_string(entry.path()).unwrap();
        let copy = folder.path(entry.file_name().to_str().unwrap());
        fs::write(&copy, unit.replace("/usr/local/bin/flexcrypt-nbd", SERVER)).unwrap();
        verify.arg(copy);
    }
    let (_, complaints) = expect(&mut verify, 0);
    assert!(!complaints.contains("flexcrypt") && !complaints.contains("srv-data"), "{complaints}");
}

#[test]
fn mistakes_about_devices_are_usage_errors() {
    let folder = Folder::new();
    for arguments in [
        "--attach volume",
        "--attach /dev/nbd0p1",
        "--attach /dev/nbd01",
        "--attach /dev/nbd4294967295",
        "--attach --socket socket",
        "--attach --sector-size 1000",
        "--sector-size 512",
        "--detach /dev/nbd0",
    ] {
        expect(&mut folder.server(arguments), 2);
    }
}

#[test]
fn a_counter_is_attached_insisted_on_and_catches_a_rollback() {
    let folder = Folder::new();
    let counter = format!("--counter file:{}", folder.path("counter").display());
    expect(&mut folder.server(&format!("{CREATE} 8M {counter} --run true")), 0);
    fs::copy(folder.path("volume"), folder.path("old")).unwrap();
    expect(folder.server(&format!("{counter} --run")).arg(r#"nbdcopy passphrase "$uri""#), 0);
    fs::rename(folder.path("old"), folder.path("volume")).unwrap();
    expect(&mut folder.server("--run true"), 5);

    fs::remove_file(folder.path("volume")).unwrap();
    expect(&mut folder.server(&format!("{CREATE} 8M --run true")), 0);
    let refused = folder.server(&format!("{counter} --run true")).output().unwrap();
    assert!(!refused.status.success());
    assert!(String::from_utf8_lossy(&refused.stderr).contains("counter"));
}
