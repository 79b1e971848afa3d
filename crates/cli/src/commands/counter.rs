//! `flexcrypt counter`: giving a volume a trusted counter, taking it away, and accepting a restore.

use flexcrypt::{CounterPolicy, OpenOptions, Result, absolute_counter_spec};
use flexcrypt_control::requests::{AcceptCounter, AttachCounter, CounterReport, DetachCounter};

use crate::common::in_mount::{file_of_counter, must_be_outside};
use crate::common::{VolumeArgs, output, usage, verify_unless};

#[derive(clap::Subcommand)]
pub enum CounterCommand {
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

pub fn run(command: CounterCommand) -> Result<()> {
    let counter = match command {
        CounterCommand::Attach { mut volume, counter_interval: interval, force } => {
            // Here the option names the new counter, not one that the volume must have.
            let spec = volume.counter.take();
            let spec =
                spec.ok_or_else(|| usage("name the counter, such as --counter file:PATH"))?;
            let spec = absolute_counter_spec(&spec)?;
            if let Some(path) = file_of_counter(&spec) {
                must_be_outside(&volume.location()?, path)?;
            }
            let options = verify_unless(force).spare_open_copies().moved_counter(&spec);
            volume.call(options, AttachCounter { spec, interval, force })
        }
        CounterCommand::Detach { volume, force } => {
            volume.call(verify_unless(force).spare_open_copies(), DetachCounter)
        }
        CounterCommand::Accept { volume } => {
            let options = OpenOptions::new().counter_policy(CounterPolicy::Accept);
            volume.call(options.spare_open_copies(), AcceptCounter)
        }
    }?;
    output::print(&format!("Rollback protection: {}", describe(counter.as_ref())))
}

/// Whether rollback protection is on, and its window.
pub fn describe(counter: Option<&CounterReport>) -> String {
    let Some(CounterReport { address, interval_seconds, .. }) = counter else {
        return "off; an older copy of this volume would open unnoticed".to_owned();
    };
    let window = match interval_seconds {
        0 => "every flush is protected".to_owned(),
        seconds => format!("the last {seconds} s before a crash are not protected"),
    };
    format!("on, with {}; {window}", address.escape_debug())
}
