//! AWS's default credential chain, which also supports profiles and single sign-on.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use aws_credential_types::{
    Credentials,
    provider::{ProvideCredentials, SharedCredentialsProvider, error::CredentialsError},
};
use futures_util::future::BoxFuture;
use object_store::{
    CredentialProvider, Result,
    aws::{AwsCredential, AwsCredentialProvider},
};
use tokio::sync::Mutex;

use super::error::{Kind, TransientError, generic};

const RENEW_BEFORE: Duration = Duration::from_secs(300);

pub(super) async fn from_env() -> Option<AwsCredentialProvider> {
    let chain = aws_config::load_from_env().await.credentials_provider()?;
    Some(Arc::new(AwsChain { chain, last: Mutex::default() }))
}

#[derive(Debug)]
struct AwsChain {
    chain: SharedCredentialsProvider,
    last: Mutex<Option<Credentials>>,
}

impl AwsChain {
    async fn current(&self) -> Result<Arc<AwsCredential>> {
        let mut last = self.last.lock().await;
        let soon = SystemTime::now() + RENEW_BEFORE;
        let fresh = match last.take().filter(|last| last.expiry().is_none_or(|end| end > soon)) {
            Some(last) => last,
            None => self.chain.provide_credentials().await.map_err(|error| {
                let cure = "set AWS_ACCESS_KEY_ID or AWS_PROFILE, or give the machine a role";
                let fault = format!("no usable credentials ({error}); {cure}");
                match error {
                    CredentialsError::CredentialsNotLoaded(_)
                    | CredentialsError::InvalidConfiguration(_) => generic("S3", fault),
                    _ => generic("S3", TransientError::new(Kind::LikelyPermanent, fault)),
                }
            })?,
        };
        let fresh = last.insert(fresh);
        Ok(Arc::new(AwsCredential {
            key_id: fresh.access_key_id().to_owned(),
            secret_key: fresh.secret_access_key().to_owned(),
            token: fresh.session_token().map(str::to_owned),
        }))
    }
}

impl CredentialProvider for AwsChain {
    type Credential = AwsCredential;

    fn get_credential<'a, 'future>(&'a self) -> BoxFuture<'future, Result<Arc<AwsCredential>>>
    where
        'a: 'future,
        Self: 'future,
    {
        Box::pin(self.current())
    }
}
