//! Why a request failed, and whether a retry can help.

use std::{env, error::Error, fmt::Display, io, iter, time::Duration};

use object_store::client::HttpError;
use reqwest::{
    StatusCode,
    header::{HeaderMap, RETRY_AFTER},
};

use crate::runner::redact;

/// Error codes of transient failures, which S3 sends with a status of 200 or 400.
const TRANSIENT_CODES: [&str; 3] = ["InternalError", "SlowDown", "RequestTimeout"];
/// Phrases in the error of a TLS handshake that failed because of the server's set-up.
const BAD_TLS: [&str; 2] = ["certificate", "corrupt message"];
/// How glibc and musl say that the name server has answered, and knows no such host.
const NO_SUCH_HOST: [&str; 2] = ["Name or service not known", "Name does not resolve"];

#[derive(Debug)]
pub(super) enum RequestError {
    Transient(TransientError),
    Permanent(io::Error),
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub(super) struct TransientError {
    /// The message, with secrets removed.
    pub cause: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// The server refused for now. Holds the pause that it asked for, if any.
    Refused(Option<Duration>),
    Broken,
    Stalled,
    /// More likely a mistake than an outage, such as an unknown host name.
    LikelyPermanent,
}

impl TransientError {
    pub(super) fn new(kind: Kind, cause: impl Display) -> Self {
        Self { cause: without_secrets(cause).to_string(), kind }
    }

    /// `None` if a retry would get the same answer.
    pub(super) fn of_answer(status: StatusCode, headers: &HeaderMap) -> Option<Self> {
        // 501 and 505 are left out, because they mean that the server lacks a feature.
        let is_transient = matches!(status.as_u16(), 408 | 429 | 500 | 502..=504 | 506..);
        let seconds = headers.get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        let kind = Kind::Refused(seconds.map(Duration::from_secs));
        is_transient.then(|| Self::new(kind, format!("the server answered {status}")))
    }
}

impl RequestError {
    pub(super) fn transient(kind: Kind, cause: impl Display) -> Self {
        Self::Transient(TransientError::new(kind, cause))
    }

    /// Classifies the error of a request that got no answer, or an incomplete one.
    fn of_connection(error: &(dyn Error + 'static)) -> Self {
        let cause = causes(error).last().unwrap_or(error).to_string();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| cause.contains(phrase));
        let mut requests = causes(error).filter_map(|it| it.downcast_ref::<reqwest::Error>());
        if says(&BAD_TLS) || requests.any(|it| it.is_builder() || it.is_redirect()) {
            return Self::Permanent(without_secrets(cause));
        }
        let kind = if says(&NO_SUCH_HOST) { Kind::LikelyPermanent } else { Kind::Broken };
        Self::transient(kind, format!("the connection failed: {cause}"))
    }

    pub(super) fn is_missing(&self) -> bool {
        matches!(self, Self::Permanent(error) if error.kind() == io::ErrorKind::NotFound)
    }
}

/// An I/O error comes from the local disk, so a retry would not help.
impl From<io::Error> for RequestError {
    fn from(error: io::Error) -> Self {
        Self::Permanent(error)
    }
}

impl From<reqwest::Error> for RequestError {
    fn from(error: reqwest::Error) -> Self {
        Self::of_connection(&error.without_url())
    }
}

pub(super) fn generic(
    store: &'static str,
    fault: impl Into<Box<dyn Error + Send + Sync>>,
) -> object_store::Error {
    object_store::Error::Generic { store, source: fault.into() }
}

impl From<object_store::Error> for RequestError {
    fn from(error: object_store::Error) -> Self {
        if let Some(transient) = causes(&error).find_map(|it| it.downcast_ref::<TransientError>()) {
            return Self::Transient(transient.clone());
        }
        if let Some(failure) = causes(&error).find(|it| it.is::<HttpError>()) {
            return Self::of_connection(failure);
        }
        let text = error.to_string();
        if let Some(code) = TRANSIENT_CODES.iter().find(|it| text.contains(&format!("<Code>{it}<")))
        {
            return Self::transient(Kind::Refused(None), format!("the server answered {code}"));
        }
        // Azure deletes through a batch, and puts each status inside its answer.
        if let Some(code) = ["500", "503"].iter().find(|it| text.contains(&format!("(code: {it})")))
        {
            return Self::transient(Kind::Refused(None), format!("the server answered {code}"));
        }
        let kind = match error {
            object_store::Error::NotFound { .. } => io::ErrorKind::NotFound,
            object_store::Error::AlreadyExists { .. } => io::ErrorKind::AlreadyExists,
            _ => io::ErrorKind::Other,
        };
        Self::Permanent(io::Error::new(kind, without_secrets(text).to_string()))
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}

pub(super) fn without_secrets(error: impl Display) -> io::Error {
    let environment = env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    io::Error::other(redact::message(&error.to_string(), environment))
}
