//! A FlexCrypt volume as a folder or an image file, without root.
//!
//! This crate is internal to FlexCrypt and has no stable API. Use the command `flexcrypt mount`.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod convert;
mod folder;
mod gate;
mod image;
mod mount;
mod options;
mod pins;
mod system;

pub use mount::Mount;
pub use options::MountOptions;
pub use pins::{pin, unpin};
pub use system::{require_fuse, unmount};
