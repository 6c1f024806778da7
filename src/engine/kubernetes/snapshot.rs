//! The cluster as its watches last showed it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use k8s_openapi::{api::core::v1::Taint, jiff::Timestamp};
use kube::ResourceExt;

use super::{
    config::EngineConfig,
    constraints,
    constraints::Known,
    demand::Amounts,
    objects::{DaemonSet, Node, PodSpec},
    pod::{Role, SeenPod},
};
use crate::{
    engine::{
        Key, Snapshot,
        kubernetes_settings::{ARCH_LABEL, Labels, MARKET_LABEL, NODE_LABEL},
    },
    model::{NodeId, Overhead},
    units::{Bytes, Millicores},
};

/// Taints that Kubernetes and cloud controllers keep on a node that cannot take pods yet.
const SYSTEM_TAINTS: [&str; 2] = ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/"];
/// The kubelet keeps this taint for five minutes after its disk was last short.
const DISK_PRESSURE: &str = "node.kubernetes.io/disk-pressure";

#[derive(Default)]
pub(super) struct ClusterSnapshot {
    pub pods: Watched<SeenPod>,
    /// Only the nodes with this state folder's label.
    pub nodes: Watched<SeenNode>,
    pub daemon_sets: Watched<Option<PodSpec>>,
}

/// The objects of one kind, by uid.
pub(super) struct Watched<T> {
    pub objects: BTreeMap<Key, T>,
    /// This is false until all objects have been listed, and again from a failure of the watch
    /// until the next listing.
    pub is_fresh: bool,
}

impl<T> Default for Watched<T> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), is_fresh: false }
    }
}

#[derive(Clone)]
pub(super) struct SeenNode {
    pub id: Option<NodeId>,
    pub uid: String,
    pub name: String,
    pub version: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub allocatable: Amounts,
    pub is_cordoned: bool,
    /// Since when this process has seen the node as not ready.
    pub unready_since: Option<Instant>,
    created: Option<Timestamp>,
}

impl SeenNode {
    pub(super) fn new(node: Node, earlier: Option<&Self>) -> Self {
        let (spec, status) = (node.spec.clone().unwrap_or_default(), node.status.as_ref());
        let mut conditions = status.into_iter().flat_map(|it| it.conditions.iter().flatten());
        let is_ready = conditions.any(|it| it.type_ == "Ready" && it.status == "True");
        let since = earlier.and_then(|it| it.unready_since);
        let labelled = || node.labels().get(NODE_LABEL)?.parse().ok();
        Self {
            // A kubelet may change its own labels, but must not become another node by that.
            id: earlier.and_then(|it| it.id).or_else(labelled),
            uid: node.uid().unwrap_or_default(),
            name: node.name_any(),
            version: node.resource_version().unwrap_or_default(),
            labels: node.labels().clone(),
            taints: spec.taints.unwrap_or_default(),
            allocatable: Amounts::read(status.and_then(|it| it.allocatable.as_ref())),
            is_cordoned: spec.unschedulable == Some(true),
            unready_since: (!is_ready).then(|| since.unwrap_or_else(Instant::now)),
            created: node.creation_timestamp().map(|time| time.0),
        }
    }

    /// Any kubelet can claim an id, so of several nodes with one id the oldest ready one gets it.
    fn rank(&self) -> (bool, Option<Timestamp>) {
        (self.unready_since.is_some(), self.created)
    }

    pub(super) fn takes_pods(&self) -> bool {
        let is_system_taint =
            |it: &Taint| SYSTEM_TAINTS.iter().any(|prefix| it.key.starts_with(prefix));
        self.unready_since.is_none() && !self.taints.iter().any(is_system_taint)
    }

    /// Whether a new node would take a pod sooner than this one will.
    pub(super) fn rejects_pods(&self) -> bool {
        self.is_cordoned || self.taints.iter().any(|it| it.key == DISK_PRESSURE)
    }

    pub(super) fn unready_for(&self) -> Duration {
        self.unready_since.map(|since| since.elapsed()).unwrap_or_default()
    }

    /// Whether the pod is still on this node. A silent kubelet cannot confirm a deletion, so there
    /// the pod counts as gone once its deletion deadline has passed. Nor does a pod that cannot be
    /// killed keep a node that is to be removed.
    pub(super) fn hosts(&self, pod: &SeenPod) -> bool {
        pod.node.as_ref() == Some(&self.name)
            && pod.end.is_none()
            && !(pod.is_overdue() && self.unready_since.is_some())
            && !(pod.is_unkillable() && self.is_cordoned)
    }

    pub(super) fn is_kept_by(&self, pod: &SeenPod) -> bool {
        match pod.role {
            Role::Daemon | Role::Static(_) => false,
            // The pod's attempt is over. A pod that a lost agent left frozen would never go.
            Role::Own { .. } if pod.is_overdue() => false,
            Role::Own { .. } | Role::Other(_) => self.hosts(pod),
        }
    }
}

pub(super) fn template(
    daemon_set: DaemonSet,
    _earlier: Option<&Option<PodSpec>>,
) -> Option<PodSpec> {
    daemon_set.spec?.template.spec
}

impl ClusterSnapshot {
    pub(super) fn is_fresh(&self) -> bool {
        self.pods.is_fresh && self.nodes.is_fresh && self.daemon_sets.is_fresh
    }

    pub(super) fn node(&self, id: NodeId) -> Option<&SeenNode> {
        let claimants = self.nodes.objects.values().filter(|node| node.id == Some(id));
        claimants.min_by_key(|node| node.rank())
    }

    pub(super) fn nodes_by_id(&self) -> BTreeMap<NodeId, &SeenNode> {
        let mut nodes: Vec<_> = self.nodes.objects.values().collect();
        nodes.sort_by_key(|node| node.rank());
        nodes.into_iter().rev().filter_map(|node| Some((node.id?, node))).collect()
    }

    pub(super) fn node_named(&self, name: &str) -> Option<&SeenNode> {
        self.nodes.objects.values().find(|node| node.name == name)
    }

    /// The pods of this server's Jobs, by the name of the Job.
    pub(super) fn own_pods(&self) -> impl Iterator<Item = (&str, &SeenPod)> {
        self.pods.objects.values().filter_map(|pod| match &pod.role {
            Role::Own { job, .. } => Some((job.as_str(), pod)),
            Role::Daemon | Role::Static(_) | Role::Other(_) => None,
        })
    }

    /// What the DaemonSets take of a node with these labels.
    fn overhead(&self, labels: &Labels, config: &EngineConfig) -> Overhead {
        let known = Known { labels, taints: &config.setup.settings.taints, types: None };
        let templates = self.daemon_sets.objects.values().flatten();
        let landing = templates.filter(|pod| constraints::demands(pod, &known).is_ok());
        let sum = landing.fold(Amounts::default(), |sum, pod| sum.plus(&Amounts::of_pod(pod)));
        Overhead { cpus: sum.cpus(), memory: sum.memory() }
    }

    /// What a node has left for tasks. Its static pods, such as a proxy, are in no template.
    pub(super) fn room(&self, node: &SeenNode, config: &EngineConfig) -> (Millicores, Bytes) {
        let on_it = self.pods.objects.values().filter(|pod| node.hosts(pod));
        let taken = on_it.fold(Amounts::default(), |sum, pod| match &pod.role {
            Role::Static(amounts) => sum.plus(amounts),
            _ => sum,
        });
        let Overhead { cpus, memory } = self.overhead(&node.labels, config);
        let whole = &node.allocatable;
        (whole.cpus() - cpus - taken.cpus(), whole.memory() - memory - taken.memory())
    }

    /// The Nodes that have been silent for `silence` and have no pod left to wait for.
    pub(super) fn dead_nodes(&self, silence: Duration) -> impl Iterator<Item = &SeenNode> {
        let silent = self.nodes.objects.values().filter(move |it| it.unready_for() > silence);
        silent.filter(|node| !self.pods.objects.values().any(|pod| node.is_kept_by(pod)))
    }

    pub(super) fn direct_work(&self, config: &EngineConfig) -> Snapshot {
        let nodes: BTreeMap<&str, &SeenNode> =
            self.nodes.objects.values().map(|node| (node.name.as_str(), node)).collect();
        let tasks = self.pods.objects.values().filter_map(|pod| {
            let node = pod.node.as_deref().and_then(|name| nodes.get(name));
            let is_abandoned = node.is_some_and(|node| pod.end.is_none() && !node.hosts(pod));
            pod.as_task(node.and_then(|node| node.id)).filter(|_| !is_abandoned)
        });
        let mut typical = config.labels.clone();
        let chosen = [(ARCH_LABEL, "amd64"), (MARKET_LABEL, "on-demand"), (NODE_LABEL, "n0")];
        typical.extend(chosen.map(|(key, value)| (key.to_owned(), value.to_owned())));
        let overhead = self.overhead(&typical, config);
        Snapshot { tasks: tasks.collect(), overhead, ..Snapshot::default() }
    }

    /// The Jobs whose pods have been given a node.
    pub(super) fn placed_jobs(&self) -> BTreeSet<&str> {
        self.own_pods().filter(|(_, pod)| pod.node.is_some()).map(|(job, _)| job).collect()
    }
}
