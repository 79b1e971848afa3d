//! The threads that store chunks. Only they wait for the folder's disk while writes are held, so a
//! disk that hangs cannot hang the volume.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::{Builder, Scope};
use std::time::{Duration, Instant};

use flexcrypt_core::{Backup as Sealer, Chunk};
use parking_lot::Mutex;

use super::folder::BackupFolder;
use super::manifest::{ChunkFile, sha256};
use crate::{Error, ErrorKind, Result};

/// Several, so that their syncs share the disk's.
pub(super) const THREADS: usize = 4;

pub(super) struct WriteJob {
    pub nugget: u32,
    pub chunk: Chunk,
    /// A file of this same run that is no longer wanted.
    pub replaces: Option<ChunkFile>,
}

/// A chunk's fingerprint, and its file.
type Stored = ([u8; 32], ChunkFile);

/// The threads end when this is dropped.
pub(super) struct Writers {
    jobs: Sender<WriteJob>,
    stored: Receiver<Result<Stored>>,
    in_flight: usize,
}

impl Writers {
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        folder: &'scope BackupFolder,
        sealer: &'scope Sealer<'_>,
    ) -> Result<Self> {
        let ((jobs, inbox), (outbox, stored)) = (channel(), channel());
        let inbox = Arc::new(Mutex::new(inbox));
        for _ in 0..THREADS {
            let (inbox, outbox) = (inbox.clone(), outbox.clone());
            let work = move || {
                let next = || inbox.lock().recv();
                while next().is_ok_and(|job| outbox.send(store(folder, sealer, job)).is_ok()) {}
            };
            let spawned = Builder::new().name("flexcrypt-bak".to_owned()).spawn_scoped(scope, work);
            spawned.map_err(|error| Error::io("start a thread", error))?;
        }
        Ok(Self { jobs, stored, in_flight: 0 })
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// Never waits.
    pub fn send(&mut self, job: WriteJob) -> Result<()> {
        self.in_flight += 1;
        self.jobs.send(job).map_err(|_| gone())
    }

    /// The next chunk that is stored, or `None` at the deadline.
    pub fn receive(&mut self, deadline: Option<Instant>) -> Result<Option<Stored>> {
        let left = deadline.map(|end| end.saturating_duration_since(Instant::now()));
        match self.stored.recv_timeout(left.unwrap_or(Duration::MAX)) {
            Ok(stored) => {
                self.in_flight -= 1;
                stored.map(Some)
            }
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(gone()),
        }
    }
}

fn store(folder: &BackupFolder, sealer: &Sealer<'_>, job: WriteJob) -> Result<Stored> {
    let WriteJob { nugget, chunk, replaces } = job;
    let (length_bytes, digest) = (chunk.bytes.len() as u32, sha256(&chunk.bytes));
    let mut entry = ChunkFile { nugget, length_bytes, digest, voucher: [0; 16] };
    if chunk.lost_bytes == 0 {
        entry.voucher = sealer.voucher(&chunk.fingerprint, &entry.file());
    }
    replaces.inspect(|old| folder.discard_chunk(old));
    folder.write_chunk(&entry, &chunk.bytes).map(|()| (chunk.fingerprint, entry))
}

fn gone() -> Error {
    Error::new(ErrorKind::Io, "the threads that write the backup have failed")
}
