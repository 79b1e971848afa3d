//! `flexcrypt rekey`.

use std::sync::Arc;

use flexcrypt::{Error, ErrorKind, Result};
use flexcrypt_cli_common::KeptSecretArgs;
use flexcrypt_control::requests::{GetStatus, ListKeys, ListTokens, Rekey, RenewFingerprint};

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

    /// Also take a fingerprint that holders of the old keys cannot forge
    #[arg(long)]
    new_fingerprint: bool,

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
    let (secret, location) = (&args.volume.secret, args.volume.location()?);
    // A server of the first release has no tokens, and does not know the request.
    let has_tokens = session.call(GetStatus)?.header.key_slots.iter().any(|it| it.token.is_some());
    let mut tokens = if has_tokens { session.call(ListTokens)?.tokens() } else { Vec::new() };
    let opened = if secret.tries_tokens() { session.call(ListKeys)?.affected } else { Vec::new() };
    if secret.has_own_source() && tokens.iter().any(|(number, _)| opened.contains(number)) {
        session.lend(Arc::new(secret.read_asking("Passphrase: ")?))?;
    }
    let kept: String = tokens
        .iter()
        .map(|(number, token)| format!("\nKept key slot {number}, for {token}"))
        .collect();
    // These addresses are authentic, so they need no --token.
    tokens.retain(|(number, _)| !opened.contains(number));
    let mut unanswered = tokens.len();
    for token in secret.token_secrets(tokens, &location) {
        session.lend(Arc::new(token))?;
        unanswered -= 1;
    }
    // A token that is away for a moment must not cost the slot that the machine boots with.
    if args.force && unanswered > 0 {
        let problem = "a token did not answer, so nothing was changed; try again, or give its slot up with `flexcrypt key remove --slot N`";
        return Err(Error::new(ErrorKind::Io, problem));
    }
    let report = session.call(Rekey { force: args.force })?;
    if args.new_fingerprint {
        session.call(RenewFingerprint)?;
        // At once, since the wait may be long and may be cut short.
        let fingerprint = session.call(GetStatus)?.state.fingerprint;
        tracing::warn!(
            "put the fingerprint {fingerprint} in the boot table before you give --new-fingerprint again"
        );
    }
    args.work.conclude(session, GetStatus, |state| {
        let mut text = match (report.joined, &state.sweep) {
            (_, None) => "Rekeyed: all data is under new keys",
            (true, _) => "A rekey is under way already",
            (false, _) => "New writes are under new keys",
        }
        .to_owned()
            + &kept;
        if !report.dropped_slots.is_empty() {
            text += &format!("\nDropped {}", name_slots(&report.dropped_slots));
        }
        text.extend(args.new_fingerprint.then(|| format!("\nFingerprint: {}", state.fingerprint)));
        text
    })
}
