//! Access tokens, from Google's own credentials crate.

use std::{
    error::Error,
    sync::{Arc, Mutex},
    time::Duration,
};

use google_cloud_auth::credentials::{Builder, CacheableResource, Credentials, mds};
use reqwest::header::HeaderMap;
use url::Url;

use crate::{
    host::Locked,
    rest::{Deadline, Request, Signer},
};

/// With no credentials at all, the crate would keep trying to reach a metadata service.
const TOKEN_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(super) enum Source {
    /// Application Default Credentials: a file that a variable names, gcloud's, or the machine's.
    Default,
    /// The service account of this machine, from its metadata service.
    Machine(Url),
}

#[derive(Clone)]
pub(super) struct Tokens {
    source: Source,
    loaded: Arc<Mutex<Option<Credentials>>>,
}

impl Tokens {
    pub(super) fn new(source: Source) -> Self {
        Self { source, loaded: Arc::default() }
    }

    /// Drops the loaded credentials. The crate caches a failure for ever, so corrected credentials
    /// are seen only by loading them again.
    pub(super) fn forget(&self) {
        *self.loaded.locked() = None;
    }

    /// Loads the credentials. This spawns a tokio task, so it must be called from async code.
    fn load(&self) -> Result<Credentials, String> {
        let mut loaded = self.loaded.locked();
        if let Some(credentials) = &*loaded {
            return Ok(credentials.clone());
        }
        let built = match &self.source {
            Source::Default => Builder::default().build(),
            Source::Machine(url) => {
                mds::Builder::default().with_endpoint(url.origin().ascii_serialization()).build()
            }
        };
        Ok(loaded.insert(built.map_err(|error| describe(&error))?).clone())
    }

    async fn headers(&self) -> Result<HeaderMap, String> {
        let credentials = self.load()?;
        match credentials.headers(Default::default()).await.map_err(|error| describe(&error))? {
            CacheableResource::New { data, .. } => Ok(data),
            CacheableResource::NotModified => Err("no token was given".to_owned()),
        }
    }
}

impl Signer for Tokens {
    fn sign(&self, request: &mut Request, deadline: Deadline) -> Result<(), String> {
        let headers = deadline.min(Deadline::after(TOKEN_TIMEOUT)).block_on(self.headers());
        let headers = headers.ok_or("no token came in time")?.inspect_err(|_| self.forget())?;
        request.headers.extend(headers);
        Ok(())
    }
}

/// Describes `error` on one line, with the innermost cause, which the crate's own text leaves out.
fn describe(error: &dyn Error) -> String {
    let mut text = error.to_string();
    let cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
    if let Some(cause) = cause.map(ToString::to_string).filter(|cause| !text.contains(cause)) {
        text = format!("{text}: {cause}");
    }
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
