//! A trusted [`Counter`] in an NV index of a TPM 2.0, and secrets that are sealed to one. The TPM
//! is spoken to directly, with no TSS library.
//!
//! This crate is internal to FlexCrypt and has no stable API. Use the crate `flexcrypt`.
//!
//! The path to the chip is not trusted. Every answer, "blank" included, carries an HMAC over a
//! fresh nonce, and the chip itself refuses a write unless it directly follows the read that it
//! was based on. Only [`link`] takes the chip's identity on trust.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod address;
mod chip;
mod counter;
mod fault;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod index;
mod retry;
mod sealed;
mod session;
mod stored;
mod transport;
mod wire;

use std::sync::Arc;

use flexcrypt_core::{Counter, CounterLink, Result};

use crate::address::TpmAddress;
use crate::counter::TpmCounter;
pub use crate::sealed::SealedSecret;

/// A TPM's flash is slow and wears out.
const INTERVAL_SECONDS: u32 = 600;

/// The canonical `tpm:TCTI` for `target`, which is what follows `tpm:`. It touches nothing.
///
/// `target` is `device:PATH`, `swtpm:path=PATH` or `swtpm:host=HOST,port=PORT`, and then any of
/// `,index=0x...`, `,owner-auth-file=PATH` and `,endorsement-auth-file=PATH`.
///
/// # Errors
/// If it is none of those.
pub fn address(target: &str) -> Result<String> {
    Ok(TpmAddress::parse(target)?.to_string())
}

/// A link to a new, blank counter. The TPM stores nothing until the first swap.
///
/// # Errors
/// If the TPM cannot be reached or refuses a password, or `target` names an index that is in use.
pub fn link(target: &str) -> Result<CounterLink> {
    let address = TpmAddress::parse(target)?;
    let index = counter::enrol(&address)?;
    Ok(CounterLink {
        address: address.to_string(),
        credential: stored::encode_credential(&index),
        interval_seconds: INTERVAL_SECONDS,
    })
}

/// The counter behind `link`. It reaches for the TPM only while it reads or swaps.
///
/// # Errors
/// If the link is of another kind or version.
pub fn connect(link: &CounterLink) -> Result<Arc<dyn Counter>> {
    let target = link.address.strip_prefix("tpm:").ok_or_else(stored::no_link)?;
    let index = stored::decode_credential(&link.credential)?;
    Ok(Arc::new(TpmCounter::new(TpmAddress::parse(target)?, index)))
}
