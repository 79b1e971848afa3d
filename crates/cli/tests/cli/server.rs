//! `flexcrypt-nbd`, serving a volume of the rig on the socket `disk.sock`.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::rig::{BINARY, PW, Rig, expect};

pub const URI: &str = "nbd+unix:///?socket=disk.sock";

/// Killed when dropped.
pub struct Served<'a> {
    rig: &'a Rig,
    pub child: Child,
}

pub fn nbd_command(rig: &Rig, arguments: &str) -> Command {
    let program = Path::new(BINARY).with_file_name("flexcrypt-nbd");
    assert!(program.exists(), "run `cargo build --workspace` first");
    let mut command = Command::new(program);
    command.args(format!("{arguments} --socket disk.sock {PW}").split_whitespace());
    command.current_dir(rig.path("")).stdin(Stdio::null());
    command
}

impl<'a> Served<'a> {
    pub fn start(rig: &'a Rig, arguments: &str) -> Self {
        Self::start_with(rig, arguments, Stdio::inherit())
    }

    /// With its messages in the file `log`.
    pub fn logging(rig: &'a Rig, arguments: &str) -> Self {
        Self::start_with(rig, arguments, std::fs::File::create(rig.path("log")).unwrap().into())
    }

    fn start_with(rig: &'a Rig, arguments: &str, log: Stdio) -> Self {
        let child = nbd_command(rig, arguments).stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let (mut served, mut uri) = (Self { rig, child }, String::new());
        BufReader::new(served.child.stdout.as_mut().unwrap()).read_line(&mut uri).unwrap();
        assert!(uri.starts_with("nbd"), "flexcrypt-nbd {arguments} did not start");
        served
    }

    pub fn read_all(&self) -> Vec<u8> {
        self.nbdcopy(&[URI, "-"])
    }

    /// Writes from offset 0, and flushes.
    pub fn write(&self, data: &[u8]) {
        self.rig.write("upload", data);
        self.nbdcopy(&["--flush", "upload", URI]);
    }

    /// Whether it takes `data` at offset 0, and a flush.
    pub fn takes(&self, data: &[u8]) -> bool {
        self.rig.write("upload", data);
        let mut command = Command::new("nbdcopy");
        command
            .args(["--flush", "upload", URI])
            .current_dir(self.rig.path(""))
            .output()
            .unwrap()
            .status
            .success()
    }

    pub fn stop(mut self) {
        signal(&self.child, Signal::TERM);
        assert!(self.child.wait().unwrap().success());
    }

    fn nbdcopy(&self, arguments: &[&str]) -> Vec<u8> {
        let output =
            Command::new("nbdcopy").args(arguments).current_dir(self.rig.path("")).output();
        expect(output.expect("nbdcopy is needed"), 0, "").stdout
    }
}

impl Drop for Served<'_> {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

pub fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

/// Runs `test` on the volume `v` while it is closed, and afresh while it is served. It is given the
/// option that unlocks, which a served volume does without. The data must come out unchanged.
pub fn closed_and_served(test: impl Fn(&Rig, &str)) {
    for is_served in [false, true] {
        let (rig, image) = Rig::with_data();
        let server = is_served.then(|| Served::start(&rig, "v"));
        test(&rig, if is_served { "" } else { PW });
        if let Some(server) = server {
            assert!(server.read_all() == image);
            server.stop();
        }
        assert!(rig.export("v") == image);
        rig.ok(&format!("check v {PW}"));
    }
}
