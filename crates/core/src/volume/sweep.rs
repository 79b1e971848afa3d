//! Background conversion, one nugget at a time: first what reads asked for, then the sweep.
//!
//! The root records a sweep's cursor together with the generation that holds its work, so after a
//! crash it resumes no further on than what is durable.

use parking_lot::MutexGuard;

use super::Volume;
use super::chores::Chore;
use super::refresh::Goal;
use crate::Result;
use crate::format::root::RegionState;
use crate::format::settings::Sweep;
use crate::units::Nugget;

impl Volume {
    /// Converts, fills or heals one nugget, and says whether there may be more. Unlike
    /// [`step`](Self::step) this is never urgent: the host decides how often to call it.
    ///
    /// # Errors
    /// If the store fails or a crypt is missing. Nothing is lost, and a later call tries again.
    pub fn convert_step(&self) -> Result<bool> {
        if self.is_read_only() {
            return Ok(false);
        }
        let admin = self.admin.lock();
        let chore = self.chores.lock().pop();
        let outcome = match chore {
            Some(Chore::Convert(at)) => {
                self.refresh(Nugget(at), Goal { converge: true, ..Goal::default() })
            }
            Some(Chore::Heal(at)) => {
                self.refresh(Nugget(at), Goal { heal: true, ..Goal::default() })
            }
            None => self.sweep_on(),
        };
        // The background thread comes straight back, and must not starve a change of settings.
        MutexGuard::unlock_fair(admin);
        outcome.map(|()| self.has_conversions())
    }

    /// Whether [`convert_step`](Self::convert_step) has work.
    pub fn has_conversions(&self) -> bool {
        let state = self.state.lock();
        let sweeping =
            state.sweep.is_some() || state.view.root.span_bytes > state.view.root.size_bytes;
        drop(state);
        sweeping || self.chores.lock().len() > 0
    }

    fn sweep_on(&self) -> Result<()> {
        // A sweep does not go past the end, so it must not forget a key that is needed there.
        self.compact()?;
        let Some(sweep) = self.state.lock().sweep.clone() else { return Ok(()) };
        let goal = Goal { converge: sweep.converge, ..Goal::default() };
        let ahead = self.chores.lock().ahead_of(&sweep);
        if let Some(cursor) = ahead
            && let Some(nugget) = self.next_to_sweep(&Sweep { cursor, ..sweep.clone() })?
        {
            self.chores.lock().go_ahead(&sweep, nugget.0 + 1);
            return self.refresh(nugget, goal).or_else(|error| match error.is_unreadable() {
                true => Ok(()),
                false => Err(error),
            });
        }
        let Some(nugget) = self.next_to_sweep(&sweep)? else { return self.end_sweep() };
        match self.refresh(nugget, goal) {
            Ok(()) => self.state.lock().sweep = Some(Sweep { cursor: nugget.0 + 1, ..sweep }),
            // A dying disk's mirror should get all the rest before the sweep waits at a bad sector.
            Err(error) if error.is_unreadable() && ahead.is_none() => {
                self.chores.lock().go_ahead(&sweep, nugget.0 + 1);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn next_to_sweep(&self, sweep: &Sweep) -> Result<Option<Nugget>> {
        let mut nuggets = sweep.cursor..sweep.nuggets.end;
        // The overlay first: what a checkpoint takes out of it meanwhile is then found in the tree.
        let mut next = match self.next_used(None, &nuggets) {
            Err(error) => {
                self.excuse(self.view().root.primary_region().store, error)?;
                self.next_used(None, &nuggets)?
            }
            Ok(next) => next,
        };
        // An old key also seals the pages above nuggets that were trimmed.
        for region in self.view().regions().filter(|region| region.root.old_key.is_some()) {
            nuggets.end = next.map_or(nuggets.end, |nugget| nugget.0);
            next = region.next_touched(&nuggets)?.or(next);
        }
        Ok(next)
    }

    fn end_sweep(&self) -> Result<()> {
        // The root must not call a region complete, or forget a key, on the strength of the log.
        self.checkpoint()?;
        self.amend(|view| {
            view.root.sweep = None;
            for region in view.root.regions.iter_mut().flatten() {
                region.old_key = None;
                if region.state == RegionState::Filling {
                    region.state = RegionState::Complete;
                }
            }
            Ok(())
        })
    }
}
