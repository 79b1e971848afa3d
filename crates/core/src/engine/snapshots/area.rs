//! The flakes of the snapshot area: reading pages, finding room, and changing it in one transaction.
//!
//! A flake is free exactly if it is unwritten, so the volume's own tree is the map of free space, and
//! a trim gives the space back to the host.

use std::ops::Range;
use std::sync::Arc;

use super::Snapshots;
use crate::engine::{Base, Gaps, Reader, RootWriter, Transactions, block_map};
use crate::format::snapshots::PagePlace;
use crate::format::{FAN_OUT, Geometry, PageId, SNAPSHOT_AREA};
use crate::journal::Piece;
use crate::sealing::Choice;
use crate::units::{Flake, FlakeSet, Nugget};
use crate::{Error, ErrorKind, FLAKE_BYTES, Result};

/// One flake to write.
pub(crate) struct Sealing<'a> {
    pub flake: Flake,
    /// `None` records it as lost. If it is short, zeros follow.
    pub data: Option<&'a [u8]>,
    /// For each region, unless that is to use its usual crypt.
    pub choices: [Option<Choice>; 2],
}

/// Writes `flakes`, then `trims`, as one atomic change, with nothing kept for snapshots.
pub(crate) fn seal_and_apply(
    (base, transactions): (&Base, &Transactions),
    mut flakes: Vec<Sealing<'_>>,
    trims: &[Range<Flake>],
) -> Result<()> {
    trims.iter().try_for_each(|flakes| transactions.check_branches_over(flakes))?;
    flakes.sort_by_key(|it| it.flake);
    let (view, keycounts) = base.current.take_keycounts(flakes.len());
    let mut sealed = vec![0; view.root.regions().count() * flakes.len() * FLAKE_BYTES];
    let (mut rest, mut pieces) = (&mut sealed[..], Vec::new());
    let place_of = |it: &Sealing<'_>| base.geometry.place_of(it.flake);
    for region in view.regions() {
        let (sealer, mut keycounts) = (region.sealer(), keycounts.for_region());
        for own in flakes.chunk_by(|left, right| place_of(left).0 == place_of(right).0) {
            let data = rest.split_off_mut(..own.len() * FLAKE_BYTES).expect("it holds every flake");
            for (room, plain) in data.chunks_mut(FLAKE_BYTES).zip(own.iter().map(|it| it.data)) {
                plain.inspect(|plain| room[..plain.len()].copy_from_slice(plain));
            }
            let choices = own.iter().map(|it| {
                let choice = it.choices[region.id.index()];
                let crypt = sealer.crypt_for(it.flake, choice.map(|choice| choice.crypt));
                it.data.map(|_| Choice {
                    crypt,
                    chosen: choice == Some(Choice { crypt, chosen: true }),
                })
            });
            let (nugget, flakes) =
                (place_of(&own[0]).0, own.iter().map(|it| place_of(it).1).collect());
            let records = sealer.seal_each(nugget, choices, &mut keycounts, data)?;
            pieces.push(Piece { region: region.id, nugget, flakes, records, data });
        }
    }
    transactions.apply(pieces, trims)
}

/// One transaction on the area, in the making.
#[derive(Default)]
pub(super) struct Edit<'a> {
    pub data: Vec<Sealing<'a>>,
    pub trims: Vec<Range<Flake>>,
    pages: Vec<(PagePlace, Vec<u8>)>,
    /// Flakes that are unwritten so far, and no longer free.
    taken: Vec<Range<Flake>>,
}

impl Edit<'_> {
    pub fn write_page(&mut self, place: PagePlace, bytes: Vec<u8>) {
        self.pages.push((place, bytes));
    }

    pub fn free_page(&mut self, place: PagePlace) {
        self.trims.extend(place.0.map(|flake| flake..flake + 1));
    }
}

/// What room is wanted for. Each has a search of its own, which passes what does not suit it once.
#[derive(Clone, Copy)]
enum Use {
    /// The two copies of a page go to an even and an odd nugget.
    FirstCopy,
    SecondCopy,
    FewFlakes,
    /// Scraps would each need an item in the index.
    ManyFlakes,
}

pub(super) struct Area {
    base: Arc<Base>,
    reader: Arc<Reader>,
    transactions: Arc<Transactions>,
    roots: Arc<RootWriter>,
    /// For each use, the first nugget that may have room.
    cursors: [Nugget; 4],
}

impl Area {
    pub fn new(
        base: Arc<Base>,
        reader: Arc<Reader>,
        transactions: Arc<Transactions>,
        roots: Arc<RootWriter>,
    ) -> Self {
        Self { base, reader, transactions, roots, cursors: [SNAPSHOT_AREA.start; 4] }
    }

    pub fn geometry(&self) -> &Geometry {
        &self.base.geometry
    }

    /// Either copy of a page. It is damage only if both were read, and neither is authentic.
    pub fn read_page<T>(
        &self,
        place: PagePlace,
        decode: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Result<T> {
        let (mut page, mut gaps) = ([0; FLAKE_BYTES], Gaps::default());
        for (nugget, index) in place.0.map(|flake| self.geometry().place_of(flake)) {
            let found = self.reader.read_any(nugget, index..index + 1, &mut page, false)?;
            if found.all().is_empty() {
                return decode(&page).ok_or_else(damaged_page);
            }
            gaps.merge(found);
        }
        Err(gaps.into_lost(false).err().unwrap_or_else(damaged_page))
    }

    pub fn apply(&mut self, edit: Edit<'_>) -> Result<()> {
        let pages = edit.pages.iter().flat_map(|(place, bytes)| {
            place.0.map(|flake| Sealing { flake, data: Some(bytes), choices: [None; 2] })
        });
        seal_and_apply(
            (&self.base, &self.transactions),
            pages.chain(edit.data).collect(),
            &edit.trims,
        )?;
        if let Some(lowest) = edit.trims.iter().map(|it| self.geometry().place_of(it.start).0).min()
        {
            self.cursors = self.cursors.map(|cursor| cursor.min(lowest));
        }
        Ok(())
    }

    pub fn rewind(&mut self) {
        self.cursors = [SNAPSHOT_AREA.start; 4];
    }

    pub fn take_page(&mut self, edit: &mut Edit<'_>) -> Result<PagePlace> {
        let first = self.take(edit, Use::FirstCopy, 1)?.start;
        Ok(PagePlace([first, self.take(edit, Use::SecondCopy, 1)?.start]))
    }

    /// From one to `wanted` flakes of one nugget.
    pub fn take_flakes(&mut self, edit: &mut Edit<'_>, wanted: usize) -> Result<Range<Flake>> {
        if wanted > self.geometry().nugget_flakes() / 8 {
            match self.take(edit, Use::ManyFlakes, wanted) {
                Err(error) if error.kind() == ErrorKind::NoSpace => {}
                outcome => return outcome,
            }
        }
        self.take(edit, Use::FewFlakes, wanted)
    }

    fn take(&mut self, edit: &mut Edit<'_>, purpose: Use, wanted: usize) -> Result<Range<Flake>> {
        let geometry = self.base.geometry;
        loop {
            let nugget = self.cursors[purpose as usize];
            if !self.base.view().root.snapshot_nuggets().contains(&nugget) {
                self.grow()?;
                continue;
            }
            let least = match (purpose, nugget.0 % 2) {
                (Use::FirstCopy, 1) | (Use::SecondCopy, 0) => usize::MAX,
                (Use::ManyFlakes, _) => geometry.nugget_flakes() / 8,
                _ => 1,
            };
            let written = match block_map::written(&self.base, nugget) {
                // A repair will decide what lies there. Under a higher branch that is bad, the
                // search would grow the area by terabytes.
                Err(error) if error.is_local() && self.has_branch_over_group(nugget) => {
                    geometry.all_flakes()
                }
                written => written?,
            };
            let fixed = if nugget < SNAPSHOT_AREA.start + 2 { PagePlace::FIXED_FLAKES } else { 0 };
            let free = geometry.all_flakes() - written - FlakeSet::of(0..fixed);
            let free = edit
                .taken
                .iter()
                .fold(free, |free, it| free - FlakeSet::of(geometry.clip(nugget, it)));
            if let Some(run) = free.runs().find(|run| run.len() >= least) {
                let flakes = geometry.flakes_at(nugget, run.start..run.end.min(run.start + wanted));
                edit.taken.push(flakes.clone());
                return Ok(flakes);
            }
            self.cursors[purpose as usize] = nugget + 1;
        }
    }

    fn has_branch_over_group(&self, nugget: Nugget) -> bool {
        self.base.view().primary().entry_of(PageId::above(nugget, 1)).is_ok()
    }

    pub fn prepare(&mut self) -> Result<()> {
        if self.base.view().root.snapshots.is_none() { self.grow() } else { Ok(()) }
    }

    /// Makes the area a quarter larger, or as much as the stores allow.
    fn grow(&mut self) -> Result<()> {
        let nuggets = self.base.view().root.snapshots.map_or(0, |it| it.nuggets);
        let mut more =
            (nuggets / 4).max(FAN_OUT).min(SNAPSHOT_AREA.end - SNAPSHOT_AREA.start - nuggets);
        while more > 0 && nuggets + more >= Snapshots::LEAST_NUGGETS {
            match self.grow_to(nuggets + more) {
                Err(error) if error.kind() == ErrorKind::NoSpace => more /= 2,
                outcome => return outcome,
            }
        }
        let problem = "the store has no room left for snapshots; delete some, enlarge the store, or \
                       shrink the volume with `flexcrypt resize`";
        Err(Error::new(ErrorKind::NoSpace, problem))
    }

    fn grow_to(&self, nuggets: u32) -> Result<()> {
        self.roots.replace(|view| {
            // What is kept from now on may be under the crypt that the sweep is doing away with.
            if view.root.snapshots.is_none()
                && view.root.sweep.as_ref().is_some_and(|it| it.converge)
            {
                view.root.start_sweep(SNAPSHOT_AREA, true);
            }
            view.root.extend_snapshot_area(&self.base.geometry, nuggets)?;
            view.regions().try_for_each(|region| {
                region.store.grow_to(region.root.end_block())?;
                if view.root.preallocated { region.reserve_fixed() } else { Ok(()) }
            })
        })
    }
}

pub(super) fn damaged_page() -> Error {
    Error::damaged("the metadata of the snapshots is damaged; run `flexcrypt check --repair`")
}
