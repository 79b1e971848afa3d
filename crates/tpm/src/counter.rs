//! Read and compare-and-swap, each as one conversation that is safe to repeat from its start.
//!
//! A swap reads and writes in one session, which makes it atomic (see [`HmacSession::seal`]). A lost
//! reply is resolved by the next conversation's read.

use std::thread;
use std::time::Instant;

use flexcrypt_core::{Counter, CounterValue, Error, ErrorKind, Result};
use zeroize::Zeroizing;

use crate::address::TpmAddress;
use crate::chip::{Tpm, TpmHierarchy};
use crate::fault::{TpmError, TpmResult, code};
use crate::index::{Index, IndexState};
use crate::retry::RetrySchedule;
use crate::session::{HmacSession, random};
use crate::transport::Connection;

/// The range that the TCG leaves to the TPM's owner.
const FIRST_OWNER_INDEX: u32 = 0x0180_0000;
const OWNER_INDICES: u32 = 0x40_0000;
const DRAWS: usize = 16;

pub(crate) struct TpmCounter {
    address: TpmAddress,
    index: Index,
}

impl TpmCounter {
    pub fn new(address: TpmAddress, index: Index) -> Self {
        Self { address, index }
    }

    /// The state to be confirmed, and a session fit for that and, if `removing`, for the removal.
    fn begin(&self, chip: &mut Tpm, removing: bool) -> TpmResult<(IndexState, HmacSession)> {
        let state = self.index.unverified_state(chip)?;
        // Deriving a key is slow on a real chip, and the everyday case has the authValue to go by.
        if state == IndexState::Written && !removing {
            return Ok((state, chip.start_session(None)?));
        }
        let key = chip.derive_key(&TpmHierarchy::endorsement(&self.address)?, None)?;
        let trouble = if key.fingerprint() != self.index.tpm {
            "is not the one that this volume was attached to".into()
        } else if state == IndexState::Foreign {
            format!("holds something else in this volume's index {:#010x}", self.index.handle)
        } else {
            return Ok((state, chip.start_session(Some(&key))?));
        };
        let message = format!(
            "the TPM at {} {trouble}, so a rollback cannot be ruled out; if you know why, move \
             the volume to a new counter with `flexcrypt counter attach --force`",
            self.address.endpoint
        );
        Err(TpmError::other(ErrorKind::Io, message))
    }

    pub fn read_once(&self, chip: &mut Tpm) -> TpmResult<Option<CounterValue>> {
        let (state, mut session) = self.begin(chip, false)?;
        self.index.read(chip, &mut session, state)
    }

    pub fn swap_once(
        &self,
        chip: &mut Tpm,
        expected: Option<&CounterValue>,
        new: Option<&CounterValue>,
    ) -> TpmResult<bool> {
        let (index, owner) = (&self.index, || TpmHierarchy::owner(&self.address));
        let (state, mut session) = self.begin(chip, new.is_none())?;
        let held = index.read(chip, &mut session, state)?;
        let held = held.as_ref();
        match (state, new) {
            _ if held != expected && held != new => return Ok(false),
            (IndexState::Missing, None) => {}
            (_, None) => index.undefine(chip, &mut session, state, &owner()?)?,
            _ if held == new => {}
            (IndexState::Missing, Some(value)) => {
                index.define(chip, &mut session, &owner()?)?;
                index.write(chip, &mut session, IndexState::Unwritten, value)?;
            }
            (_, Some(value)) => index.write(chip, &mut session, state, value)?,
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
pub(crate) fn enrol(address: &TpmAddress) -> Result<Index> {
    converse(address, |chip| {
        let key = chip.derive_key(&TpmHierarchy::endorsement(address)?, None)?;
        // This tries the owner's password before any volume comes to depend on it.
        chip.derive_key(&TpmHierarchy::owner(address)?, Some(&key))?;
        for _ in 0..DRAWS {
            // At random, so that after a clear a new volume does not take an older one's index.
            let drawn = FIRST_OWNER_INDEX + u32::from_be_bytes(random()?) % OWNER_INDICES;
            let handle = address.index.unwrap_or(drawn);
            let index = Index { handle, auth: Zeroizing::new(random()?), tpm: key.fingerprint() };
            if index.unverified_state(chip)? == IndexState::Missing {
                return Ok(index);
            }
            if address.index.is_some() {
                let message = format!(
                    "the TPM's index {handle:#010x} is in use; leave out `index=` to get a free \
                     one, or if nothing needs it, free it with `tpm2_nvundefine {handle:#010x}`"
                );
                return Err(TpmError::other(ErrorKind::WouldOverwrite, message));
            }
        }
        Err(TpmError::Untrusted)
    })
}

pub(crate) fn converse<T>(
    address: &TpmAddress,
    talk: impl Fn(&mut Tpm) -> TpmResult<T>,
) -> Result<T> {
    let endpoint = &address.endpoint;
    let (mut schedule, start) = (RetrySchedule::default(), Instant::now());
    loop {
        let fault = {
            let mut connection = Connection::open(endpoint)
                .map_err(|cause| Error::io(format_args!("reach the TPM at {endpoint}"), cause))?;
            let mut chip = Tpm::new(&mut connection);
            match talk(&mut chip) {
                Ok(answer) => return Ok(answer),
                Err(fault @ TpmError::Refused(code::NV_RATE)) => {
                    chip.write_recovery().map_or(fault, TpmError::Recovering)
                }
                Err(fault) => chip.make_room(&fault).err().unwrap_or(fault),
            }
        };
        // The connection is closed by now, so others have their turn during the pause.
        match schedule.pause_after(&fault, start.elapsed()) {
            Some(pause) => thread::sleep(pause),
            None => return Err(fault.explain(endpoint)),
        }
    }
}
