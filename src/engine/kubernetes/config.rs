//! What the Kubernetes engine is made with.

use std::time::Duration;

use crate::{
    catalog::Catalog,
    engine::kubernetes_settings::{KubernetesSettings, Labels, OS_LABEL, STORE_LABEL},
    protocol::{Job, PodLayout},
    units::Bytes,
};

/// The scratch to plan for a pod of a kind, given the ephemeral storage that it asks for.
pub(crate) type DiskFor = Box<dyn Fn(&str, Option<Bytes>) -> Bytes + Send + Sync>;

pub(crate) struct Setup {
    pub settings: KubernetesSettings,
    pub cluster_name: String,
    pub store_id: String,
    pub catalog: Catalog,
    pub placement_deadline: Duration,
    pub disk_for: DiskFor,
    pub layout_of: fn(&Job) -> Result<PodLayout, String>,
}

/// The setup, with what follows from it.
pub(super) struct EngineConfig {
    pub setup: Setup,
    pub namespace: String,
    /// The labels that every node has.
    pub labels: Labels,
}

impl EngineConfig {
    pub(super) fn new(setup: Setup, default_namespace: &str) -> Self {
        let Setup { settings, cluster_name, store_id, .. } = &setup;
        let namespace = settings.namespace.as_deref().unwrap_or(default_namespace).to_owned();
        let mut labels = settings.common_labels(cluster_name, store_id);
        labels.insert(OS_LABEL.to_owned(), "linux".to_owned());
        Self { setup, namespace, labels }
    }

    /// Selects this server's nodes and Jobs. Another state folder uses the same ids for its own.
    pub(super) fn own_selector(&self) -> String {
        format!("{STORE_LABEL}={}", self.setup.store_id)
    }
}
