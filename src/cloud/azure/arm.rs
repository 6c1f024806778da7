//! Resource Manager's ways: reading, paging, and changes that go on after they are answered.

use std::time::Duration;

use reqwest::{Method, StatusCode, Url};
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    credential::Tokens,
    error::ApiError,
    model::{Resource, ResourceId},
    settings::{AzureSettings, CredentialKind},
};
use crate::{
    model::CloudError,
    rest::{Client, Deadline, Endpoint, Reply, Request},
};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
/// Each machine may be read 12 times a minute.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub(super) struct Arm {
    client: Client,
    endpoint: Endpoint,
}

/// The reply to a change that Azure has taken on.
#[must_use]
pub(super) struct Begun(Reply);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<T> {
    #[serde(alias = "Items")]
    value: Vec<T>,
    #[serde(alias = "NextPageLink")]
    next_link: Option<String>,
}

#[derive(Deserialize)]
struct Operation {
    status: String,
    error: Option<ApiError>,
}

impl Arm {
    pub(super) fn new(settings: &AzureSettings, kind: CredentialKind) -> Result<Self, CloudError> {
        let client = Client::new(Some(Box::new(Tokens::new(settings, kind))))?;
        Ok(Self { client, endpoint: settings.endpoint.clone() })
    }

    /// For the price list, which pages in the same way and wants no token.
    pub(super) fn anonymous(endpoint: &Endpoint) -> Result<Self, CloudError> {
        Ok(Self { client: Client::new(None)?, endpoint: endpoint.clone() })
    }

    pub(super) fn url(&self, path: &impl ToString, api_version: &str) -> Url {
        let mut url = self.endpoint.0.clone();
        url.set_path(&path.to_string());
        url.query_pairs_mut().append_pair("api-version", api_version);
        url
    }

    pub(super) fn request<T: Resource>(&self, method: Method, id: &ResourceId) -> Request {
        Request::new(method, self.url(id, T::API_VERSION))
    }

    pub(super) fn get<T: Resource>(
        &self,
        id: &ResourceId,
        deadline: Deadline,
    ) -> Result<Option<T>, CloudError> {
        let mut url = self.url(id, T::API_VERSION);
        url.query_pairs_mut().extend_pairs(T::EXPAND.map(|more| ("$expand", more)));
        match self.read(url, deadline) {
            Err(CloudError::NotFound) => Ok(None),
            reply => reply?.json().map(Some),
        }
    }

    /// Reads the resource until `is_ready`, or until it is gone.
    pub(super) fn get_once<T: Resource>(
        &self,
        id: &ResourceId,
        deadline: Deadline,
        is_ready: impl Fn(&T) -> bool,
    ) -> Result<Option<T>, CloudError> {
        let mut pauses = Pauses::new(deadline);
        loop {
            match self.get(id, deadline)? {
                Some(resource) if !is_ready(&resource) => pauses.wait(None)?,
                found => return Ok(found),
            }
        }
    }

    /// The resource once no change to it is under way.
    pub(super) fn get_settled<T: Resource>(
        &self,
        id: &ResourceId,
        deadline: Deadline,
    ) -> Result<Option<T>, CloudError> {
        self.get_once(id, deadline, |resource: &T| resource.state().is_settled())
    }

    /// Every page. One can be empty and still have a next.
    pub(super) fn list<T: DeserializeOwned>(
        &self,
        mut url: Url,
        deadline: Deadline,
    ) -> Result<Vec<T>, CloudError> {
        let mut all = Vec::new();
        loop {
            let page: Page<T> = self.read(url, deadline)?.json()?;
            all.extend(page.value);
            match page.next_link.filter(|link| !link.is_empty()) {
                Some(link) => url = self.endpoint.link(&link)?,
                None => return Ok(all),
            }
        }
    }

    pub(super) fn change(&self, request: &Request, deadline: Deadline) -> Result<(), CloudError> {
        self.finish(self.begin(request, deadline)?, deadline)
    }

    pub(super) fn begin(&self, request: &Request, deadline: Deadline) -> Result<Begun, CloudError> {
        let reply = self.client.send(request, deadline, Reply::is_transient)?;
        if reply.status.is_success() {
            return Ok(Begun(reply));
        }
        Err(match ApiError::of(&reply).typed_for_change(Some(reply.status.as_u16())) {
            // The refusal may be of a repeat, by reason of the first try's success.
            error if reply.may_have_acted => CloudError::OutcomeUnknown(error.to_string()),
            error => error,
        })
    }

    /// Waits for the change to end, and gives its error if it failed.
    pub(super) fn finish(&self, begun: Begun, deadline: Deadline) -> Result<(), CloudError> {
        let Begun(mut reply) = begun;
        let location = reply.header("location").filter(|_| reply.status == StatusCode::ACCEPTED);
        let (url, has_status) = match (reply.header("azure-asyncoperation"), location) {
            (Some(operation), _) => (self.endpoint.link(operation)?, true),
            (None, Some(location)) => (self.endpoint.link(location)?, false),
            (None, None) => return Ok(()),
        };
        let mut pauses = Pauses::new(deadline);
        if let Some(asked) = reply.retry_after() {
            pauses.wait(Some(asked))?;
        }
        loop {
            // The change goes on, whatever becomes of the question.
            let unknown = |error: CloudError| CloudError::OutcomeUnknown(error.to_string());
            reply = self.read(url.clone(), deadline).map_err(unknown)?;
            if has_status {
                let Operation { status, error } = reply.json()?;
                match (status.as_str(), error) {
                    ("Succeeded", _) => return Ok(()),
                    ("Failed", Some(error)) => return Err(error.typed_for_change(None)),
                    ("Failed" | "Canceled", _) => {
                        let text = format!("Azure ended the operation as {status}");
                        return Err(CloudError::OutcomeUnknown(text));
                    }
                    _ => {}
                }
            } else if reply.status != StatusCode::ACCEPTED {
                return Ok(());
            }
            pauses.wait(reply.retry_after())?;
        }
    }

    pub(super) fn delete<T: Resource>(
        &self,
        id: &ResourceId,
        deadline: Deadline,
    ) -> Result<Begun, CloudError> {
        self.begin(&self.request::<T>(Method::DELETE, id), deadline)
    }

    fn read(&self, url: Url, deadline: Deadline) -> Result<Reply, CloudError> {
        let request = Request::new(Method::GET, url);
        let reply = self.client.send(&request, deadline, Reply::is_transient)?;
        match reply.status {
            status if status.is_success() => Ok(reply),
            status => Err(ApiError::of(&reply).typed(Some(status.as_u16()))),
        }
    }
}

/// The waits between looks at one change.
struct Pauses {
    next: Duration,
    deadline: Deadline,
}

impl Pauses {
    fn new(deadline: Deadline) -> Self {
        Self { next: FIRST_PAUSE, deadline }
    }

    fn wait(&mut self, asked: Option<Duration>) -> Result<(), CloudError> {
        let pause = self.next.max(asked.unwrap_or_default());
        self.next = LONGEST_PAUSE.min(self.next * 2);
        match self.deadline.pause(pause) {
            true => Ok(()),
            false => Err(CloudError::OutcomeUnknown("Azure is still working on it".to_owned())),
        }
    }
}
