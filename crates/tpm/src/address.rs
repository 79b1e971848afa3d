//! Where a TPM is, in the syntax of the TSS's TCTI strings.
//!
//! An address names a device or a socket, never a program or a library. Its text parses back to
//! the same address from any working directory.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

use flexcrypt_core::{CounterLink, Error, ErrorKind, Result};

/// The indices below those that the TCG keeps for certificates and the like.
const USABLE_INDICES: RangeInclusive<u32> = 0x0100_0000..=0x01bf_ffff;

pub(crate) const OWNER_OPTION: &str = "owner-auth-file";
pub(crate) const ENDORSEMENT_OPTION: &str = "endorsement-auth-file";

pub(crate) enum TpmEndpoint {
    Device(String),
    Unix(String),
    Tcp { host: String, port: u16 },
}

pub(crate) struct TpmAddress {
    pub endpoint: TpmEndpoint,
    pub index: Option<u32>,
    pub owner_auth_file: Option<String>,
    pub endorsement_auth_file: Option<String>,
}

impl TpmAddress {
    pub fn parse(target: &str) -> Result<Self> {
        Self::parse_or_explain(target).map_err(|why| {
            let message = format!(
                "cannot use the TPM address {target:?}: {why}; write tpm:device:/dev/tpmrm0, \
                 tpm:swtpm:path=SOCKET or tpm:swtpm:host=HOST,port=PORT"
            );
            Error::new(ErrorKind::InvalidInput, message)
        })
    }

    fn parse_or_explain(target: &str) -> Result<Self, String> {
        let (kind, rest) = target.split_once(':').unwrap_or((target, ""));
        let mut parts = rest.split(',');
        let device = match kind {
            "device" => parts.next(),
            "swtpm" => None,
            _ => return Err("only the device and swtpm interfaces are supported".into()),
        };
        let mut options = BTreeMap::new();
        for part in parts {
            let (key, value) =
                part.split_once('=').ok_or_else(|| format!("{part:?} is not NAME=VALUE"))?;
            if options.insert(key, value).is_some() {
                return Err(format!("{key:?} is given twice"));
            }
        }
        let mut take = |key| options.remove(key);
        let endpoint = if let Some(path) = device {
            TpmEndpoint::Device(absolute(path)?)
        } else if let Some(path) = take("path") {
            TpmEndpoint::Unix(absolute(path)?)
        } else {
            let host = take("host").filter(|host| is_host(host));
            let port = take("port").and_then(|port| port.parse().ok()).filter(|&port| port != 0);
            TpmEndpoint::Tcp {
                host: host.ok_or("it needs a path, or a host's name or IP address")?.into(),
                port: port.ok_or("it needs a port from 1 to 65535")?,
            }
        };
        let address = Self {
            endpoint,
            index: take("index").map(index).transpose()?,
            owner_auth_file: take(OWNER_OPTION).map(absolute).transpose()?,
            endorsement_auth_file: take(ENDORSEMENT_OPTION).map(absolute).transpose()?,
        };
        if let Some(key) = options.keys().next() {
            return Err(format!("the option {key:?} has no meaning here"));
        }
        if address.to_string().len() > CounterLink::MAX_ADDRESS_BYTES {
            return Err(format!("it is longer than {} bytes", CounterLink::MAX_ADDRESS_BYTES));
        }
        Ok(address)
    }
}

fn is_host(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || ".:-_".contains(c))
}

fn index(text: &str) -> Result<u32, String> {
    text.strip_prefix("0x")
        .and_then(|digits| u32::from_str_radix(digits, 16).ok())
        .filter(|index| USABLE_INDICES.contains(index))
        .ok_or_else(|| {
            let (first, last) = USABLE_INDICES.into_inner();
            format!("the index must be from {first:#010x} to {last:#010x}")
        })
}

fn absolute(path: &str) -> Result<String, String> {
    if path.is_empty() {
        return Err("a path is empty".into());
    }
    let full = std::path::absolute(path).map_err(|error| format!("{path:?}: {error}"))?;
    // The working directory, too, may hold a comma, which would read back as an option.
    match full.to_str() {
        Some(text) if !text.contains(|c: char| c == ',' || c.is_control()) => Ok(text.into()),
        _ => Err(format!("the path {full:?} must be UTF-8 with no comma or control character")),
    }
}

impl fmt::Display for TpmEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device(path) => write!(f, "device:{path}"),
            Self::Unix(path) => write!(f, "swtpm:path={path}"),
            Self::Tcp { host, port } => write!(f, "swtpm:host={host},port={port}"),
        }
    }
}

impl fmt::Display for TpmAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tpm:{}", self.endpoint)?;
        if let Some(index) = self.index {
            write!(f, ",index={index:#010x}")?;
        }
        if let Some(path) = &self.owner_auth_file {
            write!(f, ",{OWNER_OPTION}={path}")?;
        }
        if let Some(path) = &self.endorsement_auth_file {
            write!(f, ",{ENDORSEMENT_OPTION}={path}")?;
        }
        Ok(())
    }
}
