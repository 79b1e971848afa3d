//! Background work: its pace, and waiting for its end.

use flexcrypt::{Result, SweepStatus};
use serde::{Deserialize, Serialize};

use super::{GetStatus, StatusReport};
use crate::{Job, Operation, Task};

/// A pass over the volume in the background.
#[derive(Debug, Serialize, Deserialize)]
pub struct SweepReport {
    /// What it is for. There is at least one.
    pub tasks: Vec<Task>,
    /// How much of its span it has passed, written or not.
    pub done_bytes: u64,
    /// Its span.
    pub total_bytes: u64,
}

impl From<&SweepStatus> for SweepReport {
    fn from(sweep: &SweepStatus) -> Self {
        let flags = [
            (sweep.filling, Task::Fill),
            (sweep.rekeying, Task::Rekey),
            (sweep.converging, Task::Converge),
        ];
        let mut tasks: Vec<_> =
            flags.into_iter().filter_map(|(on, task)| on.then_some(task)).collect();
        if tasks.is_empty() {
            tasks.push(Task::Pin);
        }
        Self { tasks, done_bytes: sweep.done_bytes, total_bytes: sweep.total_bytes }
    }
}

/// Sets the pace of background work until the volume is closed. What is left out stays as it is.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PaceSweeps {
    /// The most bytes per second, or 0 for no limit.
    pub rate: Option<u64>,
    /// Whether it stops.
    pub paused: Option<bool>,
}

impl Operation for PaceSweeps {
    fn run(self, job: &mut Job<'_>) -> Result<StatusReport> {
        if let Some(rate) = self.rate {
            job.volume().limit_sweeps((rate > 0).then_some(rate));
        }
        if let Some(paused) = self.paused {
            job.volume().pause_sweeps(paused);
        }
        GetStatus.run(job)
    }
}

/// Waits until no background work is left. The work runs meanwhile even if it is paused.
/// Cancelling ends only the wait.
#[derive(Debug, Serialize, Deserialize)]
pub struct WaitForSweep;

impl Operation for WaitForSweep {
    fn run(self, job: &mut Job<'_>) -> Result<StatusReport> {
        job.volume().wait_for_sweep(|sweep| {
            let SweepReport { tasks, done_bytes, total_bytes } = sweep.into();
            job.progress(tasks[0], done_bytes, total_bytes)
        })?;
        GetStatus.run(job)
    }
}
