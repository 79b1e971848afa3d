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

// Each folder uses only those that come after it in this list.
//
// backup/      backups of a volume, and restoring them
// volume/      creating, opening and managing a volume: the engine joined to all that follows
// background/  the threads that commit, checkpoint and convert
// health/      the counts of faults, and their log
// needs/       the files that no output may overwrite
// counter/     trusted counters
// store/       files, block devices and NBD exports, and their locks
// unlock/      secrets and key derivation
// ciphers/     ciphers by name, and their speed
mod background;
pub mod backup;
pub mod ciphers;
mod counter;
mod health;
mod needs;
mod store;
mod unlock;
mod volume;

pub use flexcrypt_core::{
    BlockDevice, CheckReport, CounterPolicy, CounterStatus, Crypt, Error, ErrorKind, Extent,
    Forged, Integrity, IoCounts, Message, OnRead, Pin, RegionRole, RegionStatus, Result,
    SecretKind, SnapshotInfo, Status, SweepStatus, Switch, WideBlock,
};
pub use store::location::Location;
pub use unlock::{Secret, Token};
pub use volume::{
    CreateOptions, Cursor, Header, ImageSink, KeyOptions, OpenOptions, RekeyReport, Skipped,
    SlotInfo, Volume,
};
// Like the hidden methods, these are for FlexCrypt's own programs, and may change in any release.
#[doc(hidden)]
pub use {
    counter::absolute_counter_spec,
    flexcrypt_core::{Deferral, PlannedRead, PlannedWrite},
    health::{FileNamer, Health, LastCheck, StoreHealth},
    needs::{Needs, is_same_file},
    store::StoreIdentity,
    store::latency::StoreLatency,
    store::lock::allow_missing_flock,
    store::remote_image::RemoteImage,
    volume::FixedImage,
};

fn invalid(problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, problem)
}

fn unix_time() -> std::time::Duration {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
}
