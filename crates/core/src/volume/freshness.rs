//! Rollback protection: keeping a trusted counter on the newest durable commit.
//!
//! The order is commit, counter, answer. So the counter names a commit that the store has, and a
//! crash never looks like a rollback. At most one swap has an unknown outcome, and each root keeps
//! the values that the counter may still hold from before its cut. A volume is fresh if the counter
//! names one of those, the cut itself or a replayed commit: then it descends from what the counter
//! saw. Opening for writing moves the counter to a new commit, from which no other branch descends.
//!
//! Anyone may read a counter, so it holds only a hash of the commit's digest, which is secret. A root
//! that is forged under a revoked key therefore cannot name what the counter holds.

use std::sync::Arc;

use super::Volume;
use super::commit::Log;
use crate::format::commit::Head;
use crate::format::root::Root;
use crate::keys;
use crate::{Counter, CounterLink, CounterPolicy, CounterValue, Error, ErrorKind, Result};

/// A swap from before a crash may land between a read and the swap that follows it.
const SEIZE_ATTEMPTS: usize = 3;

/// A counter in use.
pub(super) struct Anchor {
    counter: Arc<dyn Counter>,
    volume_id: [u8; 16],
    every_flush: bool,
    /// What the counter was last known to hold.
    held: Option<CounterValue>,
    /// A value that was sent since, with no answer.
    unanswered: Option<CounterValue>,
    /// The commits that the counter may name, oldest first.
    candidates: Vec<Head>,
}

impl Anchor {
    pub fn connect(
        counter: Arc<dyn Counter>,
        link: &CounterLink,
        volume_id: [u8; 16],
    ) -> Result<Self> {
        let held = counter.read()?;
        Ok(Self {
            counter,
            volume_id,
            every_flush: link.interval_seconds == 0,
            held,
            unanswered: None,
            candidates: Vec::new(),
        })
    }

    pub fn version(&self) -> Option<u64> {
        self.held.map(|value| value.version)
    }

    /// `lineage` holds the commits that the store proves it descends from, and ends with its last.
    pub fn learn(&mut self, lineage: Vec<Head>) {
        self.candidates = lineage;
    }

    pub fn names(&self, head: Head) -> bool {
        self.held == Some(self.value_of(head))
    }

    fn value_of(&self, Head { version, digest }: Head) -> CounterValue {
        CounterValue { volume_id: self.volume_id, version, digest: keys::digest(&digest) }
    }

    fn head_of(&self, value: CounterValue) -> Option<Head> {
        let is_it = |head: &Head| head.version == value.version && self.value_of(*head) == value;
        self.candidates.iter().copied().find(is_it)
    }

    /// What the counter holds, if that is of this volume.
    fn own_value(&self) -> Option<CounterValue> {
        self.held.filter(|value| value.volume_id == self.volume_id)
    }

    pub fn admit(&self, policy: CounterPolicy, address: &str) -> Result<()> {
        let newest = self.candidates.last().map_or(0, |head| head.version);
        let finding = match (self.held, self.own_value()) {
            (_, Some(value)) if self.head_of(value).is_some() => return Ok(()),
            (Some(_), None) => {
                return Err(Error::new(
                    ErrorKind::RolledBack,
                    format!(
                        "the counter {address:?} now guards another volume, so this one cannot be \
                         shown to be fresh; give it another with `flexcrypt counter attach --force`"
                    ),
                ));
            }
            _ if policy == CounterPolicy::Accept => return Ok(()),
            (None, _) => {
                "its counter is blank: it was erased, or a later copy detached it".to_owned()
            }
            (_, Some(CounterValue { version, .. })) if version > newest => {
                let (gap, plural) = (version - newest, if version - newest > 1 { "s" } else { "" });
                format!(
                    "it is {gap} commit{plural} behind its counter (at {newest}, not {version})"
                )
            }
            (_, Some(CounterValue { version, .. })) => {
                format!(
                    "another copy of it went on, and moved the counter to its own commit {version}"
                )
            }
        };
        Err(Error::new(
            ErrorKind::RolledBack,
            format!(
                "the volume was rolled back: {finding}; if you restored it on purpose, run \
                 `flexcrypt counter accept`"
            ),
        ))
    }

    /// Whether `value` is one that this anchor may have left in its counter.
    fn has_sent(&self, value: Option<CounterValue>) -> bool {
        value.is_some() && [self.held, self.unanswered].contains(&value)
    }

    fn occupied(&self, address: &str) -> Error {
        let whose =
            if self.own_value().is_some() { "a copy of this volume" } else { "another volume" };
        Error::new(
            ErrorKind::WouldOverwrite,
            format!(
                "the counter {address:?} guards {whose}, which would no longer open; pick another \
                 counter, or give --force"
            ),
        )
    }

    /// Brings the counter to `head`. If it has moved since it was read, `judge` may forbid that.
    fn seize(&mut self, head: Head, judge: impl Fn(&Self) -> Result<()>) -> Result<()> {
        for _ in 0..SEIZE_ATTEMPTS {
            if self.advance(head)? {
                return Ok(());
            }
            self.held = self.counter.read()?;
            judge(self)?;
        }
        Err(overtaken())
    }

    /// Brings the counter to `head`, and says whether it was still ours to move.
    fn advance(&mut self, head: Head) -> Result<bool> {
        let wanted = self.value_of(head);
        while self.held != Some(wanted) || self.unanswered.is_some() {
            if self.unanswered.is_none() {
                self.candidates.push(head);
            }
            let next = *self.unanswered.get_or_insert(wanted);
            let swapped = self.counter.swap(self.held.as_ref(), Some(&next))?;
            self.unanswered = None;
            if !swapped {
                return Ok(false);
            }
            self.held = Some(next);
        }
        self.candidates = vec![head];
        Ok(true)
    }
}

impl Log {
    /// Records in `root` what the counter may hold and the log will no longer show.
    pub(super) fn remember_counter(&self, root: &mut Root) {
        // With the counter set aside for this open, the cut stays, and so does this list.
        let Some(anchor) = &self.anchor else { return };
        root.counter_heads = [anchor.held, anchor.unanswered]
            .into_iter()
            .filter_map(|value| anchor.head_of(value?))
            // A later one must be found in the log, or cutting the log short would go unnoticed.
            .filter(|head| head.version <= root.head.version)
            .collect();
    }
}

impl Volume {
    /// Moves the counter, if there is one, to the newest durable commit.
    ///
    /// # Errors
    /// If the counter fails, which can be tried again, or another copy of the volume has moved it,
    /// which makes this one read-only.
    pub fn advance_counter(&self) -> Result<()> {
        let mut log = self.log.lock();
        self.state.lock().check_writable()?;
        self.move_counter(&mut log)
    }

    /// How often the host should call [`advance_counter`](Self::advance_counter), if it should.
    pub fn counter_interval_seconds(&self) -> Option<u32> {
        self.view()
            .root
            .counter
            .as_ref()
            .map(|link| link.interval_seconds)
            .filter(|&seconds| seconds > 0)
    }

    /// Guards the volume with a counter, in place of any that it has.
    ///
    /// # Errors
    /// If the counter is not blank and `force` is not set, or it or the store fails.
    pub fn attach_counter(&self, link: CounterLink, force: bool) -> Result<()> {
        if link.address.len() > CounterLink::MAX_ADDRESS_BYTES
            || link.credential.len() > CounterLink::MAX_CREDENTIAL_BYTES
        {
            return Err(Error::invalid("the counter's address is too long; use a shorter path"));
        }
        let _admin = self.admin.lock();
        self.state.lock().check_writable()?;
        let counter = self.host.counter(&link)?;
        let log = self.log.lock();
        let anchor = Anchor::connect(counter, &link, self.volume_id)?;
        let same_counter = log.anchor.as_ref().is_some_and(|own| own.has_sent(anchor.held));
        drop(log);
        if anchor.held.is_some() && !same_counter && !force {
            return Err(anchor.occupied(&link.address));
        }

        // Between two counters the volume has none, so that no crash leaves it tied to the wrong one.
        let old = self.unlink_counter()?;
        self.link_counter(link, anchor, old.as_ref(), force).map_err(|error| {
            if old.is_none() || self.view().root.counter.is_some() {
                return error;
            }
            Error::new(
                error.kind(),
                format!("{error}; the volume now has no counter, so attach one again"),
            )
        })?;
        if !same_counter {
            release(old);
        }
        Ok(())
    }

    fn link_counter(
        &self,
        link: CounterLink,
        mut anchor: Anchor,
        old: Option<&Anchor>,
        force: bool,
    ) -> Result<()> {
        // A new commit, since a copy that forks from the last one must not pass as fresh.
        self.commit_anyway()?;
        {
            let mut log = self.log.lock();
            anchor.seize(log.head, |now| {
                let is_own = old.is_some_and(|own| own.has_sent(now.held));
                let may_take = now.held.is_none() || is_own || force;
                if may_take { Ok(()) } else { Err(now.occupied(&link.address)) }
            })?;
            log.anchor = Some(anchor);
        }
        let attached = self.amend(|view| {
            view.root.counter = Some(Arc::new(link));
            Ok(())
        });
        if self.view().root.counter.is_none() {
            self.log.lock().anchor = None;
        }
        attached
    }

    /// Ends rollback protection, and blanks the counter if it still names this volume.
    ///
    /// # Errors
    /// If the store fails.
    pub fn detach_counter(&self) -> Result<()> {
        let _admin = self.admin.lock();
        self.unlink_counter().map(release)
    }

    fn unlink_counter(&self) -> Result<Option<Anchor>> {
        if self.view().root.counter.is_none() {
            return Ok(None);
        }
        self.replace_root(|view| {
            view.root.counter = None;
            Ok(())
        })?;
        Ok(self.log.lock().anchor.take())
    }

    /// Called with every flush, once its commit is durable.
    pub(super) fn move_counter_if_due(&self, log: &mut Log) -> Result<()> {
        let due = log.anchor.as_ref().is_some_and(|anchor| anchor.every_flush);
        if due { self.move_counter(log) } else { Ok(()) }
    }

    fn move_counter(&self, log: &mut Log) -> Result<()> {
        let head = log.head;
        if log.anchor.as_mut().map_or(Ok(true), |anchor| anchor.advance(head))? {
            return Ok(());
        }
        self.or_stop(Err(overtaken()))
    }

    /// Ends an open for writing: after this no other branch of the volume is fresh.
    pub(super) fn claim_counter(&self, policy: CounterPolicy) -> Result<()> {
        let Some(link) =
            self.view().root.counter.clone().filter(|_| self.log.lock().anchor.is_some())
        else {
            return Ok(());
        };
        let seize = || {
            let log = &mut *self.log.lock();
            let Some(anchor) = &mut log.anchor else { return Ok(()) };
            anchor.seize(log.head, |now| now.admit(policy, &link.address))
        };
        // A new root forgets commits, which a swap from before the crash may yet name. Once the
        // counter has moved, that swap can no longer land.
        seize()?;
        // A new mark, or a root that was held back at a crash could join this branch later.
        self.replace_root(|_| Ok(()))?;
        self.commit_anyway()?;
        seize()
    }

    /// Then nobody knows which commit the counter names, so no checkpoint may forget any.
    pub(super) fn counter_is_set_aside(&self) -> bool {
        let log = self.log.lock();
        log.anchor.is_none() && self.view().root.counter.is_some()
    }
}

/// A counter that stays occupied only needs `--force` next time, so failing here is no error.
pub(super) fn release(anchor: Option<Anchor>) {
    let Some(anchor) = anchor else { return };
    for held in [anchor.held, anchor.unanswered].into_iter().flatten() {
        if let Err(error) = anchor.counter.swap(Some(&held), None) {
            tracing::warn!("the old counter is not blank: {error}");
        }
    }
}

fn overtaken() -> Error {
    Error::new(
        ErrorKind::RolledBack,
        "another copy of this volume is in use and has moved the counter",
    )
}
