//! `flexcrypt resize`.

use flexcrypt::Result;
use flexcrypt_cli_common::{format_size, parse_size};
use flexcrypt_control::requests::{GetStatus, Resize, Resized};

use crate::common::{VolumeArgs, output};

#[derive(clap::Args)]
pub struct ResizeArgs {
    /// The size that clients see, +N for that much more, or `max` for all that fits the store as it is
    #[arg(long, value_name = "N", value_parser = parse_target)]
    size: NewSize,

    /// Shrink, which destroys what lies past the new end
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    volume: VolumeArgs,
}

#[derive(Clone, Copy)]
enum NewSize {
    Exactly(u64),
    Plus(u64),
    Largest,
}

fn parse_target(text: &str) -> Result<NewSize, String> {
    match text.trim().strip_prefix('+') {
        Some(more) => parse_size(more).map(NewSize::Plus),
        None if text.eq_ignore_ascii_case("max") => Ok(NewSize::Largest),
        None => parse_size(text).map(NewSize::Exactly).map_err(|problem| problem + ", or max"),
    }
}

pub fn run(args: &ResizeArgs) -> Result<()> {
    let mut session = args.volume.session::<Resize>()?;
    let request = match args.size {
        NewSize::Exactly(size) => Resize { size: Some(size), force: args.force },
        NewSize::Largest => Resize { size: None, force: false },
        // Never forced, in case another command has grown it further meanwhile.
        NewSize::Plus(more) => Resize {
            size: Some(session.call(GetStatus)?.header.size.saturating_add(more)),
            force: false,
        },
    };
    let Resized { old_size, size, .. } = session.call(request)?;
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
