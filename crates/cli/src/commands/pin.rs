//! `flexcrypt pin` and `flexcrypt unpin`: Selective switching.

use std::path::PathBuf;

use flexcrypt::{ErrorKind, Header, Location, OpenOptions, Result};
use flexcrypt_cli_common::{format_size, parse_size};
use flexcrypt_control::requests::{ByteRange, PinRange, Unpin};

use super::sweep::WorkArgs;
use crate::common::{VolumeArgs, in_mount, output};

#[derive(clap::Args)]
struct RangeArgs {
    /// Where the range starts; in a volume, a multiple of 4K
    #[arg(long, value_name = "N", value_parser = parse_size)]
    offset: u64,

    /// How long it is; in a volume, a multiple of 4K
    #[arg(long, value_name = "N", value_parser = parse_size)]
    length: u64,
}

#[derive(clap::Args)]
pub struct PinArgs {
    #[command(flatten)]
    range: RangeArgs,

    /// The cipher that the range keeps
    #[arg(long, value_name = "NAME")]
    cipher: String,

    #[command(flatten)]
    work: WorkArgs,

    #[command(flatten)]
    volume: VolumeArgs,
}

#[derive(clap::Args)]
pub struct UnpinArgs {
    #[command(flatten)]
    range: RangeArgs,

    #[command(flatten)]
    volume: VolumeArgs,
}

impl RangeArgs {
    fn range(&self) -> ByteRange {
        ByteRange { offset: self.offset, length: self.length }
    }

    fn describe(&self) -> String {
        format!("{} at offset {}", format_size(self.length), self.offset)
    }
}

/// The path that stands for VOLUME, if it is a file in a mount and no volume itself.
fn mounted_file(volume: &VolumeArgs) -> Result<Option<PathBuf>> {
    let location = volume.given()?;
    let path =
        location.as_path().filter(|path| path.exists() && in_mount::device_around(path).is_some());
    let is_volume = |path: &&std::path::Path| {
        path.is_file()
            && !Header::read(&location).is_err_and(|it| it.kind() == ErrorKind::NotAVolume)
    };
    Ok(path.filter(|path| !is_volume(path)).map(PathBuf::from))
}

pub fn pin(args: &PinArgs) -> Result<()> {
    if let Some(file) = mounted_file(&args.volume)? {
        flexcrypt_fuse::pin(&file, args.range.offset, args.range.length, &args.cipher)?;
        let (range, file) = (args.range.describe(), Location::from(file));
        return output::print(&format!("Pinned {range} of {file} to {}", args.cipher));
    }
    let request = PinRange { range: args.range.range(), cipher: args.cipher.clone() };
    args.work.start(&args.volume, request, |state| {
        // The table has the name that `auto` stood for.
        let pin = state.pins.iter().rfind(|pin| pin.offset <= args.range.offset);
        let cipher = pin.map_or(&args.cipher, |pin| &pin.cipher);
        format!("Pinned {} to {cipher}", args.range.describe())
    })
}

pub fn unpin(args: &UnpinArgs) -> Result<()> {
    if let Some(file) = mounted_file(&args.volume)? {
        flexcrypt_fuse::unpin(&file, args.range.offset, args.range.length)?;
        let (range, file) = (args.range.describe(), Location::from(file));
        return output::print(&format!("Unpinned {range} of {file}"));
    }
    args.volume.call(OpenOptions::new(), Unpin(args.range.range()))?;
    output::print(&format!("Unpinned {}", args.range.describe()))
}
