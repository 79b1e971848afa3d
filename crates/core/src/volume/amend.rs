//! Changing what the root holds besides the trees: a new root with the same cut, then a commit that
//! names it. The commit puts the change under the trusted counter.

use std::sync::Arc;

use super::{Volume, copies};
use crate::Result;
use crate::format::layout::ROOT_BLOCKS;
use crate::format::root::RegionState;
use crate::view::View;

impl Volume {
    /// Makes a change durable and fresh. If this fails the change may or may not have been made.
    pub(super) fn amend(&self, change: impl FnOnce(&mut View) -> Result<()>) -> Result<()> {
        self.replace_root(change)?;
        self.commit_anyway()?;
        self.advance_counter()
    }

    /// Makes a change durable, and then visible.
    pub(super) fn replace_root(&self, change: impl FnOnce(&mut View) -> Result<()>) -> Result<()> {
        let _steady = self.checkpoint.lock();
        self.replace_root_held(change)
    }

    /// The same, for a caller who holds the checkpoint lock.
    pub(super) fn replace_root_held(
        &self,
        change: impl FnOnce(&mut View) -> Result<()>,
    ) -> Result<()> {
        self.state.lock().check_writable()?;
        let mut view = View::clone(&self.view());
        let on_disk = view.root.sweep.clone();
        // A new sweep builds on the root's cursor and not the live one, which a crash could undo.
        change(&mut view)?;
        let restarted = view.root.sweep != on_disk;
        let [mark, _, committed] = view.root.marks;
        view.root.marks = [mark, mark, committed];
        self.host.fill_random(&mut view.root.marks[0])?;
        self.write_root(&mut view)?;
        let mut state = self.state.lock();
        if restarted {
            state.sweep.clone_from(&view.root.sweep);
        }
        state.view = Arc::new(view);
        state.recount_free_slots();
        // A region may have been replaced or cut short.
        state.room.forget();
        Ok(())
    }

    /// Makes everything written so far durable, and then the root of `view`. The caller holds the
    /// checkpoint lock.
    pub(super) fn write_root(&self, view: &mut View) -> Result<()> {
        view.root.stamp = view.root.stamp.next(&*self.host)?;
        self.sync(view)?;
        if let Some(down) = view.store_down() {
            for region in
                view.root.regions.iter_mut().flatten().filter(|region| region.store == down)
            {
                region.state = RegionState::Stale;
            }
        }
        // Only now: a store can go down at any moment, and the primary must not be the stale one.
        view.root.primary = view.primary().id;
        view.root.note_replaced_tops(&self.view().root);
        let log = self.log.lock();
        log.remember_counter(&mut view.root);
        view.root.marks[2] = log.mark.unwrap_or(view.root.marks[2]);
        drop(log);
        let sealed = copies::seal_root(&*self.host, view)?;

        // A store that is being dropped loses the key first. One that is being added comes last,
        // so that it never knows more than the store that has the data.
        let mut stores: Vec<_> = view.stores().collect();
        stores.sort_by_key(|&(id, _)| (view.root.uses(id), id != view.root.primary_region().store));
        // A root whose write failed may have landed, and a second try would overwrite its pages.
        self.or_stop(stores.into_iter().try_for_each(|(id, store)| {
            self.or_leave(id, store, copies::write_in_turn(store, ROOT_BLOCKS, &sealed))
        }))
    }
}
