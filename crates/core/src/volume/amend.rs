//! Changing what the root holds besides the trees: a new root with the same cut, then a commit that
//! names it. The commit puts the change under the trusted counter.

use std::sync::Arc;

use super::{Volume, copies};
use crate::Result;
use crate::format::layout::ROOT_BLOCKS;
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
        self.state.lock().check_writable()?;
        let mut view = View::clone(&self.view());
        change(&mut view)?;
        self.write_root(&mut view)?;
        let mut state = self.state.lock();
        state.view = Arc::new(view);
        state.recount_free_slots();
        Ok(())
    }

    /// Makes everything written so far durable, and then the root of `view`. The caller holds the
    /// checkpoint lock.
    pub(super) fn write_root(&self, view: &mut View) -> Result<()> {
        view.root.stamp = view.root.stamp.next(&*self.host)?;
        self.sync(view)?;
        self.log.lock().remember_counter(&mut view.root);
        let sealed = copies::seal_root(&*self.host, view)?;
        // A root whose write failed may have landed, and a second try would overwrite its pages.
        self.or_stop(copies::write_in_turn(&view.store, ROOT_BLOCKS, &sealed))
    }
}
