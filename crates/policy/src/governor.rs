//! The thread that applies a policy to an open volume.
//!
//! It acts only when its decision changes, so what the owner does by hand stands until then. A
//! switch that fails is logged once, and tried again at every poll.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use flexcrypt::{Error, Result, Status, StoreLatency, Volume};

use crate::decide::{Decider, PolicyInputs};
use crate::policy::{CipherChoice, blame};
use crate::power::{KERNEL_ROOT, Power};
use crate::{ParseError, Policy, speed_check};

/// Applies a policy until it is dropped, or the volume stops taking writes.
pub struct Governor {
    running: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Governor {
    /// Returns with the volume under the cipher that the policy wants now. If any of the policy's
    /// ciphers does not fit the volume, it fails and changes nothing.
    pub fn start(mut policy: Policy, volume: Arc<Volume>) -> Result<Self> {
        if let Some(choice) = policy.choices().find(|choice| !volume.can_use(choice.cipher)) {
            let problem = format!(
                "{} stores extra bytes, and the volume was created without --expansion; pick \
                 another cipher",
                choice.cipher
            );
            return Err(blame(&policy.path, &ParseError { line: choice.line, problem }));
        }
        for warning in
            speed_check::replace_slower_ciphers(&mut policy, speed_check::measure_seconds)?
        {
            tracing::warn!("the policy {:?}, {warning}", policy.path);
        }
        let status = volume.status()?;
        warn_of_weak_data(&policy, &status);

        let mut totals = volume.store_latency();
        let first = take_reading(&policy, &volume, &mut totals);
        let decider = Decider::new(policy, &first);
        let choice = decider.choice();
        // Switching again would start a sweep at every start. An unfinished one resumes by itself.
        let applied = (status.cipher == choice.cipher && status.on_read == choice.on_read)
            .then(|| choice.clone());
        let mut driver = PolicyRunner { volume, decider, totals, applied, paused: false };
        driver.apply(&first)?;

        let (stop, stopped) = mpsc::channel();
        let run = move || {
            let (poll, mut failing) = (driver.decider.policy.poll, false);
            while stopped.recv_timeout(poll) == Err(RecvTimeoutError::Timeout)
                && !driver.volume.is_read_only()
            {
                let outcome = driver.poll();
                if let (Err(error), false) = (&outcome, failing) {
                    tracing::warn!("the policy cannot switch ciphers, and will retry: {error}");
                }
                failing = outcome.is_err();
            }
        };
        let thread = (thread::Builder::new().name("flexcrypt-policy".into()).spawn(run))
            .map_err(|error| Error::io("start the policy's thread", error))?;
        Ok(Self { running: Some((stop, thread)) })
    }
}

impl Drop for Governor {
    fn drop(&mut self) {
        let Some((stop, thread)) = self.running.take() else { return };
        drop(stop);
        if thread.join().is_err() {
            tracing::error!("the policy's thread had panicked");
        }
    }
}

struct PolicyRunner {
    volume: Arc<Volume>,
    decider: Decider,
    /// As of the last reading.
    totals: StoreLatency,
    applied: Option<CipherChoice>,
    paused: bool,
}

impl PolicyRunner {
    fn poll(&mut self) -> Result<()> {
        let reading = take_reading(&self.decider.policy, &self.volume, &mut self.totals);
        self.decider.observe(&reading);
        self.apply(&reading)
    }

    fn apply(&mut self, reading: &PolicyInputs) -> Result<()> {
        // First, because the switch may start a sweep.
        let paused = self.decider.pauses_sweeps(reading);
        if paused != self.paused {
            self.paused = paused;
            self.volume.pause_sweeps(paused);
            tracing::info!(
                "the policy {} background work",
                if paused { "paused" } else { "resumed" }
            );
        }
        let choice = self.decider.choice();
        if self.applied.as_ref() != Some(choice) {
            // A switch that fails may have been made, so no earlier choice counts as applied.
            self.applied = None;
            self.volume.switch(&choice.switch())?;
            self.applied = Some(choice.clone());
            tracing::info!("the policy switched to {}, by line {}", choice.cipher, choice.line);
        }
        Ok(())
    }
}

fn take_reading(policy: &Policy, volume: &Volume, totals: &mut StoreLatency) -> PolicyInputs {
    let before = std::mem::replace(totals, volume.store_latency());
    let mean = |time: Duration, calls: u64| (calls > 0).then(|| time.div_f64(calls as f64));
    let root = policy.power_supply.as_ref().map_or(Path::new(KERNEL_ROOT), |(root, _)| root);
    PolicyInputs {
        power: Power::read(root),
        request_latency: mean(
            totals.request_time - before.request_time,
            totals.requests - before.requests,
        ),
        sync_latency: mean(totals.sync_time - before.sync_time, totals.syncs - before.syncs),
    }
}

/// The floor binds what the policy does. It cannot vouch for what was there before.
fn warn_of_weak_data(policy: &Policy, status: &Status) {
    let written = status.regions.iter().flat_map(|region| region.bytes_by_cipher.keys());
    let mirrored = status.regions.iter().map(|region| &region.cipher);
    let mirrored = mirrored.filter(|cipher| **cipher != status.cipher);
    let pinned = status.pins.iter().map(|pin| &pin.cipher);
    let mut weak: Vec<_> = (written.chain(mirrored).chain(pinned))
        .filter(|cipher| policy.objection(cipher).is_some())
        .map(String::as_str)
        .collect();
    weak.sort_unstable();
    weak.dedup();
    if !weak.is_empty() {
        tracing::warn!(
            "the volume has data, pins or a mirror below the policy's floor, under {}; see \
             `flexcrypt status`",
            weak.join(", ")
        );
    }
}
