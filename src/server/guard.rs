//! Who may ask: the token, and the rules that keep other sites' pages from using a browser's access.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{ApiError, body};

/// Basic comes first, since it is the one that makes a browser ask.
const CHALLENGES: [&str; 2] =
    [r#"Basic realm="snugfit", charset="UTF-8""#, r#"Bearer realm="snugfit""#];

/// Each header is set unless the route has set its own.
const SECURITY_HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

/// The credential that the operator's routes require.
#[derive(Clone)]
pub(crate) enum Access {
    /// The token's digest. Comparing digests also hides the token's length.
    Token(Arc<[u8]>),
    /// No credential, which is allowed on loopback only.
    Open,
}

impl Access {
    pub(crate) fn by_token(token: &str) -> Self {
        Self::Token(Sha256::digest(token).as_slice().into())
    }

    fn check(&self, method: &Method, headers: &HeaderMap) -> Result<(), ApiError> {
        if is_from_another_site(method, headers) {
            let message = "a page of another site sent this request; open this server's own page";
            return Err(ApiError::new(StatusCode::FORBIDDEN, message));
        }
        match self {
            Self::Token(digest) => check_token(digest, headers),
            Self::Open => check_host(headers),
        }
    }
}

pub(super) async fn admit(State(access): State<Access>, request: Request, next: Next) -> Response {
    let Err(refusal) = access.check(request.method(), request.headers()) else {
        return next.run(request).await;
    };
    body::discard(request);
    let mut response = refusal.into_response();
    if response.status() == StatusCode::UNAUTHORIZED {
        for challenge in CHALLENGES.map(HeaderValue::from_static) {
            response.headers_mut().append(header::WWW_AUTHENTICATE, challenge);
        }
    }
    response
}

pub(super) async fn add_security_headers(mut response: Response) -> Response {
    for (name, value) in SECURITY_HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn check_token(digest: &[u8], headers: &HeaderMap) -> Result<(), ApiError> {
    let fault = match text(headers, "authorization").and_then(token_in) {
        Some(token) if Sha256::digest(&token).as_slice().ct_eq(digest).into() => return Ok(()),
        Some(_) => "the token is wrong",
        None => "there is no token",
    };
    let cure = "send the server's SNUGFIT_TOKEN, or else the file `token` in its state folder, \
                as a Bearer token or a Basic password";
    Err(ApiError::new(StatusCode::UNAUTHORIZED, format!("{fault}; {cure}")))
}

fn token_in(authorization: &str) -> Option<Vec<u8>> {
    let (scheme, credentials) = authorization.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        return Some(credentials.trim().into());
    }
    let pair = BASE64_STANDARD.decode(credentials.trim()).ok();
    let pair = pair.filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    pair.splitn(2, |&byte| byte == b':').nth(1).map(Vec::from)
}

/// A browser resends Basic credentials for any page. Only browsers send these headers.
fn is_from_another_site(method: &Method, headers: &HeaderMap) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some("same-origin" | "none"), _) | (None, None) => false,
        // Following a link is harmless: the other site never sees the reply.
        (Some(_), _) => {
            method != Method::GET || text(headers, "sec-fetch-dest") != Some("document")
        }
        (None, Some(origin)) => {
            let host = text(headers, "host").unwrap_or_default();
            !origin.split_once("://").is_some_and(|(_, own)| own.eq_ignore_ascii_case(host))
        }
    }
}

/// Any site can point a name of its own at 127.0.0.1, which makes its pages same-origin.
fn check_host(headers: &HeaderMap) -> Result<(), ApiError> {
    let is_local = |authority: Authority| {
        let host = authority.host();
        host.eq_ignore_ascii_case("localhost")
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    };
    if text(headers, "host").is_none_or(|host| host.parse().is_ok_and(is_local)) {
        return Ok(());
    }
    let message = "with --no-auth the Host must be localhost or an IP address; \
                   use one of those, or run the server with its token";
    Err(ApiError::new(StatusCode::FORBIDDEN, message))
}
