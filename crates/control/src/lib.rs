//! Managing a volume, whether it is closed or open in another process.
//!
//! A program that holds a volume open calls [`serve`]. Another program of the same user then gets a
//! [`Session`] from the volume's name alone, and sends it [`requests`]. On a closed volume the same
//! session runs the same code in the calling process.
//!
//! ```
//! use std::sync::Arc;
//!
//! use flexcrypt::{Secret, Volume};
//! use flexcrypt_control::{Session, requests::GetStatus, serve};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("vault.fc");
//! let volume = Volume::create(&path, 1 << 20, &Secret::passphrase("open sesame")?)?;
//! let _control = serve(Arc::new(volume))?;
//!
//! // In any process:
//! let mut session = Session::find(&path.into())?.expect("it is being served");
//! assert_eq!(session.call(GetStatus)?.header.size, 1 << 20);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A new request is a type in `requests` that implements [`Request`] and [`Operation`], and a line
//! in `requests::register`. One that only some programs can answer goes to [`Service::handle`].

mod address;
mod connection;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod job;
pub mod requests;
mod server;
mod service;
mod session;
mod watch;
mod wire;

pub use job::{Job, Observer, Operation, Progress, Request, Task};
pub use server::{Control, serve};
pub use service::Service;
pub use session::Session;
pub use watch::{MountName, Watch, Watchers};
