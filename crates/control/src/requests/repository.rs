//! Naming a backup repository: by a folder, or on S3 if this crate has that feature.

use std::path::Path;

use flexcrypt::backup::Repository;
use flexcrypt::{Result, Secret};

/// Whether what a user has typed is the address of a bucket, and not a path.
pub fn is_s3(place: &Path) -> bool {
    place
        .as_os_str()
        .as_encoded_bytes()
        .get(..5)
        .is_some_and(|start| start.eq_ignore_ascii_case(b"s3://"))
}

/// What this process's environment says of S3, in the form that can be lent to a server.
#[cfg(feature = "s3")]
pub fn s3_settings() -> Result<Secret> {
    Secret::key(flexcrypt_s3::S3Settings::from_environment().0.as_bytes())
}

/// The repository at `place`. `settings` are by default this process's own.
pub fn repository_at(place: &Path, settings: Option<&Secret>) -> Result<Repository> {
    if is_s3(place) { in_bucket(place, settings) } else { Ok(Repository::in_folder(place)) }
}

#[cfg(feature = "s3")]
fn in_bucket(place: &Path, settings: Option<&Secret>) -> Result<Repository> {
    use flexcrypt_s3::{Bucket, S3Settings};

    let lent = |lent: &Secret| {
        S3Settings(String::from_utf8_lossy(lent.expose_bytes()).into_owned().into())
    };
    let settings = settings.map_or_else(S3Settings::from_environment, lent);
    Ok(Repository::in_objects(std::sync::Arc::new(Bucket::new(
        &place.to_string_lossy(),
        &settings,
    )?)))
}

#[cfg(not(feature = "s3"))]
fn in_bucket(_: &Path, _: Option<&Secret>) -> Result<Repository> {
    Err(super::invalid(
        "the program that has the volume open was built without S3; back up to a folder",
    ))
}
