//! The options that say where publishers' lists are looked up.

use std::path::PathBuf;

use haschk::{Backend, Dht, Dns, DnsOptions, Result};

#[derive(clap::Args)]
pub struct LookupArgs {
    /// Ask this resolver, or with an https:// URL use DNS over HTTPS [default: the system's]
    #[arg(long, value_name = "HOST:PORT")]
    resolver: Option<String>,

    /// Believe no answer that DNSSEC does not prove
    #[arg(long)]
    require_dnssec: bool,

    /// Validate against the DNSKEY records in F, in place of the root's
    #[arg(long, value_name = "F")]
    trust_anchor: Option<PathBuf>,

    /// Look in OpenDHT instead, through the node whose REST proxy this is
    #[arg(long, value_name = "URL", requires = "dht_key", conflicts_with_all = ["require_dnssec", "trust_anchor"])]
    dht: Option<String>,

    /// The publisher's public key for that
    #[arg(long, value_name = "HEX", requires = "dht", value_parser = parse_key)]
    dht_key: Option<[u8; 32]>,
}

fn parse_key(text: &str) -> Result<[u8; 32], &'static str> {
    hex::FromHex::from_hex(text.trim())
        .map_err(|_| "expected the 64 hex digits that `haschk keygen` printed")
}

pub struct Lookups {
    pub dns: Dns,
    dht: Option<Dht>,
}

impl Lookups {
    pub fn backend(&self) -> &dyn Backend {
        self.dht.as_ref().map_or(&self.dns, |dht| dht)
    }
}

impl LookupArgs {
    pub fn open(&self) -> Result<Lookups> {
        let mut options = DnsOptions::default();
        (options.resolver, options.trust_anchor) =
            (self.resolver.clone(), self.trust_anchor.clone());
        options.requires_dnssec = self.require_dnssec;
        let dht = self.dht.as_ref().zip(self.dht_key).map(|(proxy, key)| Dht::new(proxy, key));
        Ok(Lookups { dns: Dns::new(&options)?, dht })
    }

    /// The same options, for a command that runs in another folder.
    pub fn flags(&self) -> Vec<String> {
        let anchor = self.trust_anchor.as_ref().and_then(|path| std::path::absolute(path).ok());
        let values = [
            ("resolver", self.resolver.clone()),
            ("trust-anchor", anchor.map(|path| path.to_string_lossy().into())),
            ("dht", self.dht.clone()),
            ("dht-key", self.dht_key.map(hex::encode)),
        ];
        let flags =
            values.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
        flags.chain(self.require_dnssec.then(|| "--require-dnssec".into())).collect()
    }
}
