//! Which rule is in force. This is pure: readings go in, and a choice comes out.
//!
//! Two things keep a rule from flapping. Its thresholds move by a margin while it is in force, and
//! it changes state only after readings have contradicted it for the hold time. A reading that says
//! nothing, such as the latency of an idle store, neither counts towards that time nor resets it.

use std::time::Duration;

use crate::Policy;
use crate::policy::{CipherChoice, Condition, Hysteresis};
use crate::power::Power;

/// What one poll found.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PolicyInputs {
    pub power: Power,
    /// The mean of the store's reads and writes since the last poll, if there were any.
    pub request_latency: Option<Duration>,
    /// The same for its syncs.
    pub sync_latency: Option<Duration>,
}

#[derive(Clone, Copy)]
struct RuleState {
    in_force: bool,
    contradicted_for: Duration,
}

pub(crate) struct Decider {
    pub policy: Policy,
    /// One for each rule.
    states: Vec<RuleState>,
}

impl Decider {
    /// The first reading counts at once: there is no earlier state to hold on to.
    pub fn new(policy: Policy, first: &PolicyInputs) -> Self {
        let states = policy.rules.iter().map(|rule| RuleState {
            in_force: all_hold(&rule.conditions, first, None) == Some(true),
            contradicted_for: Duration::ZERO,
        });
        Self { states: states.collect(), policy }
    }

    /// Takes the reading of one more poll.
    pub fn observe(&mut self, reading: &PolicyInputs) {
        let Policy { rules, hysteresis, poll, .. } = &self.policy;
        for (rule, state) in rules.iter().zip(&mut self.states) {
            let margins = state.in_force.then_some(hysteresis);
            let Some(holds) = all_hold(&rule.conditions, reading, margins) else { continue };
            state.contradicted_for += *poll;
            if holds == state.in_force || state.contradicted_for >= hysteresis.hold {
                *state = RuleState { in_force: holds, contradicted_for: Duration::ZERO };
            }
        }
    }

    pub fn choice(&self) -> &CipherChoice {
        let first = self.policy.rules.iter().zip(&self.states).find(|(_, state)| state.in_force);
        first.map_or(&self.policy.default, |(rule, _)| &rule.choice)
    }

    /// Pausing costs nothing and is undone at no cost, so it has no hysteresis.
    pub fn pauses_sweeps(&self, reading: &PolicyInputs) -> bool {
        reading.power != Power::Mains && !self.policy.sweep_on_battery
    }
}

/// One condition that fails settles it. Otherwise one that is unknown leaves it unknown.
fn all_hold(
    conditions: &[Condition],
    reading: &PolicyInputs,
    margins: Option<&Hysteresis>,
) -> Option<bool> {
    let mut verdict = Some(true);
    for &condition in conditions {
        match holds(condition, reading, margins) {
            Some(false) => return Some(false),
            Some(true) => {}
            None => verdict = None,
        }
    }
    verdict
}

fn holds(
    condition: Condition,
    reading: &PolicyInputs,
    margins: Option<&Hysteresis>,
) -> Option<bool> {
    let battery_margin = margins.map_or(0.0, |margins| margins.battery_margin_percent);
    let scale = margins.map_or(1.0, |margins| 1.0 - margins.latency_margin_percent / 100.0);
    let above = |mean: Option<Duration>, ceiling: Duration| Some(mean? > ceiling.mul_f64(scale));
    match (condition, reading.power) {
        (Condition::OnBattery(wanted), power) => Some(wanted == (power != Power::Mains)),
        (Condition::BatteryBelow { .. }, Power::Mains) => Some(false),
        (Condition::BatteryBelow { percent: threshold }, Power::Battery { percent }) => {
            Some(percent? < threshold + battery_margin)
        }
        (Condition::LatencyAbove(ceiling), _) => above(reading.request_latency, ceiling),
        (Condition::SyncAbove(ceiling), _) => above(reading.sync_latency, ceiling),
    }
}

#[cfg(test)]
mod tests;
