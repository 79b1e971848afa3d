//! What the bytes of a store mean, and where they lie. Nothing here does I/O.
//!
//! `docs/format.md` describes the same in prose. Numbers are little-endian. No decoder trusts its
//! input, even when that was authenticated.

pub(crate) mod backup;
pub(crate) mod commit;
pub(crate) mod damage_note;
pub(crate) mod envelope;
pub(crate) mod header;
pub(crate) mod history;
mod intervals;
pub(crate) mod layout;
pub(crate) mod page;
pub(crate) mod record;
pub(crate) mod root;
pub(crate) mod settings;
mod wire;
