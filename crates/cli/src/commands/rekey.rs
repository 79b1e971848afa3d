//! `flexcrypt rekey`.

use std::sync::Arc;

use flexcrypt::Result;
use flexcrypt_cli_common::KeptSecretArgs;
use flexcrypt_control::requests::{GetStatus, Rekey};

use super::key::name_slots;
use super::sweep::WorkArgs;
use crate::common::VolumeArgs;

#[derive(clap::Args)]
pub struct RekeyArgs {
    #[command(flatten)]
    kept: KeptSecretArgs,

    /// Drop the key slots whose secrets are not given
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    work: WorkArgs,

    #[command(flatten)]
    volume: VolumeArgs,
}

pub fn run(args: &RekeyArgs) -> Result<()> {
    let sources = args.kept.sources();
    args.volume.secret.check_beside(&sources)?;
    sources.iter().try_for_each(|source| source.needs().spare_stdout())?;
    let mut session = args.work.begin::<Rekey>(&args.volume)?;
    for source in &sources {
        session.lend(Arc::new(source.read_asking("Another passphrase or recovery key: ")?))?;
    }
    let report = session.call(Rekey { force: args.force })?;
    args.work.conclude(session, GetStatus, |state| {
        let mut text = match (report.joined, &state.sweep) {
            (_, None) => "Rekeyed: all data is under new keys",
            (true, _) => "A rekey is under way already",
            (false, _) => "New writes are under new keys",
        }
        .to_owned();
        if !report.dropped_slots.is_empty() {
            text += &format!("\nDropped {}", name_slots(&report.dropped_slots));
        }
        text
    })
}
