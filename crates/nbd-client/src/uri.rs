//! NBD URIs. One shows as printable ASCII that parses back to an equal value.

use std::ffi::OsString;
use std::net::Ipv6Addr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, fs, io};

use flexcrypt_nbd_wire::handshake::parse_string;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

const DEFAULT_PORT: u16 = 10809;
const MAX_TIMEOUT_SECONDS: u64 = 86_400;
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// `nbd://HOST[:PORT][/EXPORT]` or `nbd+unix:///[EXPORT]?socket=PATH`. The parameter
/// `x-timeout=SECONDS` sets how long the server may take to answer, and `x-reconnect=SECONDS`
/// how long it may take to come back.
///
/// `nbds` in place of `nbd` requires TLS, and takes `tls-certificates=DIR` and `tls-hostname=NAME`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Uri {
    pub(crate) server: UriServer,
    pub(crate) export: String,
    pub(crate) timeout: Option<Duration>,
    pub(crate) reconnect: Option<Duration>,
    pub(crate) tls: Option<UriTls>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct UriTls {
    pub certificates: PathBuf,
    /// What the server's certificate must name.
    pub hostname: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum UriServer {
    /// The host is in lower case, without brackets.
    Tcp { host: String, port: u16 },
    /// A path that starts with NUL is an abstract name.
    Unix(PathBuf),
}

impl UriServer {
    /// What its certificate must name, unless the URI says otherwise.
    fn hostname(&self) -> &str {
        match self {
            Self::Tcp { host, .. } => host.split_once('%').map_or(host, |(address, _)| address),
            Self::Unix(_) => "localhost",
        }
    }
}

/// Why some text is not a usable URI. It never repeats the text, which could hold a password.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidUri(&'static str);

impl Uri {
    /// The folder with its TLS keys and certificates, if it needs any.
    pub fn certificates(&self) -> Option<&Path> {
        self.tls.as_ref().map(|tls| &*tls.certificates)
    }

    /// The same URI, in a form that means the same from every working directory.
    pub fn absolute(&self) -> io::Result<Self> {
        let server = match &self.server {
            UriServer::Unix(path) if !is_abstract(path) => UriServer::Unix(real_path(path)?),
            server => server.clone(),
        };
        let mut uri = Self { server, ..self.clone() };
        if let Some(tls) = &mut uri.tls {
            // Links stay, since renewing certificates often means pointing one elsewhere.
            tls.certificates = std::path::absolute(&tls.certificates)?;
        }
        Ok(uri)
    }
}

pub(crate) fn is_abstract(path: &Path) -> bool {
    path.as_os_str().as_bytes().starts_with(&[0])
}

/// Follows links. The socket itself may be missing, as it is while its server is down.
pub(crate) fn real_path(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|error| {
        let path = std::path::absolute(path)?;
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(error)?;
        Ok(fs::canonicalize(folder)?.join(name))
    })
}

impl FromStr for Uri {
    type Err = InvalidUri;

    fn from_str(text: &str) -> Result<Self, InvalidUri> {
        const SCHEMES: InvalidUri =
            InvalidUri("it must start with nbd://, nbds://, nbd+unix:// or nbds+unix://");
        let (scheme, rest) = text.split_once("://").ok_or(SCHEMES)?;
        let (is_unix, is_tls) = match &*scheme.to_ascii_lowercase() {
            "nbd" => (false, false),
            "nbds" => (false, true),
            "nbd+unix" => (true, false),
            "nbds+unix" => (true, true),
            _ => return Err(SCHEMES),
        };
        if rest.contains('#') {
            return Err(InvalidUri("it has a #; in a name, write that as %23"));
        }
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, export) = rest.split_once('/').unwrap_or((rest, ""));
        let export = parse_string(&decode(export)?)
            .map_err(|_| {
                InvalidUri("an export's name is at most 4096 bytes of UTF-8, without NUL")
            })?
            .to_owned();

        let (mut socket, mut timeout, mut certificates, mut hostname) = (None, None, None, None);
        let mut reconnect = None;
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let is_repeated = match parameter.split_once('=') {
                Some(("socket", path)) => socket.replace(parse_socket(path)?).is_some(),
                Some(("x-timeout", seconds)) => timeout.replace(parse_timeout(seconds)?).is_some(),
                Some(("x-reconnect", seconds)) => {
                    reconnect.replace(parse_timeout(seconds)?).is_some()
                }
                Some((name, _)) if name.starts_with("tls-") && !is_tls => {
                    return Err(InvalidUri("tls- parameters go with nbds:// or nbds+unix://"));
                }
                Some(("tls-certificates", path)) => {
                    certificates.replace(parse_folder(path)?).is_some()
                }
                Some(("tls-hostname", name)) => hostname.replace(parse_hostname(name)?).is_some(),
                Some(("tls-type", "x509") | ("tls-verify-peer", "1" | "true")) => false,
                Some(("tls-type" | "tls-psk-file", _)) => {
                    return Err(InvalidUri(
                        "pre-shared keys and anonymous TLS are not supported; use tls-certificates=DIR",
                    ));
                }
                Some(("tls-verify-peer", _)) => {
                    return Err(InvalidUri(
                        "the server is always verified; leave out tls-verify-peer=",
                    ));
                }
                _ => {
                    return Err(InvalidUri(
                        "the only parameters are socket=, x-timeout=, x-reconnect=, tls-certificates= and tls-hostname=",
                    ));
                }
            };
            if is_repeated {
                return Err(InvalidUri("a parameter is given twice"));
            }
        }
        let server = match (is_unix, socket) {
            (false, None) => parse_authority(authority)?,
            (false, Some(_)) => return Err(InvalidUri("socket= goes with nbd+unix://")),
            (true, Some(path)) if authority.is_empty() => UriServer::Unix(path),
            (true, _) => return Err(InvalidUri("write it as nbd+unix:///EXPORT?socket=PATH")),
        };
        if is_tls && certificates.is_none() {
            return Err(InvalidUri("TLS needs tls-certificates=DIR, a folder with ca-cert.pem"));
        }
        let hostname = hostname.unwrap_or_else(|| server.hostname().to_owned());
        let tls = certificates.map(|certificates| UriTls { certificates, hostname });
        Ok(Self { server, export, timeout, reconnect, tls })
    }
}

fn decode(text: &str) -> Result<Vec<u8>, InvalidUri> {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !text.split('%').skip(1).all(is_escape) {
        return Err(InvalidUri("a % lacks its two hex digits; in a name, write % as %25"));
    }
    Ok(percent_decode_str(text).collect())
}

fn parse_socket(text: &str) -> Result<PathBuf, InvalidUri> {
    let path = decode(text)?;
    if path.first().is_none_or(|first| *first != 0 && path.contains(&0)) {
        return Err(InvalidUri("socket= needs a path, or %00 and an abstract name"));
    }
    Ok(OsString::from_vec(path).into())
}

fn parse_folder(text: &str) -> Result<PathBuf, InvalidUri> {
    let path = Some(decode(text)?).filter(|path| !path.is_empty() && !path.contains(&0));
    Ok(OsString::from_vec(path.ok_or(InvalidUri("tls-certificates= needs a path"))?).into())
}

fn parse_hostname(text: &str) -> Result<String, InvalidUri> {
    (String::from_utf8(decode(text)?).ok())
        .filter(|name| is_name(name) || name.parse::<Ipv6Addr>().is_ok())
        .map(|name| name.to_ascii_lowercase())
        .ok_or(InvalidUri("tls-hostname= needs a host name or address"))
}

fn is_name(name: &str) -> bool {
    (1..=255).contains(&name.len())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
}

fn parse_timeout(text: &str) -> Result<Duration, InvalidUri> {
    let seconds = text.parse().ok().filter(|seconds| (1..=MAX_TIMEOUT_SECONDS).contains(seconds));
    seconds
        .map(Duration::from_secs)
        .ok_or(InvalidUri("x-timeout= and x-reconnect= take 1 to 86400 seconds"))
}

fn parse_authority(text: &str) -> Result<UriServer, InvalidUri> {
    if text.contains('@') {
        return Err(InvalidUri(
            "users go with pre-shared keys, which are not supported; leave out the part before @",
        ));
    }
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok().filter(|port| *port != 0)),
        None => (text, Some(DEFAULT_PORT)),
    };
    let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(literal) => match literal.split_once("%25") {
            None => literal.parse().ok().map(|address: Ipv6Addr| address.to_string()),
            Some((address, zone)) => (address.parse().ok().filter(|_| is_name(zone)))
                .map(|address: Ipv6Addr| format!("{address}%{zone}")),
        },
        None => is_name(host).then(|| host.to_ascii_lowercase()),
    };
    Ok(UriServer::Tcp {
        host: host.ok_or(InvalidUri("it needs a host name or address, with IPv6 in [ ]"))?,
        port: port.ok_or(InvalidUri("a port is a number from 1 to 65535"))?,
    })
}

impl fmt::Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let export = percent_encode(self.export.as_bytes(), ESCAPED);
        let escape = |path: &Path| percent_encode(path.as_os_str().as_bytes(), ESCAPED).to_string();
        let mut parameters = Vec::new();
        f.write_str(if self.tls.is_some() { "nbds" } else { "nbd" })?;
        match &self.server {
            UriServer::Tcp { host, port } => {
                match host.contains(':') {
                    true => write!(f, "://[{}]", host.replace('%', "%25"))?,
                    false => write!(f, "://{host}")?,
                }
                if *port != DEFAULT_PORT {
                    write!(f, ":{port}")?;
                }
                write!(f, "/{export}")?;
            }
            UriServer::Unix(path) => {
                write!(f, "+unix:///{export}")?;
                parameters.push(format!("socket={}", escape(path)));
            }
        }
        if let Some(UriTls { certificates, hostname }) = &self.tls {
            parameters.push(format!("tls-certificates={}", escape(certificates)));
            if hostname != self.server.hostname() {
                parameters.push(format!("tls-hostname={hostname}"));
            }
        }
        parameters.extend(self.timeout.map(|timeout| format!("x-timeout={}", timeout.as_secs())));
        parameters.extend(self.reconnect.map(|time| format!("x-reconnect={}", time.as_secs())));
        if parameters.is_empty() { Ok(()) } else { write!(f, "?{}", parameters.join("&")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uris_show_in_one_form_that_parses_back() {
        for (text, shown) in [
            ("NBD://Host:10809", "nbd://host/"),
            ("nbd://10.0.0.1:99//a b?x-timeout=5", "nbd://10.0.0.1:99//a%20b?x-timeout=5"),
            ("NBDS://a?tls-type=x509&tls-certificates=c d", "nbds://a/?tls-certificates=c%20d"),
            ("nbds://a?tls-hostname=A&tls-certificates=c", "nbds://a/?tls-certificates=c"),
            (
                "nbds+unix://?tls-hostname=%3A:1&tls-certificates=c&socket=s",
                "nbds+unix:///?socket=s&tls-certificates=c&tls-hostname=::1",
            ),
            ("nbd://[0:0::1]/%64isk", "nbd://[::1]/disk"),
            ("nbd://[FE80::1%25eth0]:1", "nbd://[fe80::1%25eth0]:1/"),
            ("nbd+unix://?socket=a%26%ff\n", "nbd+unix:///?socket=a%26%FF%0A"),
            ("nbd+unix:///é?x-timeout=1&socket=%00a", "nbd+unix:///%C3%A9?socket=%00a&x-timeout=1"),
        ] {
            let uri: Uri = text.parse().unwrap();
            assert_eq!(uri.to_string(), shown);
            assert_eq!(shown.parse(), Ok(uri));
        }
    }

    #[test]
    fn each_mistake_is_named() {
        for (text, cause) in [
            ("http://host", "must start"),
            ("nbds://host", "tls-certificates=DIR"),
            ("nbd://host?tls-certificates=c", "go with nbds"),
            ("nbds://host?tls-certificates=", "needs a path"),
            ("nbds://host?tls-hostname=a%0A", "host name"),
            ("nbds://host?tls-psk-file=k", "pre-shared"),
            ("nbds://host?tls-verify-peer=0", "always verified"),
            ("nbd://", "host name"),
            ("nbd://::1", "IPv6"),
            ("nbd://host:0", "port"),
            ("nbd://host:65536", "port"),
            ("nbd://me:secret@host", "users"),
            ("nbd://host/a#b", "%23"),
            ("nbd://host/100%", "%25"),
            ("nbd://host/%00", "NUL"),
            ("nbd://host?color=red", "only parameters"),
            ("nbd://host?x-timeout=0", "seconds"),
            ("nbd://host?socket=s", "nbd+unix"),
            ("nbd+unix:///", "socket=PATH"),
            ("nbd+unix://host/?socket=s", "socket=PATH"),
            ("nbd+unix:///?socket=", "needs a path"),
            ("nbd+unix:///?socket=a%00", "needs a path"),
            ("nbd+unix:///?socket=a&socket=b", "twice"),
        ] {
            let error = text.parse::<Uri>().unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
