//! The signals that ask the server to close the volume and exit.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

/// Those that are being caught.
pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// From now on, these signals wait for [`Self::next`] instead of killing the process.
    pub(super) fn catch() -> io::Result<Self> {
        let catch =
            |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        flexcrypt_cli_common::stop_signals().map(catch).collect::<io::Result<_>>().map(Self)
    }

    /// Waits for one.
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
