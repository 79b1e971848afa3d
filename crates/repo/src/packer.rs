//! Filling packs, and the threads that store them.

use std::collections::HashMap;
use std::thread::{Builder, Scope};

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender};
use flexcrypt_core::{Error, ErrorKind, FLAKE_BYTES, PackItem, PackPosition, PackSealer, Result};

use crate::index::PackRange;
use crate::names::RunId;
use crate::version::{PACK_BYTES, PackTable, PackUse, Run};
use crate::{Digest, Objects, random, sha256};

/// Each holds one pack.
const THREADS: usize = 4;

/// The owner of the new version's table of packs. Its threads end when it is dropped.
pub(crate) struct Packer<'a> {
    objects: &'a dyn Objects,
    epoch: u64,
    table: PackTable,
    /// The bytes that the new version is known to need of each pack.
    needed_bytes: HashMap<u32, u64>,
    /// The hashes of the table's last run, while that takes more packs.
    hashes: Option<Vec<Digest>>,
    /// The last pack of that run, unless this is empty.
    filling: Vec<u8>,
    uploads: Sender<(usize, String, Vec<u8>)>,
    /// Each comes with its buffer, since fresh memory costs more than sealing it.
    uploaded: Receiver<Result<(usize, Digest, Vec<u8>)>>,
    in_flight: usize,
    sent: (u64, u64),
}

impl<'a> Packer<'a> {
    pub fn start(
        scope: &'a Scope<'a, '_>,
        objects: &'a dyn Objects,
        epoch: u64,
        table: PackTable,
    ) -> Result<Self> {
        let ((uploads, inbox), (outbox, uploaded)) =
            (crossbeam_channel::unbounded(), crossbeam_channel::unbounded());
        for _ in 0..THREADS {
            let (inbox, outbox) = (inbox.clone(), outbox.clone());
            let store = |(at, name, bytes): (usize, String, Vec<u8>)| {
                let (digest, bytes) = (sha256(&bytes), Bytes::from(bytes));
                objects.put(&name, bytes.clone())?;
                Ok((at, digest, bytes.try_into_mut().map(Vec::from).unwrap_or_default()))
            };
            let work = move || inbox.into_iter().try_for_each(|upload| outbox.send(store(upload)));
            let spawned = Builder::new().name("flexcrypt-bak".into()).spawn_scoped(scope, work);
            spawned.map_err(|error| Error::io("start a thread", error))?;
        }
        let (needed_bytes, hashes, filling, in_flight, sent) = Default::default();
        Ok(Self {
            objects,
            epoch,
            table,
            needed_bytes,
            hashes,
            filling,
            uploads,
            uploaded,
            in_flight,
            sent,
        })
    }

    /// What was added since the last [`flush`](Self::flush) cannot be fetched yet.
    pub fn table(&self) -> &PackTable {
        &self.table
    }

    /// How many packs were sent, and their size.
    pub fn sent(&self) -> (u64, u64) {
        self.sent
    }

    /// Seals a page, or at most a nugget of flakes, and gives the place of the first message.
    pub fn add(&mut self, sealer: &PackSealer, item: PackItem, plain: &[u8]) -> Result<PackRange> {
        let count = if matches!(item, PackItem::Page) { 1 } else { plain.len() / FLAKE_BYTES };
        let total_bytes = plain.len() + count * sealer.overhead_bytes(item)?;
        if self.filling.len() + total_bytes > PACK_BYTES {
            self.send()?;
        }
        if self.filling.is_empty() {
            self.begin_pack()?;
        }
        let (pack, offset_bytes) = (self.table.next_pack - 1, self.filling.len() as u32);
        let salt = self.table.runs.last().expect("a pack has begun").id.salt;
        sealer.seal(PackPosition { salt, pack, offset_bytes }, item, plain, &mut self.filling)?;
        Ok(PackRange { pack, offset_bytes, length_bytes: (total_bytes / count) as u32 })
    }

    /// Notes that the new version needs these bytes.
    pub fn need(&mut self, pack: u32, bytes: u64) {
        *self.needed_bytes.entry(pack).or_default() += bytes;
    }

    /// Returns once all that was added is stored.
    pub fn flush(&mut self) -> Result<()> {
        self.send().and_then(|()| self.settle(0)).map(drop)
    }

    /// The same, with the hashes too. Gives a table that has every pack, old or new.
    pub fn end_run(&mut self) -> Result<PackTable> {
        self.flush()?;
        if let (Some(hashes), Some(run)) = (self.hashes.take(), self.table.runs.last_mut()) {
            run.digest = sha256(hashes.as_flattened());
            self.objects.put(&run.id.name(None), hashes.into_flattened().into())?;
        }
        Ok(self.table.clone())
    }

    /// The same, with only the packs that are [needed](Self::need).
    pub fn finish(&mut self) -> Result<PackTable> {
        let mut table = self.end_run()?;
        for run in &mut table.runs {
            for (number, pack) in (run.first_pack..).zip(&mut run.packs) {
                let needed_bytes = self.needed_bytes.get(&number).copied().unwrap_or(0);
                pack.share =
                    (255 * needed_bytes).div_ceil(pack.length_bytes.max(1).into()).min(255) as u8;
            }
        }
        table.runs.retain(|run| run.packs.iter().any(|pack| pack.share > 0));
        Ok(table)
    }

    fn begin_pack(&mut self) -> Result<()> {
        let first_pack = self.table.next_pack;
        let spent = || {
            Error::new(ErrorKind::NoSpace, "the repository has run out of numbers; begin a new one")
        };
        self.table.next_pack = first_pack.checked_add(1).ok_or_else(spent)?;
        if self.hashes.is_none() {
            let id = RunId { epoch: self.epoch, salt: random()? };
            self.table.runs.push(Run { id, first_pack, digest: [0; 32], packs: Vec::new() });
        }
        self.hashes.get_or_insert_default().push([0; 32]);
        self.filling.reserve_exact(PACK_BYTES);
        Ok(())
    }

    fn send(&mut self) -> Result<()> {
        if self.filling.is_empty() {
            return Ok(());
        }
        let mut next = self.settle(THREADS - 1)?;
        next.clear();
        let (bytes, run) = (
            std::mem::replace(&mut self.filling, next),
            self.table.runs.last_mut().expect("a pack has begun"),
        );
        let at = run.packs.len();
        run.packs.push(PackUse { length_bytes: bytes.len() as u32, share: u8::MAX });
        (self.sent, self.in_flight) =
            ((self.sent.0 + 1, self.sent.1 + bytes.len() as u64), self.in_flight + 1);
        self.uploads.send((at, run.id.name(Some(at)), bytes)).map_err(|_| gone())
    }

    /// Waits until at most so many packs are on their way. Gives the buffer of one that has arrived.
    fn settle(&mut self, in_flight: usize) -> Result<Vec<u8>> {
        let mut buffer = Vec::new();
        while self.in_flight > in_flight || buffer.is_empty() && !self.uploaded.is_empty() {
            let (at, digest);
            (at, digest, buffer) = self.uploaded.recv().map_err(|_| gone())??;
            self.hashes.as_mut().expect("a run ends only once it is stored")[at] = digest;
            self.in_flight -= 1;
        }
        Ok(buffer)
    }
}

fn gone() -> Error {
    Error::new(ErrorKind::Io, "the threads that write the backup have failed")
}
