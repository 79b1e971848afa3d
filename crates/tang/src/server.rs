//! Talking to a Tang server, whose address may come from a forged header.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use flexcrypt_core::{Error, ErrorKind, Result};
use ureq::http::{Response, StatusCode, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::Advertisement;

const MAX_URL_BYTES: usize = 200;
const MAX_ANSWER_BYTES: u64 = 64 << 10;
/// For a whole request, from looking up the name to the last byte.
const PATIENCE: Duration = Duration::from_secs(4);

/// The URL of a server. Requests go straight to it: through no proxy, and after no redirect.
pub struct TangServer(String);

impl TangServer {
    /// Checks a URL, and contacts nothing.
    ///
    /// # Errors
    /// Unless it is a short HTTP or HTTPS URL with no user, query or fragment.
    pub fn new(url: &str) -> Result<Self> {
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~:/[]".contains(&byte);
        let is_web =
            |uri: Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some();
        if url.len() > MAX_URL_BYTES || !url.bytes().all(is_plain) || !url.parse().is_ok_and(is_web)
        {
            let problem = format!(
                "a Tang server's address is like http://tang.example.org:7500, of at most \
                 {MAX_URL_BYTES} bytes and with no user or query"
            );
            return Err(Error::new(ErrorKind::InvalidInput, problem));
        }
        Ok(Self(url.trim_end_matches('/').to_owned()))
    }

    /// Those of the signing keys that it offers. Nothing vouches for them.
    ///
    /// # Errors
    /// If it does not answer as a Tang server.
    pub fn thumbprints(&self) -> Result<Vec<String>> {
        let offered = Advertisement::parse(&self.get("adv")?).map(|it| it.thumbprints());
        offered.filter(|all| !all.is_empty()).ok_or_else(|| self.nonsense())
    }

    pub(crate) fn get(&self, path: &str) -> Result<Vec<u8>> {
        self.body_of(agent().get(format!("{self}/{path}")).call())
    }

    pub(crate) fn post(&self, path: &str, jwk: &str) -> Result<Vec<u8>> {
        let request = agent().post(format!("{self}/{path}")).content_type("application/jwk+json");
        self.body_of(request.send(jwk))
    }

    pub(crate) fn nonsense(&self) -> Error {
        Error::new(
            ErrorKind::Io,
            format!("{self} does not answer as a Tang server; check the address"),
        )
    }

    fn body_of(&self, response: Result<Response<Body>, ureq::Error>) -> Result<Vec<u8>> {
        let failed =
            |why: &dyn fmt::Display| Error::new(ErrorKind::Io, format!("cannot use {self}: {why}"));
        let mut response = response.map_err(|error| failed(&error))?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND => {
                return Err(failed(
                    &"it is no Tang server, or has deleted the key; enrol again with `flexcrypt key \
                      change VOLUME --tang URL --thumbprint T`",
                ));
            }
            status => {
                return Err(failed(&format_args!(
                    "it answered with the status {}",
                    status.as_u16()
                )));
            }
        }
        let body = response.body_mut().with_config().limit(MAX_ANSWER_BYTES);
        body.read_to_vec().map_err(|error| failed(&error))
    }
}

fn agent() -> Agent {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    let config = Agent::config_builder()
        .tls_config(tls.unversioned_rustls_crypto_provider(provider).build());
    let config = config.proxy(None).max_redirects(0).http_status_as_error(false);
    config.timeout_global(Some(PATIENCE)).build().into()
}

impl fmt::Display for TangServer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
