//! `flexcrypt erase`.

use flexcrypt::{CounterPolicy, OpenOptions, Result};
use flexcrypt_control::requests::Erase;

use crate::args::VolumeArgs;
use crate::image::usage;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Confirm that all data in the volume is to be lost for good
    #[arg(long)]
    yes: bool,

    /// Do without the counter, and accept a truncated store or a broken journal
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    volume: VolumeArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let volume = &args.volume;
    if !args.yes {
        let location = volume.location()?;
        return Err(usage(format!("this destroys all data in {location} for good; add --yes")));
    }
    let policy = if args.force { CounterPolicy::SetAside } else { CounterPolicy::Verify };
    let options = OpenOptions::new().counter_policy(policy).salvage(args.force);
    let options = options.skip_unreadable(true).spare_open_copies();
    let mut session = volume.session_as::<Erase>(options, volume.counter.as_deref())?;
    let stores = session.call(Erase)?;
    session.close()?;
    output::print(&format!("Erased {}", stores.join(" and ")))
}
