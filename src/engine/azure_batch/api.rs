//! Calls to a Batch account. Each is safe to repeat.

use std::{sync::Mutex, time::Duration};

use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use reqwest::{Method, Url};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{error::BatchError, model::Document, settings::Setup};
use crate::{
    cloud::{Fault, azure_signer},
    host::Locked,
    model::CloudError,
    rest::{Client, Deadline, Endpoint, Reply, Request},
};

const API_VERSION: &str = "2026-10-01";
/// The audience ends in a slash of its own.
const SCOPE: &str = "https://batch.core.windows.net//.default";
const CONTENT_TYPE: &str = "application/json; odata=minimalmetadata";
const REQUEST_TIME: Duration = Duration::from_secs(40);
/// The error codes for a change that has been made already.
const DONE: [&str; 4] =
    ["PoolExists", "JobExists", "TaskCompleted", "NodeAlreadyInTargetSchedulingState"];

pub(super) struct Api {
    client: Client,
    endpoint: Endpoint,
    latest_date: Mutex<Option<Timestamp>>,
}

#[derive(Deserialize)]
struct Page<T> {
    #[serde(default = "Vec::new")]
    value: Vec<T>,
    #[serde(rename = "odata.nextLink")]
    next_link: Option<String>,
}

impl Api {
    /// No call is made yet.
    pub(super) fn new(setup: &Setup) -> Result<Self, Fault> {
        let endpoint = setup.batch.endpoint()?.clone();
        let signer = azure_signer(&setup.azure, SCOPE)?;
        let client = Client::new(Some(signer)).map_err(|error| {
            Fault::new(error, "see that this machine has the usual certificates")
        })?;
        Ok(Self { client, endpoint, latest_date: Mutex::default() })
    }

    /// What Batch's clock said in its latest reply.
    pub(super) fn latest_date(&self) -> Option<Timestamp> {
        *self.latest_date.locked()
    }

    pub(super) fn get<T: Document>(&self, path: &[&str]) -> Result<Option<T>, CloudError> {
        let request = Request::new(Method::GET, self.url(path, Some(T::FIELDS)));
        unless_gone(self.send(&request))?.as_ref().map(Reply::json).transpose()
    }

    /// Returns `None` if the listing's parent has gone.
    pub(super) fn list<T: Document>(&self, path: &[&str]) -> Result<Option<Vec<T>>, CloudError> {
        unless_gone(self.pages(self.url(path, Some(T::FIELDS))))
    }

    pub(super) fn list_whole<T: DeserializeOwned>(&self, kind: &str) -> Result<Vec<T>, CloudError> {
        self.pages(self.url(&[kind], None))
    }

    /// A file on a machine, unless it was never written or cannot be read any more.
    pub(super) fn file(&self, owner: &[&str], name: &str) -> Result<Option<Vec<u8>>, CloudError> {
        let path: Vec<&str> =
            owner.iter().copied().chain(["files"]).chain(name.split('/')).collect();
        let reply = self.exchange(&Request::new(Method::GET, self.url(&path, None)))?;
        match reply.status.as_u16() {
            200 => Ok(Some(reply.body)),
            404 | 409 => Ok(None),
            _ if error_of(&reply).code == "IOError" => Ok(None),
            _ => Err(refusal(&reply)),
        }
    }

    pub(super) fn post(&self, path: &[&str], body: Option<&Value>) -> Result<Reply, CloudError> {
        let request = Request::new(Method::POST, self.url(path, None));
        self.send(&match body {
            Some(body) => request.body(CONTENT_TYPE, body.to_string()),
            None => request,
        })
    }

    pub(super) fn delete(&self, path: &[&str]) -> Result<(), CloudError> {
        unless_gone(self.send(&Request::new(Method::DELETE, self.url(path, None)))).map(drop)
    }

    fn pages<T: DeserializeOwned>(&self, mut url: Url) -> Result<Vec<T>, CloudError> {
        let mut all = Vec::new();
        loop {
            let page: Page<T> = self.send(&Request::new(Method::GET, url))?.json()?;
            all.extend(page.value);
            let Some(link) = page.next_link.filter(|link| !link.is_empty()) else { return Ok(all) };
            url = self.endpoint.link(&link)?;
        }
    }

    fn url(&self, path: &[&str], fields: Option<&str>) -> Url {
        let mut url = self.endpoint.0.clone();
        url.path_segments_mut().expect("an HTTP address").clear().extend(path);
        url.query_pairs_mut()
            .append_pair("api-version", API_VERSION)
            .extend_pairs(fields.map(|fields| ("$select", fields)));
        url
    }

    fn send(&self, request: &Request) -> Result<Reply, CloudError> {
        let reply = self.exchange(request)?;
        let is_done = reply.status.is_success() || DONE.contains(&error_of(&reply).code.as_str());
        if is_done { Ok(reply) } else { Err(refusal(&reply)) }
    }

    fn exchange(&self, request: &Request) -> Result<Reply, CloudError> {
        let deadline = Deadline::after(REQUEST_TIME);
        let reply = self.client.send(request, deadline, Reply::is_transient)?;
        let date =
            reply.header("date").and_then(|it| DateTimeParser::new().parse_timestamp(it).ok());
        date.into_iter().for_each(|date| *self.latest_date.locked() = Some(date));
        Ok(reply)
    }
}

fn error_of(reply: &Reply) -> BatchError {
    let error = serde_json::from_slice::<BatchError>(&reply.body).ok();
    error.filter(|it| !it.code.is_empty()).unwrap_or(BatchError::of_code(reply.status.as_str()))
}

fn refusal(reply: &Reply) -> CloudError {
    match error_of(reply).typed(Some(reply.status.as_u16())) {
        // A repeated request may be refused because the first try succeeded.
        error if reply.may_have_acted && error.is_definite() => {
            CloudError::OutcomeUnknown(error.to_string())
        }
        error => error,
    }
}

pub(super) fn unless_gone<T>(result: Result<T, CloudError>) -> Result<Option<T>, CloudError> {
    match result {
        Err(CloudError::NotFound) => Ok(None),
        result => result.map(Some),
    }
}
