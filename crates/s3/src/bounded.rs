//! An HTTP client that believes no reply about its length. The S3 client would otherwise allocate
//! whatever a listing or an error announces.

use http_body_util::{BodyExt, Limited};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService, ReqwestConnector,
};

/// More than any object of a repository has.
const MAX_REPLY_BYTES: usize = 80 << 20;

#[derive(Debug)]
pub(crate) struct BoundedConnector;

#[derive(Debug)]
struct BoundedClient(HttpClient);

impl HttpConnector for BoundedConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(BoundedClient(ReqwestConnector::default().connect(options)?)))
    }
}

#[async_trait::async_trait]
impl HttpService for BoundedClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        // The kind of the body's own errors decides whether a request is tried again.
        let unbox = |error: Box<dyn std::error::Error + Send + Sync>| match error.downcast() {
            Ok(own) => *own,
            Err(other) => HttpError::new_boxed(HttpErrorKind::Decode, other),
        };
        let bound =
            |body| HttpResponseBody::new(Limited::new(body, MAX_REPLY_BYTES).map_err(unbox));
        Ok(self.0.execute(request).await?.map(bound))
    }
}
