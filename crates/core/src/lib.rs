//! The storage engine of FlexCrypt.

#![forbid(unsafe_code)]

mod crypt;

pub use crypt::{Crypt, Forged, KEY_BYTES, Message, NONCE_BYTES, TAG_BYTES};
