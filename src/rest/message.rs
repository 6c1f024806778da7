//! Requests and replies, held whole in memory. Neither is `Debug`, since both can hold secrets.

use std::time::Duration;

use reqwest::{
    Method, StatusCode, Url,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use serde::de::DeserializeOwned;

use crate::model::CloudError;

#[derive(Clone)]
pub(crate) struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// The time that each try gets for a large body, besides the usual.
    pub upload_time: Duration,
}

impl Request {
    pub(crate) fn new(method: Method, url: Url) -> Self {
        Self {
            method,
            url,
            headers: HeaderMap::new(),
            body: Vec::new(),
            upload_time: Duration::ZERO,
        }
    }

    /// Sets a constant header. `name` must be in lower case.
    pub(crate) fn header(mut self, name: &'static str, value: &'static str) -> Self {
        self.headers.insert(name, HeaderValue::from_static(value));
        self
    }

    pub(crate) fn body(mut self, content_type: &'static str, body: impl Into<Vec<u8>>) -> Self {
        self.headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        Self { body: body.into(), ..self }
    }

    pub(crate) fn json(self, body: &serde_json::Value) -> Self {
        self.body("application/json", body.to_string())
    }

    /// Sets a header that carries a credential. The error does not quote the credential.
    pub(crate) fn set_secret(&mut self, name: &str, value: &str) -> Result<(), String> {
        let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value))
        else {
            return Err("the credential holds characters that a header cannot carry".to_owned());
        };
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(())
    }
}

pub(crate) struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// Whether an earlier try was lost or met a server error. If so, the request may have taken
    /// effect even though this reply is a failure.
    pub may_have_acted: bool,
}

impl Reply {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Parses the body. If it cannot be parsed, the request's outcome is unknown.
    pub(crate) fn json<T: DeserializeOwned>(&self) -> Result<T, CloudError> {
        serde_json::from_slice(&self.body)
            .map_err(|error| CloudError::OutcomeUnknown(format!("an unreadable reply: {error}")))
    }

    /// The `Retry-After` header. The clouds give it in seconds, never as a date.
    pub(crate) fn retry_after(&self) -> Option<Duration> {
        self.header("retry-after")?.parse().ok().map(Duration::from_secs)
    }

    /// Whether the status alone says that the same request may succeed in a moment.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self.status.as_u16(), 408 | 429 | 500 | 502..=504)
    }
}
