//! Key slots, replacing the keys, and destroying them. All of it needs the secret.

use std::time::Duration;

use flexcrypt::{KeyOptions, Location, Result, Secret, SecretKind, SlotInfo, Token};
use serde::{Deserialize, Serialize};

use super::{SlotReport, invalid};
use crate::{Job, Operation};

/// Lists the key slots, and finds those that the proved secret opens.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListKeys;

/// The outcome of a request about key slots.
#[derive(Debug, Serialize, Deserialize)]
pub struct KeysReport {
    /// The slots that the request found, filled or emptied.
    pub affected: Vec<usize>,
    /// The slots in use afterwards.
    pub key_slots: Vec<SlotReport>,
}

impl KeysReport {
    fn new(job: &Job<'_>, affected: Vec<usize>) -> Self {
        let key_slots = job.volume().key_slots().iter().map(SlotReport::from).collect();
        Self { affected, key_slots }
    }
}

impl Operation for ListKeys {
    fn run(self, job: &mut Job<'_>) -> Result<KeysReport> {
        Ok(KeysReport::new(job, job.volume().slots_of(job.secret()?)?))
    }
}

/// Lists the tokens of the key slots. Unlike those of a header, they are authenticated.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListTokens;

/// Each token's slot, whether it is a TPM, and its bytes.
#[derive(Debug, Serialize, Deserialize)]
pub struct TokenList(Vec<(usize, bool, Vec<u8>)>);

impl TokenList {
    /// Each with the number of its slot.
    pub fn tokens(&self) -> Vec<(usize, Token)> {
        let kind = |is_tpm| if is_tpm { SecretKind::Tpm } else { SecretKind::Tang };
        self.0.iter().filter_map(|it| Some((it.0, Token::decode(kind(it.1), &it.2)?))).collect()
    }
}

impl Operation for ListTokens {
    fn run(self, job: &mut Job<'_>) -> Result<TokenList> {
        let slots = job.volume().key_slots().into_iter();
        let listed = |slot: SlotInfo| {
            Some((slot.number, slot.kind == SecretKind::Tpm, slot.token?.encode()))
        };
        Ok(TokenList(slots.filter_map(listed).collect()))
    }
}

/// Puts the secret that was lent last in a key slot.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SetKey {
    /// Whether it takes the place of another secret.
    pub replace: bool,
    /// The slot. The default is the first free one, or with `replace` that of the proved secret.
    pub slot: Option<usize>,
    /// How long unlocking should take.
    pub kdf_time: Option<Duration>,
    /// The memory that unlocking takes.
    pub kdf_memory: Option<u64>,
}

impl Operation for SetKey {
    fn run(self, job: &mut Job<'_>) -> Result<KeysReport> {
        let new = job.lent_secrets().last().ok_or_else(|| invalid("no new secret was given"))?;
        let options = self.slot.into_iter().fold(KeyOptions::new(), KeyOptions::slot);
        let options = self.kdf_time.into_iter().fold(options, KeyOptions::kdf_time);
        let options = self.kdf_memory.into_iter().fold(options, KeyOptions::kdf_memory_bytes);
        let number = match self.replace {
            true => job.volume().change_key(job.secret()?, new, &options)?,
            false => job.volume().add_key(new, &options)?,
        };
        Ok(KeysReport::new(job, vec![number]))
    }
}

/// Empties key slots.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RemoveKey {
    /// The slot. The default is all that the proved secret opens.
    pub slot: Option<usize>,
    /// Whether the last one may go.
    pub force: bool,
}

impl Operation for RemoveKey {
    fn run(self, job: &mut Job<'_>) -> Result<KeysReport> {
        let numbers = match self.slot {
            Some(number) => job.volume().remove_slot(number, self.force).map(|()| vec![number])?,
            None => job.volume().remove_key(job.secret()?, self.force)?,
        };
        Ok(KeysReport::new(job, numbers))
    }
}

/// Replaces every key, keeping the slots of the proved secret and the lent ones, and starts
/// re-encrypting the data.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rekey {
    /// Whether to empty the other slots.
    pub force: bool,
}

/// The outcome of a [`Rekey`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Rekeyed {
    /// One was under way already.
    pub joined: bool,
    /// The slots that were emptied.
    pub dropped_slots: Vec<usize>,
}

impl Operation for Rekey {
    fn run(self, job: &mut Job<'_>) -> Result<Rekeyed> {
        let secrets: Vec<&Secret> = [job.secret()?].into_iter().chain(job.lent_secrets()).collect();
        let done = job.volume().rekey(&secrets, self.force)?;
        Ok(Rekeyed { joined: done.joined, dropped_slots: done.dropped_slots })
    }
}

/// Gives the volume the fingerprint of its present key.
#[derive(Debug, Serialize, Deserialize)]
pub struct RenewFingerprint;

impl Operation for RenewFingerprint {
    fn run(self, job: &mut Job<'_>) -> Result<()> {
        job.volume().renew_fingerprint()
    }
}

/// Destroys every key, and closes the volume. A program that serves it should
/// [handle](crate::Service::handle) this, and stop once the volume
/// [is erased](flexcrypt::Volume::is_erased).
/// The reply names the stores that held it, as shown to a user.
#[derive(Debug, Serialize, Deserialize)]
pub struct Erase;

impl Operation for Erase {
    fn run(self, job: &mut Job<'_>) -> Result<Vec<String>> {
        let stores = job.volume().locations();
        job.volume().erase()?;
        let discards = job.volume().take_secure_discards();
        let describe = |store: &Location| match discards.iter().find(|it| it.0 == *store) {
            Some((_, true)) => format!("{store} (with its secure discard)"),
            Some((_, false)) => format!("{store} (which has no secure discard)"),
            None => store.to_string(),
        };
        Ok(stores.iter().map(describe).collect())
    }
}
