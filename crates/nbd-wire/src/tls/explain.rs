//! TLS failures, in words that say what to change.

use std::io;

use rustls::{AlertDescription as Alert, CertificateError as Certificate, Error};

pub(crate) fn explain(error: &Error) -> io::Error {
    let advice = match error {
        Error::NoCertificatesPresented => {
            "the client showed no certificate; give it client-cert.pem and client-key.pem"
        }
        Error::InvalidCertificate(Certificate::UnknownIssuer | Certificate::BadSignature) => {
            "the peer's certificate is not signed by an authority in ca-cert.pem"
        }
        Error::InvalidCertificate(Certificate::Revoked) => {
            "the peer's certificate is revoked in ca-crl.pem"
        }
        Error::InvalidCertificate(
            Certificate::NotValidForName | Certificate::NotValidForNameContext { .. },
        ) => {
            "the server's certificate is for another host; use one of its subject alternative \
             names as the URI's host, or as tls-hostname="
        }
        Error::InvalidCertificate(_) => "the peer's certificate is not acceptable",
        Error::AlertReceived(Alert::CertificateRequired) => {
            "the server demands a certificate; add client-cert.pem and client-key.pem to the folder"
        }
        Error::AlertReceived(
            Alert::UnknownCA
            | Alert::BadCertificate
            | Alert::CertificateExpired
            | Alert::CertificateRevoked
            | Alert::CertificateUnknown
            | Alert::UnsupportedCertificate
            | Alert::DecryptError
            | Alert::AccessDenied,
        ) => "the peer refused this end's certificate; see its log",
        _ => "TLS failed",
    };
    // The details can hold names from the peer's certificate.
    let details: String =
        error.to_string().replace(char::is_control, "?").chars().take(300).collect();
    io::Error::new(io::ErrorKind::InvalidData, format!("{advice} ({details})"))
}
