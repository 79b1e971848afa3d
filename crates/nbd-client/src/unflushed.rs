//! What a client must remember so as to go on after its server has restarted: the writes since the
//! last flush, and enough of what the store held at that flush to know it again.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::Arc;

/// A write may be torn at any multiple of this.
pub(crate) const SECTOR_BYTES: usize = 512;
/// Counted for each entry, so that many small ones are bounded too.
const ENTRY_BYTES: usize = 128;

struct Entry {
    sectors: Range<u64>,
    /// Absent for a discard or a failed write, after which the sectors may hold anything.
    data: Option<Arc<[u8]>>,
    is_answered: bool,
}

#[derive(Default)]
pub(crate) struct Unflushed {
    /// By age.
    entries: BTreeMap<u64, Entry>,
    next: u64,
    bytes: usize,
    /// With a random key, so that a server cannot aim at a collision.
    hasher: RandomState,
    /// The hashes of the store's first sectors at the last flush, where they are known.
    start: Vec<Option<u64>>,
    /// The same for the last sector beyond them that was written, which an older copy would lack.
    witness: Option<(u64, u64)>,
}

impl Unflushed {
    /// Adds to the start of the store, as it is found at first.
    pub fn learn(&mut self, bytes: &[u8]) {
        self.start.extend(bytes.chunks(SECTOR_BYTES).map(|it| Some(self.hasher.hash_one(it))));
    }

    /// After a flush, so as to [`learn`](Self::learn) again.
    pub fn forget(&mut self) {
        self.flushed(self.answered());
        (self.start, self.witness) = (Vec::new(), None);
    }

    pub fn has_unanswered(&self) -> bool {
        self.entries.values().any(|entry| !entry.is_answered)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Notes a write or a discard before it is sent, and gives its number.
    pub fn add(&mut self, bytes: Range<u64>, data: Option<Arc<[u8]>>) -> u64 {
        let sectors = bytes.start / SECTOR_BYTES as u64..bytes.end.div_ceil(SECTOR_BYTES as u64);
        self.bytes += ENTRY_BYTES + data.as_ref().map_or(0, |it| it.len());
        self.next += 1;
        self.entries.insert(self.next, Entry { sectors, data, is_answered: false });
        self.next
    }

    pub fn answer(&mut self, number: u64, is_done: bool) {
        let Some(entry) = self.entries.get_mut(&number) else { return };
        entry.is_answered = true;
        self.bytes -= entry.data.take_if(|_| !is_done).map_or(0, |it| it.len());
    }

    /// Those that a flush covers if it is sent now.
    pub fn answered(&self) -> Vec<u64> {
        self.entries.iter().filter(|it| it.1.is_answered).map(|it| *it.0).collect()
    }

    pub fn flushed(&mut self, numbers: Vec<u64>) {
        for Entry { sectors, data, .. } in numbers.iter().filter_map(|it| self.entries.remove(it)) {
            self.bytes -= ENTRY_BYTES + data.as_ref().map_or(0, |it| it.len());
            let mut hashes = data
                .iter()
                .flat_map(|it| it.chunks(SECTOR_BYTES))
                .map(|it| self.hasher.hash_one(it));
            for sector in sectors.start..sectors.end.min(self.start.len() as u64) {
                self.start[sector as usize] = hashes.next();
            }
            self.witness.take_if(|it| sectors.contains(&it.0));
            if sectors.start >= self.start.len() as u64
                && let Some(hash) = hashes.next()
            {
                self.witness = Some((sectors.start, hash));
            }
        }
    }

    /// The writes to send again, oldest first.
    pub fn writes(&self) -> Vec<(u64, Arc<[u8]>)> {
        let write =
            |entry: &Entry| Some((entry.sectors.start * SECTOR_BYTES as u64, entry.data.clone()?));
        self.entries.values().filter_map(write).collect()
    }

    pub fn witness_offset(&self) -> Option<u64> {
        self.witness.map(|(sector, _)| sector * SECTOR_BYTES as u64)
    }

    /// Whether the store could hold `bytes` there, if nobody else has written to it.
    pub fn explains(&self, offset_bytes: u64, bytes: &[u8]) -> bool {
        (offset_bytes / SECTOR_BYTES as u64..).zip(bytes.chunks(SECTOR_BYTES)).all(
            |(sector, found)| {
                let witness = self.witness.filter(|it| it.0 == sector).map(|it| it.1);
                let flushed =
                    usize::try_from(sector).ok().and_then(|at| *self.start.get(at)?).or(witness);
                let is_ours = |Entry { sectors, data, .. }: &Entry| {
                    let at = || (sector - sectors.start) as usize * SECTOR_BYTES;
                    sectors.contains(&sector)
                        && data.as_ref().is_none_or(|data| data[at()..].starts_with(found))
                };
                flushed.is_none_or(|hash| hash == self.hasher.hash_one(found))
                    || self.entries.values().any(is_ours)
            },
        )
    }
}

#[test]
fn only_its_own_writes_in_any_state_are_explained() {
    let (mut log, sector) = (Unflushed::default(), |byte| [byte; SECTOR_BYTES]);
    log.learn(&[0; 1024]);
    let numbers = [(0, 1), (0, 2), (8192, 3)]
        .map(|(at, byte)| log.add(at..at + 1024, Some([byte; 1024].into())));
    assert!(log.explains(0, &[sector(2), sector(0)].concat()) && log.explains(512, &sector(1)));
    assert!(!log.explains(0, &sector(9)));
    [numbers[0], numbers[2]].into_iter().for_each(|number| log.answer(number, true));
    log.flushed(log.answered());
    assert_eq!([0, 1, 2].map(|byte| log.explains(0, &sector(byte))), [false, true, true]);
    assert_eq!([0, 3].map(|byte| log.explains(8192, &sector(byte))), [false, true]);
    assert_eq!((log.writes().len(), log.bytes()), (1, 1024 + ENTRY_BYTES));
}
