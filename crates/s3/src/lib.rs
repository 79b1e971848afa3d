//! A backup repository's objects in an S3 bucket. Internal to FlexCrypt, with no stable API.

#![doc(hidden)]
#![forbid(unsafe_code)]

mod bounded;
mod bucket;
mod settings;

pub use bucket::{Bucket, THREAD_NAME};
pub use settings::S3Settings;
