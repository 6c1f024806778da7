//! Assembling the settings: defaults, then a TOML file, then `--set`, then options.

mod aws;
mod catalog;
mod counts;
mod draft;
mod node;
mod preferences;
mod price_cache;
mod recipe;
mod runner;
mod source;
mod table;
mod value;

pub(crate) use node::{NodeSettings, server_url};
pub(crate) use preferences::{check_preference, read_preference};
pub(crate) use price_cache::PriceCache;
pub(crate) use recipe::Recipe;
pub(crate) use source::{Assignment, Source};

use std::collections::BTreeMap;

use crate::{
    catalog::{Catalog, EngineKind, Provider},
    cloud::{AccountSettings, LocalCloudSettings, Ownership},
    control::ControlSettings,
    engine::{azure_batch, azure_batch::BatchSettings, kubernetes::KubernetesSettings},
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
    /// `cloud.tags`.
    pub tags: BTreeMap<String, String>,
    pub node: NodeSettings,
    pub batch: BatchSettings,
    pub catalog: Catalog,
    pub policy: Policy,
    pub control: ControlSettings,
    pub task_defaults: TaskDefaults,
    pub runner: RunnerSettings,
    pub local_cloud: LocalCloudSettings,
    pub kubernetes: KubernetesSettings,
    /// What the user should know about how the settings were taken.
    pub notices: Vec<String>,
}

impl Settings {
    /// There is one only for Azure with its Batch.
    pub(crate) fn batch_setup(&self) -> Option<azure_batch::Setup> {
        let Some(AccountSettings::Azure(azure)) = &self.account else { return None };
        (self.policy.engine == EngineKind::AzureBatch).then(|| azure_batch::Setup {
            batch: self.batch.clone(),
            azure: *azure.clone(),
            catalog: self.catalog.clone(),
            ownership: self.ownership(""),
            script: self.node.setup_script.clone(),
            orphan_limit: self.node.orphan_limit,
        })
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

/// Why the settings were refused. The message names the place and the cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct ConfigError(String);

/// Applies `file` and then `overrides`, in order, to the defaults.
#[cfg(test)]
pub(crate) fn assemble(
    purpose: Purpose,
    file: Option<&std::path::Path>,
    overrides: Vec<Assignment>,
) -> Result<Settings, ConfigError> {
    Recipe::new(purpose, file, overrides)?.assemble(&BTreeMap::new())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{catalog::Enlarging, units::Bytes};

    fn settings(purpose: Purpose, assignments: &[&str]) -> Settings {
        let overrides = assignments.iter().map(|text| Assignment::parse(text).unwrap());
        assemble(purpose, None, overrides.collect()).unwrap()
    }

    #[test]
    fn a_ratio_is_a_share_and_a_bare_bound_is_gib() {
        let assignments = [
            "cluster.instance.hdd.scale.threshold.ratio=0.8",
            "cluster.instance.hdd.scale.delta.ratio=25%",
            "cluster.instance.hdd.scale.max.size=500",
            "cluster.instance.hdd.scale.enabled=off",
        ];
        let growth = settings(Purpose::Estimate, &assignments).control.growth;
        assert_eq!((growth.threshold, growth.delta), (0.8, 0.25));
        assert_eq!((growth.max_size, growth.enabled), (Bytes::gib(500), false));
    }

    #[test]
    fn a_run_has_this_machine_once_and_no_retries() {
        let run = settings(Purpose::Run, &["fleet.max_nodes=5"]);
        assert_eq!(run.catalog.origin(), "this machine");
        assert_eq!((run.policy.max_nodes, run.control.retries), (Some(1), 0));
        assert_eq!(settings(Purpose::Run, &["task.retries=3"]).control.retries, 3);
    }

    #[test]
    fn azure_disks_are_enlarged_only_on_request() {
        let enlarging = |assignment| {
            let azure = settings(Purpose::Estimate, &["cloud.provider=azure", assignment]);
            azure.catalog.volume_type().enlarging
        };
        assert_eq!(enlarging("cloud.azure.live_resize=false"), Enlarging::Never);
        assert_eq!(enlarging("cloud.azure.live_resize=true"), Enlarging::NotAcross(Bytes::tib(4)));
    }
}
