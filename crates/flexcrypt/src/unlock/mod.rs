//! From a secret to the key of a key slot.

pub(crate) mod kdf;
mod memory;
mod recovery_key;
mod secret;
mod token;

pub use secret::Secret;
pub use token::Token;

use crate::{Error, Result};

/// Asks the kernel every time: a generator in this process would repeat itself after a fork or in
/// a cloned virtual machine.
pub(crate) fn fill_random(bytes: &mut [u8]) -> Result<()> {
    getrandom::fill(bytes).map_err(|error| Error::io("get random bytes", error.into()))
}
