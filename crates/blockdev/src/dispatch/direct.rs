//! Reads and writes that hold no thread: the volume plans them, and a ring makes their transfers.

use std::any::Any;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Instant;

use flexcrypt::{Deferral, PlannedRead, PlannedWrite, Result, Volume};
use flexcrypt_uring::{Direction, Ring};

use super::{DiskRequest, Wakeup, buffer};
use crate::Buffer;

enum Plan {
    Read { plan: PlannedRead, offset_bytes: u64, length: usize },
    Write(PlannedWrite),
}

/// A request that has gone to the ring.
pub(super) struct Flight {
    /// The queue's number for it.
    pub job: usize,
    pub started: Instant,
    plan: Plan,
}

/// What has become of a request.
pub(super) enum Progress {
    InFlight,
    Ended(Result<Buffer>),
    /// A thread that may wait has to make it.
    Deferred(DiskRequest, Deferral),
}

pub(super) struct DirectPath(Ring<Flight>);

impl DirectPath {
    pub fn new(wakeup: &Wakeup) -> io::Result<Self> {
        Ring::for_event_loop(wakeup.as_fd()).map(Self)
    }

    pub fn start(
        &mut self,
        (job, started): (usize, Instant),
        (volume, cipher): (&Volume, Option<&str>),
        mut request: DiskRequest,
    ) -> Progress {
        let flight = |plan| Flight { job, started, plan };
        match request {
            DiskRequest::Read { offset_bytes, length }
                if let Some(plan) = volume.plan_read(offset_bytes, length)
                    && let Some(file) = file_of(plan.queue_handle())
                    && let Ok(data) = buffer(plan.buffer_bytes()) =>
            {
                let transfers = Vec::from_iter(plan.transfers());
                let flight = flight(Plan::Read { plan, offset_bytes, length });
                self.0.push(flight, (&file, Direction::Read), data, transfers);
                Progress::InFlight
            }
            DiskRequest::Write { offset_bytes, ref mut data } => {
                let plan = match volume.plan_write(offset_bytes, data, cipher) {
                    Ok(Ok(plan)) => plan,
                    Ok(Err(deferral)) => return Progress::Deferred(request, deferral),
                    Err(error) => return Progress::Ended(Err(error)),
                };
                let Some(file) = plan.queue_handle().and_then(file_of) else {
                    return Progress::Ended(plan.perform(data).map(|()| Buffer::default()));
                };
                let (transfers, data) = (Vec::from_iter(plan.transfers()), std::mem::take(data));
                self.0.push(flight(Plan::Write(plan)), (&file, Direction::Write), data, transfers);
                Progress::InFlight
            }
            _ => Progress::Deferred(request, Deferral::Unsuited),
        }
    }

    /// Hands new transfers to the kernel, and notes those that have ended.
    pub fn submit(&mut self) {
        // Blocks may be half written, and what waits for them would wait for ever. The volume
        // recovers from this as from a power cut.
        self.0.submit().expect("the kernel refuses a ring only to a program that misuses it");
    }

    /// A request whose transfers have ended, and whether all succeeded.
    pub fn pop(&mut self) -> Option<(Flight, Buffer, bool)> {
        self.0.pop().map(|(flight, data, outcome)| (flight, data, outcome.is_ok()))
    }
}

impl Flight {
    /// The length of a read, which is decrypted at its end.
    pub fn read_bytes(&self) -> Option<usize> {
        if let Plan::Read { length, .. } = self.plan { Some(length) } else { None }
    }

    pub fn finish(self, mut data: Buffer, is_transferred: bool) -> Progress {
        let written = match self.plan {
            Plan::Read { plan, offset_bytes, length } => {
                if !(is_transferred && plan.finish(&mut data)) {
                    let again = DiskRequest::Read { offset_bytes, length };
                    return Progress::Deferred(again, Deferral::Unsuited);
                }
                data.truncate(length);
                return Progress::Ended(Ok(data));
            }
            Plan::Write(plan) if is_transferred => plan.publish(),
            // On this thread, since every worker may be waiting for this very write.
            Plan::Write(plan) => plan.perform(&data),
        };
        Progress::Ended(written.map(|()| Buffer::default()))
    }
}

fn file_of(handle: Arc<dyn Any + Send + Sync>) -> Option<Arc<File>> {
    handle.downcast().ok()
}
