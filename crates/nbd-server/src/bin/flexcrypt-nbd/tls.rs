//! The TLS options, and what they make of the server's URI.

use std::ffi::OsString;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, PathBuf};

use flexcrypt::{Error, Result};
use flexcrypt_nbd_wire::tls::{TlsAcceptor, has_client_certificate};
use percent_encoding::percent_encode;

use crate::listener::ESCAPED;
use crate::usage;

#[derive(clap::Args)]
pub struct TlsArgs {
    /// Require TLS and client certificates, with ca-cert.pem, server-cert.pem and server-key.pem from DIR
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    #[arg(conflicts_with_all = ["attach", "detach", "insecure"])]
    pub tls_certificates: Option<PathBuf>,

    /// Not supported; use --tls-certificates
    #[arg(long, value_name = "F", hide = true)]
    tls_psk: Option<OsString>,
}

impl TlsArgs {
    pub fn load(&self) -> Result<Option<TlsAcceptor>> {
        if self.tls_psk.is_some() {
            let problem = "--tls-psk is not supported, because the TLS library has no pre-shared \
                           keys; use --tls-certificates DIR";
            return Err(usage(problem.to_owned()));
        }
        let acceptor = self.tls_certificates.as_deref().map(TlsAcceptor::load).transpose();
        acceptor.map_err(|error| Error::io("load --tls-certificates", error))
    }

    /// The URI for clients, given the one without TLS and the value of `--listen`.
    pub fn uri(&self, plain: &str, listen: Option<&str>) -> String {
        let (Some(folder), Some(rest)) = (&self.tls_certificates, plain.strip_prefix("nbd")) else {
            return plain.to_owned();
        };
        // A certificate is likelier to hold the name that the user gave than its address.
        let name = (listen.filter(|text| text.parse::<SocketAddr>().is_err()))
            .and_then(|text| text.rsplit_once(':'))
            .filter(|(host, _)| host.parse::<IpAddr>().is_err());
        let uri = match name.zip(rest.rsplit_once(':')) {
            Some(((host, _), (_, port))) => format!("nbds://{host}:{port}"),
            None => format!("nbds{rest}"),
        };
        if !has_client_certificate(folder) {
            return uri;
        }
        let folder = path::absolute(folder).unwrap_or_else(|_| folder.clone());
        let folder = percent_encode(folder.as_os_str().as_bytes(), ESCAPED);
        format!("{uri}{}tls-certificates={folder}", if uri.contains('?') { '&' } else { '?' })
    }
}
