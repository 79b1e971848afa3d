//! Keeping a second machine from writing to a store that several can reach.
//!
//! The writer keeps a claim in one block, and changes it every second. Before it writes anything
//! else it has seen, within the last `LEASE`, that the claim is still its own. Whoever takes over
//! waits longer than that. Still, a write can be held up on its way, so only the operator can know
//! that the old machine is cut off.

use std::any::Any;
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{io, thread};

use flexcrypt_core::Volume as Engine;
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

use super::LockedStore;
use super::claim::Claim;
use crate::{BlockDevice, Error, ErrorKind, Location, Result};

const BEAT: Duration = Duration::from_secs(1);
const LEASE: Duration = Duration::from_secs(2);
/// A claim that stays the same for so long is silent.
const SILENCE: Duration = Duration::from_secs(4);
/// Of two machines that find a store free at once, the later write wins within this.
const SETTLING: Duration = Duration::from_millis(500);

/// A store whose claim this process holds. Once that is lost, all I/O fails.
pub(crate) struct Heartbeat {
    store: LockedStore,
    device: Arc<dyn BlockDevice>,
    state: Mutex<BeatState>,
    /// Held across each sync, or a beat's could swallow an error that the engine must hear of.
    has_sync_failed: Mutex<bool>,
}

struct BeatState {
    claim: Claim,
    /// Since boot, and so counting a suspend.
    seen_at: Duration,
    ended: Option<String>,
}

fn now() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

fn read_claim(store: &LockedStore) -> io::Result<Option<Claim>> {
    let mut block = [0; 4096];
    if let LockedStore::Local(file) = store {
        file.forget_cached(Engine::HEARTBEAT_OFFSET)?;
    }
    store.device().read_at(Engine::HEARTBEAT_OFFSET, &mut block).map(|()| Claim::decode(&block))
}

/// Gives the claim of another machine that has stopped beating, and fails if one beats.
pub(super) fn silent_claim(
    store: &LockedStore,
    location: &Location,
    found: Option<Claim>,
) -> Result<Option<Claim>> {
    let Some(found) = found.filter(|claim| !claim.was_under_lock_of(store)) else {
        return Ok(None);
    };
    let start = now();
    while now() < start + SILENCE {
        thread::sleep(BEAT / 5);
        match read_claim(store)
            .map_err(|error| Error::io(format_args!("read {location}"), error))?
        {
            None => return Ok(None),
            Some(claim) if claim == found => {}
            Some(claim) => {
                let problem = format!("{location} is in use by {claim}; close it there first");
                return Err(Error::new(ErrorKind::InUse, problem));
            }
        }
    }
    Ok(Some(found))
}

/// For a writer that makes no claim. The store need not hold a volume.
pub(super) fn require_silence(store: &LockedStore, location: &Location) -> Result<()> {
    silent_claim(store, location, read_claim(store).unwrap_or(None)).map(drop)
}

impl Heartbeat {
    /// The store must hold a volume, or be about to.
    pub fn start(store: &LockedStore, location: &Location, takes_over: bool) -> Result<Arc<Self>> {
        let failed = |error| Error::io(format_args!("claim {location}"), error);
        let silent = silent_claim(store, location, read_claim(store).map_err(failed)?)?;
        if let Some(claim) = silent.as_ref().filter(|it| !takes_over && !it.is_from_earlier_boot())
        {
            let problem = format!(
                "{location} is claimed by {claim}, which has gone silent but may still write; power \
                 that machine off or cut it off from the store, then give --take-over"
            );
            return Err(Error::new(ErrorKind::InUse, problem));
        }
        let state = Mutex::new(BeatState {
            claim: Claim::new(store)?,
            seen_at: Duration::ZERO,
            ended: None,
        });
        let heartbeat = Arc::new(Self {
            store: store.clone(),
            device: store.device(),
            state,
            has_sync_failed: false.into(),
        });
        // Once more, since all that may have taken long.
        let (start, found) = (now(), read_claim(store).map_err(failed)?);
        if found.as_ref().is_some_and(|it| !it.was_under_lock_of(store)) && found != silent {
            return Err(Error::new(
                ErrorKind::InUse,
                format!("{location} is in use; another machine has just claimed it"),
            ));
        }
        heartbeat
            .put(&heartbeat.state.lock().claim.encode())
            .and_then(|()| heartbeat.flush())
            .map_err(failed)?;
        thread::sleep(if silent.is_some() || now() > start + SETTLING {
            LEASE + SETTLING
        } else {
            SETTLING
        });
        let mut state = heartbeat.state.lock();
        heartbeat.look(&mut state).map_err(|error| match state.ended {
            Some(_) => Error::new(ErrorKind::InUse, format!("{location} is in use: {error}")),
            None => failed(error),
        })?;
        drop(state);
        let weak = Arc::downgrade(&heartbeat);
        thread::Builder::new()
            .name("flexcrypt-beat".into())
            .spawn(move || Self::run(&weak))
            .map_err(failed)?;
        Ok(heartbeat)
    }

    fn run(heartbeat: &Weak<Self>) {
        // After any other error the next beat may work.
        let goes_on = |it: Arc<Self>| it.beat().is_ok() || it.state.lock().ended.is_none();
        while heartbeat.upgrade().is_some_and(goes_on) {
            thread::sleep(BEAT);
        }
    }

    fn beat(&self) -> io::Result<()> {
        let mut state = self.state.lock();
        self.look(&mut state)?;
        state.claim.advance();
        self.put(&state.claim.encode())?;
        drop(state);
        // Waiting for a long sync of the engine's would look like silence.
        if self.has_sync_failed.is_locked() { Ok(()) } else { self.flush() }
    }

    fn put(&self, block: &[u8]) -> io::Result<()> {
        self.device.write_at(Engine::HEARTBEAT_OFFSET, block)
    }

    fn flush(&self) -> io::Result<()> {
        let mut has_failed = self.has_sync_failed.lock();
        let outcome = if *has_failed {
            Err(io::Error::other("an earlier sync failed"))
        } else {
            self.device.sync()
        };
        *has_failed = outcome.is_err();
        outcome
    }

    fn look(&self, state: &mut BeatState) -> io::Result<()> {
        if state.ended.is_none() {
            let start = now();
            match read_claim(&self.store)? {
                Some(claim) if claim.has_holder_of(&state.claim) => state.seen_at = start,
                Some(claim) => state.ended = Some(format!("{claim} has taken the store over")),
                None => state.ended = Some("another machine has taken the store over".into()),
            }
        }
        state.ended.as_deref().map_or(Ok(()), |why| Err(io::Error::other(why)))
    }

    fn confirm(&self) -> io::Result<&dyn BlockDevice> {
        let mut state = self.state.lock();
        if state.ended.is_some() || now() > state.seen_at + LEASE {
            self.look(&mut state)?;
        }
        Ok(&*self.device)
    }

    /// Gives up the claim. If that fails, the next machine has to take over.
    pub fn end(&self) {
        let mut state = self.state.lock();
        let _ =
            self.look(&mut state).and_then(|()| self.put(&[0; 4096])).and_then(|()| self.flush());
        state.ended.get_or_insert("the volume is closed".into());
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        self.end();
    }
}

#[deny(clippy::missing_trait_methods)]
impl BlockDevice for Heartbeat {
    fn size_bytes(&self) -> io::Result<u64> {
        self.device.size_bytes()
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.confirm()?.read_at(offset_bytes, buffer)
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8]) -> io::Result<()> {
        self.confirm()?.write_at(offset_bytes, data)
    }

    fn sync(&self) -> io::Result<()> {
        self.flush().and_then(|()| self.confirm().map(drop))
    }

    fn discard(&self, offset_bytes: u64, length_bytes: u64) -> io::Result<()> {
        self.confirm()?.discard(offset_bytes, length_bytes)
    }

    fn secure_discard(&self, offset_bytes: u64, length_bytes: u64) -> io::Result<()> {
        let mut state = self.state.lock();
        self.look(&mut state)?;
        let outcome = self.device.secure_discard(offset_bytes, length_bytes);
        // The claim may have been in the range.
        self.put(&state.claim.encode()).and(outcome)
    }

    fn reserve(&self, offset_bytes: u64, length_bytes: u64) -> io::Result<()> {
        self.confirm()?.reserve(offset_bytes, length_bytes)
    }

    fn set_size(&self, size_bytes: u64) -> io::Result<()> {
        self.confirm()?.set_size(size_bytes)
    }

    fn read_many(&self, reads: &mut [(u64, &mut [u8])]) -> io::Result<()> {
        self.confirm()?.read_many(reads)
    }

    fn write_many(&self, writes: &[(u64, &[u8])]) -> io::Result<()> {
        self.confirm()?.write_many(writes)
    }

    /// A queued write would go around the check.
    fn queue_handle(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        None
    }
}
