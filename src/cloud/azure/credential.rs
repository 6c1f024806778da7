//! Entra ID tokens, from azure_identity.

use std::{
    env,
    pin::Pin,
    sync::{Arc, Mutex},
    time::Duration,
};

use azure_core::{
    credentials::{AccessToken, TokenCredential},
    http,
    http::{AsyncRawResponse, ClientOptions, HttpClient, Transport},
    time::OffsetDateTime,
};
use azure_identity::{
    AzureCliCredential, ClientSecretCredential, ManagedIdentityCredential,
    ManagedIdentityCredentialOptions, UserAssignedId, WorkloadIdentityCredential,
};
use url::Url;

use crate::{
    cloud::settings::azure::{AzureSettings, CredentialKind},
    host::Locked,
    rest::{Deadline, Request, Signer},
};

/// Outside Azure, the crate would keep trying the metadata service for over a minute.
const TOKEN_TIMEOUT: Duration = Duration::from_secs(20);
const RENEWAL_MARGIN: Duration = Duration::from_mins(4);

type Source = Result<Arc<dyn TokenCredential>, String>;

pub(super) struct Tokens {
    kind: CredentialKind,
    /// An error here is returned by the first call, so that `checks` can report it with the others.
    source: Source,
    scope: String,
    /// The cached token. The CLI credential caches none, and takes a second to fetch each.
    token: Mutex<Option<AccessToken>>,
}

impl CredentialKind {
    /// Resolves `auto` to one kind. There is no fallback chain, so a failure never selects another
    /// identity.
    pub(super) fn chosen(self) -> Self {
        match self {
            Self::Auto if variable("AZURE_CLIENT_SECRET").is_ok() => Self::ClientSecret,
            Self::Auto if variable("AZURE_FEDERATED_TOKEN_FILE").is_ok() => Self::WorkloadIdentity,
            Self::Auto if which::which("az").is_ok() => Self::Cli,
            Self::Auto => Self::ManagedIdentity,
            named => named,
        }
    }
}

pub(in crate::cloud) fn signer(settings: &AzureSettings, scope: &str) -> Box<dyn Signer> {
    Box::new(Tokens { scope: scope.to_owned(), ..Tokens::new(settings, settings.credential) })
}

impl Tokens {
    pub(super) fn new(settings: &AzureSettings, kind: CredentialKind) -> Self {
        let kind = kind.chosen();
        let source = source(kind, &settings.metadata_endpoint.0);
        let scope = format!("{}.default", settings.endpoint.0);
        Self { kind, source, scope, token: Mutex::new(None) }
    }

    fn fetch(&self, deadline: Deadline) -> Result<AccessToken, String> {
        let (source, scopes) = (self.source.as_ref()?, [self.scope.as_str()]);
        let deadline = deadline.min(Deadline::after(TOKEN_TIMEOUT));
        let token = deadline.block_on(source.get_token(&scopes, None));
        token.ok_or("no token came in time")?.map_err(one_line)
    }
}

impl Signer for Tokens {
    fn sign(&self, request: &mut Request, deadline: Deadline) -> Result<(), String> {
        let mut cached = self.token.locked();
        let is_fresh =
            |token: &AccessToken| token.expires_on > OffsetDateTime::now_utc() + RENEWAL_MARGIN;
        let token = match cached.take().filter(is_fresh) {
            Some(token) => token,
            None => self.fetch(deadline).map_err(|fault| format!("{}: {fault}", self.kind))?,
        };
        let token = cached.insert(token);
        request.set_secret("authorization", &format!("Bearer {}", token.token.secret()))
    }
}

fn source(kind: CredentialKind, metadata: &Url) -> Source {
    let source: Arc<dyn TokenCredential> = match kind {
        CredentialKind::ClientSecret => {
            let (tenant, client) = (variable("AZURE_TENANT_ID")?, variable("AZURE_CLIENT_ID")?);
            let secret = variable("AZURE_CLIENT_SECRET")?.into();
            ClientSecretCredential::new(&tenant, client, secret, None).map_err(one_line)?
        }
        CredentialKind::WorkloadIdentity => {
            WorkloadIdentityCredential::new(None).map_err(one_line)?
        }
        CredentialKind::Cli => AzureCliCredential::new(None).map_err(one_line)?,
        CredentialKind::ManagedIdentity | CredentialKind::Auto => {
            let transport = Some(Transport::new(Arc::new(MetadataTransport::new(metadata)?)));
            let options = ManagedIdentityCredentialOptions {
                user_assigned_id: variable("AZURE_CLIENT_ID").ok().map(UserAssignedId::ClientId),
                client_options: ClientOptions { transport, ..ClientOptions::default() },
            };
            ManagedIdentityCredential::new(Some(options)).map_err(one_line)?
        }
    };
    Ok(source)
}

fn variable(name: &str) -> Result<String, String> {
    let value = env::var(name).ok().filter(|value| !value.is_empty());
    value.ok_or_else(|| format!("{name} is not set"))
}

fn one_line(error: azure_core::Error) -> String {
    error.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A transport to the configured metadata service. The crate has the address built in, and would
/// reach it through a proxy.
#[derive(Debug)]
struct MetadataTransport {
    http: reqwest::Client,
    endpoint: Url,
}

impl MetadataTransport {
    fn new(endpoint: &Url) -> Result<Self, String> {
        let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let http = builder.redirect(reqwest::redirect::Policy::none()).build();
        Ok(Self { http: http.map_err(|error| error.to_string())?, endpoint: endpoint.clone() })
    }
}

impl HttpClient for MetadataTransport {
    fn execute_request<'a, 'b, 'f>(
        &'a self,
        request: &'b http::Request,
    ) -> Pin<Box<dyn Future<Output = azure_core::Result<AsyncRawResponse>> + Send + 'f>>
    where
        'a: 'f,
        'b: 'f,
        Self: 'f,
    {
        let mut request = request.clone();
        // App Service names an endpoint of its own, with another path.
        if request.url().path().starts_with("/metadata/") {
            let mut url = self.endpoint.clone();
            url.set_path(request.url().path());
            url.set_query(request.url().query());
            *request.url_mut() = url;
        }
        Box::pin(async move { self.http.execute_request(&request).await })
    }
}
