//! `flexcrypt resize`.

use flexcrypt::Result;
use flexcrypt_cli_common::{format_size, parse_size};
use flexcrypt_control::requests::{GetStatus, Resize, Resized};

use crate::common::{VolumeArgs, output};

#[derive(clap::Args)]
pub struct ResizeArgs {
    /// The size that clients see, or `max` for all that fits the store as it is
    #[arg(long, value_name = "N", value_parser = parse_target)]
    size: NewSize,

    /// Shrink, which destroys what lies past the new end
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    volume: VolumeArgs,
}

/// A size, or nothing for `max`.
#[derive(Clone)]
struct NewSize(Option<u64>);

fn parse_target(text: &str) -> Result<NewSize, String> {
    if text.eq_ignore_ascii_case("max") {
        return Ok(NewSize(None));
    }
    parse_size(text).map(|bytes| NewSize(Some(bytes))).map_err(|problem| problem + ", or max")
}

pub fn run(args: &ResizeArgs) -> Result<()> {
    let mut session = args.volume.session::<Resize>()?;
    let Resized { old_size, size, .. } =
        session.call(Resize { size: args.size.0, force: args.force })?;
    // A mount shows the new size at once.
    let has_clients = session.is_served()
        && session.call(GetStatus).is_ok_and(|it| it.state.mounted_on.is_none());
    session.close()?;
    let now = format!("{} ({size} bytes)", format_size(size));
    if size == old_size {
        return output::print(&format!("The size stays {now}"));
    }
    let note =
        if has_clients { "\nNBD clients see the new size when they next connect." } else { "" };
    output::print(&format!("Resized from {} to {now}{note}", format_size(old_size)))
}
