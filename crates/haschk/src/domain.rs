//! The domains whose word may count for a download.

use std::fmt;
use std::str::FromStr;

use url::{Host, Url};

use crate::{Digest, Error};

/// What a name of 253 bytes leaves after a file's two labels and `_haschk`.
const MAX_BYTES: usize = 131;

/// A publisher's domain, in lower case and ASCII. It is never a public suffix such as `co.uk`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Domain(String);

impl Domain {
    /// Those to try for a URL, in order: the last three labels of its host, then the last two. None
    /// is shorter than the host's registered domain, since that would be someone else's.
    pub fn candidates(url: &str) -> Vec<Self> {
        let origin = Url::parse(url).ok().map(|url| (url.origin(), url));
        let host = match &origin {
            // A `blob:` URL has the host of the page that made it.
            Some((url::Origin::Tuple(_, Host::Domain(host), _), _)) => host.as_str(),
            Some((url::Origin::Opaque(_), url)) => url.domain().unwrap_or_default(),
            _ => "",
        };
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        let Some(registered) = psl::domain_str(&host) else { return Vec::new() };
        let (labels, least) = (host.split('.').collect::<Vec<_>>(), registered.split('.').count());
        let counts = (least..=least.max(3).min(labels.len())).rev();
        counts.filter_map(|count| labels[labels.len() - count..].join(".").parse().ok()).collect()
    }

    /// The name whose TXT record `OK` lists a file, or without one says that HASCHK is deployed.
    pub fn record_name(&self, file: Option<&Digest>) -> String {
        format!("{}_haschk.{self}.", file.map_or_else(String::new, |file| file.labels() + "."))
    }
}

impl FromStr for Domain {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let refuse = |why: &str| {
            Err(Error::Invalid(format!("{text:?} {why}; give a domain such as example.org")))
        };
        let Ok(Host::Domain(name)) = Host::parse(text.trim().trim_end_matches('.')) else {
            return refuse("is no domain");
        };
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && !label.starts_with('-')
                && label.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
        };
        if !name.split('.').all(is_label) {
            refuse("is no domain")
        } else if name.len() > MAX_BYTES {
            refuse(&format!("is over {MAX_BYTES} bytes"))
        } else if psl::domain_str(&name).is_none() {
            refuse("is a public suffix, which speaks for nobody")
        } else {
            Ok(Self(name))
        }
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[test]
fn candidates_stop_at_the_registered_domain() {
    for (url, expected) in [
        ("https://dl.app.Example.com./x", "app.example.com example.com"),
        ("ftps://un:pw@ftp.example.com:8080/x", "ftp.example.com example.com"),
        ("blob:https://example.com/1234", "example.com"),
        ("https://www.shop.co.uk/", "shop.co.uk"),
        ("https://ann.github.io/", "ann.github.io"),
        ("https://bucket.s3.amazonaws.com/", "bucket.s3.amazonaws.com"),
        ("https://bücher.example/", "xn--bcher-kva.example"),
        ("https://-dl.example.com/", "example.com"),
        ("https://co.uk/", ""),
        ("http://localhost/", ""),
        ("http://127.0.0.1/", ""),
        ("null", ""),
    ] {
        let found: Vec<_> = Domain::candidates(url).iter().map(Domain::to_string).collect();
        assert_eq!(found.join(" "), expected, "{url}");
    }
}
