//! The program's flags, exit codes and signals, and the files that it makes and removes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::program::{CREATE, Folder, Process, expect};
use crate::wait_until;

fn folder_with_volume() -> Folder {
    let folder = Folder::new();
    expect(&mut folder.server(&format!("{CREATE} 8M --cipher chacha20 --run true")), 0);
    folder
}

#[test]
fn run_gets_the_address_and_gives_the_status() {
    let folder = folder_with_volume();
    let script = r#"nbdinfo --size "$uri"; stat -c %a "$unixsocket" "${unixsocket%/*}"; exit 42"#;
    assert_eq!(expect(folder.server("--run").arg(script), 42).0, "8388608\n600\n700\n");
    expect(folder.server("--run").arg("kill -KILL $$"), 137);
    assert_eq!(folder.run("", "ls -A"), "passphrase\nvolume\n");

    let awkward = "a b&c=%41#?'$(touch x)é";
    let script = r#"nbdinfo --size $uri; basename "$unixsocket""#;
    let (output, _) = expect(folder.server("--socket").args([awkward, "--run", script]), 0);
    assert_eq!(output, format!("8388608\n{awkward}\n"));
}

#[test]
fn a_signal_reaches_the_command_which_can_still_use_the_disk() {
    let folder = folder_with_volume();
    let script =
        r#"trap 'nbdinfo --size "$uri" && exit 9' TERM; echo ready; while sleep 0.1; do :; done"#;
    let mut server =
        Process(folder.server("--run").arg(script).stdout(Stdio::piped()).spawn().unwrap());
    assert_eq!(server.first_line(), "ready");
    assert_eq!(server.end(Signal::TERM).code(), Some(9));
}

#[test]
fn signals_close_the_volume_with_a_client_connected() {
    let folder = folder_with_volume();
    for (byte, signal) in [(1, Signal::INT), (2, Signal::TERM)] {
        let mut served = folder.serve("--pid-file pid --cache-size 4M");
        assert_eq!(fs::metadata(&served.socket).unwrap().permissions().mode() & 0o777, 0o600);
        let pid = fs::read_to_string(folder.path("pid")).unwrap();
        assert_eq!(pid, format!("{}\n", served.process.0.id()));
        let mut client = served.open();
        assert_eq!(client.read(5, 1), Ok(vec![byte - 1]));
        client.write(5, &[byte]).unwrap();
        assert!(served.process.end(signal).success());
        assert!(!served.socket.exists() && !folder.path("pid").exists());
        assert_eq!(folder.log(), "");
    }
}

#[test]
fn fork_returns_once_the_disk_is_ready_or_with_the_error() {
    let folder = folder_with_volume();
    let (uri, _) = expect(&mut folder.server("--fork --pid-file pid"), 0);
    let pid = fs::read_to_string(folder.path("pid")).unwrap().trim().parse().unwrap();
    let size = folder.script(uri.trim(), r#"nbdinfo --size "$uri""#).output();
    let second = folder.server("--fork").output();
    kill_process(Pid::from_raw(pid).unwrap(), Signal::TERM).unwrap();
    assert_eq!(size.unwrap().stdout, b"8388608\n");
    assert_eq!(second.unwrap().status.code(), Some(6));
    wait_until("the pid file is gone", || !folder.path("pid").exists());

    fs::write(folder.path("passphrase"), "wrong").unwrap();
    let (output, error) = expect(&mut folder.server("--fork --pid-file pid"), 3);
    assert!(output.is_empty() && error.starts_with("flexcrypt-nbd: "), "{error}");
    assert_eq!(folder.run("", "ls -A"), "passphrase\nvolume\n");
}

#[test]
fn tcp_works_on_loopback() {
    let folder = folder_with_volume();
    let script = r#"echo "${uri%:*} [$unixsocket]"; nbdinfo --size "$uri""#;
    let (output, _) = expect(folder.server("--listen 127.0.0.1:0 --run").arg(script), 0);
    assert_eq!(output, "nbd://127.0.0.1 []\n8388608\n");
}

#[test]
fn mistakes_are_named_and_make_no_volume() {
    let folder = Folder::new();
    let long = format!("--socket {}", "x".repeat(108));
    for (arguments, code, advice) in [
        // Should the guard ever break, the bad pid file still keeps the port from opening.
        ("--listen 0.0.0.0:0 --pid-file missing/pid", 2, "--insecure"),
        ("--listen 10809", 2, "HOST:PORT"),
        (&long, 2, "shorter path"),
        ("--socket passphrase", 1, "not a socket"),
        ("--socket missing/socket", 1, "cannot listen"),
        ("--pid-file passphrase", 1, "not a pid file"),
        ("--pid-file missing/pid", 1, "pid file"),
        ("--cipher rot13", 2, "rot13"),
        ("--read-only", 2, "--read-only"),
        ("--fork", 2, "--fork"),
    ] {
        let (_, error) =
            expect(&mut folder.server(&format!("{CREATE} 8M --run true {arguments}")), code);
        assert!(error.contains(advice), "{arguments}: {error}");
        assert_eq!(folder.run("", "ls -A; cat passphrase"), "passphrase\ncorrect horse\n");
    }
    assert!(expect(&mut folder.server("--run true"), 1).1.contains("--create"));
}

#[test]
fn create_leaves_what_exists_alone() {
    let folder = folder_with_volume();
    let (size, warning) = expect(folder.server("--create 1G --run").arg("nbdinfo --size $uri"), 0);
    assert!(size == "8388608\n" && warning.contains("keeps its size"), "{size} {warning}");
    fs::write(folder.path("volume"), "my thesis").unwrap();
    let (_, error) = expect(&mut folder.server("--create 8M --run true"), 7);
    assert!(error.contains("flexcrypt create --force"), "{error}");
    assert_eq!(fs::read(folder.path("volume")).unwrap(), b"my thesis");
}

#[test]
fn create_takes_an_empty_file() {
    let folder = Folder::new();
    fs::write(folder.path("volume"), "").unwrap();
    expect(&mut folder.server("--run true"), 7);
    expect(&mut folder.server(&format!("{CREATE} 8M --run true")), 0);
    assert_eq!(folder.inspect().size_bytes(), 8 << 20);
}

#[test]
fn a_live_socket_is_not_taken_over() {
    let (folder, other) = (folder_with_volume(), folder_with_volume());
    let served = folder.serve("");
    expect(other.server("--run true --socket").arg(&served.socket), 6);
    assert!(served.open().read(0, 1).is_ok());
    served.stop();
}

#[test]
fn read_only_changes_no_byte_even_after_a_kill() {
    let folder = folder_with_volume();
    let served = folder.serve("");
    let mut client = served.open();
    client.write(0, b"kept").unwrap();
    client.flush().unwrap();
    served.kill();

    let before = fs::read(folder.path("volume")).unwrap();
    let served = folder.serve("--read-only");
    folder.run(&served.uri, r#"nbdinfo --is read-only "$uri""#);
    assert_eq!(served.open().read(0, 4), Ok(b"kept".to_vec()));
    assert!(served.open().write(0, b"lost").is_err());
    served.stop();
    assert!(fs::read(folder.path("volume")).unwrap() == before);
}
