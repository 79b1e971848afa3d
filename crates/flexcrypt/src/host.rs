//! The engine's view of this program: the kernel's randomness, the ciphers and the worker's bell.

use std::sync::Arc;

use flexcrypt_core::{Crypt, Host};

use crate::worker::Bell;
use crate::{Error, Result};

/// The host of one volume.
#[derive(Default)]
pub(crate) struct SystemHost {
    pub bell: Arc<Bell>,
}

/// Asks the kernel every time: a generator in this process would repeat itself after a fork or in
/// a cloned virtual machine.
pub(crate) fn fill_random(bytes: &mut [u8]) -> Result<()> {
    getrandom::fill(bytes).map_err(|error| Error::io("get random bytes", error.into()))
}

impl Host for SystemHost {
    fn fill_random(&self, bytes: &mut [u8]) -> Result<()> {
        fill_random(bytes)
    }

    fn crypt(&self, name: &str) -> Option<Arc<dyn Crypt>> {
        flexcrypt_ciphers::by_name(name)
    }

    fn work_ready(&self) {
        self.bell.ring();
    }
}
