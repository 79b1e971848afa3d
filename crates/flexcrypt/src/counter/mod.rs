//! Trusted counters by their spec: `SCHEME:TARGET`. No form of it runs a program.

mod copies;
mod file;
pub(crate) mod guard;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use flexcrypt_core::{Counter, CounterLink};

pub(crate) use self::file::is_counter_file;
use crate::counter::copies::OpenCopies;
use crate::{Error, ErrorKind, Result, invalid};

/// One kind of counter.
struct Scheme {
    prefix: &'static str,
    /// How a spec is written, for messages.
    form: &'static str,
    /// The one spelling of a target's spec. It has no effects.
    address: fn(&str) -> Result<String>,
    /// A target's spec with all its options, and no relative path.
    absolute: fn(&str) -> Result<String>,
    /// Finds room for one more volume on a target.
    link: fn(&str) -> Result<CounterLink>,
    connect: fn(&CounterLink) -> Result<Arc<dyn Counter>>,
}

const SCHEMES: &[Scheme] = &[
    Scheme {
        prefix: "file:",
        form: "file:PATH",
        address: file::address,
        absolute: file::address,
        link: file::link,
        connect: file::connect,
    },
    Scheme {
        prefix: "rpmb:",
        form: "rpmb:DEVICE",
        address: flexcrypt_rpmb::address,
        absolute: flexcrypt_rpmb::absolute,
        link: flexcrypt_rpmb::link,
        connect: flexcrypt_rpmb::connect,
    },
    Scheme {
        prefix: "tpm:",
        form: "tpm:TCTI",
        address: flexcrypt_tpm::address,
        absolute: flexcrypt_tpm::address,
        link: flexcrypt_tpm::link,
        connect: flexcrypt_tpm::connect,
    },
];

fn parse(spec: &str) -> Result<(&'static Scheme, &str)> {
    let split = |scheme: &'static Scheme| Some((scheme, spec.strip_prefix(scheme.prefix)?));
    SCHEMES.iter().find_map(split).filter(|(_, target)| !target.is_empty()).ok_or_else(|| {
        let forms = SCHEMES.iter().map(|scheme| scheme.form).collect::<Vec<_>>().join(" or ");
        invalid(format!("{spec:?} names no counter; write {forms}"))
    })
}

pub(crate) fn address(spec: &str) -> Result<String> {
    let (scheme, target) = parse(spec)?;
    (scheme.address)(target)
}

/// Rewrites the spec of a counter so that it means the same in any working directory.
pub fn absolute_counter_spec(spec: &str) -> Result<String> {
    let (scheme, target) = parse(spec)?;
    (scheme.absolute)(target)
}

/// The file that a spec or an address names, if it is of that kind.
pub(crate) fn file_path(spec: &str) -> Option<&Path> {
    spec.strip_prefix("file:").map(Path::new)
}

/// The files that the counter with this spec is kept in or reached with.
pub(crate) fn files(spec: &str) -> Vec<PathBuf> {
    match spec.split_once(':') {
        Some(("file", path)) => vec![path.into(), format!("{path}{}", file::DRAFT).into()],
        Some(("rpmb", target)) => {
            target.split(',').filter_map(|part| part.strip_prefix("key=")).map(Into::into).collect()
        }
        _ => Vec::new(),
    }
}

/// A link to the counter that `spec` names. Left out, `interval` is the scheme's own.
pub(crate) fn link(spec: &str, interval: Option<Duration>) -> Result<CounterLink> {
    let (scheme, target) = parse(spec)?;
    let mut link = (scheme.link)(target)?;
    if let Some(interval) = interval {
        link.interval_seconds = u32::try_from(interval.as_secs())
            .map_err(|_| invalid("the counter's interval is over a century; give less"))?;
    }
    Ok(link)
}

pub(crate) fn connect(link: &CounterLink) -> Result<Arc<dyn Counter>> {
    let (scheme, _) = parse(&link.address).map_err(|_| {
        let problem = format!(
            "the counter {:?} is of a kind unknown to this release; upgrade FlexCrypt",
            link.address
        );
        Error::new(ErrorKind::NewerFormat, problem)
    })?;
    (scheme.connect)(link)
}

/// Fails unless the counter answers and is blank or may be taken over.
pub(crate) fn require_free(link: &CounterLink, force: bool) -> Result<()> {
    let Some(held) = connect(link)?.read()? else { return Ok(()) };
    if force {
        return OpenCopies::default().require_unused(held.volume_id, &link.address);
    }
    let problem = format!(
        "the counter {:?} guards another volume, which would no longer open; pick another counter, \
         or give --force",
        link.address
    );
    Err(Error::new(ErrorKind::WouldOverwrite, problem))
}

/// Fails unless the address `found` in a volume is `insisted`. Dropping or swapping the counter is
/// how an adversary would get an old copy opened.
pub(crate) fn insist(insisted: &str, found: Option<&str>) -> Result<()> {
    if found == Some(insisted) {
        return Ok(());
    }
    let found = found.map_or("no counter".to_owned(), |address| format!("the counter {address:?}"));
    let problem = format!(
        "the volume has {found} and not {insisted:?}, so it may be an old copy or another volume; \
         if it is the right one, run `flexcrypt counter attach`"
    );
    Err(Error::new(ErrorKind::RolledBack, problem))
}
