//! `flexcrypt status`.
//!
//! The JSON has the same fields with and without a secret. What only unlocking can tell is null.

use flexcrypt::{Header, Result, SecretKind, SlotInfo, Status};
use flexcrypt_frontend::format_size;
use serde_json::{Value, json};

use crate::args::VolumeArgs;
use crate::{counter, output};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    volume: VolumeArgs,

    /// Ask for the passphrase, to show more than the header
    #[arg(long)]
    unlock: bool,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let unlock =
        args.unlock || args.volume.counter.is_some() || args.volume.secret.file().is_some();
    let volume = unlock.then(|| args.volume.open_read_only()).transpose()?;
    let status = volume.as_ref().map(|volume| volume.status()).transpose()?;
    let mut header = Header::read(args.volume.location()?)?;
    if let Some(status) = &status {
        // What was authenticated wins over what was merely read.
        header.volume_id = status.volume_id;
        header.size_bytes = status.size_bytes;
        header.nugget_bytes = status.nugget_bytes;
        header.metadata_crypt.clone_from(&status.metadata_crypt);
    }
    match args.json {
        true => output::print_json(&as_json(&header, status.as_ref())),
        false => output::print(&as_text(&header, status.as_ref())),
    }
}

fn as_json(header: &Header, status: Option<&Status>) -> Value {
    let slots = header.slots.iter().map(|slot| {
        json!({
            "slot": slot.number,
            "kind": kind(slot),
            "kdf": "argon2id",
            "memory": slot.memory_bytes,
            "passes": slot.passes,
            "lanes": slot.lanes,
        })
    });
    json!({
        "id": id(header),
        "size": header.size_bytes,
        "nugget_size": header.nugget_bytes,
        "metadata_cipher": header.metadata_crypt,
        "key_slots": slots.collect::<Vec<_>>(),
        "counter": status.and_then(|status| status.counter.as_ref()).map(|counter| {
            json!({
                "address": counter.address,
                "interval": counter.interval_seconds,
                "commit": counter.version,
            })
        }),
        "unlocked": status.is_some(),
        "cipher": status.map(|status| &status.crypt),
        "bytes_by_cipher": status.map(|status| &status.bytes_by_crypt),
        "store_size": status.map(|status| status.store_bytes),
        "expansion": status.map(|status| status.extra_room_bytes > 0),
        "commit": status.map(|status| status.version),
    })
}

fn as_text(header: &Header, status: Option<&Status>) -> String {
    let mut lines = Vec::new();
    let mut row =
        |name: &str, value: &str| lines.push(format!("{:<21}{value}", format!("{name}:")));
    row("Id", &id(header));
    row("Size", &format!("{} ({} bytes)", format_size(header.size_bytes), header.size_bytes));
    if let Some(status) = status {
        row("Cipher", &status.crypt);
        row("Written", &format_size(status.bytes_by_crypt.values().sum()));
        for (name, bytes) in &status.bytes_by_crypt {
            row(&format!("  {name}"), &format_size(*bytes));
        }
        row("Store size", &format_size(status.store_bytes));
        row("Expansion room", if status.extra_room_bytes > 0 { "yes" } else { "no" });
        row("Commit", &status.version.to_string());
        row("Rollback protection", &counter::describe(status.counter.as_ref()));
    }
    row("Metadata cipher", &header.metadata_crypt.escape_debug().to_string());
    row("Nugget size", &format_size(header.nugget_bytes.into()));
    for slot in &header.slots {
        let (kind, memory, passes) = (kind(slot), format_size(slot.memory_bytes), slot.passes);
        let value = format!("{kind} (Argon2id, memory {memory}, passes {passes})");
        row(&format!("Key slot {}", slot.number), &value);
    }
    if status.is_none() {
        lines.push("\nThis is the header alone, unverified. Add --unlock to see the rest.".into());
    }
    lines.join("\n")
}

fn id(header: &Header) -> String {
    format!("{:032x}", u128::from_be_bytes(header.volume_id))
}

fn kind(slot: &SlotInfo) -> &'static str {
    match slot.kind {
        SecretKind::Passphrase => "passphrase",
        SecretKind::KeyFile => "key-file",
        SecretKind::Recovery => "recovery-key",
        _ => "other",
    }
}
