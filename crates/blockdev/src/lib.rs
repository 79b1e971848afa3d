//! A volume as a disk: all that a block front end needs apart from its protocol.
//!
//! A front end [`serve`]s a [`Disk`], and [`dispatch`]es its clients' requests.
//!
//! This crate is internal to FlexCrypt, and has no stable API. Programs use the crate `flexcrypt`.

#![doc(hidden)]

mod disk;
pub mod dispatch;
pub mod serve;
mod users;

pub use disk::{Disk, DiskExtent, VolumeDisk};
pub use flexcrypt_uring::Buffer;
pub use users::DiskUse;
