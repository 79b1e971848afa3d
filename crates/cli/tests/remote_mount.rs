//! A mounted folder stands for its volume, whether that is in a file or on an NBD server.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

const PW: &str = "--passphrase-file pw";
const CHEAP: &str = "--kdf-time 0 --kdf-memory 64K";

/// A scratch folder. What is mounted on its `m` is taken off, and then its server is stopped.
struct Scratch {
    folder: TempDir,
    server: Option<Child>,
}

impl Scratch {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("pw"), "open sesame\n").unwrap();
        Self { folder, server: None }
    }

    fn path(&self) -> &Path {
        self.folder.path()
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_flexcrypt"));
        command.args(line.split_whitespace()).current_dir(self.path());
        command
    }

    #[track_caller]
    fn run(&self, line: &str, code: i32) -> Vec<u8> {
        let output = self.command(line).output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(code), "{line}: {complaint}");
        output.stdout
    }

    #[track_caller]
    fn id(&self, volume: &str) -> String {
        let status = self.run(&format!("status {volume} --json"), 0);
        serde_json::from_slice::<Value>(&status).unwrap()["id"].as_str().unwrap().into()
    }

    fn mount_and_use_by_folder(&self, volume: &str) {
        self.run(&format!("create {volume} --size 8M {PW} {CHEAP}"), 0);
        self.run(&format!("mount {volume} m {PW} --log log"), 0);
        assert_eq!(self.id("m"), self.id(volume));
        self.run("check m/", 0);
        self.run(&format!("rekey m --wait {PW}"), 0);
        fs::create_dir(self.path().join("m/inner")).unwrap();
        self.run("status m/inner", 7);
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = self.command("unmount m --force").output();
        let _ = self.server.as_mut().map(|server| (server.kill(), server.wait()));
    }
}

#[test]
fn a_folder_stands_for_a_volume_on_an_nbd_server() {
    let mut scratch = Scratch::new();
    File::create(scratch.path().join("disk")).unwrap().set_len(64 << 20).unwrap();
    // By socket activation, so that clients need not wait for nbdkit to start.
    let listener = OwnedFd::from(UnixListener::bind(scratch.path().join("sock")).unwrap());
    let serve = "LISTEN_PID=$$ LISTEN_FDS=1 exec nbdkit --exit-with-parent file disk 3<&0";
    let mut nbdkit = Command::new("sh");
    nbdkit.args(["-c", serve]).current_dir(scratch.path()).stdin(Stdio::from(listener));
    scratch.server = Some(nbdkit.spawn().unwrap());
    drop(nbdkit);
    scratch.mount_and_use_by_folder("nbd+unix:///?socket=sock");
}

#[test]
fn a_folder_stands_for_a_file_but_not_for_another_that_took_its_name() {
    let scratch = Scratch::new();
    scratch.mount_and_use_by_folder("v");
    fs::rename(scratch.path().join("v"), scratch.path().join("moved")).unwrap();
    scratch.run(&format!("create v --size 8M {PW} {CHEAP}"), 0);
    scratch.run(&format!("erase m --yes {PW}"), 7);
    scratch.run(&format!("check v {PW}"), 0);
}
