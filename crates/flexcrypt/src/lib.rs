//! An encrypted disk in a file, on a block device or on an NBD server. Every block is
//! authenticated, and a power cut never loses a flushed write.
//!
//! ```
//! use flexcrypt::{Secret, Volume};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("vault.fc");
//! let secret = Secret::passphrase("correct horse battery staple")?;
//! let volume = Volume::create(&path, 64 << 20, &secret)?;
//! volume.write_at(1000, b"hello")?;
//! volume.close()?;
//!
//! let mut greeting = [0; 5];
//! Volume::open(&path, &secret)?.read_at(1000, &mut greeting)?;
//! assert_eq!(&greeting, b"hello");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`CreateOptions`] and [`OpenOptions`] hold the other choices, among them a [`BlockDevice`] of
//! your own. [`Volume::cursor`] gives a `Read + Write + Seek` handle. Trouble in background work
//! is logged through `tracing`. The crate's `examples` folder has a program for each use.
//!
//! What these pages show keeps working in every later release. Hidden items, and the crates that
//! this one is built from, are internal.

pub mod backup;
mod blank;
pub mod ciphers;
mod converter;
mod copies;
mod counter;
mod create;
mod cursor;
mod export;
mod file;
mod header;
mod host;
mod kdf;
mod keys;
mod latency;
mod location;
mod memory;
mod needs;
mod open;
mod paths;
mod presence;
mod recovery_key;
mod remote;
mod remote_image;
mod repair;
mod resize;
mod secret;
mod store;
mod stores;
mod switching;
mod volume;
mod worker;

pub use create::CreateOptions;
pub use cursor::Cursor;
pub use export::{ImageSink, Skipped};
pub use flexcrypt_core::{
    BlockDevice, CheckReport, CounterPolicy, CounterStatus, Crypt, Error, ErrorKind, Extent,
    Forged, Integrity, IoCounts, Message, OnRead, Pin, RegionRole, RegionStatus, Result,
    SecretKind, Status, SweepStatus, Switch, WideBlock,
};
pub use header::{Header, SlotInfo};
pub use keys::{KeyOptions, RekeyReport};
pub use location::Location;
pub use open::OpenOptions;
pub use secret::Secret;
pub use volume::Volume;
// Like the hidden methods, these are for FlexCrypt's own programs, and may change in any release.
#[doc(hidden)]
pub use {
    counter::absolute_counter_spec, latency::StoreLatency, needs::Needs, remote_image::RemoteImage,
    store::Identity as StoreIdentity,
};

fn invalid(problem: String) -> Error {
    Error::new(ErrorKind::InvalidInput, problem)
}
