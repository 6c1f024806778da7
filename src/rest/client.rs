//! Sending a request, with retries for transient failures.

use std::{io::Read, time::Duration};

use reqwest::{Certificate, blocking, redirect};

use super::{Deadline, Reply, Request, deadline::jittered};
use crate::model::CloudError;

const TRIES: u32 = 4;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TRY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_MIB: u64 = 256;

/// Adds credentials to a request. It is called again for each try.
pub(crate) trait Signer: Send + Sync {
    /// The error is shown to the user, so it must hold no secret.
    fn sign(&self, request: &mut Request, deadline: Deadline) -> Result<(), String>;
}

/// Why there is no reply. The message names the host, but no path, query, header or body.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum RestError {
    /// Nothing was sent.
    #[error("no usable credentials: {0}")]
    Credentials(String),
    /// Nothing was sent.
    #[error("cannot connect to {0}")]
    Unreachable(String),
    /// The server may have acted.
    #[error("no answer from {0}")]
    Unanswered(String),
}

impl From<RestError> for CloudError {
    fn from(error: RestError) -> Self {
        match error {
            RestError::Credentials(_) => Self::Denied(error.to_string()),
            // Earlier requests of the same call may have acted.
            _ => Self::OutcomeUnknown(error.to_string()),
        }
    }
}

/// A blocking HTTP client, not for use in async code. It follows no redirect, so credentials reach
/// only the intended host.
pub(crate) struct Client {
    http: blocking::Client,
    signer: Option<Box<dyn Signer>>,
}

impl Client {
    /// Obeys `HTTPS_PROXY` and `NO_PROXY`, and trusts the system's certificates.
    pub(crate) fn new(signer: Option<Box<dyn Signer>>) -> Result<Self, RestError> {
        Self::build(blocking::Client::builder(), signer)
    }

    /// A client for a machine's metadata service, which is plain HTTP and never behind a proxy.
    pub(crate) fn for_metadata() -> Result<Self, RestError> {
        Self::build(blocking::Client::builder().no_proxy().tls_certs_only([]), None)
    }

    /// A client that trusts only certificates signed by one of `authorities`.
    pub(crate) fn trusting(
        authorities: Vec<Certificate>,
        signer: Option<Box<dyn Signer>>,
    ) -> Result<Self, RestError> {
        Self::build(blocking::Client::builder().tls_certs_only(authorities), signer)
    }

    fn build(
        builder: blocking::ClientBuilder,
        signer: Option<Box<dyn Signer>>,
    ) -> Result<Self, RestError> {
        let builder = builder
            .user_agent(concat!("snugfit/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(redirect::Policy::none());
        let http =
            builder.build().map_err(|error| RestError::Unreachable(root_cause("any host", &error)));
        Ok(Self { http: http?, signer })
    }

    /// Sends the request, which must be safe to repeat. It is retried when there is no reply, or
    /// when `is_transient` (such as [`Reply::is_transient`]) is true of the reply. The last reply
    /// is returned whatever its status.
    pub(crate) fn send(
        &self,
        request: &Request,
        deadline: Deadline,
        is_transient: impl Fn(&Reply) -> bool,
    ) -> Result<Reply, RestError> {
        let mut unanswered = None;
        let mut tries = 0;
        loop {
            let outcome = self.try_once(request, deadline);
            let backoff = jittered(FIRST_BACKOFF * 2_u32.pow(tries));
            let pause = match &outcome {
                Ok(reply) if is_transient(reply) => reply.retry_after().max(Some(backoff)),
                Ok(_) | Err(RestError::Credentials(_)) => None,
                Err(_) => Some(backoff),
            };
            tries += 1;
            if tries == TRIES || !pause.is_some_and(|pause| deadline.pause(pause)) {
                return match outcome {
                    Ok(reply) => Ok(Reply { may_have_acted: unanswered.is_some(), ..reply }),
                    Err(error) => Err(unanswered.unwrap_or(error)),
                };
            }
            match outcome {
                Ok(reply) if reply.status.is_server_error() => {
                    let text = format!("{}: {}", host(request), reply.status);
                    unanswered = Some(RestError::Unanswered(text));
                }
                Err(error @ RestError::Unanswered(_)) => unanswered = Some(error),
                _ => {}
            }
        }
    }

    fn try_once(&self, request: &Request, deadline: Deadline) -> Result<Reply, RestError> {
        let host = host(request);
        let mut signed = request.clone();
        if let Some(signer) = &self.signer {
            signer.sign(&mut signed, deadline).map_err(RestError::Credentials)?;
        }
        let mut sending = self.http.request(signed.method.clone(), signed.url);
        // Google and Azure answer 411 to an empty POST that does not give its length.
        if !signed.method.is_safe() {
            sending = sending.header("content-length", signed.body.len()).body(signed.body);
        }
        let sending = sending
            .headers(signed.headers)
            .timeout(deadline.left().min(TRY_TIMEOUT + request.upload_time));
        let response = sending.send().map_err(|error| match error.is_connect() {
            true => RestError::Unreachable(root_cause(host, &error.without_url())),
            false => RestError::Unanswered(root_cause(host, &error.without_url())),
        })?;
        let (status, headers) = (response.status(), response.headers().clone());
        let mut body = Vec::new();
        let mut limited = response.take(MAX_REPLY_MIB << 20);
        limited
            .read_to_end(&mut body)
            .map_err(|error| RestError::Unanswered(root_cause(host, &error)))?;
        if limited.limit() == 0 {
            return Err(RestError::Unanswered(format!("{host} within {MAX_REPLY_MIB} MiB")));
        }
        Ok(Reply { status, headers, body, may_have_acted: false })
    }
}

fn host(request: &Request) -> &str {
    &request.url[url::Position::BeforeHost..url::Position::AfterPort]
}

/// Describes only the innermost cause of `error`: the outer ones say little, and may quote the URL.
fn root_cause(host: &str, mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    format!("{host}: {error}")
}
