//! Policies for FlexCrypt's front ends.
//!
//! A [`Policy`] is read from a TOML file, and names the cipher to use under each condition. A
//! [`Governor`] applies it to an open volume: it takes readings of power and latency, and switches
//! the volume when the decision changes.
//!
//! This crate is internal to FlexCrypt, and has no stable API. Programs use the crate `flexcrypt`.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod decide;
mod governor;
mod min_strength;
mod parse;
mod policy;
mod power;
mod schema;
mod speed_check;
mod text;

pub use governor::Governor;
pub use policy::Policy;
pub use text::ParseError;
