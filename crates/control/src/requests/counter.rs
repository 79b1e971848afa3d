//! The trusted counter. Specs here have been through [`flexcrypt::absolute_counter_spec`].

use std::time::Duration;

use flexcrypt::{CounterStatus, Result};
use serde::{Deserialize, Serialize};

use super::invalid;
use crate::{Job, Operation};

/// A volume's trusted counter.
#[derive(Debug, Serialize, Deserialize)]
pub struct CounterReport {
    /// Where it is.
    pub address: String,
    /// The seconds between writes to it. With 0, it is written at every flush.
    pub interval_seconds: u32,
    /// The commit that it names.
    pub commit: Option<u64>,
}

impl From<CounterStatus> for CounterReport {
    fn from(status: CounterStatus) -> Self {
        Self {
            address: status.address,
            interval_seconds: status.interval_seconds,
            commit: status.version,
        }
    }
}

fn report(job: &Job<'_>) -> Result<Option<CounterReport>> {
    Ok(job.volume().status()?.counter.map(CounterReport::from))
}

/// Fails unless the volume has the counter with this absolute spec.
#[derive(Debug, Serialize, Deserialize)]
pub struct InsistOnCounter(pub String);

impl Operation for InsistOnCounter {
    fn run(self, job: &mut Job<'_>) -> Result<()> {
        job.volume().insist_on_counter(&self.0)
    }
}

/// Turns rollback protection on, or moves it to another counter.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AttachCounter {
    /// The counter, as [`flexcrypt::absolute_counter_spec`] writes it.
    pub spec: String,
    /// The seconds between writes to it. Left out, its kind decides.
    pub interval: Option<u32>,
    /// Whether to take over a counter that is in use.
    pub force: bool,
}

impl Operation for AttachCounter {
    fn run(self, job: &mut Job<'_>) -> Result<Self::Reply> {
        let interval = self.interval.map(|seconds| Duration::from_secs(seconds.into()));
        job.volume().attach_counter(&self.spec, interval, self.force)?;
        report(job)
    }
}

/// Turns rollback protection off, and frees the counter.
#[derive(Debug, Serialize, Deserialize)]
pub struct DetachCounter;

impl Operation for DetachCounter {
    fn run(self, job: &mut Job<'_>) -> Result<Self::Reply> {
        job.volume().detach_counter().and_then(|()| report(job))
    }
}

/// Confirms that this copy is the true one. Opening it for writing has moved the counter to it
/// already, with [`CounterPolicy::Accept`](flexcrypt::CounterPolicy) if it was behind.
#[derive(Debug, Serialize, Deserialize)]
pub struct AcceptCounter;

impl Operation for AcceptCounter {
    fn run(self, job: &mut Job<'_>) -> Result<Self::Reply> {
        let problem = "the volume has no counter, so there is nothing to accept; \
                       `flexcrypt counter attach` gives it one";
        report(job)?.map(Some).ok_or_else(|| invalid(problem))
    }
}
