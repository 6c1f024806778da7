//! Calling a server's routes under `/api/v1`.

mod address;
mod connection;
mod error;
mod tunnel;

pub(crate) use address::{Address, SERVER_VARIABLE};
pub(crate) use connection::Connection;
pub(crate) use error::ClientError;
pub(crate) use tunnel::Tunnel;

use std::{error::Error, fs, path::Path, time::Duration};

use reqwest::{Certificate, Method, StatusCode, blocking, blocking::RequestBuilder, redirect};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::protocol::state_folder::TOKEN_VARIABLE;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// Longer than the server waits for a disk, which is the slowest change.
const CHANGE_TIMEOUT: Duration = Duration::from_mins(20);

#[derive(Deserialize)]
struct Refusal {
    message: String,
}

/// Follows no redirect, so the token goes only where it was sent.
pub(crate) struct Client {
    http: blocking::Client,
    address: Address,
}

impl Client {
    /// If `authorities` names a PEM file, only the certificates in it are trusted.
    pub(crate) fn new(address: Address, authorities: Option<&Path>) -> Result<Self, ClientError> {
        let mut builder = blocking::Client::builder()
            .user_agent(concat!("snugfit/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(redirect::Policy::none());
        if address.is_loopback() {
            builder = builder.no_proxy();
        }
        if let Some(file) = authorities {
            builder = builder.tls_certs_only(read_certificates(file)?);
        } else if address.url.scheme() == "http" {
            // Loading the system's certificates is slow, and fails where there are none.
            builder = builder.tls_certs_only([]);
        } else if let Some(file) = &address.authority {
            // The server may have been given another certificate since it made its authority.
            builder = builder.tls_certs_merge(read_certificates(file)?);
        }
        let refuse =
            |error| ClientError::Setup(format!("cannot set up TLS: {}", root_cause(&error)));
        Ok(Self { http: builder.build().map_err(refuse)?, address })
    }

    pub(crate) fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &impl Serialize,
    ) -> Result<T, ClientError> {
        self.send(self.request(Method::GET, path).query(query).timeout(READ_TIMEOUT))
    }

    /// Posts to a route that takes no body.
    pub(crate) fn post_query<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &impl Serialize,
    ) -> Result<T, ClientError> {
        self.send(self.request(Method::POST, path).query(query))
    }

    pub(crate) fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T, ClientError> {
        self.send(self.request(Method::POST, path).json(body))
    }

    /// Creates a task through TES, and returns its id.
    pub(crate) fn submit(&self, task: &impl Serialize) -> Result<String, ClientError> {
        #[derive(Deserialize)]
        struct Created {
            id: String,
        }
        let created: Created =
            self.send(self.request_to(Method::POST, &["v1", "tasks"]).json(task))?;
        Ok(created.id)
    }

    pub(crate) fn patch<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T, ClientError> {
        self.send(self.request(Method::PATCH, path).json(body))
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        self.request_to(method, &[&["api", "v1"], path].concat())
    }

    fn request_to(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.address.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let request = self.http.request(method, url).timeout(CHANGE_TIMEOUT);
        self.address.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, ClientError> {
        let reply = request.send().and_then(|reply| Ok((reply.status(), reply.bytes()?)));
        let (status, body) = reply.map_err(|error| self.explain(&error))?;
        let not_snugfit = |what| ClientError::NotSnugfit { server: self.address.to_string(), what };
        if status.is_success() {
            return serde_json::from_slice(&body).map_err(|error| not_snugfit(error.to_string()));
        }
        let refusal = serde_json::from_slice::<Refusal>(&body);
        let message = refusal.map_err(|_| not_snugfit(format!("status {status}")))?.message;
        Err(ClientError::Refused(match (status, &self.address.token) {
            (StatusCode::UNAUTHORIZED, token) => format!(
                "{} {}; set {TOKEN_VARIABLE} to the server's, or give its --state-dir",
                self.address,
                if token.is_some() { "does not accept the token" } else { "wants a token" }
            ),
            _ => message,
        }))
    }

    fn explain(&self, error: &reqwest::Error) -> ClientError {
        let (server, cause) = (self.address.to_string(), root_cause(error));
        if error.is_builder() {
            return ClientError::Setup(format!("cannot make the request: {cause}"));
        }
        if !error.is_connect() {
            return ClientError::Unanswered { server, cause };
        }
        let cure = match cause.contains("certificate") {
            true => "give its authority with --ca-cert, and use a name that the certificate has",
            false => "start `snugfit serve`, or check --server",
        };
        ClientError::Unreachable { server, cause, cure }
    }
}

fn read_certificates(file: &Path) -> Result<Vec<Certificate>, ClientError> {
    let refuse = |fault: &str| ClientError::Setup(format!("--ca-cert {}: {fault}", file.display()));
    let pem = fs::read(file).map_err(|error| refuse(&error.to_string()))?;
    let certificates = Certificate::from_pem_bundle(&pem).ok().filter(|all| !all.is_empty());
    certificates.ok_or_else(|| refuse("it holds no certificate in PEM form"))
}

fn root_cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}
