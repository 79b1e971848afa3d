//! `flexcrypt list` and `flexcrypt scrub`, which concern all the volumes that this user has open.

use flexcrypt::{Error, ErrorKind, Location, Result};
use flexcrypt_cli_common::{format_size, parse_rate};
use flexcrypt_control::Session;
use flexcrypt_control::requests::{GetStatus, Scrub, StatusReport};
use serde_json::json;

use crate::common::{Meter, output};

#[derive(clap::Args)]
pub struct ListArgs {
    /// Print one JSON list
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct ScrubArgs {
    /// The most bytes of a volume to verify in a second, or `unlimited`
    #[arg(long, value_name = "N", default_value = "50M", value_parser = parse_rate)]
    rate: u64,
}

/// Also says whether every program answered.
fn open_volumes() -> (Vec<(String, Session, StatusReport)>, bool) {
    let (mut volumes, mut is_complete) = (Vec::new(), true);
    for session in Session::all() {
        match session.and_then(|mut session| Ok((session.call(GetStatus)?, session))) {
            Ok((status, session)) => volumes.push((
                status.state.stores.first().cloned().unwrap_or_default(),
                session,
                status,
            )),
            Err(error) => {
                tracing::warn!("{error}");
                is_complete = false;
            }
        }
    }
    // A program listens under the name of each store.
    volumes.sort_by_key(|(name, _, status)| (name.clone(), status.state.served_by));
    volumes.dedup_by_key(|(name, _, status)| (name.clone(), status.state.served_by));
    (volumes, is_complete)
}

pub fn list(args: &ListArgs) -> Result<()> {
    let volumes = open_volumes().0.into_iter().map(|(name, _, StatusReport { header, state })| {
        (name, header, state.health.as_ref().map_or("unknown", |it| it.state.name()), state)
    });
    if args.json {
        let volumes = volumes.map(|(name, header, health, state)| {
            json!({"volume": name, "id": header.id, "size": header.size, "health": health, "served_by": state.served_by, "mounted_on": state.mounted_on})
        });
        return output::print_json(&volumes.collect());
    }
    let row = |health: &str, size: &str, process: &str, rest: &str| {
        format!("{health:<9}  {size:>10}  {process:>7}  {rest}")
    };
    let rows = volumes.map(|(name, header, health, state)| {
        let folder = state.mounted_on.map(|folder| format!(" on {}", Location::from(folder)));
        let place = format!("{}{}", Location::from(name), folder.unwrap_or_default());
        row(
            health,
            &format_size(header.size),
            &state.served_by.unwrap_or_default().to_string(),
            &place,
        )
    });
    output::print(
        &[row("HEALTH", "SIZE", "PROCESS", "VOLUME")]
            .into_iter()
            .chain(rows)
            .collect::<Vec<_>>()
            .join("\n"),
    )
}

pub fn scrub(args: &ScrubArgs) -> Result<()> {
    let (volumes, is_complete) = open_volumes();
    let mut worst = (!is_complete).then_some(ErrorKind::Io);
    for (name, mut session, _) in volumes {
        let finding = match session.call_with(Scrub(args.rate), &mut Meter::default()) {
            Ok(report) if report.clean => {
                format!("no damage, {} verified", format_size(report.verified_bytes))
            }
            Ok(report) => {
                worst = Some(ErrorKind::Damaged);
                format!(
                    "{} unreadable, {} bad copies",
                    format_size(report.damaged_bytes),
                    report.bad_copies
                )
            }
            Err(error) => {
                worst.get_or_insert(ErrorKind::Io);
                error.to_string()
            }
        };
        output::print(&format!("{}: {finding}", Location::from(name)))?;
    }
    worst.map_or(Ok(()), |kind| Err(Error::new(kind, "not every volume is known to be whole; `flexcrypt status` gives the next step for each")))
}
