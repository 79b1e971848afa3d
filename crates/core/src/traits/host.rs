//! What the engine asks of the program around it.

use std::sync::Arc;

use crate::{BlockDevice, Counter, CounterLink, Crypt, Error, Incident, Result};

/// The engine's only way to the outside, besides its [`BlockDevice`](crate::BlockDevice).
pub trait Host: Send + Sync {
    /// Fills `bytes` from a cryptographic generator whose output no restart or clone repeats.
    /// Nonces are unique only because of this.
    fn fill_random(&self, bytes: &mut [u8]) -> Result<()>;

    /// The crypt of this name, if this program has it.
    fn crypt(&self, name: &str) -> Option<Arc<dyn Crypt>>;

    /// Sees the address of the volume's counter, if it has one, before opening writes anything. An
    /// error refuses the volume. The address is authentic.
    fn admit_counter(&self, _address: Option<&str>) -> Result<()> {
        Ok(())
    }

    /// Connects to a volume's trusted counter. The link is authentic.
    fn counter(&self, link: &CounterLink) -> Result<Arc<dyn Counter>> {
        Err(Error::invalid(format!("this program cannot reach the counter {:?}", link.address)))
    }

    /// Opens the other store of a volume that spans two. `own_address` is what the volume knows the
    /// store by that is being opened, which lets a host notice a copy of it. Both are authentic.
    fn store(
        &self,
        address: &str,
        _own_address: &str,
        _read_only: bool,
    ) -> Result<Arc<dyn BlockDevice>> {
        Err(Error::invalid(format!("this program cannot reach the store {address:?}")))
    }

    /// Hears of a fault. It must not block or call back into the volume.
    fn report(&self, _incident: Incident<'_>) {}

    /// Says that [`Volume::step`](crate::Volume::step) or
    /// [`Volume::convert_step`](crate::Volume::convert_step) has work. It must not block or call
    /// back into the volume. Writers do the former's work themselves when nobody else does.
    fn work_ready(&self) {}
}
