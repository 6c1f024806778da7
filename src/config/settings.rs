//! The settings, once they are assembled.

use std::{collections::BTreeMap, time::Duration};

use super::NodeSettings;
use crate::{
    catalog::{Catalog, EngineKind, Provider},
    cloud::{AccountSettings, LocalCloudSettings, Ownership},
    control::ControlSettings,
    engine::{
        azure_batch, azure_batch::BatchSettings, kubernetes_settings::KubernetesSettings,
        slurm::ControllerSettings, slurm::FixedNodeSettings,
    },
    plan::Policy,
    protocol::RunnerSettings,
    workload::TaskDefaults,
};

/// Everything that the user can set, checked and ready for the part that uses it.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub cloud: CloudKind,
    /// None for the local cloud.
    pub account: Option<AccountSettings>,
    /// `cloud.region`.
    pub region: Option<String>,
    /// `cluster.name`.
    pub cluster: String,
    /// `engine.selector`.
    pub selector: Option<String>,
    /// Set if snugfit runs its own Slurm, as it does for nodes that were given no engine.
    pub own_slurm: Option<ControllerSettings>,
    /// `cloud.tags`.
    pub tags: BTreeMap<String, String>,
    pub node: NodeSettings,
    pub batch: BatchSettings,
    pub catalog: Catalog,
    /// `fleet.price_refresh`.
    pub price_refresh: Option<Duration>,
    pub policy: Policy,
    pub control: ControlSettings,
    pub task_defaults: TaskDefaults,
    pub runner: RunnerSettings,
    pub local_cloud: LocalCloudSettings,
    pub kubernetes: KubernetesSettings,
    pub fixed_slurm_nodes: FixedNodeSettings,
    /// What the user should know about how the settings were taken.
    pub notices: Vec<String>,
}

impl Settings {
    /// Whether tasks run on the cluster's own nodes, and no other can be bought.
    pub(crate) fn has_only_fixed_nodes(&self) -> bool {
        self.control.cluster.is_some_and(|cluster| !cluster.has_cloud)
    }

    /// `None` unless the cloud is Azure and the engine is Azure Batch.
    pub(crate) fn batch_setup(&self) -> Option<azure_batch::Setup> {
        let Some(AccountSettings::Azure(azure)) = &self.account else { return None };
        (self.policy.engine == EngineKind::AzureBatch).then(|| azure_batch::Setup {
            batch: self.batch.clone(),
            azure: *azure.clone(),
            catalog: self.catalog.clone(),
            image_cache: Default::default(),
            ownership: self.ownership(""),
            script: self.node.setup_script.clone(),
            orphan_limit: self.node.orphan_limit,
        })
    }

    /// Whether nodes boot and then call the server.
    pub(crate) fn has_calling_nodes(&self) -> bool {
        self.policy.engine.capabilities().has_joining_nodes()
            && (self.account.is_some() || self.local_cloud.launcher.is_some())
    }

    pub(crate) fn ownership(&self, store_id: &str) -> Ownership {
        let (cluster, tags) = (self.cluster.clone(), self.tags.clone());
        Ownership { cluster, store_id: store_id.to_owned(), tags, ignores_foreign: false }
    }
}

/// Where nodes come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CloudKind {
    Local,
    Paid(Provider),
}

/// What the settings are for, which decides a few defaults.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// `plan`, `simulate` and `catalog`, which launch nothing.
    Estimate,
    Run,
    Serve,
}
