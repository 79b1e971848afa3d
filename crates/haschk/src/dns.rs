//! The DNS back end, which validates DNSSEC itself and takes no resolver's word for it.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hickory_resolver::config::{NameServerConfig, ResolverOpts};
use hickory_resolver::net::dnssec::DnssecDnsHandle;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::net::xfer::{DnsHandle, FirstAnswer, RetryDnsHandle};
use hickory_resolver::net::{DnsError, NetError};
use hickory_resolver::proto::dnssec::rdata::DNSSECRData;
use hickory_resolver::proto::dnssec::{Proof, TrustAnchors};
use hickory_resolver::proto::op::{DnsRequestOptions, Query, ResponseCode};
use hickory_resolver::proto::rr::{Name, RData, Record, RecordType};
use hickory_resolver::{Hosts, NameServerPool, PoolContext, TlsConfig, system_conf};
use tokio::runtime::Runtime;
use url::{Host, Url};

use crate::{Answer, Backend, Digest, Domain, Error, Result};

const TRY_TIME: Duration = Duration::from_millis(2500);
/// For one answer with all the keys that validate it.
const ANSWER_TIME: Duration = Duration::from_secs(20);
const MAX_ALIASES: usize = 8;

/// The choices for [`Dns`]. The default is the system's resolver.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DnsOptions {
    /// `HOST[:PORT]`, or an `https://` URL for DNS over HTTPS.
    pub resolver: Option<String>,
    /// A file of DNSKEY records to trust in place of the root's. Every answer must then validate.
    pub trust_anchor: Option<PathBuf>,
    /// Fail on any answer that is not signed.
    pub requires_dnssec: bool,
}

type Transport = RetryDnsHandle<NameServerPool<TokioRuntimeProvider>>;

/// Publishers' lists in DNS.
pub struct Dns {
    transport: Transport,
    /// Absent where the resolver does not pass DNSSEC on.
    validator: OnceLock<Option<DnssecDnsHandle<Transport>>>,
    options: DnsOptions,
    runtime: Runtime,
}

/// The records of one response.
pub(crate) struct Reply {
    pub answers: Vec<Record>,
    pub authorities: Vec<Record>,
    /// It says that there is no such record, as opposed to not knowing.
    pub denies: bool,
}

/// `HOST[:PORT]`, where the host may be a name or an address of either kind.
pub(crate) fn server_address(text: &str) -> Result<SocketAddr> {
    let bare = text.trim_matches(['[', ']']);
    let found = match bare.parse::<IpAddr>().is_ok() || !text.contains(':') {
        true => (bare, 53).to_socket_addrs(),
        false => text.to_socket_addrs(),
    };
    // A server on `localhost` seldom listens on IPv6 alone.
    let address = found.ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    address
        .ok_or_else(|| Error::Invalid(format!("cannot find the server {text:?}; write HOST:PORT")))
}

fn https_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| url.scheme() == "https")
}

fn name_servers(resolver: Option<&str>) -> Result<Vec<NameServerConfig>> {
    let Some(resolver) = resolver else {
        let unread = |error| {
            Error::Failed(format!("cannot read /etc/resolv.conf: {error}; give --resolver"))
        };
        return Ok(system_conf::read_system_conf().map_err(unread)?.0.name_servers);
    };
    let (mut server, port) = match https_url(resolver) {
        Some(url) => {
            let host = url.host_str().unwrap_or_default();
            let address = server_address(&format!("{host}:{}", url.port().unwrap_or(443)))?;
            let path = (url.path() != "/").then(|| url.path().into());
            (
                NameServerConfig::https(address.ip(), host.trim_matches(['[', ']']).into(), path),
                address.port(),
            )
        }
        None => server_address(resolver)
            .map(|it| (NameServerConfig::udp_and_tcp(it.ip()), it.port()))?,
    };
    server.connections.iter_mut().for_each(|connection| connection.port = port);
    Ok(vec![server])
}

fn signer(record: &Record) -> Option<&Name> {
    match &record.data {
        RData::DNSSEC(DNSSECRData::RRSIG(signature)) => Some(&signature.input().signer_name),
        _ => None,
    }
}

impl Reply {
    /// Follows aliases from `name`, and gives whether it has the TXT record `OK`. It gives `None`
    /// if the alias that `name` now holds must be looked up.
    pub fn says_ok(&self, name: &mut Name) -> Result<Option<bool>, &'static str> {
        let asked = name.clone();
        for _ in 0..MAX_ALIASES {
            let mut own =
                self.answers.iter().filter(|record| record.name == *name).map(|it| &it.data);
            let Some(RData::CNAME(target)) = own.clone().find(|it| matches!(it, RData::CNAME(_)))
            else {
                let mut texts = own
                    .by_ref()
                    .filter_map(|it| if let RData::TXT(txt) = it { Some(txt) } else { None })
                    .peekable();
                return match texts.peek() {
                    Some(_) => {
                        Ok(Some(texts.any(|txt| txt.txt_data.concat().eq_ignore_ascii_case(b"OK"))))
                    }
                    None if *name != asked => Ok(None),
                    None if self.denies => Ok(Some(false)),
                    None => Err("the server does not answer for it"),
                };
            };
            *name = target.0.clone();
        }
        Err("its aliases go round in a circle")
    }

    /// The proofs of what the verdict rests on.
    fn proofs(&self) -> impl Iterator<Item = Proof> {
        let records = if self.denies { &self.authorities } else { &self.answers };
        records
            .iter()
            .filter(|it| !matches!(it.record_type(), RecordType::RRSIG | RecordType::NS))
            .map(|it| it.proof)
    }
}

impl Dns {
    /// It contacts nothing yet, except to find a resolver that is given by name.
    pub fn new(options: &DnsOptions) -> Result<Self> {
        let failed = |error: &dyn std::fmt::Display| {
            Error::Failed(format!("cannot start a resolver: {error}"))
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(|it| failed(&it))?;
        let mut settings = ResolverOpts::default();
        (settings.timeout, settings.edns0) = (TRY_TIME, true);
        let is_https = options.resolver.as_deref().and_then(https_url).is_some();
        // Loading the system's certificates takes time, and fails on a machine that has none.
        let tls = if is_https { TlsConfig::new().map_err(|it| failed(&it))? } else { no_tls() };
        let servers = name_servers(options.resolver.as_deref())?;
        let pool = NameServerPool::from_config(
            servers,
            Arc::new(PoolContext::new(settings, tls)),
            TokioRuntimeProvider::default(),
        );
        let (transport, validator) = (RetryDnsHandle::new(pool, 1), OnceLock::new());
        if let Some(path) = &options.trust_anchor {
            let bytes = std::fs::read(path)
                .map_err(|error| Error::Invalid(format!("cannot read {path:?}: {error}")))?;
            let text = encoding_rs::UTF_8.decode(&bytes).0;
            let records =
                text.lines().filter(|line| !line.trim().is_empty()).map(|line| format!("{line}\n"));
            let records: String = records.collect();
            let anchors =
                records.parse().ok().filter(|_: &TrustAnchors| records.contains("DNSKEY"));
            let anchors = anchors.ok_or_else(|| {
                Error::Invalid(format!("{path:?} must hold DNSKEY records, as in a zone file"))
            })?;
            validator.get_or_init(|| {
                Some(DnssecDnsHandle::with_trust_anchor(transport.clone(), Arc::new(anchors)))
            });
        }
        Ok(Self { transport, validator, options: options.clone(), runtime })
    }

    /// The addresses of a host to download from, unless the system's resolver is to find them.
    pub(crate) fn addresses(&self, host: &Host<&str>) -> Option<Result<Vec<IpAddr>, String>> {
        let (Host::Domain(host), Some(_)) = (host, &self.options.resolver) else { return None };
        if *host == "localhost" {
            return None;
        }
        let find = || {
            let name = Name::from_ascii(host)
                .map_err(|error| error.to_string())?
                .append_domain(&Name::root())
                .map_err(|error| error.to_string())?;
            let (hosts, mut found) = (Hosts::from_system().unwrap_or_default(), Vec::new());
            for kind in [RecordType::A, RecordType::AAAA] {
                let known = hosts.lookup_static_host(&Query::query(name.clone(), kind));
                found.extend(
                    known.iter().flat_map(|it| it.answers()).filter_map(|it| it.data.ip_addr()),
                );
            }
            for kind in [RecordType::A, RecordType::AAAA] {
                if found.is_empty() {
                    found.extend(
                        self.query(&self.transport, &name, kind)?
                            .answers
                            .iter()
                            .filter_map(|it| it.data.ip_addr()),
                    );
                }
            }
            Ok(found)
        };
        Some(find())
    }

    fn query(
        &self,
        through: &impl DnsHandle,
        name: &Name,
        kind: RecordType,
    ) -> Result<Reply, String> {
        let mut options = DnsRequestOptions::default();
        (options.use_edns, options.edns_set_dnssec_ok, options.recursion_desired) =
            (true, true, true);
        let outcome = self.runtime.block_on(async {
            let lookup = through.lookup(Query::query(name.clone(), kind), options).first_answer();
            tokio::time::timeout(ANSWER_TIME, lookup).await.unwrap_or(Err(NetError::Timeout))
        });
        let (code, answers, authorities) = match outcome {
            Ok(response) => {
                (response.response_code, response.answers.clone(), response.authorities.clone())
            }
            Err(NetError::Dns(DnsError::NoRecordsFound(none))) => (
                none.response_code,
                Vec::new(),
                none.authorities.map(|it| it.to_vec()).unwrap_or_default(),
            ),
            Err(NetError::Dns(DnsError::Nsec { .. } | DnsError::DnssecBogus)) => {
                return Err(BOGUS.into());
            }
            Err(error) => return Err(error.to_string()),
        };
        let has = |kind| authorities.iter().any(|it: &Record| it.record_type() == kind);
        // With name servers and no SOA, it only says whom to ask.
        let is_final = match code {
            ResponseCode::NXDomain => true,
            ResponseCode::NoError => has(RecordType::SOA) || !has(RecordType::NS),
            code => return Err(format!("the resolver answered {code}")),
        };
        Ok(Reply { denies: answers.is_empty() && is_final, answers, authorities })
    }

    /// A validator that trusts the root, if the resolver gives the root's signatures.
    fn validator(&self) -> Option<&DnssecDnsHandle<Transport>> {
        let find = || {
            let keys = self.query(&self.transport, &Name::root(), RecordType::DNSKEY).ok()?;
            keys.answers
                .iter()
                .find_map(signer)
                .map(|_| DnssecDnsHandle::new(self.transport.clone()))
        };
        self.validator.get_or_init(find).as_ref()
    }

    /// One that trusts a zone's own keys. That proves nothing, but shows a signature that is broken.
    fn self_validator(&self, zone: &Name) -> Result<DnssecDnsHandle<Transport>, String> {
        let mut anchors = TrustAnchors::empty();
        for record in self.query(&self.transport, zone, RecordType::DNSKEY)?.answers {
            if let RData::DNSSEC(DNSSECRData::DNSKEY(key)) = &record.data {
                anchors.insert_with_name(key.public_key(), zone.into());
            }
        }
        Ok(DnssecDnsHandle::with_trust_anchor(self.transport.clone(), Arc::new(anchors)))
    }

    /// The TXT records of a name, and whether they are proved.
    fn texts(&self, name: &Name) -> Result<(Reply, bool), String> {
        let plain = self.query(&self.transport, name, RecordType::TXT)?;
        let zone = plain.answers.iter().chain(&plain.authorities).find_map(signer);
        let (reply, is_anchored) = match (self.validator(), zone) {
            (Some(validator), _) => (self.query(validator, name, RecordType::TXT)?, true),
            (None, Some(zone)) => {
                (self.query(&self.self_validator(zone)?, name, RecordType::TXT)?, false)
            }
            (None, None) => return Ok((plain, false)),
        };
        if reply.proofs().any(|proof| !matches!(proof, Proof::Secure | Proof::Insecure)) {
            return Err(BOGUS.into());
        }
        let is_signed =
            is_anchored && reply.proofs().min_by_key(|it| it.is_secure()) == Some(Proof::Secure);
        Ok((reply, is_signed))
    }

    fn look_up(&self, name: &str) -> Result<Answer, String> {
        let (mut name, mut is_signed) =
            (Name::from_ascii(name).map_err(|error| error.to_string())?, true);
        for _ in 0..MAX_ALIASES {
            let (reply, is_proved) = self.texts(&name)?;
            is_signed &= is_proved;
            if self.options.requires_dnssec && !is_signed {
                return Err(
                    "the zone is not signed, or the resolver does not pass DNSSEC on".into()
                );
            } else if let Some(is_yes) = reply.says_ok(&mut name)? {
                return Ok(Answer { is_yes, is_signed });
            }
        }
        Err("it has too many aliases".into())
    }
}

const BOGUS: &str = "its DNSSEC signatures are bogus, so someone may be forging answers";

fn no_tls() -> TlsConfig {
    let builder = rustls::ClientConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    );
    let builder = builder.with_safe_default_protocol_versions().expect("the provider has them");
    TlsConfig {
        config: builder
            .with_root_certificates(rustls::RootCertStore::empty())
            .with_no_client_auth(),
    }
}

impl Backend for Dns {
    fn ask(&self, domain: &Domain, file: Option<&Digest>) -> Result<Answer> {
        let failed =
            |why| Error::Failed(format!("the lookup under _haschk.{domain} failed: {why}"));
        let answer = self.look_up(&domain.record_name(file)).map_err(failed)?;
        if answer.is_yes && file.is_some() {
            let mut unheard_of = Digest([0; 32]);
            aws_lc_rs::rand::fill(&mut unheard_of.0).map_err(|error| failed(error.to_string()))?;
            if self.look_up(&domain.record_name(Some(&unheard_of))).map_err(failed)?.is_yes {
                return Err(failed("a wildcard record there says OK to any file".into()));
            }
        }
        Ok(answer)
    }
}
