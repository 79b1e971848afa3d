//! `flexcrypt backups`.

use std::path::PathBuf;

use flexcrypt::backup::{Root, VersionInfo};
use flexcrypt::{Needs, Result};
use flexcrypt_cli_common::format_size;
use flexcrypt_control::requests::repository_at;
use serde_json::json;

use crate::common::output;

#[derive(clap::Args)]
pub struct BackupsArgs {
    /// The folder or s3://BUCKET/PREFIX that holds the backups
    repo: PathBuf,

    /// First delete the version with this root, and what only it needs
    #[arg(long, value_name = "ROOT")]
    forget: Option<Root>,

    /// Print one JSON list
    #[arg(long)]
    json: bool,
}

pub fn run(args: &BackupsArgs) -> Result<()> {
    Needs::default().spare_stdout()?;
    let repository = repository_at(&args.repo, None)?;
    args.forget.map(|root| repository.forget(root)).transpose()?;
    let versions = repository.versions()?;
    if args.json {
        let describe = |VersionInfo { root, unix_seconds, size_bytes, lost_bytes, .. }| json!({"root": root.to_string(), "time": unix_seconds, "size": size_bytes, "lost_bytes": lost_bytes});
        return output::print_json(&versions.into_iter().map(describe).collect());
    }
    let rows = versions.iter().map(|version| {
        let lost = (version.lost_bytes > 0)
            .then(|| format!("  DAMAGED: {} lost", format_size(version.lost_bytes)));
        let (time, size) = (output::time(version.unix_seconds), format_size(version.size_bytes));
        format!("{}  {time}  {size:>10}{}", version.root, lost.unwrap_or_default())
    });
    output::print(&if versions.is_empty() {
        "No backups".to_owned()
    } else {
        Vec::from_iter(rows).join("\n")
    })
}
