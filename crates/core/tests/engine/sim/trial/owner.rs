//! The owner, who stops and opens the volume, never forces anything, and expects to find the data.

use std::collections::BTreeSet;
use std::slice;

use flexcrypt_core::{Result, Volume};

use super::case::{Case, MAX_FLAKES};
use super::{Outcome, Rule, space, work};
use crate::rig::{BLOCK_BYTES, Contents, Model, observe};

pub fn contents(volume: &Volume, rule: Rule) -> Outcome<Contents> {
    rule.needs("with no fault left", observe(volume, slice::from_ref(&(0..volume.size_bytes()))))
}

impl Case {
    /// Ends the process, or cuts the power.
    pub fn stop(&mut self) {
        self.volume = None;
        self.rig.device.end_process();
        if self.rng.one_in(2) {
            self.note(format_args!("the power is cut"));
            self.replace_image(self.rig.device.cut());
        }
    }

    pub fn restart(&mut self) -> Outcome {
        let size_bytes = self.volume().size_bytes();
        self.stop();
        self.reopen(size_bytes)
    }

    /// Opens the volume amid the errors, and once more after them if need be.
    pub fn reopen(&mut self, size_bytes: u64) -> Outcome {
        loop {
            let (opened, met_errors) = self.watch("open", |case| case.open(false));
            let problem = match opened {
                Ok(volume) if !volume.is_read_only() => return self.admit(volume, size_bytes),
                Ok(_) => "it takes no writes".to_owned(),
                Err(error) => error.to_string(),
            };
            if !met_errors && self.end_errors().is_empty() {
                let rule = if self.host_is_tight() { Rule::OpensWhenFull } else { Rule::ReadsBack };
                return rule.needs("open", Err(problem));
            }
            self.end_errors();
            self.stop();
        }
    }

    /// Tries the usual store and then the other. After an old copy was put in the place of one, the
    /// last resort is the good one alone, unless errors may be to blame.
    pub fn open(&self, read_only: bool) -> Result<Volume> {
        let usual = self.rig.device.way().store;
        let mut ways = vec![(usual, false), (1 - usual, false)];
        if let Some(replaced) = &self.shelf.replaced {
            ways.retain(|way| way.0 != replaced.store || replaced.knows_its_partner);
            if self.rig.device.behave(|behaviour| behaviour.spells.is_empty()) {
                ways.push((1 - replaced.store, true));
            }
        }
        let (mut rig, mut first_error) = (self.rig.clone(), None);
        for (store, alone) in ways {
            rig.device.change_way(|way| way.store = store);
            rig.access.alone = alone;
            match if read_only { rig.open_read_only() } else { rig.open() } {
                Ok(volume) => return Ok(volume),
                Err(error) => _ = first_error.get_or_insert(error),
            }
            // Each try is a process of its own.
            rig.device.end_process();
        }
        rig.device.change_way(|way| way.store = usual);
        Err(first_error.expect("there is always a way"))
    }

    /// Goes on with a volume that was just opened, if it holds what a crash may leave.
    pub fn admit(&mut self, volume: Volume, size_bytes: u64) -> Outcome {
        let found_bytes = volume.size_bytes();
        if ![Some(size_bytes), self.other_size_bytes.take()].contains(&Some(found_bytes)) {
            return Rule::ReadsBack.broken(format_args!("{size_bytes} bytes became {found_bytes}"));
        }
        for warning in &volume.recovery().warnings {
            self.note(format_args!("warning: {warning}"));
        }
        let found = self.calmly(|| contents(&volume, Rule::ReadsBack))?;
        let cut_off: BTreeSet<u64> = (found_bytes / BLOCK_BYTES..MAX_FLAKES).collect();
        Rule::ReadsBack.needs("after an open", self.model.allows_around(&found, &cut_off))?;
        let secret = work::own_secret(&volume);
        self.rig.device.change_way(|way| way.secrets = [secret; 2]);
        (self.model, self.volume) = (Model::holding(found), Some(volume));
        Ok(())
    }

    /// Ends the errors, and leaves a volume that takes writes.
    pub fn settle(&mut self) -> Outcome {
        self.end_errors();
        if self.volume().is_read_only() { self.restart() } else { Ok(()) }
    }

    /// `volume` must hold all that was written, flushed or not.
    pub fn expect_everything(&self, volume: &Volume, rule: Rule) -> Outcome {
        let found = self.calmly(|| contents(volume, rule))?;
        rule.needs("read", Model::holding(self.model.current().clone()).allows(&found))
    }

    /// With the troubles over, the data is there, and stays through the work that was held up.
    pub fn finish(&mut self) -> Outcome {
        self.end_errors();
        space::empty_host(self)?;
        self.expect_everything(self.volume(), Rule::ReadsBack)?;
        if self.volume().is_read_only() || self.rng.one_in(2) {
            self.restart()?;
        }
        work::finish_sweep(self)?;
        work::drop_region(self)?;
        work::close(self)?;
        Rule::FreshNonces.needs("at the end", self.rig.host.check_nonces())
    }
}
