//! Refusals and failures, as JSON.

use std::fmt::Display;

use axum::{
    Json,
    body::to_bytes,
    http::{HeaderValue, Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;

use crate::{service::ServiceError, store::StoreError};

/// Longer than any message that axum writes.
const LONGEST_PLAIN_MESSAGE: usize = 4096;

/// The body of every reply with a status of 400 or more.
#[derive(Debug, Serialize, utoipa::ToSchema)]
#[schema(as = Error)]
pub(crate) struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    /// What is wrong and where, and the cure.
    message: String,
}

impl ApiError {
    pub(crate) fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    pub(crate) fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(crate) fn not_found(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    /// For a request that has waited as long as it may.
    pub(crate) fn busy(cause: &str) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, format!("{cause}; try again"))
    }

    /// A fault of the server's own. Its cause goes to the log alone.
    pub(crate) fn internal(cause: impl Display) -> Self {
        tracing::error!(%cause, "a request failed");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "the server failed; its log has the cause")
    }
}

impl From<ServiceError> for ApiError {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::Store(error) => error.into(),
            ServiceError::Invalid(message) => Self::bad_request(message),
            ServiceError::Conflict(message) => Self::new(StatusCode::CONFLICT, message),
            ServiceError::Unsupported(message) => Self::new(StatusCode::NOT_IMPLEMENTED, message),
            ServiceError::Unavailable(message) => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
            }
        }
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        tracing::error!(cause = %error, "a request failed");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, Json(self)).into_response()
    }
}

/// Gives the refusals that axum's own extractors write the same body as ours.
pub(super) async fn as_json(response: Response) -> Response {
    let is_plain = |kind: &HeaderValue| kind.as_bytes().starts_with(b"text/plain");
    let status = response.status();
    if status.as_u16() < 400 || !response.headers().get(header::CONTENT_TYPE).is_some_and(is_plain)
    {
        return response;
    }
    let text = to_bytes(response.into_body(), LONGEST_PLAIN_MESSAGE).await;
    let text = text.unwrap_or_else(|_| status.to_string().into());
    ApiError::new(status, String::from_utf8_lossy(&text)).into_response()
}

pub(super) async fn no_method(method: Method) -> ApiError {
    let message = format!("this route does not take {method}; the Allow header says what it takes");
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, message)
}
