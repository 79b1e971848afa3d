//! Authenticated access to the Replay Protected Memory Block (RPMB) of an eMMC chip.
//!
//! A [`Client`] reads and compare-and-swaps 256-byte blocks through a [`Transport`] that it does
//! not trust. [`Device`] is the transport for Linux, and [`BlockCounter`] makes one block a
//! FlexCrypt trusted counter.
//!
//! ```no_run
//! use flexcrypt_rpmb::{Client, Device, Key};
//!
//! let device = Device::open("/dev/mmcblk0rpmb".as_ref())?;
//! let key = Key::load(&device.default_key_path())?;
//! let mut client = Client::new(device, key);
//! let old = client.read(7)?;
//! assert!(client.swap(7, &old, &[1; 256])?, "someone else wrote first");
//! # Ok::<(), flexcrypt_rpmb::Error>(())
//! ```

mod client;
mod counter;
mod device;
mod error;
pub mod frame;
mod ioctl;
mod key;
mod provision;
mod target;
mod transport;

pub use client::{Client, WriteCounter};
pub use counter::{BlockCounter, COUNTER_BLOCKS, Content, choose_block};
pub use device::{Cid, Device};
pub use error::{Error, Result};
pub use key::Key;
pub use provision::{KeyState, key_state, program_key};
pub use target::{absolute, address, connect, link};
pub use transport::Transport;
