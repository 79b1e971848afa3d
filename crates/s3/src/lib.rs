//! A backup repository's objects in an S3 bucket. Internal to FlexCrypt, with no stable API.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod bucket;
mod settings;

pub use bucket::Bucket;
pub use settings::S3Settings;
