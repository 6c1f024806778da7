//! The HTTP client of the object stores. Their own errors hide an answer's status and headers, so
//! an answer that is worth retrying is turned into a [`TransientError`] here.

use futures_util::future::BoxFuture;
use object_store::{
    ClientOptions,
    client::{
        HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
        HttpService, ReqwestConnector,
    },
};

use super::error::{Kind, TransientError};

/// Google's and Azure's metadata services each require one of these headers.
const METADATA_HEADERS: [&str; 2] = ["metadata-flavor", "metadata"];

#[derive(Debug)]
pub(super) struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Client(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct Client(HttpClient);

impl Client {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_for_identity = METADATA_HEADERS.iter().any(|it| request.headers().contains_key(*it));
        let transient = match self.0.execute(request).await {
            Ok(answer) => match TransientError::of_answer(answer.status(), answer.headers()) {
                Some(transient) => transient,
                None => return Ok(answer),
            },
            // Only a machine in that cloud has its metadata service.
            Err(_) if is_for_identity => TransientError::new(
                Kind::LikelyPermanent,
                "no credentials are set, and the machine's metadata service does not answer",
            ),
            Err(error) => return Err(error),
        };
        Err(HttpError::new(HttpErrorKind::Unknown, transient))
    }
}

impl HttpService for Client {
    fn call<'a, 'future>(
        &'a self,
        request: HttpRequest,
    ) -> BoxFuture<'future, Result<HttpResponse, HttpError>>
    where
        'a: 'future,
        Self: 'future,
    {
        Box::pin(self.send(request))
    }
}
