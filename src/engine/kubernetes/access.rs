//! Who may do what: an agent's proof of its node, and the permissions that the server needs.

use k8s_openapi::api::authentication::v1::TokenReviewStatus;
use kube::api::ListParams;
use serde_json::json;

use super::{
    cluster::{CallError, Cluster, create},
    objects::{DaemonSet, SelfSubjectAccessReview, TokenReview},
    shared::Shared,
};
use crate::{
    engine::{Check, EngineError, kubernetes_settings::KubernetesSettings},
    host::Locked,
    model::NodeId,
};

/// The audience of the agent's token. The API server therefore does not accept that token.
const AUDIENCE: &str = "snugfit";
const NODE_CLAIM: &str = "authentication.kubernetes.io/node-name";

/// An API group, a resource, and the verbs on it.
type Need = (&'static str, &'static str, &'static [&'static str]);

const EVERYWHERE: [Need; 4] = [
    ("", "pods", &["list", "watch"]),
    ("", "nodes", &["list", "watch", "patch", "delete"]),
    ("apps", "daemonsets", &["list", "watch"]),
    ("authentication.k8s.io", "tokenreviews", &["create"]),
];
const WHERE_PODS_ARE_SERVED: [Need; 2] =
    [("", "pods", &["patch", "delete"]), ("", "events", &["create"])];
const WHERE_TASKS_RUN: [Need; 3] = [
    ("batch", "jobs", &["create", "get", "list", "delete"]),
    ("", "secrets", &["create"]),
    ("", "pods/log", &["get"]),
];

const FOR_FIXED_NODES: [Need; 2] =
    [("", "pods", &["list", "watch", "delete"]), ("", "events", &["list"])];

impl Shared {
    /// The node on which the agent's pod with this token runs.
    pub(super) fn node_of_agent(&self, token: &str) -> Result<Option<NodeId>, EngineError> {
        let turn = self.reviews.try_acquire();
        let _turn =
            turn.map_err(|_| EngineError("too many tokens are being reviewed".to_owned()))?;
        let review = json!({
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenReview",
            "metadata": {},
            "spec": {"token": token, "audiences": [AUDIENCE]},
        });
        let review = self.cluster.call(create(self.cluster.all::<TokenReview>(), &review))?;
        let (namespace, account) =
            (&self.config.namespace, &self.config.setup.settings.agent_account);
        let name =
            node_name(review.status, &format!("system:serviceaccount:{namespace}:{account}"));
        let snapshot = self.snapshot.locked();
        let id = name.as_deref().and_then(|name| snapshot.node_named(name)?.id);
        Ok(id.filter(|&id| snapshot.node(id).map(|node| &node.name) == name.as_ref()))
    }
}

/// The node to which a token of `account` is bound.
pub(super) fn node_name(review: Option<TokenReviewStatus>, account: &str) -> Option<String> {
    let TokenReviewStatus { authenticated, audiences, user, .. } = review?;
    let is_good = authenticated? && audiences?.iter().any(|audience| audience == AUDIENCE);
    let user = user.filter(|user| is_good && user.username.as_deref() == Some(account))?;
    user.extra?.remove(NODE_CLAIM)?.pop()
}

/// The cluster, the namespace of tasks, and a check that says so.
fn reach(settings: &KubernetesSettings) -> Result<(Cluster, String, Check), Check> {
    let reached = Cluster::connect(settings.context.as_deref()).and_then(|cluster| {
        let version = cluster.call(cluster.client.apiserver_version())?;
        Ok((cluster, version.git_version))
    });
    let (cluster, version) = reached.map_err(|error| {
        Check::failed("cluster", error, "check KUBECONFIG and engine.kubernetes.context")
    })?;
    let namespace = settings.namespace.as_deref().unwrap_or(cluster.client.default_namespace());
    let found = format!("Kubernetes {version} at {}, namespace {namespace}", cluster.address);
    Ok((cluster.clone(), namespace.to_owned(), Check::fine("cluster", found)))
}

/// Tries what tasks on the cluster's own nodes need, and changes nothing.
pub(crate) fn examine_fixed_nodes(settings: &KubernetesSettings) -> Vec<Check> {
    let (cluster, namespace, reached) = match reach(settings) {
        Ok(reached) => reached,
        Err(failed) => return vec![failed],
    };
    let places = vec![(&*namespace, &WHERE_TASKS_RUN[..]), (&*namespace, &FOR_FIXED_NODES[..])];
    let role = match lacking_in(&cluster, places) {
        Ok(lacking) if lacking.is_empty() => {
            Check::fine("role", "it may run tasks in its namespace")
        }
        Ok(lacking) => Check::failed(
            "role",
            format!("it may not {}", lacking.join(", ")),
            "grant the Role in docs/guide/cluster.md",
        ),
        Err(error) => Check::failed("role", error, "check the credentials"),
    };
    let image = match &settings.image {
        Some(image) => Check::fine("image", image),
        None => Check::failed("image", "none is set, so tasks fail", "set engine.kubernetes.image"),
    };
    vec![reached, role, image]
}

/// Tries the cluster and each permission, and changes nothing.
pub(crate) fn examine(settings: &KubernetesSettings) -> Vec<Check> {
    let (cluster, namespace, reached) = match reach(settings) {
        Ok(reached) => reached,
        Err(failed) => return vec![failed],
    };
    let namespace = &*namespace;
    let permissions = match lacking(&cluster, settings, namespace) {
        Ok(lacking) if lacking.is_empty() => Check::fine("permissions", "it has all that it needs"),
        Ok(lacking) => Check::failed(
            "permissions",
            format!("it may not {}", lacking.join(", ")),
            "grant the roles of the Helm chart",
        ),
        Err(error) => Check::failed("permissions", error, "check the credentials"),
    };
    let image = match &settings.image {
        Some(image) => Check::fine("image", image),
        None => Check::doubtful(
            "image",
            "none is set, so pods are served but TES tasks fail",
            "set engine.kubernetes.image",
        ),
    };
    vec![reached, permissions, image, agent(&cluster, settings, namespace)]
}

fn lacking(
    cluster: &Cluster,
    settings: &KubernetesSettings,
    own: &str,
) -> Result<Vec<String>, CallError> {
    let mut places: Vec<(&str, &[Need])> = vec![("", &EVERYWHERE), (own, &WHERE_TASKS_RUN)];
    match &settings.served_namespaces[..] {
        [] => places.push(("", &WHERE_PODS_ARE_SERVED)),
        served => places.extend(served.iter().map(|it| (it.as_str(), &WHERE_PODS_ARE_SERVED[..]))),
    }
    lacking_in(cluster, places)
}

fn lacking_in(cluster: &Cluster, places: Vec<(&str, &[Need])>) -> Result<Vec<String>, CallError> {
    let mut lacking = Vec::new();
    for (namespace, needs) in places {
        for &(group, resource, verbs) in needs {
            for verb in verbs {
                if !may(cluster, verb, group, resource, namespace)? {
                    let place = if namespace.is_empty() { "the whole cluster" } else { namespace };
                    lacking.push(format!("{verb} {resource} in {place}"));
                }
            }
        }
    }
    Ok(lacking)
}

fn may(
    cluster: &Cluster,
    verb: &str,
    group: &str,
    resource: &str,
    namespace: &str,
) -> Result<bool, CallError> {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "metadata": {},
        "spec": {"resourceAttributes": {
            "verb": verb,
            "group": group,
            "resource": resource,
            "subresource": subresource,
            "namespace": namespace,
        }},
    });
    let review = cluster.call(create(cluster.all::<SelfSubjectAccessReview>(), &review))?;
    Ok(review.status.is_some_and(|status| status.allowed))
}

fn agent(cluster: &Cluster, settings: &KubernetesSettings, namespace: &str) -> Check {
    let account = &settings.agent_account;
    let is_agent = |it: &DaemonSet| {
        let pod = it.spec.as_ref().and_then(|spec| spec.template.spec.as_ref());
        pod.is_some_and(|pod| pod.service_account_name.as_ref() == Some(account))
    };
    match cluster.call(cluster.api::<DaemonSet>(namespace).list(&ListParams::default())) {
        Ok(listed) if listed.iter().any(is_agent) => {
            Check::fine("agent", format!("a DaemonSet runs as {account}"))
        }
        Ok(_) => Check::doubtful(
            "agent",
            format!(
                "no DaemonSet in {namespace} runs as {account}, so nodes keep the agent that they boot with"
            ),
            "install the Helm chart",
        ),
        Err(error) => Check::failed("agent", error, "grant the roles of the Helm chart"),
    }
}
