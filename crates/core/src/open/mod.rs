//! Bringing an engine to life: creating a volume, or unlocking one and recovering it from a crash.

mod arbitrate;
mod chain;
pub(crate) mod create;
mod decisions;
mod pairing;
mod recover;
pub(crate) mod rejoin;
mod replay;
mod resume;
pub(crate) mod unlock;
