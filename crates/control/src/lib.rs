//! Lets `flexcrypt` commands reach a volume that your program holds open.
//!
//! ```
//! use std::sync::Arc;
//!
//! use flexcrypt::{Secret, Volume};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("vault.fc");
//! let volume = Arc::new(Volume::create(&path, 1 << 20, &Secret::passphrase("open sesame")?)?);
//! let control = flexcrypt_control::serve(volume.clone())?;
//! // From here on `flexcrypt status vault.fc`, `switch`, `backup` and the rest work.
//! drop(control);
//! volume.close()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`serve`] and [`Control`] are the whole API. All else in this crate is hidden, is internal to
//! FlexCrypt's programs, and may change in any release.

// A command gets a `Session` from a volume's name alone, and sends it requests. On a closed volume
// the same session runs the same code in the calling process.
//
// A new request is a type in `requests` that implements `Operation`, and a line in the table in
// `requests/mod.rs`. One that only some programs can answer goes to `Service::handle`.

mod address;
mod connection;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod job;
mod patience;
#[doc(hidden)]
pub mod requests;
mod server;
mod service;
mod session;
mod watch;
mod wire;

#[doc(hidden)]
pub use job::{Job, Observer, Operation, Progress, Request, Task};
pub use server::{Control, serve};
#[doc(hidden)]
pub use service::Service;
#[doc(hidden)]
pub use session::Session;
#[doc(hidden)]
pub use watch::{MountName, UnmountWatch, Watchers};
