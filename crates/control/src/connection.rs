//! The server's side of one connection.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use flexcrypt::{Error, ErrorKind, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::job::Client;
use crate::server::ControlServer;
use crate::wire::{self, ControlFrame, Tag};
use crate::{Job, Observer, Progress};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// Answers until the client leaves or breaks the framing.
pub(crate) fn converse(server: &ControlServer, stream: &UnixStream) -> io::Result<()> {
    wire::write(stream, Tag::Hello, wire::VERSION)?;
    let mut client = Client::default();
    while !server.stopping.load(Relaxed) {
        let frame = wire::read(stream)?;
        let outcome = answer(server, stream, &mut client, frame)
            .and_then(|reply| Tag::Reply.must_hold(reply.len()).map(|()| reply));
        // Before the reply, so that the next command finds the volume by a store that this added.
        // The thread that accepts tries again after a failure.
        let _ = server.follow_stores();
        match outcome {
            Ok(reply) => wire::write(stream, Tag::Reply, &reply)?,
            Err(error) => wire::write(stream, Tag::Failure, &wire::encode_error(&error))?,
        }
    }
    Ok(())
}

fn answer(
    server: &ControlServer,
    stream: &UnixStream,
    client: &mut Client,
    ControlFrame { tag, payload }: ControlFrame,
) -> Result<Vec<u8>> {
    let service = &*server.service;
    match tag {
        Tag::Proof => {
            let secret = wire::decode_secret(&payload)?;
            service.volume.verify_secret(&secret)?;
            client.proved = Some(Arc::new(secret));
        }
        Tag::Loan => client.lend(Arc::new(wire::decode_secret(&payload)?))?,
        Tag::Request => {
            let (name, json) = wire::split_request(&payload)?;
            let observer = &mut Relay { server, stream, next_report: Instant::now() };
            let mut job = Job { service, client, observer, is_served: true };
            return service.answer(name, json, &mut job);
        }
        _ => return Err(wire::not_understood("it is no request")),
    }
    Ok(Vec::new())
}

/// Passes on to the client what a request reports.
struct Relay<'a> {
    server: &'a ControlServer,
    stream: &'a UnixStream,
    next_report: Instant,
}

impl Relay<'_> {
    fn must_be_running(&self) -> Result<()> {
        match self.server.stopping.load(Relaxed) {
            true => Err(Error::new(
                ErrorKind::Io,
                "the program that has the volume open is stopping; run the command again",
            )),
            false => Ok(()),
        }
    }

    fn send(&self, tag: Tag, payload: &[u8]) -> Result<()> {
        self.must_be_running()?;
        wire::write(self.stream, tag, payload).map_err(|error| Error::io("reach the client", error))
    }
}

impl Observer for Relay<'_> {
    fn progress(&mut self, progress: Progress) -> Result<()> {
        self.must_be_running()?;
        let now = Instant::now();
        if now < self.next_report {
            return Ok(());
        }
        self.next_report = now + PROGRESS_INTERVAL;
        // A client that is suspended misses reports. One that has left is ready, and fails the write.
        let mut client = [PollFd::new(self.stream, PollFlags::OUT)];
        match poll(&mut client, Some(&Timespec::default())) {
            Ok(1..) => self.send(Tag::Progress, &wire::to_json(&progress)?),
            _ => Ok(()),
        }
    }

    fn data(&mut self, bytes: &[u8]) -> Result<()> {
        bytes.chunks(Tag::Data.max_bytes()).try_for_each(|part| self.send(Tag::Data, part))
    }
}
