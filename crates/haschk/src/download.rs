//! Starting a download, and remembering every URL on the way to it.

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ureq::config::{Config, ConfigBuilder};
use ureq::http::{StatusCode, Uri, header};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::AgentScope;
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use ureq::{Agent, BodyReader};
use url::Url;

use crate::{Dns, Error, Result};

const MAX_REDIRECTS: usize = 20;
/// For a connection, and for each wait on it.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn http_config() -> ConfigBuilder<AgentScope> {
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    let config = Agent::config_builder()
        .tls_config(tls.unversioned_rustls_crypto_provider(provider).build());
    let config = config
        .user_agent(concat!("haschk/", env!("CARGO_PKG_VERSION")))
        .input_buffer_size(256 << 10);
    config.max_redirects(0).timeout_connect(Some(PATIENCE)).timeout_per_read(Some(PATIENCE))
}

/// Addresses that were looked up already.
#[derive(Debug)]
struct Found(Vec<IpAddr>, u16);

impl Resolver for Found {
    fn resolve(
        &self,
        _: &Uri,
        _: &Config,
        _: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let mut all = self.empty();
        self.0.iter().take(8).for_each(|&ip| all.push(SocketAddr::new(ip, self.1)));
        if all.is_empty() { Err(ureq::Error::HostNotFound) } else { Ok(all) }
    }
}

/// A file on its way. Reading it fails if it ends before the length that the server announced.
pub struct Download {
    chain: Vec<String>,
    length_bytes: Option<u64>,
    body: BodyReader<'static>,
}

impl Download {
    /// Follows up to 20 redirects, over HTTP and HTTPS. If `dns` has a resolver of its own, that
    /// finds the hosts too.
    pub fn start(url: &str, dns: Option<&Dns>) -> Result<Self> {
        let is_web = |url: &Url| matches!(url.scheme(), "http" | "https");
        let first = Url::parse(url).ok().filter(is_web);
        let mut url = first
            .ok_or_else(|| Error::Invalid("the URL must start with http:// or https://".into()))?;
        let mut chain = Vec::new();
        while chain.len() <= MAX_REDIRECTS {
            chain.push(url.to_string());
            // The rest of a URL may hold a password or a token.
            let host = url.host_str().unwrap_or_default().to_owned();
            let failed = |why: &dyn std::fmt::Display| {
                Error::Failed(format!("cannot download from {host}: {why}"))
            };
            let config = http_config().build();
            let is_direct = config
                .proxy()
                .is_none_or(|proxy| url.as_str().parse().is_ok_and(|it| proxy.is_no_proxy(&it)));
            let agent = match dns
                .filter(|_| is_direct)
                .zip(url.host())
                .and_then(|(dns, host)| dns.addresses(&host))
            {
                Some(found) => {
                    let found = Found(
                        found.map_err(|why| failed(&why))?,
                        url.port_or_known_default().unwrap_or(80),
                    );
                    Agent::with_parts(config, DefaultConnector::new(), found)
                }
                None => config.into(),
            };
            url.set_fragment(None);
            let response = agent.get(url.as_str()).call().map_err(|error| failed(&error))?;
            let next = response
                .headers()
                .get(header::LOCATION)
                .and_then(|it| url.join(str::from_utf8(it.as_bytes()).ok()?).ok());
            match (response.status(), next.filter(is_web)) {
                (StatusCode::OK, _) => {
                    let length_bytes = response.body().content_length();
                    return Ok(Self {
                        chain,
                        length_bytes,
                        body: response.into_body().into_reader(),
                    });
                }
                (status, Some(next)) if status.is_redirection() => url = next,
                (status, _) => {
                    return Err(failed(&format_args!("it answered {status}, with no file")));
                }
            }
        }
        Err(Error::Failed(format!("the download was redirected more than {MAX_REDIRECTS} times")))
    }

    /// The first URL, and each that it was redirected to.
    pub fn chain(&self) -> &[String] {
        &self.chain
    }

    /// The length that the server announced.
    pub fn length_bytes(&self) -> Option<u64> {
        self.length_bytes
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.body.read(buffer)
    }
}
