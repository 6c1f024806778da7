//! Sending calls to one AWS service, and reading its replies.

use std::{fmt::Display, sync::Arc, time::Duration};

use reqwest::{Method, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    credentials::{CredentialCache, SigV4},
    failure,
    failure::Failure,
    query::Query,
    replies::{Acknowledgement, Page},
};
use crate::{
    model::CloudError,
    rest::{Client, Deadline, Endpoint, Reply, Request},
};

/// The constants that differ from one AWS service to another.
pub(super) struct Api {
    /// The service's name in signatures and IAM policies.
    name: &'static str,
    host: &'static str,
    /// The `Version` parameter of a form-encoded call, or the start of `X-Amz-Target` in a JSON
    /// call.
    version: &'static str,
}

pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(45);
/// The slowest upload that is waited for, in bytes a second.
const LEAST_UPLOAD_RATE: u64 = 32 << 10;

pub(super) const EC2: Api = Api { name: "ec2", host: "ec2", version: "2016-11-15" };
pub(super) const STS: Api = Api { name: "sts", host: "sts", version: "2011-06-15" };
pub(super) const CLOUDFORMATION: Api =
    Api { name: "cloudformation", host: "cloudformation", version: "2010-05-15" };
pub(super) const S3: Api = Api { name: "s3", host: "s3", version: "2006-03-01" };
pub(super) const PRICING: Api =
    Api { name: "pricing", host: "api.pricing", version: "AWSPriceListService" };

pub(super) struct Service {
    api: Api,
    url: Url,
    client: Client,
    credential_cache: Arc<CredentialCache>,
}

impl Service {
    pub(super) fn new(
        api: Api,
        region: &str,
        endpoint: Option<&Endpoint>,
        credential_cache: &Arc<CredentialCache>,
    ) -> Result<Self, CloudError> {
        let url = endpoint.map_or_else(|| public_endpoint(&api, region), |it| Ok(it.0.clone()))?;
        let credential_cache = Arc::clone(credential_cache);
        let signer = SigV4 {
            credential_cache: Arc::clone(&credential_cache),
            service: api.name,
            region: region.to_owned(),
        };
        let client = Client::new(Some(Box::new(signer)))?;
        Ok(Self { api, url, client, credential_cache })
    }

    pub(super) fn call<T: DeserializeOwned>(
        &self,
        query: &Query,
        deadline: Deadline,
    ) -> Result<T, Failure> {
        let request = Request::new(Method::POST, self.url.clone())
            .body("application/x-www-form-urlencoded; charset=utf-8", query.body(self.api.version));
        let reply = self.send(query.action, &request, deadline)?;
        quick_xml::de::from_reader(&*reply.body).map_err(|error| unreadable(query.action, error))
    }

    pub(super) fn execute(&self, query: &Query, deadline: Deadline) -> Result<(), Failure> {
        self.call(query, deadline).map(|_: Acknowledgement| ())
    }

    /// Reads every page of a `Describe` call. A page can be empty though more follow.
    pub(super) fn describe<T: DeserializeOwned>(
        &self,
        query: &Query,
        deadline: Deadline,
    ) -> Result<Vec<T>, Failure> {
        let (mut all, mut token) = (Vec::new(), None);
        loop {
            let page: Page<T> = self.call(&query.clone().maybe("NextToken", token), deadline)?;
            all.extend(page.items.item);
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(all);
            }
        }
    }

    pub(super) fn call_json<T: DeserializeOwned>(
        &self,
        action: &str,
        body: &Value,
        deadline: Deadline,
    ) -> Result<T, Failure> {
        let mut request = Request::new(Method::POST, self.url.clone())
            .body("application/x-amz-json-1.1", body.to_string());
        let target = format!("{}.{action}", self.api.version);
        request.headers.insert("x-amz-target", target.parse().expect("letters and a dot"));
        let reply = self.send(action, &request, deadline)?;
        Ok(reply.json()?)
    }

    /// Sends a call that names its subject in the path, as S3's do, and returns the reply's body.
    pub(super) fn call_path(
        &self,
        action: &str,
        method: Method,
        path: &[&str],
        body: &[u8],
    ) -> Result<Vec<u8>, Failure> {
        let mut url = self.url.clone();
        let segments = path.iter().flat_map(|part| part.split('/'));
        url.path_segments_mut().expect("an HTTP address").clear().extend(segments);
        let upload_time = Duration::from_secs(body.len() as u64 / LEAST_UPLOAD_RATE);
        let request = Request { upload_time, ..Request::new(method, url) };
        let request = match body {
            [] => request,
            _ => request.body("application/octet-stream", body),
        };
        Ok(self.send(action, &request, Deadline::after(CALL_TIMEOUT + upload_time))?.body)
    }

    fn send(&self, action: &str, request: &Request, deadline: Deadline) -> Result<Reply, Failure> {
        let reply = self.client.send(request, deadline, failure::is_transient)?;
        if reply.status.is_success() {
            return Ok(reply);
        }
        let failure = Failure::of(&format!("{}:{action}", self.api.name), &reply);
        if failure.is(failure::BAD_CREDENTIALS) {
            self.credential_cache.forget();
        }
        Err(failure)
    }
}

fn public_endpoint(api: &Api, region: &str) -> Result<Url, CloudError> {
    let domain = match region.split('-').next() {
        Some("cn") => "amazonaws.com.cn",
        Some("eusc") => "amazonaws.eu",
        _ => "amazonaws.com",
    };
    let url = format!("https://{}.{region}.{domain}/", api.host).parse();
    url.map_err(|error| CloudError::Invalid(format!("`{region}` is not an AWS region: {error}")))
}

pub(super) fn unreadable(action: &str, error: impl Display) -> Failure {
    CloudError::OutcomeUnknown(format!("the reply to {action} could not be read: {error}")).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_partition_has_its_own_hosts() {
        let url = |api, region| public_endpoint(api, region).unwrap().to_string();
        assert_eq!(url(&EC2, "eu-west-2"), "https://ec2.eu-west-2.amazonaws.com/");
        assert_eq!(url(&STS, "cn-north-1"), "https://sts.cn-north-1.amazonaws.com.cn/");
        assert_eq!(url(&PRICING, "us-east-1"), "https://api.pricing.us-east-1.amazonaws.com/");
    }
}
