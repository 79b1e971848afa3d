//! `flexcrypt counter`: giving a volume a trusted counter, taking it away, and accepting a restore.

use std::time::Duration;

use flexcrypt::{CounterPolicy, CounterStatus, Error, ErrorKind, OpenOptions, Result, Volume};

use crate::args::VolumeArgs;
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Turn rollback protection on with the counter that --counter names, or move it there
    Attach {
        #[command(flatten)]
        volume: VolumeArgs,

        /// Write the counter at most this often [default: 600 for a TPM, else at every flush]
        #[arg(long, value_name = "SECONDS")]
        counter_interval: Option<u32>,

        /// Take over a counter that is in use, and do not consult the present one
        #[arg(long)]
        force: bool,
    },
    /// Turn rollback protection off, and free the counter
    Detach {
        #[command(flatten)]
        volume: VolumeArgs,

        /// Do not consult the counter, as when it is gone
        #[arg(long)]
        force: bool,
    },
    /// Take this copy as the true one after a restore; all other copies stop opening
    Accept {
        #[command(flatten)]
        volume: VolumeArgs,
    },
}

pub fn run(command: &Command) -> Result<()> {
    let unless_forced = |force: bool| {
        let policy = if force { CounterPolicy::SetAside } else { CounterPolicy::Verify };
        OpenOptions::new().counter_policy(policy)
    };
    match command {
        Command::Attach { volume: args, counter_interval, force } => {
            let spec = args.counter.as_deref().ok_or_else(|| {
                Error::new(ErrorKind::InvalidInput, "name the counter, such as --counter file:PATH")
            })?;
            let volume = args.open_with_any_counter(unless_forced(*force))?;
            let interval = counter_interval.map(|seconds| Duration::from_secs(seconds.into()));
            volume.attach_counter(spec, interval, *force)?;
            finish(&volume)
        }
        Command::Detach { volume: args, force } => {
            let volume = args.open_as(unless_forced(*force))?;
            volume.detach_counter()?;
            finish(&volume)
        }
        Command::Accept { volume: args } => {
            let volume = args.open_as(OpenOptions::new().counter_policy(CounterPolicy::Accept))?;
            if volume.status()?.counter.is_none() {
                let problem = "the volume has no counter, so there is nothing to accept; \
                               `flexcrypt counter attach` gives it one";
                return Err(Error::new(ErrorKind::InvalidInput, problem));
            }
            finish(&volume)
        }
    }
}

fn finish(volume: &Volume) -> Result<()> {
    let counter = volume.status()?.counter;
    volume.close()?;
    output::print(&format!("Rollback protection: {}", describe(counter.as_ref())))
}

/// Whether rollback protection is on, and its window.
pub fn describe(counter: Option<&CounterStatus>) -> String {
    let Some(CounterStatus { address, interval_seconds, .. }) = counter else {
        return "off; an older copy of this volume would open unnoticed".to_owned();
    };
    let window = match interval_seconds {
        0 => "every flush is protected".to_owned(),
        seconds => format!("the last {seconds} s before a crash are not protected"),
    };
    format!("on, with {}; {window}", address.escape_debug())
}
