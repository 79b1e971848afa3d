//! `flexcrypt snapshot`.

use flexcrypt::{OpenOptions, Result};
use flexcrypt_cli_common::format_size;
use flexcrypt_control::Session;
use flexcrypt_control::requests::{
    CreateSnapshot, DeleteSnapshots, GetStatus, ListSnapshots, Revert, SnapshotReport,
};
use serde_json::json;

use crate::common::{ReadingArgs, VolumeArgs, output};

#[derive(clap::Subcommand)]
pub enum SnapshotCommand {
    /// Keep the volume's data as it is at this moment
    Create(CreateSnapshotArgs),
    /// List the snapshots, oldest first, with the space that each takes
    List(ListSnapshotsArgs),
    /// Delete a snapshot, and give back its space
    Delete(DeleteSnapshotArgs),
    /// Replace the volume's data with a snapshot's; all snapshots stay
    Revert(RevertArgs),
}

#[derive(clap::Args)]
pub struct CreateSnapshotArgs {
    #[command(flatten)]
    volume: VolumeArgs,

    /// Any text of up to 255 bytes [default: the prefix, then the time in UTC]
    name: Option<String>,

    /// Then delete all but the newest N snapshots whose names start with the prefix
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    keep: Option<u16>,

    /// How those names start; without it, --keep counts every snapshot
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    prefix: String,
}

#[derive(clap::Args)]
pub struct ListSnapshotsArgs {
    #[command(flatten)]
    volume: VolumeArgs,

    #[command(flatten)]
    reading: ReadingArgs,

    /// Print one JSON list
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct DeleteSnapshotArgs {
    #[command(flatten)]
    volume: VolumeArgs,

    /// The snapshot
    #[arg(required_unless_present = "keep", conflicts_with_all = ["keep", "prefix"])]
    name: Option<String>,

    /// Delete all but the newest N snapshots whose names start with the prefix
    #[arg(long, value_name = "N")]
    keep: Option<u16>,

    /// How those names start; without it, --keep counts every snapshot
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    prefix: String,
}

#[derive(clap::Args)]
pub struct RevertArgs {
    #[command(flatten)]
    volume: VolumeArgs,

    /// The snapshot; what was written since is lost, unless another snapshot has it
    name: String,

    /// Revert even if the snapshot is damaged
    #[arg(long)]
    force: bool,
}

pub fn run(command: SnapshotCommand) -> Result<()> {
    match command {
        SnapshotCommand::Create(args) => create(args),
        SnapshotCommand::List(args) => list(&args),
        SnapshotCommand::Delete(DeleteSnapshotArgs { volume, name, keep, prefix }) => {
            let oldest =
                DeleteSnapshots::Oldest { prefix, keep: keep.map_or(usize::MAX, usize::from) };
            delete(
                volume.session::<DeleteSnapshots>()?,
                name.map_or(oldest, DeleteSnapshots::Named),
            )
        }
        SnapshotCommand::Revert(RevertArgs { volume, name, force }) => {
            volume.call(OpenOptions::new(), Revert { name: name.clone(), force })?;
            output::print(&format!("Reverted to {name}"))
        }
    }
}

fn create(CreateSnapshotArgs { volume, name, keep, prefix }: CreateSnapshotArgs) -> Result<()> {
    let mut session = volume.session::<CreateSnapshot>()?;
    let name = name.unwrap_or_else(|| format!("{prefix}{:.0}", jiff::Timestamp::now()));
    session.call(CreateSnapshot(name.clone()))?;
    output::print(&format!("Created {name}"))?;
    match keep {
        Some(keep) => delete(session, DeleteSnapshots::Oldest { prefix, keep: keep.into() }),
        None => session.close(),
    }
}

fn delete(mut session: Session, which: DeleteSnapshots) -> Result<()> {
    let deleted = session.call(which)?;
    session.close()?;
    deleted.iter().try_for_each(|name| output::print(&format!("Deleted {name}")))
}

fn list(args: &ListSnapshotsArgs) -> Result<()> {
    let snapshots = args.volume.call(args.reading.options(), ListSnapshots)?;
    if args.json {
        return output::print_json(&json!(snapshots));
    }
    if snapshots.is_empty() {
        return output::print("No snapshots");
    }
    // The name is last, since it may hold spaces.
    let row = |time: &str, size: &str, name: &str| format!("{time:<20}  {size:>10}  {name}");
    let rows =
        snapshots.iter().map(|SnapshotReport { name, time, unique_bytes, damaged, .. }| {
            let size = if *damaged { "damaged".to_owned() } else { format_size(*unique_bytes) };
            row(&output::time(*time), &size, name)
        });
    let lines: Vec<_> = [row("Taken", "Own data", "Name")].into_iter().chain(rows).collect();
    output::print(&lines.join("\n"))
}

/// Names each snapshot that keeps data under a cipher which the volume has just done away with.
pub fn warn_of_ciphers(session: &mut Session, is_unwanted: impl Fn(&str) -> bool) {
    if session.call(GetStatus).is_ok_and(|status| status.state.snapshot_bytes == 0) {
        return;
    }
    let unknown =
        |error: &_| tracing::warn!("cannot tell which ciphers the snapshots use: {error}");
    let snapshots = session.call(ListSnapshots).inspect_err(unknown).unwrap_or_default();
    for SnapshotReport { name, mut ciphers, .. } in snapshots {
        ciphers.retain(|cipher| is_unwanted(cipher));
        if !ciphers.is_empty() {
            tracing::warn!(
                "the snapshot {name:?} still has data under {}; delete it to be rid of that",
                ciphers.join(" and ")
            );
        }
    }
}
