//! What has gone wrong with a volume: lasting counts, the last check, and the log.
//!
//! The engine reports incidents while it holds its locks, so they are only gathered here. A thread
//! of the volume's then logs and saves them.

mod log;
pub(crate) mod note;

use std::ops::Range;

use flexcrypt_core::{Incident, StoreReport};
use parking_lot::Mutex;
use rangemap::RangeSet;

pub use self::log::FileNamer;
pub(crate) use self::log::{IncidentLog, log_line};
use self::note::HealthNote;
use crate::ErrorKind;

const BLOCK_BYTES: u64 = 4096;
/// Beyond so many ranges of known damage, one that is met again may be counted again.
const MAX_KNOWN_RANGES: usize = 4096;

/// How a volume is doing. None of it is authenticated.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Health {
    /// Data is known to be lost.
    pub is_damaged: bool,
    /// Why the volume has stopped taking writes.
    pub failure: Option<String>,
    /// The last check that ran to its end.
    pub last_check: Option<LastCheck>,
    /// One or two.
    pub stores: Vec<StoreHealth>,
}

/// What a check found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LastCheck {
    /// When it ended.
    pub unix_seconds: u64,
    /// Data that it could not read.
    pub damaged_bytes: u64,
    /// Copies that are bad while another is good.
    pub bad_copies: u64,
}

/// How one store is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoreHealth {
    /// Where it is, if the volume is open and spans two.
    pub address: Option<String>,
    /// The number of a region in it.
    pub region: usize,
    /// The volume goes on without it.
    pub is_missing: bool,
    /// It is being given the data.
    pub is_filling: bool,
    /// It has had a fault since the last check.
    pub has_new_faults: bool,
    /// Failed reads.
    pub read_errors: u64,
    /// Failed writes and syncs.
    pub write_errors: u64,
    /// Blocks that were not what had been written.
    pub failed_authentications: u64,
    /// Blocks that were rewritten from the other copy.
    pub healed_blocks: u64,
}

/// The owner of an open volume's counts.
#[derive(Default)]
pub(crate) struct HealthRecord {
    state: Mutex<RecordState>,
}

#[derive(Default)]
struct RecordState {
    note: HealthNote,
    /// As the stores have it.
    saved: HealthNote,
    /// For each store, the bytes that are counted as bad and not healed since.
    known_bad: [RangeSet<u64>; 2],
}

impl HealthRecord {
    /// Carries on from a stored note. Opening may have found faults already.
    pub fn resume(&self, saved: HealthNote) {
        let state = &mut *self.state.lock();
        let early = std::mem::replace(&mut state.note, saved.clone());
        for (early, store) in early.stores.iter().zip(&mut state.note.stores) {
            let Some(early) = early else { continue };
            let store = store.get_or_insert_default();
            store.failed_authentications += early.failed_authentications;
            store.healed_blocks += early.healed_blocks;
            store.has_new_faults = true;
        }
        state.saved = saved;
    }

    /// Says whether it is news.
    pub fn count(&self, incident: &Incident<'_>) -> bool {
        let RecordState { note, known_bad, .. } = &mut *self.state.lock();
        let blocks = |bytes: &Range<u64>| (bytes.end - bytes.start) / BLOCK_BYTES;
        match incident {
            Incident::Unauthentic((number, _), bytes) => {
                let (known, store) =
                    (&mut known_bad[*number], note.stores[*number].get_or_insert_default());
                let new_blocks: u64 = known.gaps(bytes).map(|gap| blocks(&gap)).sum();
                if known.len() >= MAX_KNOWN_RANGES {
                    known.clear();
                }
                known.insert(bytes.clone());
                store.failed_authentications += new_blocks;
                store.has_new_faults = true;
                return new_blocks > 0;
            }
            Incident::Healed((number, _), bytes) => {
                known_bad[*number].remove(bytes.clone());
                note.stores[*number].get_or_insert_default().healed_blocks += blocks(bytes);
            }
            Incident::ReadFailed(_, error) => note.is_damaged |= error.kind() == ErrorKind::Damaged,
            Incident::Failover(..) | Incident::ReadOnly(_) => {}
        }
        true
    }

    /// Takes in the engine's view. A store that has left takes its counts with it.
    pub fn update(&self, reports: Vec<StoreReport>) -> Health {
        let note = &mut self.state.lock().note;
        let (mut before, mut stores) = (std::mem::take(&mut note.stores), Vec::new());
        for report in reports {
            let store =
                note.stores[report.number].insert(before[report.number].take().unwrap_or_default());
            (store.region, store.is_missing, store.is_filling) =
                (report.region, !report.is_in_use, report.is_filling);
            store.read_errors += report.read_errors;
            store.write_errors += report.write_errors;
            store.has_new_faults |=
                report.read_errors + report.write_errors > 0 || report.damage_on_record;
            // Refilling it verifies all of it.
            store.has_new_faults &= report.is_in_use;
            stores.push(StoreHealth {
                address: Some(report.address).filter(|it| !it.is_empty()),
                ..store.clone()
            });
        }
        Health { stores, ..note.health() }
    }

    /// A check has seen everything, so its findings replace all that was known.
    pub fn checked(&self, check: LastCheck, is_damaged: bool, has_faults: bool) {
        let note = &mut self.state.lock().note;
        (note.last_check, note.is_damaged) = (Some(check), is_damaged);
        note.stores.iter_mut().flatten().for_each(|store| store.has_new_faults &= has_faults);
    }

    /// The note to store, unless it is stored already. A reader's has the counts that it found.
    pub fn take_unsaved(&self, is_reader: bool) -> Option<HealthNote> {
        let RecordState { note, saved, .. } = &mut *self.state.lock();
        let mut next = note.clone();
        for (store, old) in next.stores.iter_mut().zip(&saved.stores).filter(|_| is_reader) {
            if let Some(store) = store {
                let (region, has_new_faults) = (store.region, store.has_new_faults);
                *store = StoreHealth { region, has_new_faults, ..old.clone().unwrap_or_default() };
            }
        }
        // A volume that has never had anything to tell gets no note.
        let is_news = next != *saved && (saved.serial > 0 || next.has_news());
        is_news.then(|| {
            next.serial = (saved.serial + 1).max(crate::unix_time().as_micros() as u64);
            (note.serial, *saved) = (next.serial, next.clone());
            next
        })
    }
}
