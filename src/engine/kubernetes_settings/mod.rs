//! The `engine.kubernetes.*` settings, and the labels and taints that they put on nodes.
//!
//! The settings are read in every build, so they use none of the Kubernetes crates.

mod labels;

use std::{collections::BTreeMap, fmt, path::PathBuf, str::FromStr};

use crate::{catalog::NodeType, model::Launch, units::Gpus};
pub(crate) use labels::Selector;
pub(super) use labels::{Labels, label_value};
use labels::{checked_key, checked_value};

/// On nodes and Jobs: `cluster.name`.
pub(super) const CLUSTER_LABEL: &str = "snugfit/cluster";
/// On a node: its id, such as `n7`.
pub(super) const NODE_LABEL: &str = "snugfit/node";
pub(super) const MARKET_LABEL: &str = "snugfit/market";
pub(super) const GPU_MODEL_LABEL: &str = "snugfit/gpu-model";
pub(super) const TYPE_LABEL: &str = "node.kubernetes.io/instance-type";
pub(super) const ARCH_LABEL: &str = "kubernetes.io/arch";
pub(super) const OS_LABEL: &str = "kubernetes.io/os";
pub(super) const HOST_LABEL: &str = "kubernetes.io/hostname";
/// On nodes and Jobs: the state folder's id.
pub(super) const STORE_LABEL: &str = "snugfit/store";
pub(super) const JOB_LABEL: &str = "batch.kubernetes.io/job-name";
/// Keeps a new node for the pods that it was bought for. Its value is the node's id.
pub(super) const STARTING_TAINT: &str = "snugfit/starting";
/// A kubelet does not start with a label of these domains, but for the exceptions that follow.
const RESERVED_DOMAINS: [&str; 2] = ["kubernetes.io", "k8s.io"];
const KUBELETS_DOMAINS: [&str; 2] = ["kubelet.kubernetes.io", "node.kubernetes.io"];
const KUBELETS_LABELS: [&str; 9] = [
    OS_LABEL,
    ARCH_LABEL,
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KubernetesSettings {
    pub context: Option<String>,
    /// The namespace of the Jobs and the agent. The default is the client's own.
    pub namespace: Option<String>,
    /// The namespaces whose pods are served. If the list is empty, all are.
    pub served_namespaces: Vec<String>,
    /// `engine.selector`.
    pub selector: Selector,
    pub image: Option<String>,
    pub task_account: Option<String>,
    pub agent_account: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// The claim that pods mount for an allowed folder, in place of their node's own folder.
    pub claims: BTreeMap<PathBuf, String>,
}

impl Default for KubernetesSettings {
    fn default() -> Self {
        Self {
            context: None,
            namespace: None,
            served_namespaces: Vec::new(),
            selector: Selector::default(),
            image: None,
            task_account: None,
            agent_account: "snugfit-agent".to_owned(),
            labels: Labels::new(),
            taints: Vec::new(),
            claims: BTreeMap::new(),
        }
    }
}

impl KubernetesSettings {
    /// Reads `engine.kubernetes.claims`.
    pub(crate) fn read_claims(entries: &[String]) -> Result<BTreeMap<PathBuf, String>, String> {
        let read = |entry: &String| match entry.rsplit_once('=') {
            Some((folder, claim)) if folder.starts_with('/') && !claim.is_empty() => {
                Ok((folder.into(), claim.to_owned()))
            }
            _ => Err(format!("`{entry}` is not a folder and a claim; write /data=lab-data")),
        };
        entries.iter().map(read).collect()
    }

    /// The labels that every node is given.
    pub(super) fn common_labels(&self, cluster: &str, store_id: &str) -> Labels {
        let own = [(CLUSTER_LABEL, cluster), (STORE_LABEL, store_id)];
        let own = own.map(|(key, value)| (key.to_owned(), value.to_owned()));
        self.labels.clone().into_iter().chain(own).collect()
    }

    /// The kubelet's `--node-labels` and `--register-with-taints`.
    pub(crate) fn kubelet_options(
        &self,
        cluster: &str,
        store_id: &str,
        launch: &Launch,
        node_type: Option<&NodeType>,
    ) -> [String; 2] {
        let mut labels = self.common_labels(cluster, store_id);
        let model = node_type.and_then(|it| it.gpu_model.as_deref());
        let own = [
            (NODE_LABEL, Some(launch.node.to_string())),
            (TYPE_LABEL, Some(label_value(&launch.node_type))),
            (MARKET_LABEL, Some(launch.market.to_string())),
            (GPU_MODEL_LABEL, model.map(label_value)),
        ];
        labels.extend(own.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
        let labels: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let mut taints: Vec<_> = self.taints.iter().map(Taint::to_string).collect();
        // On a node with GPUs the taint would keep off the device plugin, without which the node
        // never offers them.
        if node_type.is_none_or(|it| it.gpus == Gpus::ZERO) {
            taints.push(format!("{STARTING_TAINT}={}:NoSchedule", launch.node));
        }
        [labels.join(","), taints.join(",")]
    }

    /// Reads `key=value` entries.
    pub(crate) fn read_labels(entries: &[String]) -> Result<Labels, String> {
        let label = |entry: &String| {
            let pair = entry.split_once('=');
            let (key, value) =
                pair.ok_or_else(|| format!("`{entry}` has no value; write key=value"))?;
            match key.trim() {
                own if own.starts_with("snugfit/") => {
                    Err(format!("`{own}` is snugfit's own label"))
                }
                key if !kubelet_accepts(key) => Err(format!(
                    "a kubelet refuses to start with the label `{key}`; use a domain of your own, \
                     or node.kubernetes.io/"
                )),
                key => Ok((checked_key(key)?, checked_value(value)?)),
            }
        };
        entries.iter().map(label).collect()
    }
}

fn kubelet_accepts(key: &str) -> bool {
    let domain = format!(".{}", key.split_once('/').unwrap_or_default().0);
    let is_within = |parent: &&str| domain.ends_with(&format!(".{parent}"));
    !RESERVED_DOMAINS.iter().any(is_within)
        || KUBELETS_DOMAINS.iter().any(is_within)
        || KUBELETS_LABELS.contains(&key)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

impl FromStr for Taint {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let effects = ["NoSchedule", "PreferNoSchedule", "NoExecute"];
        let parts = text.rsplit_once(':').filter(|(_, effect)| effects.contains(effect));
        let (pair, effect) =
            parts.ok_or_else(|| format!("`{text}` is no taint; write key=value:NoSchedule"))?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        Ok(Self { key: checked_key(key)?, value: checked_value(value)?, effect: effect.to_owned() })
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}:{}", self.key, self.value, self.effect)
    }
}
