//! What the generations say of a nugget, which hides what the tree says.

use std::ops::Range;

use super::{Generation, Journal, Placed};
use crate::units::{FlakeSet, Nugget, RegionId};

impl Journal {
    /// The generations, newest first.
    pub fn generations(&self) -> impl DoubleEndedIterator<Item = &Generation> {
        [&self.active].into_iter().chain(self.frozen.as_deref())
    }

    /// Fills in `placed` for the flakes of `run` that were written lately, and gives those that only
    /// the tree knows of.
    pub fn look_up(
        &self,
        (region, nugget): (RegionId, Nugget),
        run: Range<usize>,
        placed: &mut [Placed],
    ) -> FlakeSet {
        let mut unknown = FlakeSet::of(run.clone());
        for generation in self.generations() {
            if let Some(delta) = generation.delta(region, nugget) {
                for index in (unknown & delta.present()).iter() {
                    placed[index - run.start] = delta.get(index).clone();
                }
                unknown = unknown - delta.present();
            }
            unknown = unknown - generation.trimmed(&self.geometry, nugget);
        }
        unknown
    }

    /// The first of `nuggets` that was changed lately.
    pub fn next_changed(&self, region: RegionId, nuggets: Range<Nugget>) -> Option<Nugget> {
        let first =
            |it: &Generation| Some(*it.region(region).deltas.range(nuggets.clone()).next()?.0);
        self.generations().filter_map(first).min()
    }

    /// Which flakes of a nugget are written, given those that the tree calls so.
    pub fn written(&self, region: RegionId, nugget: Nugget, in_tree: FlakeSet) -> FlakeSet {
        self.generations().rev().fold(in_tree, |before, generation| {
            generation.written(&self.geometry, region, nugget, before)
        })
    }
}
