//! The simulator: random operations, faults and crashes, all decided by one seed.
//!
//! One line of history runs through real crashes and recoveries. Beside it, power cuts are
//! imagined before each sync and after operations, and each is recovered on a copy of the store.
//! [`Sim::attempt`] does that for any call, so an operation in `ops` only has to make its call and
//! tell the model.

mod guard;
mod judge;
mod life;
mod ops;
mod queue;
mod scenario;
mod settings;
mod snapshots;
mod switching;
pub mod trial;

use std::collections::BTreeMap;

use flexcrypt_core::{CounterPolicy, CounterStatus, ErrorKind, RegionRole, RegionStatus, Volume};

use crate::rig::{Call, Cut, Fault, Image, Log, Mishap, Model, Rig, Rng, Verdict};
use scenario::Scenario;

const OPERATIONS_PER_RUN: u32 = 120;

/// How often each thing happened, so that a test can insist that it did.
pub type Tally = BTreeMap<&'static str, u64>;

/// Deliberate breaches of the engine's assumptions, which the simulator must notice.
#[derive(Clone, Copy, Debug, Default)]
pub enum Sabotage {
    #[default]
    None,
    /// The store only pretends to do some syncs, picked by the name of the call into the engine
    /// and by what that call has done so far.
    IgnoreSync(fn(&str, &Log) -> bool),
    /// The host's generator starts from the same state at every open.
    RepeatRandomness,
    /// A flush moves the counter first, and only then makes its commit durable.
    CounterBeforeCommit,
    /// Every flush is taken to move the counter, even one with an interval.
    ForgetInterval,
}

/// A number from the environment.
pub fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}")))
}

/// Runs one seed. An error names the seed and the operation.
pub fn run(seed: u64, sabotage: Sabotage, trace: bool, tally: &mut Tally) -> Verdict {
    let mut rng = Rng::new(seed);
    let scenario = Scenario::draw(&mut rng);
    if trace {
        println!("{scenario:?}");
    }
    let mut rig = Rig::new(scenario.format.clone(), rng.word());
    rig.access.cache_bytes = scenario.cache_bytes;
    let operations = ops::draw_mix(&mut rng, &scenario);
    let mut sim = Sim {
        rig,
        volume: None,
        model: Model::default(),
        backup: None,
        guard: None,
        claims: 0,
        kept: Vec::new(),
        taken: Vec::new(),
        cuts: Vec::new(),
        cursor: 0,
        settings: settings::Legal::default(),
        has_seen_faults: false,
        scenario,
        sabotage,
        trace,
        tally,
        rng,
    };
    sim.create().map_err(|broken| format!("seed {seed}, create: {broken}"))?;
    for number in 0..OPERATIONS_PER_RUN {
        let (name, operation) = sim.rng.pick(&operations);
        sim.note(format_args!("{number}: {name}"));
        operation(&mut sim)
            .and_then(|()| sim.after_operation())
            .map_err(|broken| format!("seed {seed}, operation {number} ({name}): {broken}"))?;
    }
    sim.finish().map_err(|broken| format!("seed {seed}, at the end: {broken}"))
}

struct Sim<'a> {
    scenario: Scenario,
    rig: Rig,
    /// Absent only within an operation.
    volume: Option<Volume>,
    model: Model,
    /// A copy of the store, with what it may hold.
    backup: Option<(Image, Model)>,
    /// The volume's counter, as of the last open, attach or detach.
    guard: Option<CounterStatus>,
    /// Counts opens and attaches. Each must end the life of every earlier copy.
    claims: u64,
    kept: Vec<guard::Kept>,
    taken: snapshots::Taken,
    /// Imagined power cuts that await judgement.
    cuts: Vec<Cut>,
    /// Where the last write ended.
    cursor: u64,
    settings: settings::Legal,
    /// A store has failed since the last open, so one of a pair may have missed writes.
    has_seen_faults: bool,
    sabotage: Sabotage,
    trace: bool,
    tally: &'a mut Tally,
    rng: Rng,
}

impl Sim<'_> {
    fn volume(&self) -> &Volume {
        self.volume.as_ref().expect("the volume is open")
    }

    fn range(&mut self) -> std::ops::Range<u64> {
        let size_bytes = self.volume().size_bytes();
        self.scenario.range(&mut self.rng, self.cursor, size_bytes)
    }

    fn note(&self, text: std::fmt::Arguments<'_>) {
        if self.trace {
            println!("{text}");
        }
    }

    fn count(&mut self, event: &'static str, times: u64) {
        *self.tally.entry(event).or_default() += times;
    }

    /// Makes a call into the engine with faults armed and power cuts imagined. `None` is a failure
    /// that an injected fault excuses; any other failure is a broken promise.
    fn attempt<T>(
        &mut self,
        name: &'static str,
        call: impl FnOnce(&Self) -> flexcrypt_core::Result<T>,
    ) -> Verdict<Option<T>> {
        let device = self.rig.device.clone();
        let was_read_only = self.is_read_only();
        let cuts_per_sync = self.rng.pick(&[0, 1, 1]);
        let syncs_late = matches!(self.sabotage, Sabotage::CounterBeforeCommit)
            && name == "flush"
            && self.guard.is_some();
        let earlier_mishaps = self.mishaps().len();
        device.take_log();
        device.behave(|behaviour| {
            behaviour.cuts_per_sync = cuts_per_sync;
            behaviour.ignored_syncs = match self.sabotage {
                Sabotage::IgnoreSync(pick) => Some(Box::new(move |log| pick(name, log))),
                _ if syncs_late => Some(Box::new(|_| true)),
                _ => None,
            };
        });
        let outcome = call(self);
        if syncs_late {
            device.behave(|behaviour| behaviour.ignored_syncs = None);
            self.calmly(|| device.store(0).sync()).map_err(|error| error.to_string())?;
        }
        let (log, mishaps) = (device.take_log(), self.mishaps().split_off(earlier_mishaps));
        self.note(format_args!(
            "    {name}: wrote {:?}, {} syncs, faults {:?} {mishaps:?}, error {:?}",
            log.written,
            log.syncs,
            log.failed,
            outcome.as_ref().err().map(ToString::to_string),
        ));
        self.cuts.extend(log.cuts);
        for (call, event) in [
            (Call::Read, "failed reads"),
            (Call::Write, "failed writes"),
            (Call::Sync, "failed syncs"),
        ] {
            self.count(event, log.failed.contains(&call).into());
        }
        for mishap in &mishaps {
            let event = match mishap {
                Mishap::Fails => "failed counter calls",
                Mishap::LosesReply => "lost counter replies",
                Mishap::Lags => "late counter swaps",
            };
            self.count(event, 1);
        }
        let sync_failed = log.failed.contains(&Call::Sync);
        self.has_seen_faults |= !log.failed.is_empty();
        self.rig.follows_advice |= self.has_seen_faults;
        // A store that fails is left behind if there is another.
        let may_go_on = self.scenario.second_store;
        if sync_failed && self.volume.is_some() && !self.is_read_only() && !may_go_on {
            return Err(format!("{name}: the volume still takes writes after a failed sync"));
        }
        let may_stop = was_read_only || sync_failed || log.failed.contains(&Call::Write);
        if self.is_read_only() && !may_stop && name != "close" {
            return Err(format!("{name}: the volume turned read-only for no reason"));
        }
        let error = match outcome {
            Ok(value) => return Ok(Some(value)),
            Err(error) => error,
        };
        if error.kind() == ErrorKind::NoSpace {
            self.count("full stores", 1);
            // Somebody frees space before long, or the rest of the run would only see refusals.
            device.behave(|behaviour| behaviour.full = !self.rng.one_in(3));
        }
        match error.kind() {
            ErrorKind::Io | ErrorKind::NoSpace if !log.failed.is_empty() => Ok(None),
            ErrorKind::Io if was_read_only || !mishaps.is_empty() => Ok(None),
            kind => Err(format!("{name} failed with {kind:?}: {error}")),
        }
    }

    fn is_read_only(&self) -> bool {
        self.volume.as_ref().is_some_and(Volume::is_read_only)
    }

    fn mishaps(&self) -> Vec<Mishap> {
        self.rig.host.counters.with(|state| state.mishaps.clone())
    }

    /// Runs `look` with faults suspended.
    fn calmly<T>(&self, look: impl FnOnce() -> T) -> T {
        let fault = self.rig.device.behave(|behaviour| behaviour.fault.take());
        let odds = self.rig.host.counters.with(|state| std::mem::take(&mut state.mishap_odds));
        let seen = look();
        self.rig.host.counters.with(|state| state.mishap_odds = odds);
        self.rig.device.behave(|behaviour| behaviour.fault = fault);
        seen
    }

    /// Raises the floor of the model. Cuts imagined until now are held to the old one.
    fn flushed(&mut self) -> Verdict {
        self.judge_cuts()?;
        self.model.flush();
        self.imagine_cut();
        Ok(())
    }

    fn imagine_cut(&mut self) {
        self.cuts.push(Cut { image: self.rig.device.cut(), chips: self.rig.host.counters.chips() });
    }

    fn after_operation(&mut self) -> Verdict {
        if self.rng.one_in(8) {
            self.imagine_cut();
        }
        self.judge_cuts()?;
        self.choose_way()?;
        let outage = self.rig.device.behave(|behaviour| {
            behaviour.fault.is_some_and(|fault| fault.after == 0 && fault.call.is_none())
        });
        if (outage || self.is_read_only()) && self.rng.one_in(2) {
            ops::read_everything(self)?;
            let crash = self.rng.pick(&[ops::kill, ops::cut_power]);
            crash(self)?;
            self.judge_cuts()?;
        }
        self.rig.host.check_nonces()
    }

    fn create(&mut self) -> Verdict {
        self.volume = self.attempt("create", |sim| sim.rig.create())?;
        // Nothing is promised of a volume whose creation was cut short.
        self.cuts.clear();
        self.learn_settings()?;
        self.flushed()?;
        if let Some(odds) = self.scenario.mishap_odds {
            guard::attach(self)?;
            self.rig.host.counters.with(|state| state.mishap_odds = odds);
        }
        self.judge_cuts()
    }

    /// Whatever went before, a volume on a healthy store can empty its journal.
    fn finish(&mut self) -> Verdict {
        if self.is_read_only() {
            return Ok(());
        }
        self.rig.device.behave(|behaviour| (behaviour.fault, behaviour.full) = (None, false));
        self.rig.host.counters.with(|state| state.mishap_odds = 0);
        self.attempt("close", |sim| sim.volume().close())?;
        self.flushed()?;
        self.judge_cuts()?;
        if self.scenario.second_store && self.has_seen_faults {
            return Ok(());
        }
        let closed = self.rig.with_image(self.rig.device.cut()).open_read_only();
        match closed.map_err(|error| error.to_string())?.recovery() {
            found if found.replayed_commits == 0 && found.warnings.is_empty() => Ok(()),
            found => Err(format!("a clean close left {found:?}")),
        }
    }

    /// Ends the process, with no word to the engine.
    fn stop(&mut self) {
        self.rig.device.behave(|behaviour| behaviour.fault = None);
        if let Some(Ok(status)) = self.volume.take().map(|volume| volume.status()) {
            self.count("checkpoints", status.io.checkpoints);
            self.count("flakes without a tag", status.tagless_bytes / crate::rig::BLOCK_BYTES);
        }
        self.rig.device.end_process();
    }

    fn replace_store(&mut self, image: Image) {
        let full = self.rig.device.behave(|behaviour| behaviour.full);
        self.rig = self.rig.with_image(image);
        self.rig.device.behave(|behaviour| behaviour.full = full);
    }

    /// Opens the volume, through any number of crashes during recovery. What it then shows is final.
    fn recover(&mut self) -> Verdict {
        while self.volume.is_none() {
            if self.rng.one_in(4) {
                let odds =
                    self.rig.host.counters.with(|state| std::mem::take(&mut state.mishap_odds));
                self.inspect(&self.rig.clone())?;
                self.rig.host.counters.with(|state| state.mishap_odds = odds);
            }
            if matches!(self.sabotage, Sabotage::RepeatRandomness) {
                self.rig.host.reseed(Rng::new(0));
            }
            let fault = self.rng.one_in(3).then(|| match self.rng.one_in(2) {
                true => Fault::outage(self.rng.below(40)),
                false => ops::draw_fault(&mut self.rng),
            });
            self.rig.device.behave(|behaviour| behaviour.fault = fault);
            let earlier_mishaps = self.mishaps().len();
            self.volume = self.attempt("open", |sim| sim.rig.open())?;
            self.count("cuts during recovery", self.cuts.len() as u64);
            self.in_flux(Self::judge_cuts)?;
            // A healthy open refills a stale store, unless that has missed a rekey.
            let is_whole = |volume: &Volume| {
                let is_stale = |region: &RegionStatus| region.role == RegionRole::Stale;
                volume.status().is_ok_and(|status| !status.regions.iter().any(is_stale))
            };
            self.has_seen_faults &= fault.is_some() || !self.volume.as_ref().is_some_and(is_whole);
            if self.volume.is_none() || self.is_read_only() {
                if fault.is_none() && self.mishaps().len() == earlier_mishaps {
                    return Err("a full store does not open".into());
                }
                self.count("failed recoveries", 1);
                self.keep_copy();
                self.stop();
                if self.rng.one_in(2) {
                    self.replace_store(self.rig.device.cut());
                }
            }
        }
        self.model = Model::holding(self.calmly(|| self.admit(self.volume()))?);
        self.learn_settings()?;
        self.rig.access.counter = CounterPolicy::Verify;
        self.claims += 1;
        self.learn_guard()?;
        self.imagine_cut();
        Ok(())
    }
}
