//! Finding credentials as AWS's own tools do, and signing with them.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use aws_config::{
    BehaviorVersion, Region, default_provider::credentials::DefaultCredentialsChain, imds,
    imds::credentials::ImdsCredentialsProvider, profile::ProfileFileCredentialsProvider,
    provider_config::ProviderConfig,
};
use aws_credential_types::{
    Credentials,
    provider::{ProvideCredentials, SharedCredentialsProvider, error::CredentialsError},
};
use aws_sigv4::{
    http_request::{
        PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
        UriPathNormalizationMode, sign,
    },
    sign::v4,
};

use crate::{
    cloud::settings::aws::AwsSettings,
    host::Locked,
    rest::{Deadline, MetadataEndpoint, Request, Signer},
};

/// A role's next credentials are available at least five minutes before the current ones expire.
const RENEWAL_MARGIN: Duration = Duration::from_mins(4);
/// Credentials from a file have no expiry but may be rotated, so they are reloaded after this long.
const MAX_CREDENTIAL_AGE: Duration = Duration::from_mins(15);

pub(super) enum Source {
    /// In order: the environment, a profile, a web identity, a container's role, the machine's.
    DefaultChain,
    /// Only the named profile, so that keys left in a shell never select another account.
    Profile(String),
    MachineRole,
}

/// Loads credentials when they are first needed, and again before they expire.
pub(super) struct CredentialCache {
    source: Source,
    region: String,
    metadata_endpoint: Option<MetadataEndpoint>,
    /// The credentials, and the time at which to renew them.
    cached: Mutex<Option<(Credentials, SystemTime)>>,
}

impl CredentialCache {
    pub(super) fn new(source: Source, region: &str, settings: &AwsSettings) -> Arc<Self> {
        Arc::new(Self {
            source,
            region: region.to_owned(),
            metadata_endpoint: settings.metadata_endpoint.clone(),
            cached: Mutex::default(),
        })
    }

    /// Drops credentials that AWS has rejected, so that the next call loads any newer ones.
    pub(super) fn forget(&self) {
        *self.cached.locked() = None;
    }

    /// The lock is held while the credentials load, so that a burst of calls loads them once.
    fn credentials(&self, deadline: Deadline) -> Result<Credentials, String> {
        let mut cached = self.cached.locked();
        let now = SystemTime::now();
        if let Some((credentials, _)) = cached.as_ref().filter(|(_, renewal)| now < *renewal) {
            return Ok(credentials.clone());
        }
        let loaded = deadline.block_on(self.load()).ok_or("they took too long to load")??;
        let renewal = loaded.expiry().and_then(|expiry| expiry.checked_sub(RENEWAL_MARGIN));
        let latest = now + MAX_CREDENTIAL_AGE;
        *cached = Some((loaded.clone(), renewal.map_or(latest, |renewal| renewal.min(latest))));
        Ok(loaded)
    }

    /// Uses a new provider each time, since a provider reads its files only once and caches a
    /// failure for ever.
    async fn load(&self) -> Result<Credentials, String> {
        let provider = self.new_provider().await?;
        provider.provide_credentials().await.map_err(|error| match (error, &self.source) {
            (CredentialsError::CredentialsNotLoaded(_), Source::DefaultChain) => {
                "there are none in the environment, a profile or this machine's role".to_owned()
            }
            (CredentialsError::CredentialsNotLoaded(_), Source::Profile(name)) => {
                format!(
                    "the profile `{name}`, which cloud.aws.profile names, is missing or has none"
                )
            }
            (CredentialsError::CredentialsNotLoaded(_), Source::MachineRole) => {
                "this machine has no role; give it an instance profile".to_owned()
            }
            (error, _) => format!("{:#}", anyhow::Error::new(error)),
        })
    }

    async fn new_provider(&self) -> Result<SharedCredentialsProvider, String> {
        let region = Region::new(self.region.clone());
        let config = ProviderConfig::without_region()
            .with_region(Some(region.clone()))
            .with_behavior_version(Some(BehaviorVersion::latest()));
        let mut metadata = imds::Client::builder().configure(&config);
        if let Some(MetadataEndpoint(url)) = &self.metadata_endpoint {
            metadata = metadata.endpoint(url.as_str()).map_err(|error| error.to_string())?;
        }
        Ok(match &self.source {
            Source::DefaultChain => {
                let chain = DefaultCredentialsChain::builder().configure(config).region(region);
                SharedCredentialsProvider::new(chain.imds_client(metadata.build()).build().await)
            }
            Source::Profile(name) => {
                let profile = ProfileFileCredentialsProvider::builder().configure(&config);
                SharedCredentialsProvider::new(profile.profile_name(name).build())
            }
            Source::MachineRole => {
                let role = ImdsCredentialsProvider::builder().configure(&config);
                SharedCredentialsProvider::new(role.imds_client(metadata.build()).build())
            }
        })
    }
}

/// Signature Version 4, for one service in one region.
pub(super) struct SigV4 {
    pub credential_cache: Arc<CredentialCache>,
    pub service: &'static str,
    pub region: String,
}

impl SigV4 {
    /// S3 alone wants the body's hash in a header, and the path as it is sent.
    fn settings(&self) -> SigningSettings {
        let mut settings = SigningSettings::default();
        if self.service == "s3" {
            settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        }
        settings
    }

    fn headers(&self, request: &Request, key: Credentials) -> anyhow::Result<Vec<[String; 2]>> {
        let identity = key.into();
        let parameters = v4::SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name(self.service)
            .time(SystemTime::now())
            .settings(self.settings())
            .build()?;
        let headers = request.headers.iter();
        let signable = SignableRequest::new(
            request.method.as_str(),
            request.url.as_str(),
            headers.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?))),
            SignableBody::Bytes(&request.body),
        )?;
        let (instructions, _) = sign(signable, &parameters.into())?.into_parts();
        Ok(instructions.headers().map(|(name, value)| [name.into(), value.into()]).collect())
    }
}

impl Signer for SigV4 {
    fn sign(&self, request: &mut Request, deadline: Deadline) -> Result<(), String> {
        let credentials = self.credential_cache.credentials(deadline)?;
        let headers = self.headers(request, credentials).map_err(|error| error.to_string())?;
        headers.iter().try_for_each(|[name, value]| request.set_secret(name, value))
    }
}
