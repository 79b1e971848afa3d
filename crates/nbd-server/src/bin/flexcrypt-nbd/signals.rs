//! The signals that ask the server to close the volume and exit.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// From now on, these signals wait for [`Self::next`] instead of killing the process.
    pub fn catch() -> io::Result<Self> {
        // `nohup` must keep working.
        let hangup = (!is_ignored(Signal::HUP)).then_some(Signal::HUP);
        let signals = [Signal::INT, Signal::TERM].into_iter().chain(hangup);
        let catch =
            |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        signals.map(catch).collect::<io::Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let mut streams = self.0.iter_mut();
            let caught = streams.find_map(|(signal, stream)| {
                stream.poll_recv(context).is_ready().then_some(*signal)
            });
            caught.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// Makes the same signals do nothing.
#[allow(unsafe_code, reason = "rustix has no sigaction")]
pub fn ignore() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        // SAFETY: ignoring a signal installs no code.
        unsafe { libc::signal(signal.as_raw(), libc::SIG_IGN) };
    }
}

#[allow(unsafe_code, reason = "rustix has no sigaction")]
fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros is a valid `sigaction`. With no new action, the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal.as_raw(), std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
