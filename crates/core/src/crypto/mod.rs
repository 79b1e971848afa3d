//! Keys, nonces and the entropy test. Nothing here knows of a store.

pub(crate) mod entropy;
pub(crate) mod keys;

pub(crate) use self::keys::{CryptKey, Digest, Keycounts, Purpose, RegionKey, VolumeKey};
