//! `--fork`: the server goes on in a child, and the parent exits once it serves or has failed.
//!
//! Until it serves, the child shares the parent's terminal and standard error. It reports its own
//! errors there, and the parent passes on its exit code.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::process::ExitCode;

use flexcrypt::{Error, ErrorKind, Result};
use rustix::fs::{FileType, fstat};
use rustix::process::{Pid, WaitOptions, setsid, waitpid};
use rustix::stdio;

/// Which process this is after the fork, holding its handle on the other.
pub enum Forked {
    Parent(Child),
    Child(Parent),
}

pub struct Child {
    pid: Pid,
    news: PipeReader,
}

pub struct Parent {
    news: PipeWriter,
}

/// Must be called before the process has a second thread.
#[allow(unsafe_code, reason = "rustix has no fork")]
pub fn fork() -> Result<Forked> {
    let failed = |error| Error::io("go to the background", error);
    let (reader, writer) = io::pipe().map_err(failed)?;
    // SAFETY: the runtime and the volume, which start all other threads, do not exist yet. So the
    // child inherits no lock that is held and no state that is half changed.
    match unsafe { libc::fork() } {
        ..0 => Err(failed(io::Error::last_os_error())),
        pid => Ok(match Pid::from_raw(pid) {
            Some(pid) => Forked::Parent(Child { pid, news: reader }),
            None => Forked::Child(Parent { news: writer }),
        }),
    }
}

impl Child {
    /// Prints the URI or device once the child serves, or else gives the code with which it exited.
    pub fn wait_until_serving(mut self) -> Result<ExitCode> {
        let failed = |error| Error::io("wait for the server", error);
        let mut uri = String::new();
        self.news.read_to_string(&mut uri).map_err(failed)?;
        if !uri.is_empty() {
            crate::print_place(&uri);
            return Ok(ExitCode::SUCCESS);
        }
        let ended = waitpid(Some(self.pid), WaitOptions::empty());
        let ended = ended.map_err(|error| failed(error.into()))?;
        match ended.and_then(|(_, status)| status.exit_status()) {
            Some(code) => Ok(ExitCode::from(code as u8)),
            None => Err(Error::new(ErrorKind::Io, "the server was killed before it was ready")),
        }
    }
}

impl Parent {
    /// Lets go of the terminal, and tells the parent that the disk is ready at `uri`.
    pub fn leave(mut self, uri: &str) -> Result<()> {
        detach()
            .and_then(|()| self.news.write_all(uri.as_bytes()))
            .map_err(|error| Error::io("go to the background", error))
    }
}

fn detach() -> io::Result<()> {
    setsid()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    stdio::dup2_stdin(&null)?;
    stdio::dup2_stdout(&null)?;
    // The log can go on to a file or a terminal. The reader of a pipe would wait for it to end.
    let log = FileType::from_raw_mode(fstat(io::stderr())?.st_mode);
    if matches!(log, FileType::Fifo | FileType::Socket) {
        stdio::dup2_stderr(&null)?;
    }
    Ok(())
}
