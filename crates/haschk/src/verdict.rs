//! The protocol, whatever the back end.

use std::fmt;

use crate::{Digest, Domain, Error, Result};

/// Where publishers keep their lists.
pub trait Backend {
    /// Whether `domain` lists a file, or without one whether it has deployed HASCHK. When it cannot
    /// be sure it must fail, and never say no.
    fn ask(&self, domain: &Domain, file: Option<&Digest>) -> Result<Answer>;
}

/// What a [`Backend`] has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer {
    /// The record is there.
    pub is_yes: bool,
    /// A signature that leads to a trusted key proves that.
    pub is_signed: bool,
}

/// Who has spoken.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The first domain that has deployed HASCHK.
    pub domain: Domain,
    /// Whether what it said is signed.
    pub is_signed: bool,
}

/// What is known of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Its publisher lists it.
    Approved(Finding),
    /// Its publisher lists its files, and not this one.
    NotListed(Finding),
    /// None of the domains has deployed HASCHK.
    NotDeployed,
    /// A lookup failed, or gave an answer that cannot be believed.
    Unknown(Error),
}

/// Asks the first of `domains` that has deployed HASCHK, and no other. Put those of the linking
/// page first, then those of each URL that the download went through.
pub fn judge(backend: &dyn Backend, domains: &[Domain], file: &Digest) -> Verdict {
    decide(backend, domains, file).unwrap_or_else(Verdict::Unknown)
}

fn decide(backend: &dyn Backend, domains: &[Domain], file: &Digest) -> Result<Verdict> {
    for (rank, domain) in domains.iter().enumerate() {
        // A failure ends the search, or else an attacker could choose the judge by causing one.
        if domains[..rank].contains(domain) || !backend.ask(domain, None)?.is_yes {
            continue;
        }
        let Answer { is_yes, is_signed } = backend.ask(domain, Some(file))?;
        let finding = Finding { domain: domain.clone(), is_signed };
        return Ok(if is_yes { Verdict::Approved(finding) } else { Verdict::NotListed(finding) });
    }
    Ok(Verdict::NotDeployed)
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, Finding { domain, is_signed }) = match self {
            Self::Approved(finding) => ("approved", finding),
            Self::NotListed(finding) => ("not listed", finding),
            Self::NotDeployed => {
                return formatter.write_str("not deployed: no publisher uses HASCHK");
            }
            Self::Unknown(error) => return write!(formatter, "could not find out: {error}"),
        };
        write!(
            formatter,
            "{verb} by {domain} ({})",
            if *is_signed { "signed" } else { "not signed" }
        )
    }
}
