//! Trusted counters that do the worst that `Counter` allows.
//!
//! A call may fail with no effect, take effect and lose its reply, or fail now and take effect
//! later. A late swap outlives the process that sent it, but is still a compare-and-swap.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use flexcrypt_core::{Counter, CounterLink, CounterValue, Error, Result};
use parking_lot::Mutex;

use super::Rng;

/// The link to the counter at `address`.
pub fn link(address: &str, interval_seconds: u32) -> CounterLink {
    CounterLink { address: address.into(), credential: vec![7; 32].into(), interval_seconds }
}

#[derive(Clone, Debug, PartialEq)]
struct Swap {
    address: String,
    expected: Option<CounterValue>,
    new: Option<CounterValue>,
}

/// What the counters of a machine hold, and the swaps that are still on their way.
#[derive(Clone, Debug, Default)]
pub struct Chips {
    values: BTreeMap<String, Option<CounterValue>>,
    late: Vec<Swap>,
}

impl Chips {
    pub fn value(&self, address: &str) -> Option<CounterValue> {
        self.values.get(address).copied().flatten()
    }

    pub fn are_settled(&self) -> bool {
        self.late.is_empty()
    }

    /// Lets every late swap arrive.
    pub fn settle(&mut self) {
        for swap in std::mem::take(&mut self.late) {
            self.apply(&swap);
        }
    }

    fn apply(&mut self, swap: &Swap) -> bool {
        let value = self.values.entry(swap.address.clone()).or_default();
        if *value == swap.expected {
            *value = swap.new;
        }
        *value == swap.new
    }
}

/// How a swap goes wrong. The caller sees the same error each time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    Fails,
    LosesReply,
    Lags,
}

pub struct CounterState {
    pub chips: Chips,
    /// One call in this many goes wrong. With zero, none does.
    pub mishap_odds: u64,
    /// What happens to the next swap, whatever the odds.
    pub next_swap: Option<Mishap>,
    /// Late swaps wait for [`Chips::settle`], and do not arrive by chance before any call.
    pub holds_late_swaps: bool,
    /// Everything that went wrong so far.
    pub mishaps: Vec<Mishap>,
    /// The counter that a volume last asked for.
    pub connected: Option<String>,
    rng: Rng,
}

impl CounterState {
    fn begin(&mut self) -> Option<Mishap> {
        for swap in std::mem::take(&mut self.chips.late) {
            if !self.holds_late_swaps && self.rng.one_in(3) {
                self.chips.apply(&swap);
            } else {
                self.chips.late.push(swap);
            }
        }
        (self.mishap_odds > 0 && self.rng.one_in(self.mishap_odds))
            .then(|| self.rng.pick(&[Mishap::Fails, Mishap::LosesReply, Mishap::Lags]))
    }

    fn fail(&mut self, mishap: Mishap) -> Error {
        self.mishaps.push(mishap);
        Error::io("reach the counter", io::Error::other("simulated fault"))
    }
}

/// The counters of one machine, by address.
#[derive(Clone)]
pub struct SimCounters(Arc<Mutex<CounterState>>);

impl SimCounters {
    pub fn new(chips: Chips, rng: Rng) -> Self {
        Self(Arc::new(Mutex::new(CounterState {
            chips,
            mishap_odds: 0,
            next_swap: None,
            holds_late_swaps: false,
            mishaps: Vec::new(),
            connected: None,
            rng,
        })))
    }

    pub fn with<T>(&self, change: impl FnOnce(&mut CounterState) -> T) -> T {
        change(&mut self.0.lock())
    }

    pub fn chips(&self) -> Chips {
        self.0.lock().chips.clone()
    }

    pub fn connect(&self, found: &CounterLink) -> Arc<dyn Counter> {
        assert_eq!(*found.credential, *link("", 0).credential);
        let address = found.address.clone();
        self.0.lock().connected = Some(address.clone());
        Arc::new(Connection { counters: self.clone(), address, unanswered: Mutex::default() })
    }
}

struct Connection {
    counters: SimCounters,
    address: String,
    unanswered: Mutex<Option<Swap>>,
}

impl Counter for Connection {
    fn read(&self) -> Result<Option<CounterValue>> {
        self.counters.with(|state| match state.begin() {
            Some(_) => Err(state.fail(Mishap::Fails)),
            None => Ok(state.chips.value(&self.address)),
        })
    }

    fn swap(&self, expected: Option<&CounterValue>, new: Option<&CounterValue>) -> Result<bool> {
        let address = self.address.clone();
        let swap = Swap { address, expected: expected.copied(), new: new.copied() };
        let mut unanswered = self.unanswered.lock();
        // Blanking a counter that is no longer used may come at any time.
        if let Some(earlier) = unanswered.take().filter(|_| new.is_some()) {
            assert_eq!(swap, earlier, "a swap with no answer must be repeated before any other");
        }
        self.counters.with(|state| {
            let by_chance = state.begin();
            let Some(mishap) = state.next_swap.take().or(by_chance) else {
                return Ok(state.chips.apply(&swap));
            };
            match mishap {
                Mishap::Fails => {}
                Mishap::LosesReply => _ = state.chips.apply(&swap),
                Mishap::Lags => state.chips.late.push(swap.clone()),
            }
            *unanswered = Some(swap);
            Err(state.fail(mishap))
        })
    }
}
