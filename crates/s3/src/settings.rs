//! The `AWS_*` variables, and the client that they describe.

use std::time::Duration;

use flexcrypt_core::{Error, ErrorKind, Result};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{BackoffConfig, ClientOptions, RetryConfig};
use zeroize::Zeroizing;

/// Any of these says where credentials come from. Without one the client would wait for a cloud's
/// metadata service, which most machines lack.
const CREDENTIALS: [Key; 6] = [
    Key::AccessKeyId,
    Key::WebIdentityTokenFile,
    Key::ContainerCredentialsRelativeUri,
    Key::ContainerCredentialsFullUri,
    Key::MetadataEndpoint,
    Key::SkipSignature,
];

/// Each variable as `NAME=VALUE` and a zero byte, so that a command can pass its own to a server.
pub struct S3Settings(pub Zeroizing<String>);

impl S3Settings {
    /// Those of this process.
    pub fn from_environment() -> Self {
        // Never empty, and roomy enough that no growing leaves a copy behind.
        let mut text = Zeroizing::new(String::with_capacity(16 << 10) + "\0");
        for (name, value) in std::env::vars_os() {
            if let (Some(name), Some(value)) =
                (name.to_str().filter(|it| it.starts_with("AWS_")), value.to_str())
            {
                text.extend([name, "=", value, "\0"]);
            }
        }
        Self(text)
    }

    /// One request may take `timeout`, and is tried up to `tries` more times.
    pub(crate) fn client(&self, bucket: &str, timeout: Duration, tries: usize) -> Result<AmazonS3> {
        let backoff = BackoffConfig {
            max_backoff: Duration::from_secs(tries as u64 / 2),
            ..Default::default()
        };
        // What travels is sealed and verified whatever the transport, so an endpoint may be plain HTTP.
        let options = ClientOptions::new().with_allow_http(true).with_timeout(timeout);
        let mut builder = AmazonS3Builder::new()
            .with_client_options(options)
            .with_http_connector(crate::bounded::BoundedConnector)
            .with_retry(RetryConfig { backoff, max_retries: tries, retry_timeout: 2 * timeout })
            .with_unsigned_payload(true);
        for (name, value) in self.0.split('\0').filter_map(|variable| variable.split_once('=')) {
            let value = value.trim();
            if let Some(key) =
                name.to_ascii_lowercase().parse::<Key>().ok().filter(|_| !value.is_empty())
            {
                let is_endpoint = matches!(key, Key::Endpoint | Key::S3Endpoint);
                if !value.chars().all(|it| it.is_ascii_graphic() || it == ' ')
                    || is_endpoint && !is_url(value)
                {
                    let form = if is_endpoint {
                        "a URL such as https://s3.example.com"
                    } else {
                        "plain ASCII"
                    };
                    return Err(invalid(format!(
                        "the variable {name} is not valid; it must be {form}"
                    )));
                }
                builder = builder.with_config(key, value);
            }
        }
        if CREDENTIALS
            .iter()
            .all(|key| builder.get_config_value(key).is_none_or(|it| it == "false"))
        {
            return Err(invalid(
                "S3 needs credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY".into(),
            ));
        }
        let built = builder.with_bucket_name(bucket).build();
        built.map_err(|error| invalid(format!("the AWS_* variables are not valid: {error}")))
    }
}

/// The client panics on an address that it cannot make a request of. One with a password would be logged.
fn is_url(text: &str) -> bool {
    text.parse::<http::Uri>().is_ok_and(|uri| {
        matches!(uri.scheme_str(), Some("http" | "https"))
            && url::Url::parse(text).is_ok()
            && !text.contains('@')
    })
}

pub(crate) fn invalid(problem: String) -> Error {
    Error::new(ErrorKind::InvalidInput, problem)
}
