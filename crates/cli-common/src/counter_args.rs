//! The options that name a trusted counter.

use std::time::Duration;

use flexcrypt::{CreateOptions, OpenOptions};

/// `--counter` and `--counter-interval`, to flatten into a command that can make a volume or give
/// it a counter.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct CounterArgs {
    /// The trusted counter that detects rollback: file:PATH, rpmb:DEVICE or tpm:TCTI
    #[arg(long, value_name = "SPEC")]
    pub counter: Option<String>,

    /// Write the counter at most this often [default: 600 for a TPM, else at every flush]
    #[arg(long, value_name = "SECONDS", requires = "counter")]
    counter_interval: Option<u32>,
}

impl CounterArgs {
    /// The interval, if the user gave one.
    pub fn interval(&self) -> Option<Duration> {
        self.counter_interval.map(|seconds| Duration::from_secs(seconds.into()))
    }

    /// Gives a new volume the counter.
    pub fn apply(&self, mut options: CreateOptions) -> CreateOptions {
        if let Some(spec) = &self.counter {
            options = options.counter(spec);
        }
        if let Some(interval) = self.interval() {
            options = options.counter_interval(interval);
        }
        options
    }

    /// Insists that an existing volume has the counter.
    pub fn insist(&self, options: OpenOptions) -> OpenOptions {
        match &self.counter {
            Some(spec) => options.counter(spec),
            None => options,
        }
    }
}
