//! HASCHK: whether a file is one that its publisher has listed in DNS.
//!
//! A checksum on the page that offers a file proves nothing once that server is compromised. The
//! publisher's DNS is another system, so HASCHK keeps the checksums there.
//!
//! ```no_run
//! use haschk::{Digest, Dns, Domain, Verdict, judge};
//!
//! let digest = Digest::of(std::fs::File::open("image.iso")?)?;
//! let domains = Domain::candidates("https://www.example.org/downloads");
//! match judge(&Dns::new(&Default::default())?, &domains, &digest) {
//!     Verdict::Approved(finding) => println!("{} lists it", finding.domain),
//!     verdict => println!("{verdict}"),
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Every call blocks, so make none from inside an asynchronous runtime.

#![forbid(unsafe_code)]

mod dht;
mod digest;
mod dns;
mod domain;
mod download;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod update;
mod verdict;

pub use dht::{Dht, DhtSigningKey};
pub use digest::Digest;
pub use dns::{Dns, DnsOptions};
pub use domain::Domain;
pub use download::Download;
pub use update::{TsigKey, update_zone};
pub use verdict::{Answer, Backend, Finding, Verdict, judge};

/// What went wrong, in words for a person.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument or a file makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// A lookup, a transfer or a file operation failed.
    #[error("{0}")]
    Failed(String),
}

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A change to what a publisher lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// List these files, and say that HASCHK is deployed.
    Publish,
    /// List them no more.
    Revoke,
}

fn unix_seconds() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}
