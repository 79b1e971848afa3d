//! Prompts and progress, through a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes};

use crate::rig::{CHEAP, MIB, PW, Rig, pattern};

struct OnTerminal {
    master: File,
    child: Child,
    screen: Vec<u8>,
}

impl OnTerminal {
    fn start(rig: &Rig, line: &str) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&master).unwrap();
        let slave = || pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        // A shell's background jobs ignore SIGINT, and their children inherit that.
        let mut command = rig.wrapped("--ctty env --default-signal=INT", line);
        command.env("TERM", "xterm").stdin(slave()).stdout(slave()).stderr(slave());
        Self { child: command.spawn().unwrap(), master, screen: Vec::new() }
    }

    fn answer(mut self, question: &str, keys: &str) -> Self {
        while !self.screen.ends_with(question.as_bytes()) {
            let mut byte = [0];
            let read = self.master.read_exact(&mut byte);
            assert!(read.is_ok(), "no {question:?} in {}", self.screen.escape_ascii());
            self.screen.push(byte[0]);
        }
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Also checks that the terminal is left as it was found.
    fn finish(mut self) -> (ExitStatus, String) {
        // A terminal whose other end has closed gives an error, not an end of file.
        let _ = self.master.read_to_end(&mut self.screen);
        let modes = termios::tcgetattr(&self.master).unwrap().local_modes;
        assert!(modes.contains(LocalModes::ECHO | LocalModes::ISIG));
        (self.child.wait().unwrap(), String::from_utf8(self.screen).unwrap())
    }
}

#[test]
fn a_typed_passphrase_is_hidden_and_equals_the_same_in_a_file() {
    let rig = Rig::new();
    let (status, screen) = OnTerminal::start(&rig, &format!("create v --size 1M {CHEAP}"))
        .answer("New passphrase for v: ", "open sesame\r")
        .answer("Repeat the passphrase: ", "open sesamx\x7fe\r")
        .finish();
    assert!(status.success() && !screen.contains("sesam"), "{screen}");
    rig.ok(&format!("check v {PW}"));
    for line in ["status v --unlock", "status v --passphrase-file -"] {
        let session = OnTerminal::start(&rig, line).answer("Passphrase for v: ", "open sesame\r");
        let (status, screen) = session.finish();
        assert!(status.success() && screen.contains("Cipher:") && !screen.contains("sesam"));
    }
}

#[test]
fn two_different_passphrases_create_nothing() {
    let rig = Rig::new();
    let session = OnTerminal::start(&rig, "create v --size 1M").answer("for v: ", "one\r");
    let (status, screen) = session.answer("Repeat the passphrase: ", "two\r").finish();
    assert!(status.code() == Some(2) && screen.contains("differ"), "{screen}");
    assert!(!rig.path("v").exists());
}

#[test]
fn giving_up_at_the_prompt_creates_nothing() {
    let rig = Rig::new();
    let give_up =
        |keys| OnTerminal::start(&rig, "create v --size 1M").answer("v: ", keys).finish().0;
    assert_eq!(give_up("half\x03").signal(), Some(2));
    assert_eq!(give_up("\x04").code(), Some(2));
    assert_eq!(give_up("\r").code(), Some(2));
    assert!(!rig.path("v").exists());
}

#[test]
fn a_terminal_gets_progress_but_no_image() {
    let rig = Rig::with_volume();
    rig.write("image", pattern(1, 4 * MIB));
    let line = format!("import v image {PW}");
    let (status, screen) = OnTerminal::start(&rig, &line).finish();
    assert!(status.success() && screen.contains("Importing"), "{screen}");
    assert!(rig.fails(&line, 0, "").stderr.is_empty());
    for line in ["export v -", "import v -"] {
        let (status, screen) = OnTerminal::start(&rig, line).finish();
        assert!(status.code() == Some(2) && screen.contains("is a terminal"), "{screen}");
    }
}

#[test]
fn a_recovery_key_is_typed_back_and_a_passphrase_changed() {
    let rig = Rig::with_volume();
    let key = rig.text(&format!("key add v --recovery {PW}")).to_lowercase().replace('-', " ");
    let (status, screen) = OnTerminal::start(&rig, &format!("key change v --slot 0 {CHEAP}"))
        .answer("Passphrase for v: ", &key)
        .answer("New passphrase for v: ", "fresh\r")
        .answer("Repeat the passphrase: ", "fresh\r")
        .finish();
    assert!(status.success(), "{screen}");
    let (status, screen) = OnTerminal::start(&rig, "rekey v --wait --keep-typed 1")
        .answer("Passphrase for v: ", "fresh\r")
        .answer("recovery key: ", &key)
        .finish();
    assert!(status.success() && screen.contains("Rekeyed"), "{screen}");
}
