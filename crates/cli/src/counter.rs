//! `flexcrypt counter`: giving a volume a trusted counter, taking it away, and accepting a restore.

use flexcrypt::{CounterPolicy, OpenOptions, Result, absolute_counter_spec};
use flexcrypt_control::Request;
use flexcrypt_control::requests::{AcceptCounter, AttachCounter, CounterReport, DetachCounter};

use crate::args::VolumeArgs;
use crate::image::usage;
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
    let unless = |force: bool| if force { CounterPolicy::SetAside } else { CounterPolicy::Verify };
    match command {
        Command::Attach { volume, counter_interval, force } => {
            let spec = volume.counter.as_deref();
            let spec =
                spec.ok_or_else(|| usage("name the counter, such as --counter file:PATH"))?;
            let spec = absolute_counter_spec(spec)?;
            if let Some(path) = crate::mount::file_of_counter(&spec) {
                crate::mount::must_be_outside(&volume.location()?, path)?;
            }
            let request = AttachCounter { spec, interval: *counter_interval, force: *force };
            change(volume, unless(*force), None, request)
        }
        Command::Detach { volume, force } => {
            change(volume, unless(*force), volume.counter.as_deref(), DetachCounter)
        }
        Command::Accept { volume } => {
            change(volume, CounterPolicy::Accept, volume.counter.as_deref(), AcceptCounter)
        }
    }
}

fn change<R: Request<Reply = Option<CounterReport>>>(
    volume: &VolumeArgs,
    policy: CounterPolicy,
    insisted: Option<&str>,
    request: R,
) -> Result<()> {
    let options = OpenOptions::new().counter_policy(policy).spare_open_copies();
    let mut session = volume.session_as::<R>(options, insisted)?;
    let counter = session.call(request)?;
    session.close()?;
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
