//! Turning a draft into settings: the defaults and checks that span several of them.

use std::time::Duration;

use super::{CloudKind, ConfigError, Purpose, Settings, counts, draft::Draft};
use crate::{
    catalog::{EngineKind, Provider},
    cloud::AccountSettings,
    control::SizingSettings,
    engine::kubernetes_settings::Selector,
    units::{Bytes, Dollars},
};

/// The default on a paid cloud, so that a mistake cannot run up an unlimited bill.
const DEFAULT_HOURLY_LIMIT: Dollars = Dollars::new(10_000_000);
/// A node may have to wait for one resize of its pool to end before its own begins.
const BATCH_BOOT_DEADLINE: Duration = Duration::from_mins(20);

impl Draft {
    pub(super) fn finish(mut self) -> Result<Settings, ConfigError> {
        let own_slurm = self.settle_own_slurm();
        self.pair_counts()?;
        self.check_bounds()?;
        self.settle_runner()?;
        self.settle_kubernetes()?;
        self.settle_slurm();
        super::cluster::settle(&mut self, own_slurm.is_some())?;
        let mut catalog = self.load_catalog()?;
        let cloud = self.cloud.unwrap_or(CloudKind::Local);
        match (self.purpose, cloud) {
            (Purpose::Estimate, _) => {}
            (_, CloudKind::Local) => {
                catalog = catalog.with_volume_type(self.local_cloud.volume_type())
            }
            (_, CloudKind::Paid(_)) if self.sources.contains_key("limits.hourly_cost") => {}
            (_, CloudKind::Paid(_)) => self.policy.max_hourly_cost = Some(DEFAULT_HOURLY_LIMIT),
        }
        self.control.growth.image_allowance = self.task_defaults.image_allowance;
        self.local_cloud.backend = self.control.growth.backend;
        self.settle_batch();
        self.settle_window();
        self.settle_sizing(cloud);
        Ok(Settings {
            cloud,
            account: self.account(),
            region: self.region.as_deref().map(str::to_lowercase),
            node: self.load_node()?,
            kubernetes: self.kubernetes,
            fixed_slurm_nodes: self.fixed_nodes.slurm,
            cluster: self.cluster,
            selector: self.selector,
            own_slurm,
            tags: self.tags,
            batch: self.batch,
            catalog,
            price_refresh: self.price_refresh,
            policy: self.policy,
            control: self.control,
            task_defaults: self.task_defaults,
            runner: self.runner,
            local_cloud: self.local_cloud,
            notices: self.notices,
        })
    }

    fn account(&self) -> Option<AccountSettings> {
        let CloudKind::Paid(provider) = self.cloud? else { return None };
        let region = self.region.as_deref().map(str::to_lowercase);
        Some(match provider {
            Provider::Aws => {
                let mut settings = Box::new(self.aws.clone());
                settings.region = region;
                AccountSettings::Aws(settings)
            }
            Provider::Gcp => {
                let mut settings = Box::new(self.gcp.clone());
                settings.region = region;
                AccountSettings::Gcp(settings)
            }
            Provider::Azure => {
                let mut settings = Box::new(self.azure.clone());
                settings.region = region;
                AccountSettings::Azure(settings)
            }
        })
    }

    fn pair_counts(&mut self) -> Result<(), ConfigError> {
        if self.policy.node_types.is_empty() {
            if let Some(lone) = self.max_nodes.take_lone() {
                self.cap_fleet(lone);
            }
            self.min_nodes.drop_zeros();
        }
        let listed = &self.policy.node_types;
        let of_minimums = |fault| self.refuse("fleet.min_nodes", fault);
        let of_maximums = |fault| self.refuse("fleet.max_nodes", fault);
        let minimums = self.min_nodes.minimums(listed).map_err(of_minimums)?;
        let maximums = self.max_nodes.maximums(listed).map_err(of_maximums)?;
        self.policy.counts =
            counts::join(minimums, maximums, self.policy.max_nodes).map_err(of_minimums)?;
        Ok(())
    }

    /// A lone maximum is another spelling of `limits.nodes`, so the later source wins.
    fn cap_fleet(&mut self, lone: u64) {
        let limit = self.policy.max_nodes;
        let order = self.sources.get("fleet.max_nodes").cmp(&self.sources.get("limits.nodes"));
        self.policy.max_nodes = match order {
            std::cmp::Ordering::Greater => Some(lone),
            std::cmp::Ordering::Equal => Some(limit.map_or(lone, |limit| limit.min(lone))),
            std::cmp::Ordering::Less => limit,
        };
    }

    /// Nodes on this machine cost nothing real, so a run saves nothing by waiting to share one.
    fn settle_window(&mut self) {
        let is_run_here = self.purpose == Purpose::Run
            && self.policy.engine.capabilities().runs_on_this_machine();
        if is_run_here && !self.sources.contains_key("scale.batch_window") {
            self.control.batch_window = Duration::ZERO;
        }
    }

    /// Lower reservations and restarts save only money, while more memory for a kind that needs it
    /// saves time on any node.
    fn settle_sizing(&mut self, cloud: CloudKind) {
        let costs_money = self.purpose == Purpose::Estimate || cloud != CloudKind::Local;
        let is_on = self.wants_sizing.unwrap_or(costs_money);
        let engine = self.policy.engine.capabilities();
        if self.wants_sizing == Some(true) && !engine.has_agent {
            self.notices.push(format!(
                "tasks reserve all that they ask for under {}, where no agent guards a node's memory",
                engine.title
            ));
        }
        self.control.sizing = SizingSettings {
            lowers_cpus: is_on && engine.has_agent,
            lowers_memory: is_on && engine.has_agent,
            raises: self.wants_sizing != Some(false),
            moves_stragglers: self.moves_stragglers.unwrap_or(costs_money),
        };
    }

    fn settle_batch(&mut self) {
        if self.policy.engine != EngineKind::AzureBatch {
            return;
        }
        // Images are kept on the system disk there, and not on the one that slots share out.
        self.task_defaults.image_allowance = Bytes::ZERO;
        if !self.sources.contains_key("scale.boot_deadline") {
            self.control.boot_deadline = BATCH_BOOT_DEADLINE;
        }
        if self.policy.node_storage.is_some() {
            let notice = "--node-storage has no effect under Azure Batch, where scratch is the \
                          disk that comes with the machine";
            self.notices.push(notice.to_owned());
        }
        if self.control.growth.backend.is_some() {
            let notice = "scratch.backend has no effect under Azure Batch, which cannot give a \
                          running machine more disk";
            self.notices.push(notice.to_owned());
        }
    }

    fn settle_slurm(&mut self) {
        if self.policy.engine == EngineKind::Slurm {
            // Images and direct jobs land on any node, and only a scratch can grow under them.
            self.policy.least_scratch = self.task_defaults.image_allowance;
        }
    }

    fn settle_kubernetes(&mut self) -> Result<(), ConfigError> {
        if self.policy.engine != EngineKind::Kubernetes {
            return Ok(());
        }
        let selector = self.selector.as_deref().map(str::parse::<Selector>).transpose();
        let selector = selector.map_err(|fault| self.refuse("engine.selector", fault))?;
        self.kubernetes.selector = selector.unwrap_or_default();
        if self.cluster.trim_matches(['-', '_']) != self.cluster {
            let fault = "as a node's label it must start and end with a letter or digit";
            return Err(self.refuse("cluster.name", fault));
        }
        // Images and other pods land on any node, and only a scratch can grow under them.
        self.policy.least_scratch = self.task_defaults.disk;
        // The kubelet's own default, for the filesystem that holds its images.
        self.control.growth.eviction_share = 0.15;
        if self.policy.swap.is_some() {
            let notice = "cluster.instance.swap.size has no effect under Kubernetes, whose kubelet \
                          does not see swap that is added";
            self.notices.push(notice.to_owned());
        }
        Ok(())
    }

    fn check_bounds(&self) -> Result<(), ConfigError> {
        let growth = &self.control.growth;
        if let Some(min) = growth.min_volume.filter(|&min| min > growth.max_volume) {
            let fault = format!("{min} is above disk.max.size, {}; lower it", growth.max_volume);
            return Err(self.refuse("cluster.instance.hdd.scale.disk.min.size", fault));
        }
        if self.policy.architectures.is_empty() {
            return Err(self.refuse("fleet.architectures", "it is empty; list x86_64 or arm64"));
        }
        Ok(())
    }
}
