//! A trusted [`Counter`] in an NV index of a TPM 2.0, spoken to directly, with no TSS library.
//!
//! The path to the chip is not trusted. Every answer, "blank" included, carries an HMAC over a
//! fresh nonce, and the chip itself refuses a write unless it directly follows the read that it
//! was based on. Only [`link`] takes the chip's identity on trust.
//!
//! ```no_run
//! let link = flexcrypt_tpm::link("device:/dev/tpmrm0")?;
//! let counter = flexcrypt_tpm::connect(&link)?;
//! assert_eq!(counter.read()?, None);
//! # Ok::<(), flexcrypt_core::Error>(())
//! ```

#![forbid(unsafe_code)]

mod address;
mod chip;
mod counter;
mod fault;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod index;
mod session;
mod transport;
mod wire;

use std::sync::Arc;

use flexcrypt_core::{Counter, CounterLink, Error, ErrorKind, Result};

use crate::address::Address;
use crate::counter::TpmCounter;
use crate::index::Index;

/// A TPM's flash is slow and wears out.
const INTERVAL_SECONDS: u32 = 600;

/// The canonical `tpm:TCTI` for `target`, which is what follows `tpm:`. It touches nothing.
///
/// `target` is `device:PATH`, `swtpm:path=PATH` or `swtpm:host=HOST,port=PORT`, and then any of
/// `,index=0x...`, `,owner-auth-file=PATH` and `,endorsement-auth-file=PATH`.
///
/// # Errors
/// [`ErrorKind::InvalidInput`] if it is none of those.
pub fn address(target: &str) -> Result<String> {
    Ok(Address::parse(target)?.to_string())
}

/// A link to a new, blank counter. The TPM stores nothing until the first swap.
///
/// # Errors
/// If the TPM cannot be reached or refuses a password, and [`ErrorKind::WouldOverwrite`] if
/// `target` names an index that is in use.
pub fn link(target: &str) -> Result<CounterLink> {
    let address = Address::parse(target)?;
    let index = counter::enrol(&address)?;
    Ok(CounterLink {
        address: address.to_string(),
        credential: index.to_credential(),
        interval_seconds: INTERVAL_SECONDS,
    })
}

/// The counter behind `link`. It reaches for the TPM only while it reads or swaps.
///
/// # Errors
/// [`ErrorKind::InvalidInput`] unless [`link`] made the link.
pub fn connect(link: &CounterLink) -> Result<Arc<dyn Counter>> {
    let parts = link.address.strip_prefix("tpm:").zip(Index::from_credential(&link.credential));
    let (target, index) = parts.ok_or_else(|| {
        Error::new(ErrorKind::InvalidInput, "this is no link to a TPM counter; attach it anew")
    })?;
    Ok(Arc::new(TpmCounter::new(Address::parse(target)?, index)))
}
