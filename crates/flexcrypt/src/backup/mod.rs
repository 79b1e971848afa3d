//! Incremental backups: a folder of ciphertext that any file copier can take off site.
//!
//! ```
//! use flexcrypt::backup::{Backup, BackupOptions, RestoreOptions};
//! use flexcrypt::{Secret, Volume};
//!
//! # let scratch = tempfile::tempdir()?;
//! # let [path, folder, copy] = ["a", "b", "c"].map(|name| scratch.path().join(name));
//! let secret = Secret::passphrase("open sesame")?;
//! let volume = Volume::create(&path, 1 << 20, &secret)?;
//! volume.write_at(0, b"hello")?;
//! let root = BackupOptions::new().back_up(&volume, &folder, |_, _| Ok(()))?.root;
//!
//! let backup = Backup::open(&folder, Some(root))?;
//! backup.verify(|_, _| Ok(()))?;
//! RestoreOptions::new().restore(&backup, &copy, || Ok(&secret), |_, _| Ok(()))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A folder holds one version, unless a backup is told to [keep](BackupOptions::keep_last) more. A
//! [`Repository`] lists those, and [`RestoreOptions::open_in_place`] reads one where it lies.
//!
//! Each `progress` is called with the bytes done and their total, and an error from it ends the work.

mod catalog;
mod copier;
mod folder;
mod folder_objects;
mod history;
mod in_place;
mod manifest;
mod repository;
mod restore;
mod single;
mod take;
mod verify;
mod writers;

pub use manifest::Root;
pub use repository::{Repository, VersionInfo};
pub use restore::{RestoreOptions, RestoreReport};
pub use take::{BackupOptions, BackupReport};
pub use verify::Backup;
