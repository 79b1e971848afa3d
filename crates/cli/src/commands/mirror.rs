//! `flexcrypt mirror`: Mirrored switching.

use std::ffi::OsString;

use flexcrypt::{ErrorKind, Location, OpenOptions, Result};
use flexcrypt_cli_common::format_size;
use flexcrypt_control::requests::{
    AddMirror, DropRegion, Dropped, ForceDropRegion, RegionReport, RememberStores, Role,
    StateReport,
};

use super::snapshot::warn_of_ciphers;
use super::sweep::WorkArgs;
use crate::common::in_mount::must_be_outside;
use crate::common::{VolumeArgs, output};

#[derive(clap::Subcommand)]
pub enum MirrorCommand {
    /// Keep a second copy of the data, under its own key and cipher
    Add(AddMirrorArgs),
    /// Destroy the key of one of the two copies, and give back its space
    Drop(DropMirrorArgs),
    /// Record where the two stores are now, after one has moved to --other-store
    Remember(VolumeArgs),
}

#[derive(clap::Args)]
pub struct AddMirrorArgs {
    /// The cipher of the new copy [default: the volume's own]
    #[arg(long, value_name = "NAME")]
    cipher: Option<String>,

    /// Put it in this file, block device or NBD URI [default: the volume's own store]
    #[arg(long, value_name = "VOLUME2")]
    store: Option<OsString>,

    /// Destroy what that store holds
    #[arg(long, requires = "store")]
    force: bool,

    #[command(flatten)]
    work: WorkArgs,

    #[command(flatten)]
    volume: VolumeArgs,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").args(["cipher", "region"]).required(true))]
pub struct DropMirrorArgs {
    /// The copy that has this cipher
    #[arg(long, value_name = "NAME")]
    cipher: Option<String>,

    /// The copy that has this number in `flexcrypt status`
    #[arg(long, value_name = "N")]
    region: Option<usize>,

    /// Drop it even if the other copy has known damage
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    volume: VolumeArgs,
}

pub fn run(command: &MirrorCommand) -> Result<()> {
    match command {
        MirrorCommand::Add(args) => add(args),
        MirrorCommand::Drop(args) => drop_region(args),
        MirrorCommand::Remember(volume) => {
            output::print(&describe_all(&volume.call(OpenOptions::new(), RememberStores)?.state))
        }
    }
}

fn add(args: &AddMirrorArgs) -> Result<()> {
    let store = args.store.as_deref().map(Location::parse).transpose()?;
    if let Some(path) = store.as_ref().and_then(Location::as_path) {
        // The volume looks after the rest, but a server knows nothing of this command's secret.
        args.volume.secret.needs().spare(path, ErrorKind::InvalidInput)?;
        must_be_outside(&args.volume.location()?, path)?;
    }
    let request = AddMirror::new(args.cipher.as_deref(), store.as_ref(), args.force)?;
    args.work.start(&args.volume, request, describe_all)
}

fn describe_all(state: &StateReport) -> String {
    let line = |region: &RegionReport| format!("Region {}: {}", region.number, describe(region));
    state.regions.iter().map(line).collect::<Vec<_>>().join("\n")
}

fn drop_region(args: &DropMirrorArgs) -> Result<()> {
    let by_cipher = || DropRegion::Cipher(args.cipher.clone().unwrap_or_default());
    let mut session = args.volume.session::<DropRegion>()?;
    let which = args.region.map_or_else(by_cipher, DropRegion::Number);
    let Dropped { dropped, kept, secure_discard } =
        if args.force { session.call(ForceDropRegion(which)) } else { session.call(which) }?;
    if kept.as_ref().is_some_and(|kept| kept.cipher != dropped.cipher) {
        warn_of_ciphers(&mut session, |cipher| cipher == dropped.cipher);
    }
    session.close()?;

    let mut text = format!("Dropped region {} ({})", dropped.number, dropped.cipher);
    text.extend(secure_discard.map(|had| match had {
        true => ", with the device's secure discard",
        false => "; the device has no secure discard",
    }));
    if let (Role::Stale, Some(store)) = (dropped.role, &dropped.store) {
        let store = Location::from(store);
        tracing::warn!("if {store} was out of reach, the volume's secret still opens its old data");
    }
    if let Some(kept) = kept {
        text += &format!("\nRegion {} ({}) is the only copy", kept.number, kept.cipher);
        text.extend(kept.store.map(|store| format!(", in {}", Location::from(store))));
        let left = kept.bytes_by_cipher.get(&dropped.cipher).copied().unwrap_or(0);
        if left > 0 && kept.cipher != dropped.cipher {
            tracing::warn!("{} of the other copy is under {}", format_size(left), dropped.cipher);
        }
    }
    output::print(&text)
}

/// A region's role, cipher and place.
pub fn describe(region: &RegionReport) -> String {
    let role = match region.role {
        Role::Serving => "serving",
        Role::Mirror => "mirror",
        Role::Filling => "filling",
        _ => "stale",
    };
    let place = region.store.as_ref().map(|store| format!(", in {}", Location::from(store)));
    let damage = if region.damage_on_record { ", known damage" } else { "" };
    format!("{role}, {}{}{damage}", region.cipher, place.unwrap_or_default())
}
