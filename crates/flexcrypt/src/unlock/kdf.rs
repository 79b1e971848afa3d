//! Argon2id: choosing a key slot's cost, and turning a secret into the slot's key.
//!
//! Lack of memory is always `NoMemory`, never a wrong secret. The working memory is wiped.

use std::time::Duration;

use argon2::{Algorithm, Argon2, Block, Params, Version};
use flexcrypt_core::{KeySlot, Locked, SlotKey, Unlocked};
use rustix::time::{ClockId, clock_gettime};
use zeroize::{Zeroize, Zeroizing};

use super::{fill_random, memory, recovery_key};
use crate::{Error, ErrorKind, Result, Secret, SecretKind, invalid};

const MIN_KIB: u32 = 8;
const MAX_KIB: u32 = 4 << 20;
const MAX_PASSES: u32 = 1024;
/// The bounds of calibration. The upper one lets a volume made on a server open on a small board.
const CALIBRATED_KIB: (u32, u32) = (8 << 10, 512 << 10);
/// Calibration spends time on memory first, as long as it leaves this many passes.
const WANTED_PASSES: u64 = 3;
/// Left over for the rest of the process while a derivation runs.
const HEADROOM_BYTES: u64 = 4 << 20;
/// A recovery key or a token's secret cannot be guessed at any cost, so its slot opens on the smallest board.
const RECOVERY_KIB: u32 = 64;
/// KiB times passes. A header is not yet authenticated here, so a long wait gets an explanation.
const SLOW_WORK: u64 = 32 << 20;

/// What the user wants a new key slot to cost.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cost {
    pub time: Duration,
    pub memory_bytes: Option<u64>,
    /// What must stay free while the slot is made, besides the usual headroom.
    pub spare_bytes: u64,
}

impl Default for Cost {
    fn default() -> Self {
        Self { time: Duration::from_secs(1), memory_bytes: None, spare_bytes: 0 }
    }
}

impl Cost {
    /// The least and the most memory that the slot may use, in KiB.
    pub fn memory_range(&self) -> Result<(u32, u32)> {
        let Some(bytes) = self.memory_bytes else {
            let half_kib = u32::try_from(memory::available_bytes() / 2048).unwrap_or(u32::MAX);
            let most = half_kib.clamp(CALIBRATED_KIB.0, CALIBRATED_KIB.1);
            return Ok((CALIBRATED_KIB.0, most));
        };
        let kib = u32::try_from(bytes / 1024).unwrap_or(u32::MAX);
        if !(MIN_KIB..=MAX_KIB).contains(&kib) {
            let problem = format!("key derivation takes from 8 KiB to 4 GiB, not {bytes} bytes");
            return Err(invalid(problem));
        }
        afford(kib, self.spare_bytes)?;
        Ok((kib, kib))
    }

    /// Makes a slot that takes about the wanted time here. Each trial is a real derivation, and
    /// the first that is slow enough is kept.
    pub fn new_slot(&self, secret: &Secret) -> Result<(KeySlot, SlotKey)> {
        let (least, mut most) = self.memory_range()?;
        let mut salt = [0; 32];
        fill_random(&mut salt)?;
        let (kind, token) = (secret.kind(), secret.token_bytes().to_vec());
        let mut slot = KeySlot { kind, memory_kib: least, passes: 1, lanes: 1, salt, token };
        if kind == SecretKind::Recovery || kind.is_token() {
            slot.memory_kib = RECOVERY_KIB;
            return derive(secret, &slot, 0).map(|key| (slot, key));
        }
        loop {
            // Processor time, so that a busy moment does not leave a weak slot for good.
            let start = thread_time();
            let key = match derive(secret, &slot, self.spare_bytes) {
                // An address-space limit shows only when the allocation fails.
                Err(error) if error.kind() == ErrorKind::NoMemory && slot.memory_kib > least => {
                    most = (slot.memory_kib / 2).max(least);
                    (slot.memory_kib, slot.passes) = plan(work(&slot), least, most);
                    continue;
                }
                result => result?,
            };
            let spent = thread_time().saturating_sub(start).max(Duration::from_micros(1));
            let shortfall = self.time.div_duration_f64(spent);
            let (memory_kib, passes) = plan((work(&slot) as f64 * shortfall) as u64, least, most);
            if shortfall < 1.5 || u64::from(memory_kib) * u64::from(passes) <= work(&slot) {
                return Ok((slot, key));
            }
            (slot.memory_kib, slot.passes) = (memory_kib, passes);
        }
    }
}

fn work(slot: &KeySlot) -> u64 {
    u64::from(slot.memory_kib) * u64::from(slot.passes)
}

/// Splits `work` into KiB and passes.
fn plan(work: u64, least_kib: u32, most_kib: u32) -> (u32, u32) {
    let kib = (work / WANTED_PASSES / 1024 * 1024).clamp(least_kib.into(), most_kib.into());
    let passes = (work.saturating_add(kib / 2) / kib).clamp(1, MAX_PASSES.into());
    (kib as u32, passes as u32)
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

pub(crate) fn unlock(locked: &Locked, secret: &Secret) -> Result<Unlocked> {
    try_slots(0, locked.slots(), secret, |_, slot, key| locked.unlock(slot, &key))
}

/// Tries the secret on every slot, until one opens or the store fails: those of its own
/// kind first, and cheap ones before dear ones. It passes over slots that would leave less than
/// `spare_bytes` free.
pub(crate) fn try_slots<T>(
    spare_bytes: u64,
    mut slots: Vec<(usize, KeySlot)>,
    secret: &Secret,
    open: impl Fn(usize, &KeySlot, SlotKey) -> Result<T>,
) -> Result<T> {
    let is_recovery = recovery_key::respell(secret.expose_bytes()).is_some();
    let kind = if is_recovery { SecretKind::Recovery } else { secret.kind() };
    slots.retain(|(_, slot)| is_recovery || slot.kind != SecretKind::Recovery);
    // A token's secret fits its own slot alone, and nothing else fits that.
    slots.retain(|(_, slot)| slot.token == secret.token_bytes());
    slots.sort_by_key(|(_, slot)| (slot.kind != kind, work(slot)));
    let mut failure = None;
    for (number, slot) in slots {
        if work(&slot) > SLOW_WORK {
            let (mib, passes) = (slot.memory_kib / 1024, slot.passes);
            tracing::warn!("key slot {number} is slow to try: {passes} passes over {mib} MiB");
        }
        match derive(secret, &slot, spare_bytes).and_then(|key| open(number, &slot, key)) {
            Err(error) if error.kind() == ErrorKind::WrongSecret => {}
            Err(error) if error.kind() == ErrorKind::NoMemory => {
                let problem = format!("key slot {number} could not be tried: {error}");
                failure.get_or_insert(Error::new(ErrorKind::NoMemory, problem));
            }
            // The slot may be of a bad copy of the header, and a later one of the good copy.
            Err(error) if error.kind() == ErrorKind::Damaged => failure = Some(error),
            result => return result,
        }
    }
    // A slip in a recovery key is a likelier cause than a slot that was too large to try.
    let failure = failure.filter(|_| recovery_key::typo(secret.expose_bytes()).is_none());
    Err(failure.unwrap_or_else(|| wrong(secret)))
}

/// The error for a secret that opens no slot.
pub(crate) fn wrong(secret: &Secret) -> Error {
    let noun = match secret.kind() {
        _ if recovery_key::respell(secret.expose_bytes()).is_some() => "recovery key",
        SecretKind::KeyFile => "key",
        kind if kind.is_token() => "token",
        _ => "passphrase",
    };
    let problem = recovery_key::typo(secret.expose_bytes())
        .unwrap_or_else(|| format!("wrong {noun}: no key slot opens with it"));
    Error::new(ErrorKind::WrongSecret, problem)
}

fn derive(secret: &Secret, slot: &KeySlot, spare_bytes: u64) -> Result<SlotKey> {
    let typed = secret.expose_bytes();
    let respelled = recovery_key::respell(typed).filter(|_| slot.kind == SecretKind::Recovery);
    // So small a slot fits in the headroom.
    if slot.memory_kib > RECOVERY_KIB {
        afford(slot.memory_kib, spare_bytes)?;
    }
    derive_bytes(respelled.as_ref().map_or(typed, |key| key), slot).map(SlotKey::new)
}

fn derive_bytes(secret: &[u8], slot: &KeySlot) -> Result<Zeroizing<[u8; 32]>> {
    let refused = |error| Error::new(ErrorKind::Damaged, format!("unusable key slot: {error}"));
    let params = Params::new(slot.memory_kib, slot.passes, slot.lanes, None).map_err(refused)?;
    let mut blocks = Vec::new();
    blocks
        .try_reserve_exact(params.block_count())
        .map_err(|_| no_memory(slot.memory_kib, "the system refused to allocate it"))?;
    blocks.resize(params.block_count(), Block::new());
    let mut key = Zeroizing::new([0; 32]);
    let result = Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
        .hash_password_into_with_memory(secret, &slot.salt, &mut *key, &mut blocks);
    blocks.iter_mut().for_each(Zeroize::zeroize);
    result.map(|()| key).map_err(refused)
}

fn afford(memory_kib: u32, spare_bytes: u64) -> Result<()> {
    let available_bytes = memory::available_bytes().saturating_sub(HEADROOM_BYTES + spare_bytes);
    if u64::from(memory_kib) * 1024 > available_bytes {
        return Err(no_memory(memory_kib, &format!("only {} MiB is free", available_bytes >> 20)));
    }
    Ok(())
}

fn no_memory(memory_kib: u32, reason: &str) -> Error {
    let mib = memory_kib.div_ceil(1024);
    let problem = format!(
        "key derivation needs {mib} MiB of memory, and {reason}; free some memory, raise this \
         process's limit or use a larger machine"
    );
    Error::new(ErrorKind::NoMemory, problem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_goes_to_memory_first_and_stays_in_bounds() {
        let (least, most) = CALIBRATED_KIB;
        assert_eq!(plan(0, least, most), (least, 1));
        assert_eq!(plan(300 << 10, least, most), (100 << 10, 3));
        assert_eq!(plan(5 << 20, least, most), (most, 10));
        assert_eq!(plan(u64::MAX, least, most), (most, MAX_PASSES));
        assert_eq!(plan(640, 64, 64), (64, 10));
    }

    /// The value is from the reference implementation's `argon2 SALT -id -t 2 -k 64 -p 2 -r`.
    #[test]
    fn derivation_is_argon2id() {
        let kind = SecretKind::Passphrase;
        let slot =
            KeySlot { kind, memory_kib: 64, passes: 2, lanes: 2, salt: [b's'; 32], token: vec![] };
        let key = derive_bytes(b"password", &slot).unwrap();
        let hex = hex::encode(key.as_slice());
        assert_eq!(hex, "f54d5fc1a19a56d0e2c4e3ce884113b7d2e4c98a6eef0dc1f900296fce6d8efa");
    }
}
