//! Keeping flakes before they change.
//!
//! A flake that is not kept has not changed since the newest snapshot. So it can be read outside the
//! lock, provided that it is still not kept when that is taken again.

use std::ops::Range;

use super::area::{Edit, Sealing};
use super::{Loaded, Snapshots};
use crate::engine::block_map;
use crate::format::snapshots::{IndexKey, IndexValue, SnapshotId, Version};
use crate::sealing::Choice;
use crate::units::{Flake, FlakeSet, Nugget};
use crate::{Error, ErrorKind, FLAKE_BYTES, Result};

/// What some flakes of a nugget hold now.
#[derive(Default)]
struct Present {
    unwritten: FlakeSet,
    lost: FlakeSet,
    read: FlakeSet,
    /// The flakes of `read` and `lost`, end to end, and how to seal each again.
    data: Vec<u8>,
    choices: Vec<[Option<Choice>; 2]>,
}

impl Snapshots {
    /// Gives every snapshot its version of `flakes`, or fails. The caller holds their lock.
    pub fn keep(&self, nugget: Nugget, flakes: FlakeSet) -> Result<()> {
        if self.base.kept.covers(nugget, flakes) {
            return Ok(());
        }
        self.refuse_while_reverting()?;
        let Some((_, kept)) = self.with(|mut it| self.look_up_kept(&mut it, nugget))? else {
            return Ok(());
        };
        if (flakes - kept).is_empty() {
            return Ok(());
        }
        let present = self.read_present(nugget, flakes - kept)?;
        self.with(|mut it| {
            let Some((snapshot, kept)) = self.look_up_kept(&mut it, nugget)? else { return Ok(()) };
            let Loaded { area, index, .. } = it;
            let key_of = |first: usize| IndexKey { nugget, snapshot, first: first as u8 };
            for (version, flakes) in
                [(Version::Unwritten, present.unwritten), (Version::Lost, present.lost)]
            {
                if let Some(first) = (flakes - kept).iter().next() {
                    let (path, value) = (
                        index.make_room(area, key_of(first))?,
                        IndexValue::Kept(version, flakes - kept),
                    );
                    index.insert(area, &path, (key_of(first), value), Edit::default())?;
                }
            }
            // The journal must be able to take a whole transaction, with the two copies of its page.
            let most = area.geometry().journal().data_blocks as usize - 2;
            let mut left = present.read - kept;
            while let Some(run) = left.runs().next() {
                let (path, mut edit) = (index.make_room(area, key_of(run.start))?, Edit::default());
                let room = area.take_flakes(&mut edit, run.len().min(most))?;
                let flakes = FlakeSet::of(run.start..run.start + (room.end - room.start) as usize);
                edit.data.extend(flakes.iter().map(|index| {
                    let number = (present.read | present.lost).rank(index);
                    let data = Some(&present.data[number * FLAKE_BYTES..][..FLAKE_BYTES]);
                    Sealing {
                        flake: room.start + (index - run.start),
                        data,
                        choices: present.choices[number],
                    }
                }));
                let value = IndexValue::Kept(Version::At(room.start), flakes);
                index.insert(area, &path, (key_of(run.start), value), edit)?;
                left = left - flakes;
            }
            self.base.kept.note(nugget, kept | present.unwritten | present.lost | present.read);
            Ok(())
        })
    }

    /// The same for a range that is about to be trimmed, which changes only what is written.
    pub fn keep_written(&self, flakes: &Range<Flake>) -> Result<()> {
        if !self.base.kept.is_needed() {
            return Ok(());
        }
        self.refuse_while_reverting()?;
        let mut nuggets = self.base.geometry.nuggets_of(flakes);
        while let Some(nugget) = block_map::next_used(&self.base, None, &nuggets)? {
            let inside = FlakeSet::of(self.base.geometry.clip(nugget, flakes));
            self.keep(nugget, inside & block_map::written(&self.base, nugget)?)?;
            nuggets.start = nugget + 1;
        }
        Ok(())
    }

    fn refuse_while_reverting(&self) -> Result<()> {
        if self.base.view().root.snapshots.is_some_and(|it| it.reverting.is_some()) {
            let problem = "the volume takes no writes until its revert to a snapshot has finished; if \
                           that keeps failing, run `flexcrypt check --repair`";
            return Err(Error::new(ErrorKind::Io, problem));
        }
        Ok(())
    }

    /// The newest snapshot, if there is one, and the flakes of which it has a version.
    fn look_up_kept(
        &self,
        it: &mut Loaded<'_>,
        nugget: Nugget,
    ) -> Result<Option<(SnapshotId, FlakeSet)>> {
        let (Some(&newest), mut kept) = (it.list.ids().last(), FlakeSet::EMPTY) else {
            return Ok(None);
        };
        it.index.visit(it.area, (nugget..nugget + 1, newest), |_, _, flakes| {
            kept |= flakes;
            true
        })?;
        self.base.kept.note(nugget, kept);
        Ok(Some((newest, kept)))
    }

    fn read_present(&self, nugget: Nugget, wanted: FlakeSet) -> Result<Present> {
        let (geometry, view) = (&self.base.geometry, self.base.view());
        let written = block_map::written(&self.base, nugget)?;
        let mut present = Present::default();
        // One item then serves all the writes that fill the nugget.
        if !(wanted - written).is_empty() {
            present.unwritten = geometry.all_flakes() - written;
        }
        present.data.resize((wanted & written).len() * FLAKE_BYTES, 0);
        present.choices.resize((wanted & written).len(), [None; 2]);
        for run in (wanted & written).runs() {
            let number = (wanted & written).rank(run.start);
            let buffer = &mut present.data[number * FLAKE_BYTES..][..run.len() * FLAKE_BYTES];
            present.lost |=
                self.reader.read_any(nugget, run.clone(), buffer, false)?.into_lost(false)?;
            // A flake stays under its crypt, and a pin goes on protecting it from conversion.
            for region in view.regions() {
                let Ok(located) = self.reader.locate(Some(region.id), nugget, run.clone()) else {
                    continue;
                };
                for ((index, placed), choices) in
                    run.clone().zip(located.placed).zip(&mut present.choices[number..])
                {
                    let pinned = view.root.pins.crypt_of(geometry.flake_at(nugget, index));
                    let own = placed
                        .record
                        .seal()
                        .map(|seal| Choice { crypt: seal.crypt, chosen: seal.chosen });
                    choices[region.id.index()] =
                        pinned.map(|crypt| Choice { crypt, chosen: true }).or(own);
                }
            }
        }
        present.read = (wanted & written) - present.lost;
        Ok(present)
    }
}
