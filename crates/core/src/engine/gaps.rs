//! What a read could not get, with damage kept apart from I/O errors.
//!
//! Damage is proved by bytes that were read and are not authentic. An error proves nothing, since
//! the next read may work, so only repair and salvage may give up on what is unreadable.

use crate::units::FlakeSet;
use crate::{Error, Result};

/// The flakes of one nugget that a read could not get.
#[derive(Default)]
pub(crate) struct Gaps {
    all: FlakeSet,
    unreadable: FlakeSet,
    /// An I/O error while any flake is unreadable. Otherwise that of a dead branch, if any.
    cause: Option<Error>,
}

impl Gaps {
    pub fn all(&self) -> FlakeSet {
        self.all
    }

    pub fn unreadable(&self) -> FlakeSet {
        self.unreadable
    }

    pub fn has_dead_branch(&self) -> bool {
        self.cause.as_ref().is_some_and(Error::is_damage)
    }

    pub fn add_damaged(&mut self, flakes: FlakeSet) {
        self.all |= flakes;
    }

    /// Adds flakes that failed with `error`, or gives it back if it concerns more than them.
    pub fn add_failed(&mut self, flakes: FlakeSet, error: Error) -> Result<()> {
        if !error.is_local() {
            return Err(error);
        }
        let unreadable = if error.is_unreadable() { flakes } else { FlakeSet::EMPTY };
        self.merge(Self { all: flakes, unreadable, cause: Some(error) });
        Ok(())
    }

    pub fn merge(&mut self, other: Self) {
        if self.unreadable.is_empty() && other.cause.is_some() {
            self.cause = other.cause;
        }
        self.all |= other.all;
        self.unreadable |= other.unreadable;
    }

    /// Leaves out all but `flakes`, as when another region had the rest.
    pub fn keep(mut self, flakes: FlakeSet) -> Self {
        (self.all, self.unreadable) = (self.all & flakes, self.unreadable & flakes);
        let applies = |cause: &Error| {
            !if cause.is_unreadable() { self.unreadable } else { self.all }.is_empty()
        };
        Self { cause: self.cause.take().filter(applies), ..self }
    }

    /// The same gaps, for flakes that were read from the index `from` on and belong from `to` on.
    pub fn moved(self, from: usize, to: usize) -> Self {
        let shift = |set: FlakeSet| FlakeSet(set.0 >> from << to);
        Self { all: shift(self.all), unreadable: shift(self.unreadable), ..self }
    }

    pub fn into_cause(self) -> Option<Error> {
        self.cause
    }

    /// The flakes that may be called lost. Unless the caller may `give_up`, one that is merely
    /// unreadable is an error.
    pub fn into_lost(self, give_up: bool) -> Result<FlakeSet> {
        match self.cause {
            Some(error) if error.is_unreadable() && !give_up => Err(error),
            _ => Ok(self.all),
        }
    }
}

/// For a caller who can do without a page, and records nothing about it.
pub(crate) fn unless_unreadable<T>(page: Result<Option<T>>) -> Result<Option<T>> {
    page.or_else(|error| if error.is_unreadable() { Ok(None) } else { Err(error) })
}
