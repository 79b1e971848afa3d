//! What the engine asks of the program around it.

use std::sync::Arc;

use crate::{Crypt, Result};

/// The engine's only way to the outside, besides its [`BlockDevice`](crate::BlockDevice).
pub trait Host: Send + Sync {
    /// Fills `bytes` from a cryptographic generator whose output no restart or clone repeats.
    /// Nonces are unique only because of this.
    fn fill_random(&self, bytes: &mut [u8]) -> Result<()>;

    /// The crypt of this name, if this program has it.
    fn crypt(&self, name: &str) -> Option<Arc<dyn Crypt>>;

    /// Says that [`Volume::step`](crate::Volume::step) has work. It must not block or call back
    /// into the volume. Writers do the work themselves when nobody else does.
    fn work_ready(&self) {}
}
