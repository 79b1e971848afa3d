//! A folder of certificates, with the file names that qemu, nbdkit and libnbd use.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;

use rustls::client::{Resumption, WebPkiServerVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateRevocationListDer, PrivateKeyDer, ServerName};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection};
use zeroize::Zeroizing;

use super::TlsSession;

const AUTHORITIES: &str = "ca-cert.pem";
const REVOCATIONS: &str = "ca-crl.pem";
const CLIENT_CHAIN: &str = "client-cert.pem";
const CLIENT_KEY: &str = "client-key.pem";
const MAX_FILE_BYTES: u64 = 4 << 20;

/// A server's certificate, and the authorities whose clients it admits.
pub struct TlsAcceptor(Arc<ServerConfig>);

impl TlsAcceptor {
    /// Reads the server's files from `folder`.
    pub fn load(folder: &Path) -> io::Result<Self> {
        let folder = CertificateFolder::new(folder);
        let verifier =
            WebPkiClientVerifier::builder_with_provider(folder.roots()?, folder.provider.clone())
                .with_crls(folder.revocations()?)
                .allow_unknown_revocation_status()
                .build()
                .map_err(|error| folder.invalid(REVOCATIONS, error))?;
        let mut config = ServerConfig::builder_with_provider(folder.provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(folder.identity("server-cert.pem", "server-key.pem")?);
        // Connections are few and long, so each may as well show its certificate.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Self(Arc::new(config)))
    }

    /// A session with a new client, before its handshake.
    pub fn session(&self) -> io::Result<TlsSession> {
        Ok(TlsSession::new(ServerConnection::new(self.0.clone()).map_err(io::Error::other)?.into()))
    }
}

/// A client's session, before its handshake, with a server that must prove to be `host`.
pub fn client_session(folder: &Path, host: &str) -> io::Result<TlsSession> {
    let folder = CertificateFolder::new(folder);
    let verifier =
        WebPkiServerVerifier::builder_with_provider(folder.roots()?, folder.provider.clone())
            .with_crls(folder.revocations()?)
            .allow_unknown_revocation_status()
            .build()
            .map_err(|error| folder.invalid(REVOCATIONS, error))?;
    let config = ClientConfig::builder_with_provider(folder.provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_webpki_verifier(verifier);
    let mut config = match folder.has(CLIENT_CHAIN) || folder.has(CLIENT_KEY) {
        true => config.with_client_cert_resolver(folder.identity(CLIENT_CHAIN, CLIENT_KEY)?),
        false => config.with_no_client_auth(),
    };
    config.resumption = Resumption::disabled();
    let name = ServerName::try_from(host.to_owned()).map_err(|_| {
        let problem = format!("no certificate can name {host:?}; set tls-hostname= in the URI");
        io::Error::new(ErrorKind::InvalidInput, problem)
    })?;
    let connection = ClientConnection::new(Arc::new(config), name).map_err(io::Error::other)?;
    Ok(TlsSession::new(connection.into()))
}

/// Whether a client could use `folder` to prove who it is.
pub fn has_client_certificate(folder: &Path) -> bool {
    CertificateFolder::new(folder).has(CLIENT_CHAIN)
}

struct CertificateFolder<'a> {
    path: &'a Path,
    provider: Arc<CryptoProvider>,
}

impl<'a> CertificateFolder<'a> {
    fn new(path: &'a Path) -> Self {
        Self { path, provider: Arc::new(aws_lc_rs::default_provider()) }
    }

    /// A dangling link counts, so that a lost revocation list is an error.
    fn has(&self, name: &str) -> bool {
        !self.path.join(name).symlink_metadata().is_err_and(|why| why.kind() == ErrorKind::NotFound)
    }

    fn roots(&self) -> io::Result<Arc<RootCertStore>> {
        let mut roots = RootCertStore::empty();
        for certificate in self.items(AUTHORITIES, "certificate")? {
            roots.add(certificate).map_err(|error| self.invalid(AUTHORITIES, error))?;
        }
        Ok(Arc::new(roots))
    }

    fn revocations(&self) -> io::Result<Vec<CertificateRevocationListDer<'static>>> {
        match self.has(REVOCATIONS) {
            true => self.items(REVOCATIONS, "revocation list"),
            false => Ok(Vec::new()),
        }
    }

    fn identity(&self, chain_file: &str, key_file: &str) -> io::Result<Arc<SingleCertAndKey>> {
        let chain = self.items(chain_file, "certificate")?;
        // The parser's own message could quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(&self.read(key_file)?)
            .map_err(|_| self.invalid(key_file, "it holds no unencrypted key in PEM form"))?;
        match CertifiedKey::from_der(chain, key, &self.provider) {
            Ok(pair) => Ok(Arc::new(pair.into())),
            Err(rustls::Error::InconsistentKeys(_)) => {
                Err(self.invalid(key_file, format_args!("it is not the key of {chain_file}")))
            }
            Err(rustls::Error::InvalidCertificate(error)) => Err(self.invalid(
                chain_file,
                format_args!("it is not a well-formed X.509 version 3 certificate ({error})"),
            )),
            Err(error) => Err(self.invalid(key_file, error)),
        }
    }

    /// At least one.
    fn items<T: PemObject>(&self, name: &str, what: &str) -> io::Result<Vec<T>> {
        let items: Result<Vec<T>, _> = T::pem_slice_iter(&self.read(name)?).collect();
        (items.ok().filter(|items| !items.is_empty()))
            .ok_or_else(|| self.invalid(name, format_args!("it holds no {what} in PEM form")))
    }

    fn read(&self, name: &str) -> io::Result<Zeroizing<Vec<u8>>> {
        let path = self.path.join(name);
        let read = || {
            let found = path.metadata()?;
            if !found.is_file() || found.len() > MAX_FILE_BYTES {
                return Err(io::Error::other("it is not a regular file of at most 4 MiB"));
            }
            // A buffer that grew would leave copies of a key behind.
            let mut bytes = Zeroizing::new(vec![0; found.len() as usize]);
            File::open(&path)?.read_exact(&mut bytes).map(|()| bytes)
        };
        read().map_err(|error| self.invalid(name, error))
    }

    /// Never `NotFound`, which callers would take for a missing volume.
    fn invalid(&self, name: &str, cause: impl Display) -> io::Error {
        io::Error::other(format!("{:?} is unusable: {cause}", self.path.join(name)))
    }
}
