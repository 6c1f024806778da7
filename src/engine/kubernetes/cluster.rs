//! The API server: blocking calls with a timeout, and watches that restart after a failure.

use std::{collections::BTreeMap, fmt::Debug, future::pending, pin::pin, thread, time::Duration};

use futures_util::TryStreamExt;
use kube::{
    Api, Client, Config, Resource, ResourceExt,
    api::PostParams,
    config::KubeConfigOptions,
    core::Request,
    runtime::watcher::{self, Event, watcher},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::runtime::{Builder, Handle};

use super::snapshot::Watched;
use crate::engine::{EngineError, Key};

/// How often the engine acts on what the watches show.
pub(super) const POLL: Duration = Duration::from_millis(250);
/// The pause before a failed call is repeated.
pub(super) const RETRY: Duration = Duration::from_secs(2);
const CALL_LIMIT: Duration = Duration::from_secs(30);
/// The API server ends a watch after 290 s, so a connection that is quiet for longer is dead.
const READ_LIMIT: Duration = Duration::from_secs(310);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(super) struct Cluster {
    pub client: Client,
    pub runtime: Handle,
    pub address: String,
}

/// A call's failure.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct CallError {
    /// The HTTP status, or `None` if no answer came.
    pub code: Option<u16>,
    message: String,
}

impl CallError {
    pub(super) const NOT_FOUND: Option<u16> = Some(404);
    pub(super) const CONFLICT: Option<u16> = Some(409);

    /// Whether the call itself is at fault. Any other refusal ends when a quota or a role changes.
    pub(super) fn is_invalid(&self) -> bool {
        matches!(self.code, Some(400 | 413 | 422))
    }

    /// Whether the same call would only be refused again. Credentials are renewed, so 401 is not.
    pub(super) fn is_refusal(&self) -> bool {
        matches!(self.code, Some(400 | 403 | 404 | 413 | 422))
    }
}

impl From<CallError> for EngineError {
    fn from(error: CallError) -> Self {
        Self(format!("Kubernetes: {error}"))
    }
}

impl Cluster {
    /// Configures a client from the kubeconfig or, in a pod, from its service account. No call is
    /// made yet.
    pub(super) fn connect(context: Option<&str>) -> Result<Self, EngineError> {
        let fault = |error: &dyn std::error::Error| {
            EngineError(format!(
                "cannot find the Kubernetes cluster: {error}; set KUBECONFIG and \
                 engine.kubernetes.context, or run in a pod"
            ))
        };
        let runtime =
            Builder::new_current_thread().enable_all().build().map_err(|it| fault(&it))?;
        let mut config = match context {
            None => runtime.block_on(Config::infer()).map_err(|it| fault(&it))?,
            Some(name) => {
                let options =
                    KubeConfigOptions { context: Some(name.to_owned()), ..Default::default() };
                runtime.block_on(Config::from_kubeconfig(&options)).map_err(|it| fault(&it))?
            }
        };
        config.read_timeout = Some(READ_LIMIT);
        let (address, handle) = (config.cluster_url.to_string(), runtime.handle().clone());
        let client =
            runtime.block_on(async { Client::try_from(config) }).map_err(|it| fault(&it))?;
        let drive = move || runtime.block_on(pending::<()>());
        thread::Builder::new()
            .name("kubernetes".to_owned())
            .spawn(drive)
            .map_err(|it| fault(&it))?;
        Ok(Self { client, runtime: handle, address })
    }

    pub(super) fn call<T>(
        &self,
        call: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, CallError> {
        self.runtime.block_on(with_timeout(CALL_LIMIT, call))
    }

    pub(super) fn api<K>(&self, namespace: &str) -> Api<K>
    where
        K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
    {
        Api::namespaced(self.client.clone(), namespace)
    }

    pub(super) fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }
}

/// Creates an object from its JSON. `Api::create` would send a `K`, which has only the fields that
/// the engine reads.
pub(super) async fn create<K: Resource + DeserializeOwned>(
    api: Api<K>,
    object: &Value,
) -> kube::Result<K> {
    let body = object.to_string().into_bytes();
    let request = Request::new(api.resource_url()).create(&PostParams::default(), body);
    let mut request = request.map_err(kube::Error::BuildRequest)?;
    // The client names the request's tracing span after this.
    request.extensions_mut().insert("create");
    api.into_client().request(request).await
}

pub(super) async fn with_default_timeout<T>(
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, CallError> {
    with_timeout(CALL_LIMIT, call).await
}

pub(super) async fn with_timeout<T>(
    limit: Duration,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, CallError> {
    match tokio::time::timeout(limit, call).await {
        Ok(Ok(reply)) => Ok(reply),
        Ok(Err(kube::Error::Api(status))) => {
            Err(CallError { code: Some(status.code), message: status.message })
        }
        Ok(Err(error)) => Err(CallError { code: None, message: with_cause(&error) }),
        Err(_) => {
            Err(CallError { code: None, message: "the API server did not answer".to_owned() })
        }
    }
}

/// The client's own message for a failure to connect does not say why.
fn with_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let cause = anyhow::Chain::new(error).last().map(ToString::to_string).unwrap_or_default();
    match error.to_string() {
        whole if whole.contains(&cause) => whole,
        outer => format!("{outer}: {cause}"),
    }
}

/// Applies a change to the watched objects of one kind.
pub(super) trait Updater<T>: Fn(&mut dyn FnMut(&mut Watched<T>)) {}

impl<T, F: Fn(&mut dyn FnMut(&mut Watched<T>))> Updater<T> for F {}

/// Keeps the objects behind `updater` up to date for ever. `convert` is also given what was kept of
/// the same object before.
pub(super) async fn watch<K, T>(
    api: Api<K>,
    config: watcher::Config,
    convert: impl Fn(K, Option<&T>) -> T,
    updater: impl Updater<T>,
) where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let (mut pause, mut last_error) = (FIRST_PAUSE, String::new());
    loop {
        // A watch gives no sign that it has resumed, so after any failure all objects are listed
        // again.
        let mut events = pin!(watcher(api.clone(), config.clone()));
        let mut listed = BTreeMap::new();
        let error_text = loop {
            let mut event = match events.try_next().await {
                Ok(event @ Some(_)) => event,
                Ok(None) => break "the watch ended".to_owned(),
                Err(error) => break with_cause(&error),
            };
            if matches!(event, Some(Event::InitDone)) {
                pause = FIRST_PAUSE;
            }
            updater(&mut |watched| {
                event
                    .take()
                    .into_iter()
                    .for_each(|event| apply(event, watched, &mut listed, &convert));
            });
        };
        updater(&mut |watched| watched.is_fresh = false);
        if error_text != last_error || pause == FIRST_PAUSE {
            tracing::warn!("cannot watch {}, and keeps trying: {error_text}", K::plural(&()));
        }
        last_error = error_text;
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

fn apply<K: Resource, T>(
    event: Event<K>,
    watched: &mut Watched<T>,
    listed: &mut BTreeMap<Key, T>,
    convert: impl Fn(K, Option<&T>) -> T,
) {
    let uid = |object: &K| Key::from(object.uid().unwrap_or_default());
    let entry = |object: K, objects: &BTreeMap<Key, T>| {
        let uid = uid(&object);
        let seen = convert(object, objects.get(&uid));
        [(uid, seen)]
    };
    match event {
        Event::Init => listed.clear(),
        Event::InitApply(object) => listed.extend(entry(object, &watched.objects)),
        Event::InitDone => *watched = Watched { objects: std::mem::take(listed), is_fresh: true },
        Event::Apply(object) => {
            let entry = entry(object, &watched.objects);
            watched.objects.extend(entry);
        }
        Event::Delete(object) => drop(watched.objects.remove(&uid(&object))),
    }
}
