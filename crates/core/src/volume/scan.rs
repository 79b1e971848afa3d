//! Reading a volume through for a copy: past unwritten space, around damage, and converting nothing.

use std::ops::Range;

use zeroize::Zeroizing;

use super::Volume;
use crate::Result;
use crate::units::{FLAKE_BYTES, FlakeSet, Nugget, bytes_of};

/// What a [scan](Volume::scan) finds in a range of bytes.
pub enum Content<'a> {
    /// These bytes, verified: at most a nugget.
    Data(&'a [u8]),
    /// Nothing was written there.
    Unwritten,
    /// No region can read it.
    Damaged,
}

impl Volume {
    /// Tells `visit` of all the flakes that `bytes` touches, in order. No lock is held meanwhile.
    ///
    /// # Errors
    /// If the range reaches past the end, the store as a whole fails, or `visit` does.
    pub fn scan(
        &self,
        bytes: Range<u64>,
        visit: &mut dyn FnMut(Range<u64>, Content<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut flakes = self.flakes_of(bytes.start, bytes.end.saturating_sub(bytes.start))?;
        let mut visit = |flakes: Range<u64>, content: Content<'_>| match flakes.is_empty() {
            true => Ok(()),
            false => visit(bytes_of(flakes.start)..bytes_of(flakes.end), content),
        };
        let mut buffer = Zeroizing::new(vec![0; self.geometry.nugget_bytes() as usize]);
        while let Some(nugget) = self.next_used(None, &self.geometry.nuggets_of(&flakes))? {
            let run = self.geometry.clip(nugget, &flakes);
            let flake = |index: usize| self.geometry.flakes_of(nugget).start + index as u64;
            visit(flakes.start..flake(run.start), Content::Unwritten)?;
            let bad = self.read_around_damage(nugget, run.clone(), &mut buffer)?;
            let mut next = run.start;
            for gap in bad.runs().chain(std::iter::once(run.end..run.end)) {
                let good = &buffer[next * FLAKE_BYTES..gap.start * FLAKE_BYTES];
                visit(flake(next)..flake(gap.start), Content::Data(good))?;
                visit(flake(gap.start)..flake(gap.end), Content::Damaged)?;
                next = gap.end;
            }
            flakes.start = flake(run.end);
        }
        visit(flakes, Content::Unwritten)
    }

    /// Reads flakes to their places in `whole`, which is a nugget long, and gives the bad ones.
    fn read_around_damage(
        &self,
        nugget: Nugget,
        run: Range<usize>,
        whole: &mut [u8],
    ) -> Result<FlakeSet> {
        let part = &mut whole[run.start * FLAKE_BYTES..run.end * FLAKE_BYTES];
        match self.read_any(nugget, run.clone(), part, false) {
            Err(error) if error.is_damage() => {}
            outcome => return outcome,
        }
        if run.len() == 1 || self.view().regions().count() == 1 {
            return Ok(FlakeSet::of(run));
        }
        // A branch is dead in one region, and the other may still have some of the flakes.
        run.into_iter().try_fold(FlakeSet::EMPTY, |bad, index| {
            Ok(bad | self.read_around_damage(nugget, index..index + 1, whole)?)
        })
    }
}
