//! A FlexCrypt volume as a folder or an image file, without root.
//!
//! This crate is internal to FlexCrypt and has no stable API. Use the command `flexcrypt mount`.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod flags;
mod folder;
mod fs;
mod gate;
mod image;
mod latch;
mod mount;
mod options;
mod pins;
mod session;
mod system;
mod unmounted;

pub use fs::check_size;
pub use mount::Mount;
pub use options::{MountFlag, MountOptions};
pub use pins::{pin, unpin};
pub use system::{require_fuse, unmount};
pub use unmounted::{files_in, holds_filesystem, mend};
