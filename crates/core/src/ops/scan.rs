//! Reading a volume through for a copy: past unwritten space, around damage, and converting nothing.

use std::ops::Range;

use zeroize::Zeroizing;

use crate::engine::{Engine, block_map};
use crate::units::{ByteOffset, Flake, byte_range};
use crate::{FLAKE_BYTES, Result};

/// What a [scan](crate::Volume::scan) finds in a range of bytes.
pub enum Content<'a> {
    /// These bytes, verified: at most a nugget.
    Data(&'a [u8]),
    /// Nothing was written there.
    Unwritten,
    /// No region can read it.
    Damaged,
}

pub(crate) type Visit<'a> = &'a mut dyn FnMut(Range<u64>, Content<'_>) -> Result<()>;

pub(crate) fn scan(
    engine: &Engine,
    bytes: Range<ByteOffset>,
    salvage: bool,
    visit: Visit<'_>,
) -> Result<()> {
    let mut flakes = engine.flakes_of(bytes.start, bytes.end.max(bytes.start) - bytes.start)?;
    let mut visit = |flakes: Range<Flake>, content: Content<'_>| match flakes.is_empty() {
        true => Ok(()),
        false => visit(byte_range(flakes), content),
    };
    let mut buffer = Zeroizing::new(vec![0; engine.geometry.nugget_bytes() as usize]);
    while let Some(nugget) =
        block_map::next_used(engine, None, &engine.geometry.nuggets_of(&flakes))?
    {
        let run = engine.geometry.clip(nugget, &flakes);
        let flake = |index: usize| engine.geometry.flake_at(nugget, index);
        visit(flakes.start..flake(run.start), Content::Unwritten)?;
        let part = &mut buffer[run.start * FLAKE_BYTES..run.end * FLAKE_BYTES];
        let bad = engine.reader.read_any(nugget, run.clone(), part, false)?.into_lost(salvage)?;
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
