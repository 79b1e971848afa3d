//! `flexcrypt erase`.

use flexcrypt::Result;
use flexcrypt_control::requests::Erase;

use crate::common::{VolumeArgs, output, usage, verify_unless};

#[derive(clap::Args)]
pub struct EraseArgs {
    /// Confirm that all data in the volume is to be lost for good
    #[arg(long)]
    yes: bool,

    /// Do without the counter, and accept a truncated store or a broken journal
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    volume: VolumeArgs,
}

pub fn run(args: &EraseArgs) -> Result<()> {
    let volume = &args.volume;
    if !args.yes {
        let location = volume.location()?;
        return Err(usage(format!("this destroys all data in {location} for good; add --yes")));
    }
    let options = verify_unless(args.force).salvage(args.force).skip_unreadable(true);
    let stores = volume.call(options.spare_open_copies(), Erase)?;
    output::print(&format!("Erased {}", stores.join(" and ")))
}
