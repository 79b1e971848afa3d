//! Read and compare-and-swap, each as one conversation that is safe to repeat from its start.
//!
//! A swap reads and writes in one session, which makes it atomic (see [`Session::seal`]). A lost
//! reply is resolved by the next conversation's read.

use std::thread;
use std::time::Instant;

use flexcrypt_core::{Counter, CounterValue, Error, ErrorKind, Result};
use zeroize::Zeroizing;

use crate::address::Address;
use crate::chip::{Chip, Hierarchy};
use crate::fault::{Fault, Outcome, code};
use crate::index::{Index, Stage};
use crate::patience::Patience;
use crate::session::{Session, random};
use crate::transport::Connection;

/// The range that the TCG leaves to the TPM's owner.
const FIRST_OWNER_INDEX: u32 = 0x0180_0000;
const OWNER_INDICES: u32 = 0x40_0000;
const DRAWS: usize = 16;

pub(crate) struct TpmCounter {
    address: Address,
    index: Index,
}

impl TpmCounter {
    pub fn new(address: Address, index: Index) -> Self {
        Self { address, index }
    }

    /// The stage to be confirmed, and a session fit for that and, if `removing`, for the removal.
    fn begin(&self, chip: &mut Chip, removing: bool) -> Outcome<(Stage, Session)> {
        let stage = self.index.rumoured_stage(chip)?;
        // Deriving a key is slow on a real chip, and the everyday case has the authValue to go by.
        if stage == Stage::Written && !removing {
            return Ok((stage, chip.start_session(None)?));
        }
        let key = chip.derive_key(&Hierarchy::endorsement(&self.address)?, None)?;
        let trouble = if key.fingerprint() != self.index.tpm {
            "is not the one that this volume was attached to".into()
        } else if stage == Stage::Foreign {
            format!("holds something else in this volume's index {:#010x}", self.index.handle)
        } else {
            return Ok((stage, chip.start_session(Some(&key))?));
        };
        let message = format!(
            "the TPM at {} {trouble}, so a rollback cannot be ruled out; if you know why, move \
             the volume to a new counter with `flexcrypt counter attach --force`",
            self.address.endpoint
        );
        Err(Fault::other(ErrorKind::Io, message))
    }

    pub fn read_once(&self, chip: &mut Chip) -> Outcome<Option<CounterValue>> {
        let (stage, mut session) = self.begin(chip, false)?;
        self.index.read(chip, &mut session, stage)
    }

    pub fn swap_once(
        &self,
        chip: &mut Chip,
        expected: Option<&CounterValue>,
        new: Option<&CounterValue>,
    ) -> Outcome<bool> {
        let (index, owner) = (&self.index, || Hierarchy::owner(&self.address));
        let (stage, mut session) = self.begin(chip, new.is_none())?;
        let held = index.read(chip, &mut session, stage)?;
        let held = held.as_ref();
        match (stage, new) {
            _ if held != expected && held != new => return Ok(false),
            (Stage::Missing, None) => {}
            (_, None) => index.undefine(chip, &mut session, stage, &owner()?)?,
            _ if held == new => {}
            (Stage::Missing, Some(value)) => {
                index.define(chip, &mut session, &owner()?)?;
                index.write(chip, &mut session, Stage::Unwritten, value)?;
            }
            (_, Some(value)) => index.write(chip, &mut session, stage, value)?,
        }
        Ok(true)
    }
}

impl Counter for TpmCounter {
    fn read(&self) -> Result<Option<CounterValue>> {
        converse(&self.address, |chip| self.read_once(chip))
    }

    fn swap(&self, expected: Option<&CounterValue>, new: Option<&CounterValue>) -> Result<bool> {
        converse(&self.address, |chip| self.swap_once(chip, expected, new))
    }
}

/// Learns the TPM's identity, and chooses an index that is free now.
pub(crate) fn enrol(address: &Address) -> Result<Index> {
    converse(address, |chip| {
        let key = chip.derive_key(&Hierarchy::endorsement(address)?, None)?;
        // This tries the owner's password before any volume comes to depend on it.
        chip.derive_key(&Hierarchy::owner(address)?, Some(&key))?;
        for _ in 0..DRAWS {
            // At random, so that after a clear a new volume does not take an older one's index.
            let drawn = FIRST_OWNER_INDEX + u32::from_be_bytes(random()?) % OWNER_INDICES;
            let handle = address.index.unwrap_or(drawn);
            let index = Index { handle, auth: Zeroizing::new(random()?), tpm: key.fingerprint() };
            if index.rumoured_stage(chip)? == Stage::Missing {
                return Ok(index);
            }
            if address.index.is_some() {
                let message = format!(
                    "the TPM's index {handle:#010x} is in use; leave out `index=` to get a free \
                     one, or if nothing needs it, free it with `tpm2_nvundefine {handle:#010x}`"
                );
                return Err(Fault::other(ErrorKind::WouldOverwrite, message));
            }
        }
        Err(Fault::Untrusted)
    })
}

fn converse<T>(address: &Address, talk: impl Fn(&mut Chip) -> Outcome<T>) -> Result<T> {
    let endpoint = &address.endpoint;
    let (mut patience, start) = (Patience::default(), Instant::now());
    loop {
        let fault = {
            let mut connection = Connection::open(endpoint)
                .map_err(|cause| Error::io(format_args!("reach the TPM at {endpoint}"), cause))?;
            let mut chip = Chip::new(&mut connection);
            match talk(&mut chip) {
                Ok(answer) => return Ok(answer),
                Err(fault @ Fault::Refused(code::NV_RATE)) => {
                    chip.write_recovery().map_or(fault, Fault::Recovering)
                }
                Err(fault) => chip.make_room(&fault).err().unwrap_or(fault),
            }
        };
        // The connection is closed by now, so others have their turn during the pause.
        match patience.pause_after(&fault, start.elapsed()) {
            Some(pause) => thread::sleep(pause),
            None => return Err(fault.explain(endpoint)),
        }
    }
}
