//! The settings while they are being assembled.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use super::{CloudKind, ConfigError, NodeSettings, PriceCache, Purpose, Source, counts::Counts};
use crate::{
    catalog::PriceList,
    cloud::{AwsSettings, AzureSettings, GcpSettings, LocalCloudSettings},
    control::{ClusterSettings, ControlSettings},
    engine::{
        azure_batch::BatchSettings, kubernetes_settings::KubernetesSettings,
        slurm::FixedNodeSettings,
    },
    plan::Policy,
    protocol::RunnerSettings,
    workload::TaskDefaults,
};

pub(super) struct Draft {
    pub purpose: Purpose,
    /// Where each key that was set got its last value.
    pub sources: BTreeMap<&'static str, Source>,
    pub notices: Vec<String>,
    pub cloud: Option<CloudKind>,
    pub region: Option<String>,
    pub catalog: Option<String>,
    pub price_cache: Option<PriceCache>,
    pub prices: Option<Arc<PriceList>>,
    pub price_refresh: Option<Duration>,
    pub volume_type: Option<String>,
    pub throughput: Option<u64>,
    pub aws: AwsSettings,
    pub gcp: GcpSettings,
    pub azure: AzureSettings,
    pub batch: BatchSettings,
    pub policy: Policy,
    pub min_nodes: Counts,
    pub max_nodes: Counts,
    pub control: ControlSettings,
    pub wants_sizing: Option<bool>,
    pub moves_stragglers: Option<bool>,
    pub task_defaults: TaskDefaults,
    pub runner: RunnerSettings,
    pub local_cloud: LocalCloudSettings,
    pub kubernetes: KubernetesSettings,
    pub fixed_nodes: ClusterDraft,
    pub cluster: String,
    pub selector: Option<String>,
    pub slurm_port: Option<u16>,
    pub tags: BTreeMap<String, String>,
    /// Its scripts and paths are still as they were typed.
    pub node: NodeSettings,
    pub ca_file: Option<String>,
}

#[derive(Default)]
pub(super) struct ClusterDraft {
    /// `engine.fixed_nodes`.
    pub is_wanted: Option<bool>,
    pub control: ClusterSettings,
    pub slurm: FixedNodeSettings,
}

impl Draft {
    pub(super) fn new(purpose: Purpose) -> Self {
        let mut control = ControlSettings::default();
        if purpose == Purpose::Run {
            // A command typed at a shell may not be safe to run twice.
            control.retries = 0;
        }
        Self {
            wants_sizing: None,
            moves_stragglers: None,
            purpose,
            sources: BTreeMap::new(),
            notices: Vec::new(),
            cloud: None,
            region: None,
            catalog: None,
            price_cache: None,
            prices: None,
            price_refresh: Some(Duration::from_hours(6)),
            volume_type: None,
            throughput: None,
            aws: AwsSettings::default(),
            gcp: GcpSettings::default(),
            azure: AzureSettings::default(),
            batch: BatchSettings::default(),
            policy: Policy::default(),
            min_nodes: Counts::default(),
            max_nodes: Counts::default(),
            control,
            task_defaults: TaskDefaults::default(),
            runner: RunnerSettings::default(),
            local_cloud: LocalCloudSettings::default(),
            kubernetes: KubernetesSettings::default(),
            fixed_nodes: ClusterDraft::default(),
            cluster: "default".to_owned(),
            selector: None,
            slurm_port: None,
            tags: BTreeMap::new(),
            node: NodeSettings::default(),
            ca_file: None,
        }
    }

    /// Without a launcher, the local cloud has only this machine.
    pub(super) fn can_launch_machines(&self) -> bool {
        matches!(self.cloud, Some(CloudKind::Paid(_))) || self.local_cloud.launcher.is_some()
    }

    pub(super) fn refuse(&self, key: &str, fault: impl std::fmt::Display) -> ConfigError {
        let place = self.sources.get(key).map_or(key.to_owned(), |source| source.place(key));
        ConfigError(format!("{place}: {fault}"))
    }

    /// Resolves a `path` that was given for `key`, which may be relative to a settings file.
    pub(super) fn locate(&self, key: &str, path: &Path) -> PathBuf {
        self.sources.get(key).map_or_else(|| path.to_owned(), |source| source.locate(path))
    }
}
