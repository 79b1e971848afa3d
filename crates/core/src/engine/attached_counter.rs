//! One trusted counter in use: what it holds, what it may yet hold, and whether that is fresh.

use std::sync::Arc;

use crate::crypto::keys;
use crate::format::Head;
use crate::{Counter, CounterLink, CounterPolicy, CounterValue, Error, ErrorKind, Host, Result};

/// A swap from before a crash may land between a read and the swap that follows it.
const SEIZE_ATTEMPTS: usize = 3;

/// A counter in use.
pub(crate) struct AttachedCounter {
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

impl AttachedCounter {
    pub fn connect(host: &dyn Host, link: &CounterLink, volume_id: [u8; 16]) -> Result<Self> {
        let counter = host.counter(link)?;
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

    pub(super) fn counts_every_flush(&self) -> bool {
        self.every_flush
    }

    /// The commits that the counter may name, now or once an unanswered swap lands.
    pub(super) fn possible_heads(&self) -> impl Iterator<Item = Head> {
        [self.held, self.unanswered].into_iter().filter_map(|value| self.head_of(value?))
    }

    /// Makes this counter vouch for `head`, in place of `old`.
    pub(super) fn succeed(
        &mut self,
        old: Option<&Self>,
        head: Head,
        (address, force): (&str, bool),
    ) -> Result<()> {
        self.held = self.counter.read()?;
        let judge = |now: &Self| now.require_free(old, address, force);
        judge(self)?;
        match old.filter(|old| old.has_sent(self.held)) {
            Some(old) => self.take_over_from(old),
            None => self.seize(head, judge)?,
        }
        Ok(())
    }

    /// Blanks the counter. One that stays occupied only needs `--force` next time, so failing here is
    /// no error.
    pub fn release(self) {
        for held in [self.held, self.unanswered].into_iter().flatten() {
            if let Err(error) = self.counter.swap(Some(&held), None) {
                tracing::warn!("the old counter is not blank: {error}");
            }
        }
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
                         checked for a rollback; look at it with --read-only --accept-rollback, or \
                         give \
                         it another with `flexcrypt counter attach --force`"
                    ),
                ));
            }
            _ if policy == CounterPolicy::Accept => return Ok(()),
            (None, _) => {
                "its counter is blank: it was erased, or a later copy detached it (if it is a file \
                 that has moved, run `flexcrypt counter attach --counter file:NEW_PATH`)"
                    .to_owned()
            }
            (_, Some(CounterValue { version, .. })) if version > newest => {
                let (gap, plural) = (version - newest, if version - newest > 1 { "s" } else { "" });
                format!(
                    "it is {gap} version{plural} behind its counter (at {newest}, not {version})"
                )
            }
            (_, Some(CounterValue { version, .. })) => {
                format!(
                    "another copy of it went on, and moved the counter to its own version {version}"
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

    /// Whether `value` is one that this volume may have left in its counter.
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
    pub(super) fn require_free(
        &self,
        own: Option<&Self>,
        address: &str,
        force: bool,
    ) -> Result<()> {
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
    pub(super) fn seize(&mut self, head: Head, judge: impl Fn(&Self) -> Result<()>) -> Result<()> {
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
    pub(super) fn advance(&mut self, head: Head) -> Result<bool> {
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

pub(super) fn overtaken() -> Error {
    Error::new(
        ErrorKind::RolledBack,
        "another copy of this volume is in use and has moved the counter",
    )
}
