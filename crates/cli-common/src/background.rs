//! Going to the background: a child serves, and the parent exits once that works or has failed.
//!
//! Until it serves, the child shares the parent's terminal and standard error. It reports its own
//! errors there, and the parent passes on its exit code.

use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::process::ExitCode;

use flexcrypt::{Error, ErrorKind, Result};
use rustix::fs::{FileType, fstat};
use rustix::process::{Pid, WaitOptions, setsid, waitpid};
use rustix::stdio;

/// Which process this is after the fork, holding its handle on the other.
pub enum Forked {
    /// The one that the user started.
    Parent(Child),
    /// The one that goes on.
    Child(Parent),
}

/// The parent's handle on the child.
pub struct Child {
    pid: Pid,
    news: PipeReader,
}

/// The child's handle on the parent.
pub struct Parent {
    news: PipeWriter,
    /// The descriptors past standard error that the program was started with.
    inherited: Vec<RawFd>,
}

/// Must be called before the process starts threads of its own.
#[allow(unsafe_code, reason = "rustix has no fork")]
pub fn fork() -> Result<Forked> {
    let failed = |error| Error::io("go to the background", error);
    let (reader, writer) = io::pipe().map_err(failed)?;
    // SAFETY: the callers have neither a runtime nor a volume yet, so the child inherits no lock that
    // is held and no state that is half changed. The only other thread that can exist is a lookup of
    // a Tang server's name that has timed out, which holds no lock while it waits for the network.
    match unsafe { libc::fork() } {
        ..0 => Err(failed(io::Error::last_os_error())),
        pid => Ok(match Pid::from_raw(pid) {
            Some(pid) => Forked::Parent(Child { pid, news: reader }),
            None => Forked::Child(Parent { news: writer, inherited: inherited_descriptors() }),
        }),
    }
}

impl Child {
    /// Tells `announce` where the child serves, or else gives the code with which it exited.
    pub fn wait_until_serving(mut self, announce: impl FnOnce(&str)) -> Result<ExitCode> {
        let failed = |error| Error::io("wait for the server", error);
        let mut uri = String::new();
        self.news.read_to_string(&mut uri).map_err(failed)?;
        if !uri.is_empty() {
            announce(&uri);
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
    /// Lets go of the terminal, and tells the parent that the disk is ready at `uri`. If standard
    /// error is a pipe or a socket, messages go to the system log from now on.
    pub fn leave(mut self, uri: &str) -> Result<()> {
        detach()
            .and_then(|()| self.news.write_all(uri.as_bytes()))
            .map_err(|error| Error::io("go to the background", error))
    }

    /// Like [`leave`](Self::leave), and keeps nothing of the caller's: no descriptor and no working
    /// folder. Messages go to `log` from now on, or else to the system log.
    #[allow(unsafe_code, reason = "nothing in this program owns those descriptors")]
    pub fn vanish(self, program: &'static str, log: Option<&File>) -> Result<()> {
        let let_go = || {
            let null = null()?;
            std::env::set_current_dir("/")?;
            for &descriptor in &self.inherited {
                // SAFETY: the number stays open, so it cannot come to mean another file.
                unsafe { libc::dup2(null.as_raw_fd(), descriptor) };
            }
            if log.is_none() {
                crate::log::use_system_log(program);
            }
            Ok(stdio::dup2_stderr(log.unwrap_or(&null))?)
        };
        let_go().map_err(|error| Error::io("go to the background", error))?;
        self.leave(program)
    }
}

/// Whatever the program opens itself is closed on exec, and these were not.
#[allow(unsafe_code, reason = "a listed descriptor may be closed by now")]
fn inherited_descriptors() -> Vec<RawFd> {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    // SAFETY: asking for the flags changes nothing, whatever the number.
    numbers
        .filter(|&number| number > 2 && unsafe { libc::fcntl(number, libc::F_GETFD) } == 0)
        .collect()
}

fn null() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/null")
}

fn detach() -> io::Result<()> {
    setsid()?;
    let null = null()?;
    stdio::dup2_stdin(&null)?;
    stdio::dup2_stdout(&null)?;
    // The log can go on to a file or a terminal. The reader of a pipe would wait for it to end.
    let log = FileType::from_raw_mode(fstat(io::stderr())?.st_mode);
    if matches!(log, FileType::Fifo | FileType::Socket) {
        crate::log::use_system_log("flexcrypt");
        stdio::dup2_stderr(&null)?;
    }
    Ok(())
}
