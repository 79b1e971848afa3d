//! The key slots of an open volume, replacing its keys, and destroying them.
//!
//! All that derives a key holds `Volume::keying`. So derivations never add up their memory, and
//! a slot does not change between being looked at and being replaced.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use flexcrypt_core::{KeySlot, SlotKey, Volume as Engine};

use crate::unlock::kdf;
use crate::{Error, ErrorKind, Location, Result, Secret, SecretKind, Volume, invalid};

/// What a derivation leaves free while clients use the volume: their buffers may grow meanwhile.
const SPARE_FOR_CLIENTS_BYTES: u64 = 64 << 20;

/// The choices for a new key slot.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct KeyOptions {
    cost: kdf::Cost,
    slot: Option<usize>,
}

impl KeyOptions {
    /// A slot that takes about a second to unlock on this machine.
    pub fn new() -> Self {
        Self::default()
    }

    /// As [`CreateOptions::kdf_time`](crate::CreateOptions::kdf_time). A recovery key ignores it.
    pub fn kdf_time(mut self, time: Duration) -> Self {
        self.cost.time = time;
        self
    }

    /// As [`CreateOptions::kdf_memory_bytes`](crate::CreateOptions::kdf_memory_bytes). A recovery
    /// key ignores it.
    pub fn kdf_memory_bytes(mut self, memory_bytes: u64) -> Self {
        self.cost.memory_bytes = Some(memory_bytes);
        self
    }

    /// The slot to fill, by its number.
    pub fn slot(self, number: usize) -> Self {
        Self { slot: Some(number), ..self }
    }
}

/// What [`Volume::rekey`] did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RekeyReport {
    /// A rekey was under way already, and no other was started.
    pub joined: bool,
    /// The key slots that were emptied.
    pub dropped_slots: Vec<usize>,
}

impl Volume {
    /// How many key slots a volume has.
    pub const KEY_SLOTS: usize = Engine::KEY_SLOTS;

    /// Gives the number of a key slot that `secret` opens. It costs as much as unlocking.
    pub fn verify_secret(&self, secret: &Secret) -> Result<usize> {
        let _turn = self.keying.lock();
        let engine = self.open_engine()?;
        let (number, _) = self.open_one(engine.key_slots(), secret)?;
        engine.insist_on_fingerprint(secret.fingerprint()).map(|()| number)
    }

    /// The numbers of all key slots that `secret` opens. It tries each, and fails if none opens.
    #[doc(hidden)]
    pub fn slots_of(&self, secret: &Secret) -> Result<Vec<usize>> {
        let _turn = self.keying.lock();
        self.numbers_of(secret)
    }

    /// Makes `new` open the volume too, and gives its slot: the first free one, unless `options`
    /// name another that is free.
    pub fn add_key(&self, new: &Secret, options: &KeyOptions) -> Result<usize> {
        let _turn = self.keying.lock();
        let number = match options.slot {
            Some(number) if self.is_filled(number)? => {
                return Err(invalid(format!(
                    "key slot {number} is in use; pick another, or replace it with `key change`"
                )));
            }
            Some(number) => number,
            None => (0..Self::KEY_SLOTS)
                .find(|&number| matches!(self.is_filled(number), Ok(false)))
                .ok_or_else(|| invalid("every key slot is in use; remove one first"))?,
        };
        self.fill(number, new, options).map(|()| number)
    }

    /// Puts `new` in the place of `old`, which then opens no slot, and gives that place. If `options`
    /// name a slot, that one is replaced instead, and `old` may be any of the volume's secrets.
    pub fn change_key(&self, old: &Secret, new: &Secret, options: &KeyOptions) -> Result<usize> {
        let _turn = self.keying.lock();
        let engine = self.open_engine()?;
        if let Some(number) = options.slot {
            self.must_be_filled(number)?;
            self.open_one(engine.key_slots(), old)?;
            if new.kind().is_token() {
                require_a_way_in(&engine.key_slots(), &[number], true)?;
            }
            return self.fill(number, new, options).map(|()| number);
        }
        let numbers = self.numbers_of(old)?;
        let is_recovery = |(number, slot): &(usize, KeySlot)| {
            *number == numbers[0] && slot.kind == SecretKind::Recovery
        };
        // Whoever unlocks so has most likely forgotten a passphrase, and means to replace that.
        if new.kind() != SecretKind::Recovery && engine.key_slots().iter().any(is_recovery) {
            return Err(invalid(
                "this would replace the recovery key; name the slot to replace with --slot",
            ));
        }
        if old.kind().is_token() != new.kind().is_token() {
            return Err(invalid(
                "this would swap a token for another kind of secret; name the slot to replace with \
                 --slot",
            ));
        }
        self.fill(numbers[0], new, options)?;
        numbers[1..].iter().try_for_each(|&number| engine.set_key_slot(number, None))?;
        Ok(numbers[0])
    }

    /// Empties a key slot. The last one needs `force`: once closed, the volume never opens again.
    /// Beside a token, so does the last one that a person can type.
    pub fn remove_slot(&self, number: usize, force: bool) -> Result<()> {
        let _turn = self.keying.lock();
        self.must_be_filled(number)?;
        self.empty(&[number], force)
    }

    /// Like [`remove_slot`](Self::remove_slot), for every slot that `secret` opens. It gives their
    /// numbers.
    pub fn remove_key(&self, secret: &Secret, force: bool) -> Result<Vec<usize>> {
        let _turn = self.keying.lock();
        let numbers = self.numbers_of(secret)?;
        self.empty(&numbers, force).map(|()| numbers)
    }

    /// Replaces the volume key and every key below it, and re-encrypts the data in the background:
    /// see [`wait_for_sweep`](Self::wait_for_sweep). The slots that `secrets` open are kept, and each
    /// must open one. Other slots are an error, or with `force` are emptied.
    ///
    /// A rekey that is under way is joined, unless a slot has gone since it began or is to go now.
    /// Then the error is [`ErrorKind::InUse`], because whoever held that slot may know its keys.
    pub fn rekey(&self, secrets: &[&Secret], force: bool) -> Result<RekeyReport> {
        let _turn = self.keying.lock();
        let engine = self.open_engine()?;
        let joined = engine.can_join_rekey();
        let (mut left, mut kept) = (engine.key_slots(), Vec::new());
        for (rank, secret) in secrets.iter().enumerate() {
            let opened = self.open_all(&mut left, secret).or_else(|error| {
                // The same secret may have been given twice.
                let mut taken = engine.key_slots();
                taken.retain(|slot| !left.contains(slot));
                self.open_one(taken, secret).map(|_| Vec::new()).map_err(|_| {
                    let problem = format!("secret {} of {}: {error}", rank + 1, secrets.len());
                    Error::new(error.kind(), problem)
                })
            });
            kept.extend(opened?);
        }
        if kept.is_empty() {
            return Err(invalid("a rekey needs the secret of at least one key slot"));
        }
        let dropped_slots: Vec<_> = left.iter().map(|(number, _)| *number).collect();
        if joined && (!force || dropped_slots.is_empty()) {
            return Ok(RekeyReport { joined, dropped_slots: Vec::new() });
        }
        if !force && !dropped_slots.is_empty() {
            let numbers: Vec<_> = dropped_slots.iter().map(usize::to_string).collect();
            let problem = format!(
                "a rekey keeps only the key slots whose secrets it is given, and lacks those of: \
                 {}; give them with --keep-passphrase-file, --keep-key-file or --keep-typed, or \
                 drop those slots with --force",
                numbers.join(", ")
            );
            return Err(Error::new(ErrorKind::WouldOverwrite, problem));
        }
        engine.rekey(&kept.iter().map(|(number, key)| (*number, key)).collect::<Vec<_>>())?;
        Ok(RekeyReport { joined: false, dropped_slots })
    }

    /// After a rekey, gives the volume a [fingerprint](crate::Status::fingerprint) that no holder of
    /// an earlier key can forge. It also answers to the one before, until this is done again.
    pub fn renew_fingerprint(&self) -> Result<()> {
        self.open_engine()?.renew_fingerprint()
    }

    /// Each block device that [`erase`](Self::erase) or a drop of a region has asked for a secure
    /// discard since the last call, and whether it had one.
    #[doc(hidden)]
    pub fn take_secure_discards(&self) -> Vec<(Location, bool)> {
        self.host.stores.take_secure_discards()
    }

    /// Overwrites every copy of every key, in both stores, frees the counter and closes the volume.
    /// **The data is gone for good.** If a store fails or is absent, the error says so, and the rest
    /// is done all the same.
    pub fn erase(&self) -> Result<()> {
        let outcome = self.open_engine()?.erase();
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::ReadOnly) {
            return outcome;
        }
        self.erased.store(true, SeqCst);
        outcome.and(self.close())
    }

    /// Whether [`erase`](Self::erase) has ended this volume, even with an error.
    #[doc(hidden)]
    pub fn is_erased(&self) -> bool {
        self.erased.load(SeqCst)
    }

    fn spare_bytes(&self) -> u64 {
        if self.engine().is_ok_and(|engine| engine.requests_served() > 0) {
            SPARE_FOR_CLIENTS_BYTES
        } else {
            0
        }
    }

    fn open_one(&self, slots: Vec<(usize, KeySlot)>, secret: &Secret) -> Result<(usize, SlotKey)> {
        kdf::try_slots(self.spare_bytes(), slots, secret, |number, _, key| {
            let wrong = || Error::new(ErrorKind::WrongSecret, "the slot does not open");
            self.engine()?.opens_slot(number, &key).then_some((number, key)).ok_or_else(wrong)
        })
    }

    /// Takes those that `secret` opens out of `slots`. There is at least one.
    fn open_all(
        &self,
        slots: &mut Vec<(usize, KeySlot)>,
        secret: &Secret,
    ) -> Result<Vec<(usize, SlotKey)>> {
        let (mut opened, mut failure) = (Vec::new(), None);
        for slot in slots.iter() {
            match self.open_one(vec![slot.clone()], secret) {
                Ok(found) => opened.push(found),
                Err(error) if error.kind() == ErrorKind::WrongSecret => {}
                Err(error) => failure = Some(error),
            }
        }
        if opened.is_empty() {
            return Err(failure.unwrap_or_else(|| kdf::wrong(secret)));
        }
        failure.inspect(|error| tracing::warn!("{error}"));
        slots.retain(|(number, _)| opened.iter().all(|found| found.0 != *number));
        Ok(opened)
    }

    fn numbers_of(&self, secret: &Secret) -> Result<Vec<usize>> {
        let opened = self.open_all(&mut self.open_engine()?.key_slots(), secret)?;
        Ok(opened.iter().map(|(number, _)| *number).collect())
    }

    fn is_filled(&self, number: usize) -> Result<bool> {
        if number >= Self::KEY_SLOTS {
            return Err(invalid(format!("key slots are numbered 0 to {}", Self::KEY_SLOTS - 1)));
        }
        Ok(self.engine()?.key_slots().iter().any(|(filled, _)| *filled == number))
    }

    fn must_be_filled(&self, number: usize) -> Result<()> {
        let empty = || invalid(format!("key slot {number} is empty; see `flexcrypt key list`"));
        self.is_filled(number)?.then_some(()).ok_or_else(empty)
    }

    fn fill(&self, number: usize, new: &Secret, options: &KeyOptions) -> Result<()> {
        let engine = self.open_engine()?;
        let cost = kdf::Cost { spare_bytes: self.spare_bytes(), ..options.cost };
        let (slot, key) = cost.new_slot(new)?;
        engine.set_key_slot(number, Some((&slot, &key)))
    }

    fn empty(&self, numbers: &[usize], force: bool) -> Result<()> {
        let engine = self.open_engine()?;
        if !force {
            require_a_way_in(&engine.key_slots(), numbers, false)?;
        }
        numbers.iter().try_for_each(|&number| engine.set_key_slot(number, None))
    }
}

/// Fails if the slots that stay, beside a new one for a token if `adds_token`, could lock the owner
/// out. A token stops answering when its machine changes, and a person must then be able to step in.
fn require_a_way_in(slots: &[(usize, KeySlot)], going: &[usize], adds_token: bool) -> Result<()> {
    let (gone, left): (Vec<_>, Vec<_>) = slots.iter().partition(|it| going.contains(&it.0));
    let any = |slots: &[&(usize, KeySlot)], is: fn(SecretKind) -> bool| {
        slots.iter().any(|it| is(it.1.kind))
    };
    let is_typed = |kind| matches!(kind, SecretKind::Passphrase | SecretKind::Recovery);
    let takes_last = |is| any(&gone, is) && !any(&left, is);
    let problem = if left.is_empty() && !adds_token {
        "no key slot would be left, and the volume would never open again; add another key first, \
         or give --force"
    } else if (adds_token || any(&left, SecretKind::is_token))
        && (takes_last(is_typed) || takes_last(|kind| !kind.is_token()))
    {
        "nothing that a person can type would be left for when the TPM or Tang server stops \
         answering; add a recovery key first, or remove the slot with `key remove --force`"
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::WouldOverwrite, problem))
}
