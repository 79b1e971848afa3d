//! Waiting for a server, and saying so if it is not running.

use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use flexcrypt::{Error, ErrorKind, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::address;

const LOOK_EVERY: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };
const HELLO_PATIENCE: Duration = Duration::from_secs(30);

fn is_silent(stream: &UnixStream) -> bool {
    poll(&mut [PollFd::new(stream, PollFlags::IN)], Some(&LOOK_EVERY)) == Ok(0)
}

/// What to say of the server, if a signal or a debugger has stopped it.
fn stopped(stream: &UnixStream) -> Option<String> {
    let id = address::peer(stream)?.pid;
    let status = std::fs::read(format!("/proc/{id}/stat")).ok()?;
    let state = status.rsplit(|&byte| byte == b')').next()?.trim_ascii_start().first()?;
    state.eq_ignore_ascii_case(&b't').then(|| {
        format!(
            "process {id} has the volume open, and is stopped; resume it with `kill -CONT {id}`"
        )
    })
}

/// Until the server has said hello nothing is under way, so this may give up.
pub(crate) fn await_hello(stream: &UnixStream) -> Result<()> {
    let (start, mut has_said) = (Instant::now(), false);
    while is_silent(stream) {
        let problem =
            "the program that has the volume open does not answer; if it is suspended, resume it";
        if let Some(problem) =
            stopped(stream).or((start.elapsed() > HELLO_PATIENCE).then(|| problem.into()))
        {
            return Err(Error::new(ErrorKind::InUse, problem));
        } else if !std::mem::replace(&mut has_said, true) {
            tracing::warn!("waiting for the program that has the volume open");
        }
    }
    Ok(())
}

pub(crate) fn await_answer(stream: &UnixStream) {
    while is_silent(stream) {
        if let Some(problem) = stopped(stream) {
            return tracing::warn!("waiting, since {problem}");
        }
    }
}
