//! Asking for a passphrase on the terminal.
//!
//! Echo is off before the question shows, and is back afterwards, Ctrl-C included. No signal
//! handler is needed for that: while we ask, the interrupt key merely ends the line.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;

use flexcrypt::{Error, ErrorKind, Result};
use rustix::process::{self, Signal};
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex};
use zeroize::Zeroizing;

/// Linux silently drops what is typed beyond this, so a line this long may have been cut.
const LINE_BYTES: usize = 4096;

pub(crate) struct Terminal {
    input: File,
    output: File,
}

impl Terminal {
    /// The controlling terminal, or else standard input if that is one.
    pub fn open() -> Result<Self> {
        let controlling = || {
            let input = File::options().read(true).write(true).open("/dev/tty").ok()?;
            Some(Self { output: input.try_clone().ok()?, input })
        };
        controlling().or_else(Self::on_stdin).ok_or_else(|| {
            invalid("no terminal to ask for the passphrase on; use --passphrase-file or --key-file")
        })
    }

    pub fn on_stdin() -> Option<Self> {
        let input = File::from(io::stdin().as_fd().try_clone_to_owned().ok()?);
        let output = File::from(io::stderr().as_fd().try_clone_to_owned().ok()?);
        input.is_terminal().then_some(Self { input, output })
    }

    pub fn ask(&self, question: &str) -> Result<Zeroizing<String>> {
        let line = self.read_hidden(question).map_err(|e| Error::io("read the passphrase", e))?;
        if line.len() >= LINE_BYTES {
            return Err(invalid(
                "the passphrase is too long for a terminal; use --passphrase-file",
            ));
        }
        let line = line.strip_suffix(b"\n").ok_or_else(|| invalid("no passphrase was entered"))?;
        let text = str::from_utf8(line.strip_suffix(b"\r").unwrap_or(line))
            .map_err(|_| invalid("the terminal did not send UTF-8; set its encoding to that"))?;
        if text.is_empty() {
            return Err(invalid("the passphrase is empty"));
        }
        Ok(Zeroizing::new(text.to_owned()))
    }

    fn read_hidden(&self, question: &str) -> io::Result<Zeroizing<Vec<u8>>> {
        let before = termios::tcgetattr(&self.input)?;
        let interrupt = before.special_codes[SpecialCodeIndex::VINTR];
        let mut hidden = before.clone();
        hidden.local_modes -= LocalModes::ECHO | LocalModes::ECHONL | LocalModes::ISIG;
        hidden.local_modes |= LocalModes::ICANON;
        hidden.input_modes |= termios::InputModes::ICRNL;
        hidden.special_codes[SpecialCodeIndex::VEOL] = interrupt;
        termios::tcsetattr(&self.input, OptionalActions::Now, &hidden)?;
        let line = (&self.output).write_all(question.as_bytes()).and_then(|()| self.read_line());
        termios::tcsetattr(&self.input, OptionalActions::Now, &before)?;
        (&self.output).write_all(b"\n")?;
        let line = line?;
        if line.last() == Some(&interrupt) {
            // As the terminal would have done, so that a script around us stops too.
            match termios::tcgetpgrp(&self.input) {
                Ok(group) => process::kill_process_group(group, Signal::INT)?,
                Err(_) => process::kill_process(process::getpid(), Signal::INT)?,
            }
            return Err(io::ErrorKind::Interrupted.into());
        }
        Ok(line)
    }

    /// In canonical mode, one read gives one line.
    fn read_line(&self) -> io::Result<Zeroizing<Vec<u8>>> {
        let mut line = Zeroizing::new(vec![0; LINE_BYTES]);
        let length = loop {
            match (&self.input).read(&mut line) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => break result?,
            }
        };
        line.truncate(length);
        Ok(line)
    }
}

fn invalid(problem: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, problem)
}
