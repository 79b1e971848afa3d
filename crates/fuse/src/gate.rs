//! Letting the kernel's requests in, until the mount closes.

use std::panic::{AssertUnwindSafe, catch_unwind};

use parking_lot::RwLock;

use crate::fs::{Fault, Result};

/// Every request passes here, so that none is answered with success after the last save.
#[derive(Default)]
pub(crate) struct Gate {
    is_shut: RwLock<bool>,
}

impl Gate {
    /// Runs a request. A panic fails only that request, and leaves its thread to serve the next.
    pub fn pass<T>(
        &self,
        request: impl FnOnce() -> Result<T>,
    ) -> std::result::Result<T, fuser::Errno> {
        let is_shut = self.is_shut.read();
        if *is_shut {
            return Err(fuser::Errno::ENOTCONN);
        }
        let outcome = catch_unwind(AssertUnwindSafe(request)).map_err(|_| fuser::Errno::EIO)?;
        outcome.map_err(|fault| {
            if let Fault::Volume(error) = &fault {
                tracing::warn!("{error}");
            }
            fuser::Errno::from_i32(fault.errno().raw_os_error())
        })
    }

    /// Waits for the requests under way, and refuses all later ones.
    pub fn shut(&self) {
        *self.is_shut.write() = true;
    }
}
