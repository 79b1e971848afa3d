//! A scratch folder with a passphrase file `pw`, and ways to run the binary in it.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_flexcrypt");
pub const MIB: usize = 1 << 20;
pub const PW: &str = "--passphrase-file pw";
pub const CHEAP: &str = "--kdf-time 0 --kdf-memory 64K";

pub struct Rig(TempDir);

impl Rig {
    pub fn new() -> Self {
        let rig = Self(tempfile::tempdir().unwrap());
        rig.write("pw", "open sesame\n");
        rig
    }

    /// With an empty 8 MiB volume `v`.
    pub fn with_volume() -> Self {
        let rig = Self::new();
        rig.ok(&format!("create v --size 8M {PW} {CHEAP}"));
        rig
    }

    /// With a volume `v` that is full of data under ChaCha20, and that data.
    pub fn with_data() -> (Self, Vec<u8>) {
        let (rig, image) = (Self::new(), pattern(1, 8 * MIB));
        rig.ok(&format!("create v --size 8M --cipher chacha20 {PW} {CHEAP}"));
        rig.import("v", &image);
        (rig, image)
    }

    /// Flips a bit of data in a full store. `empty` is what such a store holds when it is new.
    pub fn damage_data(&self, name: &str, empty: &[u8]) {
        // Metadata comes in short runs, so the middle of a long run of new blocks is data.
        let full = self.read(name);
        let changed: Vec<bool> =
            full.chunks(4096).zip(empty.chunks(4096)).map(|(a, b)| a != b).collect();
        let at = (changed.windows(128).rposition(|run| !run.contains(&false)).unwrap() + 64) * 4096;
        let store = fs::File::options().write(true).open(self.path(name)).unwrap();
        store.write_all_at(&[full[at] ^ 1], at as u64).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn allocated_bytes(&self, name: &str) -> usize {
        fs::metadata(self.path(name)).unwrap().blocks() as usize * 512
    }

    /// The binary behind `wrapper`, in a session of its own so that it finds no terminal.
    pub fn wrapped(&self, wrapper: &str, line: &str) -> Command {
        let mut command = Command::new("setsid");
        command.args(wrapper.split_whitespace()).arg(BINARY).args(line.split_whitespace());
        command.current_dir(self.0.path()).env_remove("FLEXCRYPT_LOG");
        // Only the file `environment` may say where S3 is.
        for (name, _) in std::env::vars_os().filter(|it| it.0.to_string_lossy().starts_with("AWS_"))
        {
            command.env_remove(name);
        }
        let variables = fs::read_to_string(self.path("environment")).unwrap_or_default();
        command
            .envs(variables.lines().filter_map(|line| line.split_once('=')))
            .env("NO_PROXY", "*");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn command(&self, line: &str) -> Command {
        self.wrapped("", line)
    }

    pub fn piped(&self, line: &str, input: &[u8]) -> Output {
        let mut child = self.command(line).stdin(Stdio::piped()).spawn().unwrap();
        // A command that refuses its input closes the pipe early.
        let _ = child.stdin.take().unwrap().write_all(input);
        child.wait_with_output().unwrap()
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Vec<u8> {
        self.fails(line, 0, "").stdout
    }

    #[track_caller]
    pub fn text(&self, line: &str) -> String {
        String::from_utf8(self.ok(line)).unwrap()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_slice(&self.ok(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, line: &str, code: i32, message: &str) -> Output {
        expect(self.command(line).output().unwrap(), code, message)
    }

    #[track_caller]
    pub fn import(&self, volume: &str, image: &[u8]) {
        expect(self.piped(&format!("import {volume} - {PW}"), image), 0, "");
    }

    #[track_caller]
    pub fn export(&self, volume: &str) -> Vec<u8> {
        self.ok(&format!("export {volume} - {PW}"))
    }
}

#[track_caller]
pub fn expect(output: Output, code: i32, message: &str) -> Output {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(code), "{stderr}");
    assert!(stderr.contains(message), "expected {message:?} in {stderr:?}");
    output
}

/// Bytes that differ from block to block and from seed to seed, and hold no zero.
pub fn pattern(seed: u8, length: usize) -> Vec<u8> {
    (0..length).map(|at| ((at + at / 4096 * 7 + usize::from(seed)) % 255 + 1) as u8).collect()
}
