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
                         shown to be fresh; look at it with --read-only --accept-rollback, or give \
                         it another with `flexcrypt counter attach --force`"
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
                "the volume was rolled back: {finding}; to look at this copy, give --read-only \
                 --accept-rollback; to go on with it in place of every other, run `flexcrypt \
                 counter accept`"
            ),
        ))
    }

    /// Whether `value` is one that this anchor may have left in its counter.
    fn has_sent(&self, value: Option<CounterValue>) -> bool {
        value.is_some() && [self.held, self.unanswered].contains(&value)
    }

    /// Carries on where `old` is, which may well be the same counter. Moving that behind its back
    /// would, after a failure, leave it naming a commit that no root remembers.
    fn take_over_from(&mut self, old: &Self) {
        self.unanswered = old.unanswered.filter(|_| self.held == old.held);
        self.candidates.clone_from(&old.candidates);
    }

    /// Fails if the counter holds a value that `own` did not leave there.
    fn require_free(&self, own: Option<&Self>, address: &str, force: bool) -> Result<()> {
        if self.held.is_none() || force || own.is_some_and(|own| own.has_sent(self.held)) {
            return Ok(());
        }
        let (whose, unless) = match self.own_value() {
            Some(_) => ("a copy of this volume", ", unless an interrupted attach left it so"),
            None => ("another volume", ""),
        };
        Err(Error::new(
            ErrorKind::WouldOverwrite,
            format!(
                "the counter {address:?} guards {whose}, which would no longer open{unless}; pick \
                 another counter, or give --force"
            ),
        ))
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

    /// Where the volume's counter is, if it has one.
    pub fn counter_address(&self) -> Option<String> {
        self.view().root.counter.as_ref().map(|link| link.address.clone())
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

    /// Guards the volume with a counter, in place of any that it has. A failure or a crash leaves
    /// it with the one or the other.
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
        let anchor = Anchor::connect(self.host.counter(&link)?, &link, self.volume_id)?;
        anchor.require_free(self.log.lock().anchor.as_ref(), &link.address, force)?;

        // No flush is answered while it is uncertain which of the two counters a crash would leave.
        let writers = self.ranges.lock_all();
        if !force {
            self.commit()?;
        }
        // A new commit, since a copy that forks from the last one must not pass as fresh. If only a
        // checkpoint could make room for it, the one after the change has to do.
        match self.commit_anyway() {
            Err(error)
                if error.kind() == ErrorKind::InvalidInput && self.counter_is_set_aside() => {}
            outcome => outcome?,
        }
        let old = self.swap_anchor(link, anchor, force)?;
        drop(writers);
        self.commit_anyway()?;
        self.advance_counter()?;
        // If the two are one counter, it has moved on, and this finds nothing to blank.
        release(old);
        Ok(())
    }

    /// One root takes the volume from the old counter to the new, and both vouch for it just then.
    /// It gives the old one.
    fn swap_anchor(
        &self,
        link: CounterLink,
        mut anchor: Anchor,
        force: bool,
    ) -> Result<Option<Anchor>> {
        let mut replaced = None;
        // No checkpoint can forget a commit from the moment when the new counter may name it.
        let outcome = self.replace_root(|view| {
            let log = &mut *self.log.lock();
            anchor.held = anchor.counter.read()?;
            let judge = |now: &Anchor| now.require_free(log.anchor.as_ref(), &link.address, force);
            judge(&anchor)?;
            match log.anchor.as_ref().filter(|old| old.has_sent(anchor.held)) {
                Some(old) => anchor.take_over_from(old),
                None => anchor.seize(log.head, judge)?,
            }
            replaced = Some(log.anchor.replace(anchor));
            view.root.counter = Some(Arc::new(link));
            Ok(())
        });
        if outcome.is_err()
            && let Some(old) = replaced.take()
        {
            self.log.lock().anchor = old;
        }
        outcome.map(|()| replaced.flatten())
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
        self.commit_if_room()?;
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
