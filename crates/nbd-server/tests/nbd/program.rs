//! Running the real program and the tools around it, in a folder of the test's own.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use flexcrypt::{CreateOptions, OpenOptions, Secret, Volume};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::client::Client;
use crate::wait_until;

/// Arguments that make a new volume quickly; its size comes next.
pub const CREATE: &str = "--kdf-time 1 --kdf-memory 8M --create";

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        fs::write(folder.path("passphrase"), "correct horse\n").unwrap();
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The server for the file `volume`, with more arguments that are split at spaces.
    pub fn server(&self, arguments: &str) -> Command {
        self.server_at("volume", arguments)
    }

    pub fn server_at(&self, volume: &str, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_flexcrypt-nbd"));
        command.current_dir(&self.0).env("XDG_RUNTIME_DIR", self.0.path()).stdin(Stdio::null());
        command
            .args([volume, "--passphrase-file", "passphrase"])
            .args(arguments.split_whitespace());
        command
    }

    /// Starts the server on the socket `socket`, and waits until it is ready.
    pub fn serve(&self, arguments: &str) -> Served {
        self.start(&mut self.server(arguments))
    }

    /// The same for a command from [`server`](Self::server) or [`server_at`](Self::server_at).
    pub fn start(&self, command: &mut Command) -> Served {
        command.args(["--socket", "socket"]).stderr(File::create(self.path("log")).unwrap());
        let mut process = Process(command.stdout(Stdio::piped()).spawn().unwrap());
        let uri = process.first_line();
        assert!(uri.starts_with("nbd+unix:///?socket=/"), "{uri:?}; log: {}", self.log());
        Served { process, uri, socket: self.path("socket") }
    }

    /// Makes `volume` through the library, which has more options than the server.
    pub fn create(&self, options: CreateOptions) -> Volume {
        let options = options.kdf_time(Duration::from_millis(1)).kdf_memory_bytes(8 << 20);
        options.create(self.path("volume"), &secret()).unwrap()
    }

    pub fn open(&self) -> Volume {
        Volume::open(self.path("volume"), &secret()).unwrap()
    }

    /// Opens `volume`, which nobody may be serving, without changing it.
    pub fn inspect(&self) -> Volume {
        OpenOptions::new().read_only(true).open(self.path("volume"), &secret()).unwrap()
    }

    /// Checks how many MiB of the closed `volume` are under each cipher.
    #[track_caller]
    pub fn assert_mix(&self, expected: &[(&str, u64)]) {
        let mut found = self.inspect().status().unwrap().bytes_by_cipher;
        found.retain(|_, bytes| *bytes > 0);
        assert_eq!(found, expected.iter().map(|&(name, mib)| (name.into(), mib << 20)).collect());
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    /// A script that stops at its first failure, with `$uri` set.
    pub fn script(&self, uri: &str, script: &str) -> Command {
        let mut command = Command::new("bash");
        command.args(["-euo", "pipefail", "-c", script]).env("uri", uri).current_dir(&self.0);
        command.stdin(Stdio::null());
        command
    }

    /// Runs a script that must succeed, and gives its output.
    #[track_caller]
    pub fn run(&self, uri: &str, script: &str) -> String {
        expect(&mut self.script(uri, script), 0).0
    }
}

fn secret() -> Secret {
    Secret::passphrase("correct horse").unwrap()
}

/// Runs a command that must exit with `code`, and gives its standard output and error.
#[track_caller]
pub fn expect(command: &mut Command, code: i32) -> (String, String) {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
    assert_eq!(output.status.code(), Some(code), "{command:?}\n{stdout}\n{stderr}");
    (stdout, stderr)
}

/// A child that does not outlive its test.
pub struct Process(pub Child);

impl Process {
    pub fn first_line(&mut self) -> String {
        let mut line = String::new();
        BufReader::new(self.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    pub fn end(&mut self, signal: Signal) -> ExitStatus {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
        wait_until("the process has ended", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Served {
    pub process: Process,
    pub uri: String,
    pub socket: PathBuf,
}

impl Served {
    pub fn open(&self) -> Client {
        Client::new(UnixStream::connect(&self.socket).unwrap()).greet().open(true)
    }

    /// A number from the kernel's account of the process, such as `VmHWM` (in KiB) or `Threads`.
    pub fn status(&self, name: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.0.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }

    pub fn stop(mut self) {
        assert!(self.process.end(Signal::TERM).success());
        assert!(!self.socket.exists());
    }

    pub fn kill(mut self) {
        self.process.end(Signal::KILL);
    }
}
