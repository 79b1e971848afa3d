//! Managing a volume. Each operation is a function over the engine, and has no state of its own.

pub(crate) mod backup;
pub(crate) mod check;
pub(crate) mod close;
pub(crate) mod counter;
pub(crate) mod image;
pub(crate) mod key_slots;
pub(crate) mod lineage;
pub(crate) mod mirror;
pub(crate) mod packs;
pub(crate) mod refill;
pub(crate) mod repair;
pub(crate) mod reseal;
pub(crate) mod resize;
pub(crate) mod restore;
pub(crate) mod revert;
pub(crate) mod snapshot;
pub(crate) mod status;
pub(crate) mod strays;
pub(crate) mod sweep;
pub(crate) mod switching;
