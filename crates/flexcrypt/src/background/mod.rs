//! The two threads of a writable volume: one commits and checkpoints, and one converts data.

pub(crate) mod converter;
pub(crate) mod worker;
