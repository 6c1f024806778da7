//! The server, as a node calls it.

use std::{thread, time::Duration};

use reqwest::{Certificate, Method, Url};
use serde::Serialize;

use crate::rest::{Client, Deadline, Request, RestError, Signer};

/// This is longer than the server keeps a poll waiting.
const TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(200);
/// This is short, because tasks may be held until the server answers again.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Where the server is.
#[derive(Clone, Debug)]
pub(crate) struct Address {
    pub url: Url,
    /// If any are given, no other authority is trusted.
    pub authorities: Vec<Certificate>,
}

pub(super) struct Server {
    address: Address,
    client: Client,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
    #[error(transparent)]
    Lost(#[from] RestError),
    /// Sending the same again would not help.
    #[error("the server cannot take what was sent: {0}")]
    Rejected(String),
    #[error("the server answered {0}")]
    Failed(String),
}

struct Bearer(String);

impl Signer for Bearer {
    fn sign(&self, request: &mut Request, _: Deadline) -> Result<(), String> {
        request.set_secret("authorization", &format!("Bearer {}", self.0))
    }
}

impl Address {
    /// Calls the server as a node would, but from here. The error says what went wrong.
    pub(crate) fn try_out(&self) -> Result<(), String> {
        let request = Request::new(Method::GET, self.of("/healthz"));
        let send = |client: Client| client.send(&request, Deadline::after(TIMEOUT), |_| false);
        match self.client(None).and_then(send).map_err(|error| error.to_string())?.status {
            status if status.is_success() => Ok(()),
            status => Err(format!("what is there answers {status}")),
        }
    }

    fn client(&self, signer: Option<Box<dyn Signer>>) -> Result<Client, RestError> {
        match self.authorities.clone() {
            none if none.is_empty() => Client::new(signer),
            authorities => Client::trusting(authorities, signer),
        }
    }

    fn of(&self, route: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!("{}{route}", self.url.path().trim_end_matches('/')));
        url
    }
}

impl Server {
    pub(super) fn new(address: &Address, token: &str) -> Result<Self, RestError> {
        let client = address.client(Some(Box::new(Bearer(token.to_owned()))))?;
        Ok(Self { address: address.clone(), client })
    }

    pub(super) fn call(&self, route: &str, body: &impl Serialize) -> Result<Vec<u8>, CallError> {
        let body = serde_json::to_vec(body).map_err(|it| CallError::Rejected(it.to_string()))?;
        self.send(route, "application/json", body)
    }

    pub(super) fn send(
        &self,
        route: &str,
        content_type: &'static str,
        body: Vec<u8>,
    ) -> Result<Vec<u8>, CallError> {
        let request = Request::new(Method::POST, self.address.of(route)).body(content_type, body);
        let reply = self.client.send(&request, Deadline::after(TIMEOUT), |_| false)?;
        let failure = || format!("{}: {:.300}", reply.status, String::from_utf8_lossy(&reply.body));
        match reply.status.as_u16() {
            200..300 => Ok(reply.body),
            400 | 413 | 422 => Err(CallError::Rejected(failure())),
            _ => Err(CallError::Failed(failure())),
        }
    }
}

/// Spaces out the retries of one call, and logs only the start and the end of an outage.
pub(super) struct Backoff {
    doing: &'static str,
    pause: Option<Duration>,
}

impl Backoff {
    pub(super) fn new(doing: &'static str) -> Self {
        Self { doing, pause: None }
    }

    pub(super) fn wait_after(&mut self, error: &dyn std::fmt::Display) {
        if self.pause.is_none() {
            tracing::warn!("cannot {}: {error}; still trying", self.doing);
        }
        let pause = self.pause.map_or(FIRST_PAUSE, |pause| LONGEST_PAUSE.min(pause * 2));
        self.pause = Some(pause);
        // The pause has jitter, because a whole fleet loses its server at the same moment.
        thread::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0));
    }

    pub(super) fn reset(&mut self) {
        if self.pause.take().is_some() {
            tracing::info!("can {} again", self.doing);
        }
    }
}
