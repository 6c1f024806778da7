//! Requests to Google's APIs: building their URLs, and reading the replies.

use std::time::Duration;

use reqwest::{Method, StatusCode};
use serde::{Deserialize, de::DeserializeOwned};
use url::Url;

use super::{
    auth::{Source, Tokens},
    failure::Failure,
};
use crate::{
    model::CloudError,
    rest::{Client, Deadline, Endpoint, Reply, Request, Signer},
};

pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(50);

#[derive(Clone, Copy)]
pub(super) enum Service {
    Compute,
    Billing,
    Projects,
    Iam,
}

impl Service {
    fn root(self) -> &'static str {
        match self {
            Self::Compute => "https://compute.googleapis.com/compute/v1",
            Self::Billing => "https://cloudbilling.googleapis.com/v1",
            Self::Projects => "https://cloudresourcemanager.googleapis.com/v1",
            Self::Iam => "https://iam.googleapis.com/v1",
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<T> {
    #[serde(default = "Vec::new", alias = "skus")]
    items: Vec<T>,
    /// On the last page, Compute Engine omits the token and Cloud Billing leaves it empty.
    #[serde(default)]
    next_page_token: String,
}

pub(super) struct Api {
    client: Client,
    tokens: Tokens,
    endpoint: Option<Endpoint>,
}

impl Api {
    pub(super) fn new(source: Source, endpoint: Option<Endpoint>) -> Result<Self, Failure> {
        let tokens = Tokens::new(source);
        Ok(Self { client: Client::new(Some(Box::new(tokens.clone())))?, tokens, endpoint })
    }

    pub(super) fn url(&self, service: Service, path: &str, query: &[(&str, &str)]) -> Url {
        let mut url: Url = service.root().parse().expect("a URL");
        if let Some(Endpoint(endpoint)) = &self.endpoint {
            url = endpoint.join(url.path()).expect("a path");
        }
        url.path_segments_mut().expect("a host").extend(path.split('/'));
        url.query_pairs_mut().extend_pairs(query).append_pair("prettyPrint", "false");
        url
    }

    /// Checks the credentials by getting a token, which is not sent anywhere.
    pub(super) fn authenticate(&self, deadline: Deadline) -> Result<(), String> {
        let mut unsent = Request::new(Method::GET, self.url(Service::Compute, "", &[]));
        self.tokens.sign(&mut unsent, deadline)
    }

    /// Sends a request with retries, and returns the reply whatever its status.
    pub(super) fn send(&self, request: &Request, deadline: Deadline) -> Result<Reply, Failure> {
        let is_transient = |reply: &Reply| {
            !reply.status.is_success()
                && matches!(
                    Failure::of_reply(reply),
                    Failure::Other(CloudError::Throttled | CloudError::OutcomeUnknown(_))
                )
        };
        let reply = self.client.send(request, deadline, is_transient)?;
        if reply.status == StatusCode::UNAUTHORIZED {
            self.tokens.forget();
        }
        Ok(reply)
    }

    /// Sends a request that changes nothing, and parses the reply.
    pub(super) fn fetch<T: DeserializeOwned>(
        &self,
        request: &Request,
        deadline: Deadline,
    ) -> Result<T, Failure> {
        read(&self.send(request, deadline)?)
    }

    /// Reads one of Compute Engine's resources.
    pub(super) fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        deadline: Deadline,
    ) -> Result<T, Failure> {
        self.fetch(&Request::new(Method::GET, self.url(Service::Compute, path, &[])), deadline)
    }

    pub(super) fn get_if_there<T: DeserializeOwned>(
        &self,
        path: &str,
        deadline: Deadline,
    ) -> Result<Option<T>, CloudError> {
        match self.get(path, deadline) {
            Err(Failure::Missing(_)) => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    /// Reads every page, and returns the items for which `keep` is true. A page can be empty though
    /// more follow.
    pub(super) fn list<T: DeserializeOwned>(
        &self,
        url: &Url,
        deadline: Deadline,
        keep: impl Fn(&T) -> bool,
    ) -> Result<Vec<T>, CloudError> {
        let (mut next, mut kept) = (url.clone(), Vec::new());
        loop {
            let page: Page<T> = self.fetch(&Request::new(Method::GET, next), deadline)?;
            kept.extend(page.items.into_iter().filter(&keep));
            if page.next_page_token.is_empty() {
                return Ok(kept);
            }
            next = url.clone();
            next.query_pairs_mut().append_pair("pageToken", &page.next_page_token);
        }
    }
}

pub(super) fn read<T: DeserializeOwned>(reply: &Reply) -> Result<T, Failure> {
    if !reply.status.is_success() {
        return Err(Failure::of_reply(reply));
    }
    Ok(reply.json()?)
}
