//! Authenticated access to the Replay Protected Memory Block (RPMB) of an eMMC chip.
//!
//! This crate is internal to FlexCrypt and has no stable API. Use the crate `flexcrypt`.
//!
//! A [`RpmbClient`] reads and compare-and-swaps 256-byte blocks through a [`Transport`] that it does
//! not trust. [`Device`] is the transport for Linux, and [`BlockCounter`] makes one block a
//! FlexCrypt trusted counter.

#![doc(hidden)]

mod client;
mod counter;
mod credential;
mod device;
mod error;
pub mod frame;
mod ioctl;
mod key;
mod provision;
mod record;
mod target;
mod transport;

pub use client::{RpmbClient, WriteCounter};
pub use counter::{BlockCounter, COUNTER_BLOCKS, choose_block};
pub use device::{Cid, Device};
pub use error::{Error, Result};
pub use key::Key;
pub use provision::{KeyState, key_state, program_key};
pub use record::BlockContent;
pub use target::{absolute, address, connect, link};
pub use transport::Transport;
