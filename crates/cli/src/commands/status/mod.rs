//! `flexcrypt status`.
//!
//! The JSON has the same fields with and without a secret. What only unlocking can tell is null.

mod health;
mod prometheus;

use std::collections::BTreeMap;

use flexcrypt::backup::Backup;
use flexcrypt::{Header, Health, Location, Result};
use flexcrypt_cli_common::{VersionArgs, format_size};
use flexcrypt_control::requests::{GetStatus, HeaderReport, IoReport, OnReadSetting, StateReport};
use serde_json::{Value, json};

pub use self::health::advice_on_missing;
use super::{counter, key, mirror, sweep};
use crate::common::{ReadingArgs, VolumeArgs, output, usage};

#[derive(clap::Args)]
pub struct StatusArgs {
    #[command(flatten)]
    volume: VolumeArgs,

    /// Ask for the passphrase of a closed volume, to show more than the header
    #[arg(long)]
    unlock: bool,

    #[command(flatten)]
    reading: ReadingArgs,

    #[command(flatten)]
    version: VersionArgs,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    /// Print only its health, and exit with 1, or 4 for lost data, unless it is healthy
    #[arg(long)]
    health: bool,

    /// Print its health, traffic, latency and background work as Prometheus metrics
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
}

pub fn run(args: &StatusArgs) -> Result<()> {
    let volume = &args.volume;
    let unlocks = args.unlock || args.reading.accept_rollback || volume.implies_unlocking();
    if let Some(backup) = volume.backup(&args.version, false)? {
        if args.health || args.prometheus {
            return Err(usage("a backup keeps no health; run `flexcrypt verify-backup`"));
        }
        return describe_backup(args, &backup, unlocks);
    }
    let session = match unlocks {
        true => Some(volume.session_as::<GetStatus>(args.reading.options())?),
        false => volume.served::<GetStatus>()?,
    };
    let location = volume.location()?;
    let (header, mut state) =
        match session.map(|mut session| session.call(GetStatus)).transpose()? {
            Some(status) => (status.header, Some(status.state)),
            None => (HeaderReport::from(&Header::read(&location)?), None),
        };
    let health = match state.as_mut().and_then(|state| state.health.take()) {
        Some(health) => health,
        None => Health::read(&location)?.into(),
    };
    let state = state.as_ref();
    if args.prometheus {
        output::print(&prometheus::describe(&location.to_string(), &header, &health, state))?;
    } else if args.json {
        let mut all = as_json(&header, state);
        all["health"] = json!(health);
        output::print_json(&all)?;
    } else {
        let rest =
            (!args.health).then(|| format!("\n{}", as_text(&header, state, state.is_some())));
        output::print(&(health::describe(&health) + &rest.unwrap_or_default()))?;
    }
    if args.health { health::require_healthy(&location, &health) } else { Ok(()) }
}

fn describe_backup(args: &StatusArgs, backup: &Backup, unlocks: bool) -> Result<()> {
    let (header, root) = (HeaderReport::from(&backup.header()?), backup.root().to_string());
    let unlock =
        || backup.contents(&args.volume.secret.read_for_backup(&args.volume.location()?, backup)?);
    let contents = unlocks.then(unlock).transpose()?;
    if args.json {
        let mut all = as_json(&header, None);
        (all["root"], all["time"]) = (root.into(), backup.unix_seconds().into());
        (all["lost_bytes"], all["unlocked"]) = (backup.lost_bytes().into(), unlocks.into());
        if let Some(contents) = contents {
            let counter = contents
                .counter
                .map(|it| json!({"address": it.0, "interval_seconds": it.1, "commit": null}));
            (all["cipher"], all["counter"]) = (contents.cipher.into(), counter.into());
            all["bytes_by_cipher"] = json!(contents.bytes_by_cipher);
        }
        return output::print_json(&all);
    }
    let mut table = StatusTable::default();
    table.row("Backup", &root);
    table.row("Taken", &output::time(backup.unix_seconds()));
    table.row("Lost before that", &format_size(backup.lost_bytes()));
    if let Some(contents) = &contents {
        table.row("Cipher", &contents.cipher);
        table.row("Written", &format_size(contents.bytes_by_cipher.values().sum()));
        table.usage(&contents.bytes_by_cipher);
    }
    table.0.push(as_text(&header, None, unlocks));
    output::print(&table.0.join("\n"))
}

fn as_json(header: &HeaderReport, state: Option<&StateReport>) -> Value {
    let fields = |value: Value| value.as_object().cloned().unwrap_or_default();
    let mut all = fields(json!(state.unwrap_or(&StateReport::default())));
    if state.is_none() {
        all.values_mut().for_each(|value| *value = Value::Null);
    }
    all.extend(fields(json!(header)));
    all.insert("unlocked".to_owned(), state.is_some().into());
    all.into()
}

fn as_text(header: &HeaderReport, state: Option<&StateReport>, is_verified: bool) -> String {
    let mut table = StatusTable::default();
    table.row("Id", &header.id);
    table.row("Size", &format!("{} ({} bytes)", format_size(header.size), header.size));
    if let Some(state) = state {
        table.row("Fingerprint", &state.fingerprint);
        table.ciphers(state);
        table.row("Background work", &sweep::describe(state));
        if state.queued_nuggets > 0 {
            table.row("  asked by reads", &format!("{} block groups", state.queued_nuggets));
        }
        let share = 100.0 * state.tagless_share;
        table.row("Without a stored tag", &format!("{share:.1}% of written blocks"));
        table.row("Block metadata", &format_size(state.record_page_bytes));
        if state.snapshot_bytes > 0 {
            table.row("Kept for snapshots", &format_size(state.snapshot_bytes));
        }
        table.row("Store size", &format_size(state.store_size));
        table.row("Expansion room", if state.expansion { "yes" } else { "no" });
        table.row("Data version", &state.commit.to_string());
        table.row("Rollback protection", &counter::describe(state.counter.as_ref()));
        if let Some(process) = state.served_by {
            table.row("In use by", &format!("process {process}"));
            if let Some(folder) = &state.mounted_on {
                table.row("  mounted on", &Location::from(folder).to_string());
            }
            state.read_only.iter().for_each(|reason| table.row("  read-only", reason));
            table.traffic(&state.io);
        }
    }
    table.row("Integrity", &header.integrity);
    table.row("Metadata cipher", &header.metadata_cipher.escape_debug().to_string());
    table.row("Block group size", &format_size(header.nugget_size.into()));
    for slot in &header.key_slots {
        table.row(&format!("Key slot {}", slot.slot), &key::describe(slot));
    }
    if !is_verified {
        let note = "\nThis is the header alone, unverified. Add --unlock to see the rest.";
        table.0.push(note.into());
    }
    table.0.join("\n")
}

#[derive(Default)]
struct StatusTable(Vec<String>);

impl StatusTable {
    fn row(&mut self, name: &str, value: &str) {
        self.0.push(format!("{:<21} {value}", format!("{name}:")));
    }

    fn ciphers(&mut self, state: &StateReport) {
        self.row("Cipher", &state.cipher);
        self.row("Written", &format_size(state.bytes_by_cipher.values().sum()));
        self.usage(&state.bytes_by_cipher);
        let when = match state.on_read {
            OnReadSetting::First => "on the first read",
            OnReadSetting::Second => "on the second read",
            _ => "never on a read",
        };
        match state.ahead {
            0 => self.row("Old data converts", when),
            ahead => self.row("Old data converts", &format!("{when}, {ahead} block groups ahead")),
        }
        for region in &state.regions {
            self.row(&format!("Region {}", region.number), &mirror::describe(region));
            if state.regions.len() > 1 {
                self.usage(&region.bytes_by_cipher);
            }
        }
        for pin in &state.pins {
            let text = format!("offset {}, length {}, {}", pin.offset, pin.length, pin.cipher);
            self.row("Pin", &text);
        }
    }

    fn usage(&mut self, bytes_by_cipher: &BTreeMap<String, u64>) {
        for (name, bytes) in bytes_by_cipher {
            self.row(&format!("  {name}"), &format_size(*bytes));
        }
    }

    fn traffic(&mut self, io: &IoReport) {
        let requests = |count: u64, bytes| format!("{count} ({})", format_size(bytes));
        self.row("  reads", &requests(io.reads, io.read_bytes));
        self.row("  writes", &requests(io.writes, io.written_bytes));
        self.row("  flushes", &io.flushes.to_string());
        let [read, written] = [io.store_read_bytes, io.store_written_bytes].map(format_size);
        self.row("  store", &format!("{read} read, {written} written, {} syncs", io.store_syncs));
        let [read, written] =
            [io.integrity_read_bytes, io.integrity_written_bytes].map(format_size);
        self.row("    for integrity", &format!("{read} read, {written} written"));
    }
}
