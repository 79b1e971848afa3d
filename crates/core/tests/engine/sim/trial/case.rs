//! A trial in progress, and how its calls into the engine are made and judged.

use std::fmt;

use flexcrypt_core::{ErrorKind, RegionRole, RegionStatus, Result, Volume};

use super::copies::Shelf;
use super::{Outcome, Rule};
use crate::rig::{
    BLOCK_BYTES, Data, EXTRA_CRYPT, Image, Model, Rig, Rng, SCHEMES, Spell, tiny_format,
};

/// No volume grows past this many flakes.
pub const MAX_FLAKES: u64 = 64;

pub struct Case {
    pub rig: Rig,
    /// Absent only within a step.
    pub volume: Option<Volume>,
    pub model: Model,
    pub data: Data,
    /// The size that a resize which failed may have left.
    pub other_size_bytes: Option<u64>,
    /// Nothing but crashes and a full host has happened so far.
    pub is_pristine: bool,
    /// Whatever the engine has reserved is allocated.
    pub reservations_hold: bool,
    pub shelf: Shelf,
    pub rng: Rng,
    pub story: Vec<String>,
    /// What happened that a test should insist on seeing.
    pub events: Vec<&'static str>,
}

impl Case {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::new(seed);
        let (mut format, mut data) = (tiny_format(rng.within(24..56) * BLOCK_BYTES), Data::Random);
        if rng.one_in(8) {
            let (integrity, crypt) = rng.pick(&SCHEMES);
            (format.integrity, format.crypt, data) = (integrity, crypt.into(), Data::Mixed);
            format.extra_room_bytes = if crypt == EXTRA_CRYPT { 32 } else { 0 };
        }
        let mut rig = Rig::new(format, rng.word());
        rig.access.cache_bytes = rng.pick(&[0, 256 << 10]);
        // As on a host that cannot promise pages and slots, but has the journal allocated.
        let least_blocks = rng.pick(&[0, 0, 16]);
        rig.device
            .behave(|it| (it.late_discards, it.least_reservation_blocks) = (true, least_blocks));
        Self {
            rig,
            volume: None,
            model: Model::default(),
            data,
            other_size_bytes: None,
            is_pristine: true,
            reservations_hold: least_blocks == 0,
            shelf: Shelf::default(),
            rng,
            story: Vec::new(),
            events: Vec::new(),
        }
    }

    pub fn volume(&self) -> &Volume {
        self.volume.as_ref().expect("the volume is open")
    }

    pub fn note(&mut self, text: fmt::Arguments<'_>) {
        self.story.push(format!("    {text}"));
    }

    /// Makes a call amid the troubles. `None` is a failure that they excuse.
    pub fn attempt<T>(
        &mut self,
        name: &'static str,
        call: impl FnOnce(&Volume) -> Result<T>,
    ) -> Outcome<Option<T>> {
        let was_stopped = self.volume().is_read_only();
        let (result, met_errors) = self.watch(name, |case| call(case.volume()));
        if self.shelf.replaced.is_some() {
            // The owner watches for the refill to end.
            self.regions()?;
        }
        match result {
            Ok(value) => Ok(Some(value)),
            Err(_) if met_errors || was_stopped => Ok(None),
            Err(error) if error.kind() == ErrorKind::NoSpace && self.host_is_tight() => Ok(None),
            Err(error) => Rule::FailsForCause.needs(name, Err(error)),
        }
    }

    /// Puts a call into the story, and says whether it met errors other than a lack of room.
    pub fn watch<T>(
        &mut self,
        name: &'static str,
        call: impl FnOnce(&Self) -> Result<T>,
    ) -> (Result<T>, bool) {
        self.rig.device.take_log();
        let result = call(self);
        let log = self.rig.device.take_log();
        let errors = log.failed.len() - log.out_of_room;
        match &result {
            Ok(_) if log.failed.is_empty() => self.note(format_args!("{name}: done")),
            Ok(_) => {
                self.note(format_args!("{name}: done, though {} calls failed", log.failed.len()))
            }
            Err(error) => self.note(format_args!("{name}, with {errors} errors: {error}")),
        }
        if !log.failed.is_empty() {
            self.events.push(name);
        }
        self.is_pristine &= errors == 0;
        (result, errors > 0)
    }

    /// Runs `look` with errors suspended.
    pub fn calmly<T>(&self, look: impl FnOnce() -> T) -> T {
        let spells = self.end_errors();
        let seen = look();
        self.rig.device.behave(|behaviour| behaviour.spells = spells);
        seen
    }

    pub fn end_errors(&self) -> Vec<Spell> {
        self.rig.device.behave(|behaviour| std::mem::take(&mut behaviour.spells))
    }

    pub fn host_is_tight(&self) -> bool {
        self.rig.device.behave(|behaviour| behaviour.full || behaviour.capacity_blocks.is_some())
    }

    /// Goes on with other bytes in the stores, and the same troubles.
    pub fn replace_image(&mut self, image: Image) {
        let behaviour = self.rig.device.behave(std::mem::take);
        self.rig = self.rig.with_image(image);
        self.rig.device.behave(|fresh| *fresh = behaviour);
    }

    pub fn regions(&mut self) -> Outcome<Vec<RegionStatus>> {
        let status = Rule::ReadsBack.needs("status", self.calmly(|| self.volume().status()))?;
        self.shelf.learn(&status.regions);
        Ok(status.regions)
    }
}

pub fn is_complete(region: &RegionStatus) -> bool {
    matches!(region.role, RegionRole::Serving | RegionRole::Mirror)
}
