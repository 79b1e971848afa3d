//! Bringing one group of flakes up to date.

use std::ops::Range;

use flexcrypt_core::{FLAKE_BYTES, Mark, PackItem, Result};
use rangemap::RangeSet;

use super::Update;
use crate::index::{FlakeRef, GROUP_BYTES, GROUP_FLAKES, Leaf, PackRange};

impl Update<'_, '_> {
    /// Sends what differs from `old` in the group at this offset, and gives the page of its leaf.
    pub(super) fn update_group(
        &mut self,
        start_bytes: u64,
        old: &Leaf,
        due: &RangeSet<u64>,
        progress: &mut dyn FnMut(u64) -> Result<()>,
    ) -> Result<Option<PackRange>> {
        let (nugget_bytes, mut flakes) = (self.source.nugget_bytes(), old.flakes.clone());
        let nugget_flakes = nugget_bytes as usize / FLAKE_BYTES;
        let starts = (start_bytes..start_bytes + GROUP_BYTES).step_by(nugget_bytes as usize);
        let (mut marks, mut wanted) =
            (Vec::from_iter(flakes.iter().map(|it| it.mark)), [false; GROUP_FLAKES]);
        for (start, marks) in starts.clone().zip(marks.chunks_mut(nugget_flakes)) {
            if due.overlaps(&(start..start + nugget_bytes)) {
                self.source.marks((start / nugget_bytes) as u32, marks)?;
                self.admit(marks)?;
            }
        }
        for ((flake, &mark), wanted) in flakes.iter_mut().zip(&marks).zip(&mut wanted) {
            if flake.mark != mark
                || flake.is_written() && self.bad_packs.contains(&flake.stored.pack)
            {
                *flake = FlakeRef::default();
            }
            // A mirror may have what the serving region has lost.
            *wanted = mark != Mark::Unwritten && !flake.is_written();
        }
        if self.is_first_pass() {
            let changed =
                wanted.iter().zip(&marks).filter(|&(&wanted, &mark)| wanted && mark != Mark::Lost);
            self.tidying.earn((changed.count() * FLAKE_BYTES) as u64);
            self.tidying.choose(&flakes, self.packer.table(), &mut wanted);
        }

        for (start, first) in starts.zip((0..).step_by(nugget_flakes)) {
            let own = first..first + nugget_flakes;
            if wanted[own.clone()].contains(&true) {
                progress(start)?;
                let nugget = (start / nugget_bytes) as u32;
                self.send(nugget, &wanted[own.clone()], &mut marks[own.clone()], &mut flakes[own])?;
            }
        }
        progress(start_bytes + GROUP_BYTES)?;
        self.put_leaf(old, &flakes)
    }

    /// Reads and sends the `wanted` flakes of a nugget.
    fn send(
        &mut self,
        nugget: u32,
        wanted: &[bool],
        marks: &mut [Mark],
        flakes: &mut [FlakeRef],
    ) -> Result<()> {
        self.source.read_marked(nugget, wanted, marks, &mut self.nugget)?;
        self.admit(marks)?;
        let crypt_of = |at: usize| match marks[at] {
            Mark::Written { crypt, .. } if wanted[at] => Some(crypt),
            _ => None,
        };
        for run in Vec::from_iter(0..wanted.len())
            .chunk_by(|&left, &right| crypt_of(left) == crypt_of(right))
        {
            let Range { start, end } = run[0]..run[0] + run.len();
            let Some(crypt) = crypt_of(start) else {
                // What was only being moved stays where it is, if the volume can no longer read it.
                let stays =
                    |at: usize| !wanted[at] || marks[at] == Mark::Lost && flakes[at].is_written();
                for at in Vec::from_iter((start..end).filter(|&at| !stays(at))) {
                    flakes[at] = FlakeRef { mark: marks[at], ..FlakeRef::default() };
                }
                continue;
            };
            let plain = &self.nugget[start * FLAKE_BYTES..end * FLAKE_BYTES];
            let mut stored = self.packer.add(&self.sealer, PackItem::Flakes(crypt), plain)?;
            for at in start..end {
                flakes[at] = FlakeRef { mark: marks[at], stored };
                stored.offset_bytes = stored.end_bytes();
            }
        }
        Ok(())
    }

    fn admit(&mut self, marks: &[Mark]) -> Result<()> {
        for mark in marks {
            if let &Mark::Written { crypt, .. } = mark
                && !std::mem::replace(&mut self.admitted[usize::from(crypt)], true)
            {
                // The crypt may be new to the volume.
                self.sealer = self.source.pack_sealer();
                self.sealer.crypt_names().get(usize::from(crypt)).map_or(Ok(()), self.admit)?;
            }
        }
        Ok(())
    }

    fn put_leaf(&mut self, old: &Leaf, flakes: &[FlakeRef]) -> Result<Option<PackRange>> {
        let is_first_pass = self.is_first_pass();
        let lost =
            |flakes: &[FlakeRef]| flakes.iter().filter(|it| it.mark == Mark::Lost).count() as u64;
        self.lost_flakes += lost(flakes);
        self.lost_flakes -= if is_first_pass { 0 } else { lost(&old.flakes) };
        for (flake, before) in flakes.iter().zip(&old.flakes) {
            if flake.is_written() && (is_first_pass || flake != before) {
                self.packer.need(flake.stored.pack, flake.stored.length_bytes.into());
            }
        }
        if flakes.iter().all(|flake| flake.mark == Mark::Unwritten) {
            return Ok(None);
        }

        let whole = std::cell::LazyCell::new(|| Leaf::encode(flakes, None));
        let is_unsound = old.chain.is_empty()
            || old.chain.iter().any(|page| self.bad_packs.contains(&page.pack));
        let mut chain = old.chain.clone();
        let change = (flakes != old.flakes).then(|| Leaf::encode(flakes, Some(old)));
        // A parent keeps its pack alive, which is not worth a small saving.
        let saves_little = change.as_ref().is_some_and(|it| whole.len() <= 2 * it.len() + 256);
        if is_unsound
            || saves_little
            || self.tidying.flattens(old, self.packer.table(), || whole.len())
        {
            chain = vec![self.packer.add(&self.sealer, PackItem::Page, &whole)?];
        } else if let Some(change) = change {
            chain.insert(0, self.packer.add(&self.sealer, PackItem::Page, &change)?);
        }
        chain.iter().for_each(|page| self.packer.need(page.pack, page.length_bytes.into()));
        Ok(chain.first().copied())
    }
}
