//! `flexcrypt key`: the secrets that open a volume.

use std::io::{self, Write};
use std::sync::Arc;

use clap::builder::RangedU64ValueParser;
use flexcrypt::{Error, Header, Needs, OpenOptions, Result, Secret, Volume};
use flexcrypt_cli_common::{KdfArgs, NewSecretArgs, format_size};
use flexcrypt_control::requests::{
    GetStatus, HeaderReport, ListKeys, ListTokens, RemoveKey, SetKey, SlotReport,
};
use serde_json::json;

use super::token::TokenArgs;
use crate::common::{VolumeArgs, output, usage};

#[derive(clap::Subcommand)]
pub enum KeyCommand {
    /// Let another passphrase, key file, recovery key, TPM or Tang server open the volume
    Add {
        #[command(flatten)]
        new: NewKeyArgs,

        /// Generate a recovery key, and print it
        #[arg(long, conflicts_with_all = ["NewSecretArgs", "enrol", "kdf_time", "kdf_memory"])]
        recovery: bool,

        /// The slot to fill [default: the first free one]
        #[arg(long, value_name = "N", value_parser = slot_number())]
        slot: Option<usize>,
    },
    /// Replace a passphrase or key file, or enrol a TPM or Tang server again
    Change {
        #[command(flatten)]
        new: NewKeyArgs,

        /// The slot to replace [default: that of the token, or of the secret which unlocks]
        #[arg(long, value_name = "N", value_parser = slot_number())]
        slot: Option<usize>,
    },
    /// Stop a secret from opening the volume
    Remove {
        /// The slot to empty [default: that of the secret which unlocks]
        #[arg(long, value_name = "N", value_parser = slot_number())]
        slot: Option<usize>,

        /// Remove even the last one, or the last one that a person can type
        #[arg(long)]
        force: bool,

        #[command(flatten)]
        volume: VolumeArgs,
    },
    /// Show the key slots; with a secret, also which of them it opens
    List {
        /// Ask for a passphrase
        #[arg(long)]
        unlock: bool,

        /// Print one JSON list
        #[arg(long)]
        json: bool,

        #[command(flatten)]
        volume: VolumeArgs,
    },
}

#[derive(clap::Args)]
pub struct NewKeyArgs {
    #[command(flatten)]
    volume: VolumeArgs,

    #[command(flatten)]
    secret: NewSecretArgs,

    #[command(flatten)]
    token: TokenArgs,

    #[command(flatten)]
    kdf: KdfArgs,
}

fn slot_number() -> RangedU64ValueParser<usize> {
    (0..Volume::KEY_SLOTS as u64).into()
}

pub fn run(command: &KeyCommand) -> Result<()> {
    match command {
        KeyCommand::Add { new, recovery: true, slot } => add_recovery_key(&new.volume, *slot),
        KeyCommand::Add { new, slot, .. } if new.token.kind().is_some() => enrol(new, false, *slot),
        KeyCommand::Change { new, slot } if new.token.kind().is_some() => enrol(new, true, *slot),
        KeyCommand::Add { new, slot, .. } => set(new, false, *slot),
        KeyCommand::Change { new, slot } => set(new, true, *slot),
        KeyCommand::Remove { slot, force, volume } => {
            remove(volume, RemoveKey { slot: *slot, force: *force })
        }
        KeyCommand::List { unlock, json, volume } => list(volume, *unlock, *json),
    }
}

fn set(args: &NewKeyArgs, replace: bool, slot: Option<usize>) -> Result<()> {
    let (location, new) = (args.volume.location()?, args.secret.source());
    args.volume.secret.check_beside(std::slice::from_ref(&new))?;
    let must_last = |needs: Needs| match new.needs().into_iter().any(|it| needs.changes(&it.1)) {
        true => Err(usage("the volume or its counter cannot be its own key; name another file")),
        false => Ok(()),
    };
    must_last(args.volume.needs()?)?;
    new.needs().spare_stdout()?;
    let mut session = args.volume.session::<SetKey>()?;
    must_last(session.needs()?)?;
    session.lend(Arc::new(new.read_new(&location)?))?;
    let (kdf_time, kdf_memory) = (args.kdf.time(), args.kdf.memory_bytes());
    let report = session.call(SetKey { replace, slot, kdf_time, kdf_memory })?;
    session.close()?;
    let verb = if replace { "Changed" } else { "Added" };
    output::print(&format!("{verb} {}", name_slots(&report.affected)))
}

fn enrol(args: &NewKeyArgs, replace: bool, slot: Option<usize>) -> Result<()> {
    let mut session = args.volume.session::<SetKey>()?;
    let status = session.call(GetStatus)?;
    let slots = session.call(ListTokens)?.tokens();
    let slot = match slot {
        None if replace => Some(args.token.slot_to_replace(&slots)?),
        slot => slot,
    };
    let old = slots.iter().find(|it| replace && Some(it.0) == slot).map(|it| &it.1);
    session.lend(Arc::new(args.token.enrol(&args.volume.secret, old)?))?;
    let report = session.call(SetKey { replace, slot, kdf_time: None, kdf_memory: None })?;
    session.close()?;
    let (verb, fingerprint) = (if replace { "Changed" } else { "Added" }, status.state.fingerprint);
    output::print(&format!("{verb} {}\nFingerprint: {fingerprint}", name_slots(&report.affected)))
}

/// Standard output gets the key alone, so that it can go straight to a file.
fn add_recovery_key(volume: &VolumeArgs, slot: Option<usize>) -> Result<()> {
    let key = Arc::new(Secret::generate_recovery_key()?);
    let mut session = volume.session::<SetKey>()?;
    session.lend(key.clone())?;
    let added = session.call(SetKey { replace: false, slot, kdf_time: None, kdf_memory: None })?;
    let shown = output::unbuffered(io::stdout()).and_then(|mut stdout| {
        stdout.write_all(key.expose_bytes()).and_then(|()| stdout.write_all(b"\n"))
    });
    if let Err(error) = shown {
        for &number in &added.affected {
            session.call(RemoveKey { slot: Some(number), force: false })?;
        }
        return Err(Error::io("print the recovery key, so none was added", error));
    }
    session.close()?;
    let _ = writeln!(
        io::stderr(),
        "Added {}. Keep this recovery key away from the machine: it is not shown again, and it \
         works wherever a passphrase does.",
        name_slots(&added.affected)
    );
    Ok(())
}

fn remove(volume: &VolumeArgs, request: RemoveKey) -> Result<()> {
    let report = volume.call(OpenOptions::new(), request)?;
    if report.key_slots.is_empty() {
        tracing::warn!("no key slot is left: once closed, the volume never opens again");
    }
    output::print(&format!("Removed {}", name_slots(&report.affected)))
}

fn list(volume: &VolumeArgs, unlock: bool, as_json: bool) -> Result<()> {
    let (slots, opened) = if unlock || volume.implies_unlocking() {
        let report = volume.session::<ListKeys>()?.call(ListKeys)?;
        (report.key_slots, Some(report.affected))
    } else {
        volume.needs()?.spare_stdout()?;
        (HeaderReport::from(&Header::read(volume.location()?)?).key_slots, None)
    };
    let opens = |slot: &SlotReport| opened.as_ref().map(|opened| opened.contains(&slot.slot));
    if as_json {
        let entry = |slot| {
            let mut entry = json!(slot);
            entry["opens"] = json!(opens(slot));
            entry
        };
        return output::print_json(&slots.iter().map(entry).collect());
    }
    slots.iter().try_for_each(|slot| {
        let mark = if opens(slot) == Some(true) { ", opened by this secret" } else { "" };
        output::print(&format!("Key slot {}: {}{mark}", slot.slot, describe(slot)))
    })
}

/// A slot's kind and cost.
pub fn describe(slot: &SlotReport) -> String {
    if let Some(token) = &slot.token {
        let pcrs: Vec<_> = token.pcrs.iter().map(u8::to_string).collect();
        let pcrs =
            if pcrs.is_empty() { String::new() } else { format!(", PCRs {}", pcrs.join(",")) };
        let pin = if token.pin { ", with a PIN" } else { "" };
        return format!("{} ({}{pcrs}{pin})", slot.kind, token.address);
    }
    let (kind, memory, passes) = (&slot.kind, format_size(slot.memory_bytes), slot.passes);
    format!("{kind} (Argon2id, memory {memory}, passes {passes})")
}

/// Such as "key slots 1, 4".
pub fn name_slots(numbers: &[usize]) -> String {
    let names: Vec<_> = numbers.iter().map(usize::to_string).collect();
    format!("key slot{} {}", if names.len() == 1 { "" } else { "s" }, names.join(", "))
}
