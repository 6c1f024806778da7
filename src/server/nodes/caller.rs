//! Which node is calling. A route names the token that it wants by its first argument.

use std::sync::Arc;

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, StatusCode, header, request::Parts},
};

use crate::{
    gateway::{Link, NodeRegistry, Refusal},
    server::{ApiError, App},
};

pub(super) struct Caller {
    pub registry: Arc<NodeRegistry>,
    pub link: Arc<Link>,
}

type Authenticate = fn(&NodeRegistry, &str) -> Result<Arc<Link>, Refusal>;

pub(super) fn bearer_token(headers: &HeaderMap) -> Result<String, Refusal> {
    let authorization = headers.get(header::AUTHORIZATION).and_then(|it| it.to_str().ok());
    let token = authorization.and_then(|text| text.strip_prefix("Bearer "));
    token.map(str::to_owned).ok_or(Refusal::Unauthorized)
}

async fn identify(
    parts: &Parts,
    app: &App,
    authenticate: Authenticate,
) -> Result<Caller, ApiError> {
    let token = bearer_token(&parts.headers)?;
    // A node's record is locked while it is stored.
    app.blocking(move |service| {
        let registry = service.registry().ok_or(Refusal::Unauthorized)?;
        Ok(Caller { link: authenticate(&registry, &token)?, registry })
    })
    .await
}

macro_rules! callers {
    ($($(#[$doc:meta])* $name:ident: $authenticate:expr;)*) => {$(
        $(#[$doc])*
        pub(super) struct $name(pub Caller);

        impl FromRequestParts<App> for $name {
            type Rejection = ApiError;

            async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, ApiError> {
                identify(parts, app, $authenticate).await.map(Self)
            }
        }
    )*};
}

callers! {
    /// Calls with a join token that has not been used.
    NotJoined: NodeRegistry::by_unused_join_token;
    /// Calls with its join token, even if used: the reply to the exchange may have been lost.
    Joining: NodeRegistry::by_join_token;
    /// Calls with its own token.
    Joined: NodeRegistry::by_token;
    /// Calls with its own token, or with its join token if that is unused.
    Booting: |registry, token| registry.by_token(token).or_else(|_| registry.by_unused_join_token(token));
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal {
            Refusal::Store(error) => return error.into(),
            Refusal::Unauthorized => StatusCode::UNAUTHORIZED,
            Refusal::Invalid(_) => StatusCode::BAD_REQUEST,
            Refusal::TooMany => StatusCode::TOO_MANY_REQUESTS,
            Refusal::Closed(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, refusal)
    }
}
