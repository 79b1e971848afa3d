//! Backup repositories, on any store of named objects. Internal to FlexCrypt, with no stable API.
//!
//! The `catalog` lists the versions. A `version` names the *packs* that it needs, and the top of its
//! `index`, which says where in them each flake lies. Packs and versions never change, and the catalog
//! changes all at once. All but the index and the data is in the clear, so listing, verifying and
//! pruning need no secret. `docs/reference/repository.md` has the bytes.
//!
//! A writer takes a `claim`, runs an `update` of the last version's index, and publishes the result.
//! The `reader` fetches only what it is asked for.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod catalog;
mod claim;
mod fetch;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod index;
mod keep;
pub mod names;
mod objects;
mod packer;
mod pinned;
mod reader;
mod tidying;
mod update;
mod verify;
mod version;
mod wire;

pub use bytes::Bytes;
use flexcrypt_core::{Error, ErrorKind, Result};

pub use self::catalog::{Catalog, CatalogEntry};
pub use self::claim::Claim;
pub use self::keep::Keep;
pub use self::objects::{Objects, Visit};
pub use self::pinned::PinnedObjects;
pub use self::reader::VersionReader;
pub use self::update::{Update, UpdateReport};
pub use self::verify::verify;
pub use self::version::Version;

/// A SHA-256 hash. That of a version's file is its root.
pub type Digest = [u8; 32];

fn sha256(bytes: &[u8]) -> Digest {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes);
    digest.as_ref().try_into().expect("SHA-256 has 32 bytes")
}

fn random() -> Result<[u8; 16]> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| Error::io("get random bytes", error.into()))?;
    Ok(bytes)
}

fn damaged(objects: &dyn Objects, name: &str, fault: &str) -> Error {
    Error::new(ErrorKind::Damaged, format!("{objects}/{name} {fault}"))
}
