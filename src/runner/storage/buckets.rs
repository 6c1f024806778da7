//! A client for each bucket, with this machine's credentials.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    env,
    sync::Arc,
};

use object_store::{
    ClientConfigKey, ClientOptions, ObjectStore, Result, RetryConfig, StaticCredentialProvider,
    aws::{
        AmazonS3Builder, AmazonS3ConfigKey as S3Key, AwsCredentialProvider, resolve_bucket_region,
    },
    azure::{AzureConfigKey as AzureKey, AzureCredential, MicrosoftAzureBuilder, split_sas},
    gcp::{GoogleCloudStorageBuilder, GoogleConfigKey},
    list::PaginatedListStore,
    multipart::MultipartStore,
    path::Path as Key,
};
use tokio::sync::Mutex;

use super::{
    connector::Connector,
    error::{Kind, RequestError, generic},
};
use crate::runner::location::Bucket;

/// Options for every client. A large object may take days, as long as data keeps coming. Plain http
/// is used only where the operator has set such an endpoint.
const CLIENT: [(ClientConfigKey, &str); 2] =
    [(ClientConfigKey::Timeout, "7d"), (ClientConfigKey::AllowHttp, "true")];
/// The settings that give this machine's identity in Azure. Unlike a key or a signature, they apply
/// to any storage account.
const AZURE_IDENTITY: [AzureKey; 8] = [
    AzureKey::ClientId,
    AzureKey::ClientSecret,
    AzureKey::AuthorityId,
    AzureKey::AuthorityHost,
    AzureKey::FederatedTokenFile,
    AzureKey::MsiEndpoint,
    AzureKey::ObjectId,
    AzureKey::UseAzureCli,
];
const NO_ACCOUNT: &str = "write az://ACCOUNT/CONTAINER/key, or set AZURE_STORAGE_ACCOUNT_NAME";

/// Whose credentials a request may use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Own,
    /// Public data must be readable with no credentials, or with ones that its bucket refuses.
    Public,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Identity {
    Machine,
    Anonymous,
}

pub(super) trait Store: ObjectStore + MultipartStore + PaginatedListStore {}

impl<T: ObjectStore + MultipartStore + PaginatedListStore> Store for T {}

#[derive(Clone)]
struct Client {
    store: Arc<dyn Store>,
    /// Whether the region is a guess, because S3 could not be asked for it.
    is_guessed: bool,
}

#[derive(Default)]
pub(super) struct Buckets {
    clients: Mutex<BTreeMap<(Bucket, Identity), Client>>,
    /// The buckets that could be read only without credentials.
    public: RefCell<BTreeSet<Bucket>>,
    /// Accounts and containers that `az://` URLs seemed to name, and that do not exist.
    misread: RefCell<BTreeSet<Bucket>>,
}

impl Buckets {
    /// Makes one try at a request.
    pub(super) async fn try_request<T>(
        &self,
        bucket: &Bucket,
        key: &Key,
        access: Access,
        request: impl AsyncFn(&dyn Store, &Key) -> Result<T>,
    ) -> Result<T, RequestError> {
        let own = azure_account();
        let named = bucket.with_account_first(key, own.as_deref());
        if let Some((named, key)) = named.filter(|(it, _)| !self.misread.borrow().contains(it)) {
            match self.try_identities(&named, &key, access, &request).await {
                // A container may have its account's name.
                Err(RequestError::Permanent(error))
                    if own.is_some() && error.to_string().contains("ContainerNotFound") =>
                {
                    self.misread.borrow_mut().insert(named);
                }
                answer => return answer,
            }
        }
        self.try_identities(bucket, key, access, &request).await
    }

    async fn try_identities<T>(
        &self,
        bucket: &Bucket,
        key: &Key,
        access: Access,
        request: impl AsyncFn(&dyn Store, &Key) -> Result<T>,
    ) -> Result<T, RequestError> {
        let try_as = async |identity| {
            let client = self.open(bucket, identity).await?;
            let answer = request(client.store.as_ref(), key).await.map_err(RequestError::from);
            if client.is_guessed && matches!(answer, Err(RequestError::Transient(_))) {
                // The same failure may have broken the region lookup, so the client is made anew.
                self.clients.lock().await.remove(&(bucket.clone(), identity));
            }
            answer
        };
        if access == Access::Public && self.public.borrow().contains(bucket) {
            return try_as(Identity::Anonymous).await;
        }
        let refusal = match try_as(Identity::Machine).await {
            Err(RequestError::Transient(transient)) if transient.kind != Kind::LikelyPermanent => {
                return Err(RequestError::Transient(transient));
            }
            Err(fault) if access == Access::Public && !fault.is_missing() => fault,
            answer => return answer,
        };
        match try_as(Identity::Anonymous).await {
            Ok(answer) => {
                self.public.borrow_mut().insert(bucket.clone());
                Ok(answer)
            }
            Err(fault) if fault.is_missing() && !matches!(bucket, Bucket::Azure { .. }) => {
                Err(fault)
            }
            // Azure tells an anonymous caller that a private blob is missing, so report the first
            // error.
            Err(RequestError::Permanent(_)) => Err(refusal),
            Err(transient) => Err(transient),
        }
    }

    async fn open(&self, bucket: &Bucket, identity: Identity) -> Result<Client> {
        let (mut clients, key) = (self.clients.lock().await, (bucket.clone(), identity));
        if let Some(client) = clients.get(&key) {
            return Ok(client.clone());
        }
        let is_unsigned = identity == Identity::Anonymous;
        let sure = |store| Client { store, is_guessed: false };
        let client = match bucket {
            Bucket::S3 { name, region } => s3(name, region.clone(), is_unsigned).await?,
            Bucket::Gcs { name } => sure(gcs(name, is_unsigned)?),
            Bucket::Azure { account, container, signature } => {
                sure(azure(account.as_deref(), container, signature.as_deref(), is_unsigned)?)
            }
        };
        Ok(clients.entry(key).or_insert(client).clone())
    }
}

/// Turns off the client's own retries, which would reuse a signature that expires and add no note
/// to the task's report.
fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

async fn s3(name: &str, mut region: Option<String>, is_unsigned: bool) -> Result<Client> {
    let mut builder = AmazonS3Builder::from_env()
        .with_bucket_name(name)
        .with_retry(no_retries())
        .with_http_connector(Connector)
        // Not every S3-compatible store has bulk delete.
        .with_disable_bulk_delete(true);
    let has = |key| builder.get_config_value(&key).is_some();
    let (has_keys, mut is_guessed) = (has(S3Key::AccessKeyId), false);
    if region.is_none() && !has(S3Key::Endpoint) && !has(S3Key::S3Endpoint) {
        // S3 does not forward a request to the right region. If the lookup fails, AWS_REGION is
        // used.
        region = resolve_bucket_region(name, &ClientOptions::new()).await.ok();
        is_guessed = region.is_none();
    }
    if let Some(region) = region {
        builder = builder.with_region(region);
    }
    if is_unsigned {
        builder = builder.with_skip_signature(true);
    } else if !has_keys && let Some(chain) = aws_credentials().await? {
        builder = builder.with_credentials(chain);
    }
    let set =
        |builder: AmazonS3Builder, (key, value)| builder.with_config(S3Key::Client(key), value);
    Ok(Client { store: Arc::new(CLIENT.into_iter().fold(builder, set).build()?), is_guessed })
}

#[cfg(feature = "clouds")]
async fn aws_credentials() -> Result<Option<AwsCredentialProvider>> {
    Ok(super::aws_chain::from_env().await)
}

/// The client's own search knows no profiles, so it could pick another identity than AWS's tools do.
#[cfg(not(feature = "clouds"))]
async fn aws_credentials() -> Result<Option<AwsCredentialProvider>> {
    let cure = "set AWS_ACCESS_KEY_ID, or rebuild it with `--features clouds`";
    Err(generic("S3", format!("this snugfit was built without clouds; {cure}")))
}

fn gcs(name: &str, is_unsigned: bool) -> Result<Arc<dyn Store>> {
    let mut builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(name);
    for (key, value) in CLIENT {
        builder = builder.with_config(GoogleConfigKey::Client(key), value);
    }
    if is_unsigned {
        builder = builder.with_skip_signature(true);
    }
    Ok(Arc::new(builder.with_retry(no_retries()).with_http_connector(Connector).build()?))
}

fn azure(
    account: Option<&str>,
    container: &str,
    signature: Option<&str>,
    is_unsigned: bool,
) -> Result<Arc<dyn Store>> {
    let mut builder = MicrosoftAzureBuilder::from_env();
    match (account, azure_account()) {
        (Some(account), own) if own.as_deref() != Some(account) => {
            let identity = AZURE_IDENTITY.map(|key| Some(key).zip(builder.get_config_value(&key)));
            builder = MicrosoftAzureBuilder::new().with_account(account);
            for (key, value) in identity.into_iter().flatten() {
                builder = builder.with_config(key, value);
            }
        }
        (_, Some(own)) => builder = builder.with_account(own),
        (_, None) => return Err(generic("Azure", NO_ACCOUNT)),
    }
    if let Some(signature) = signature {
        let token = AzureCredential::SASToken(split_sas(signature)?);
        builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(token)));
    }
    if is_unsigned {
        builder = builder.with_skip_signature(true);
    }
    for (key, value) in CLIENT {
        builder = builder.with_config(AzureKey::Client(key), value);
    }
    Ok(Arc::new(
        builder
            .with_container_name(container)
            .with_retry(no_retries())
            .with_http_connector(Connector)
            .build()?,
    ))
}

fn azure_account() -> Option<String> {
    env::var("AZURE_STORAGE_ACCOUNT_NAME").or_else(|_| env::var("AZURE_STORAGE_ACCOUNT")).ok()
}
