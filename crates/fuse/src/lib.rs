//! A FlexCrypt volume as a folder or an image file, without root.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use flexcrypt::{Secret, Volume};
//! use flexcrypt_fuse::MountOptions;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let volume = Arc::new(Volume::open("vault.fc", &Secret::passphrase("correct horse")?)?);
//! let mount = MountOptions::new().mount(volume.clone(), "vault")?;
//! std::fs::write("vault/notes.txt", "hello")?;
//! flexcrypt_fuse::pin("vault/notes.txt", 0, 4096, "chacha20")?;
//! mount.close()?;
//! volume.close()?;
//! # Ok(())
//! # }
//! ```

mod folder;
mod fs;
mod image;
mod mount;
mod options;
mod pins;
mod session;
mod unmounted;

pub use mount::Mount;
pub use options::{MountFlag, MountOptions};
pub use pins::{Pin, pin, pins, unpin};
pub use unmounted::{files_in, holds_filesystem, mend};
