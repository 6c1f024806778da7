//! The cloud, engine and agent that a service works with.

use std::sync::{Arc, Mutex};

use super::{Adapters, LocalHost, check_pair, fixed_nodes, own_slurm, pairing};
#[cfg(feature = "test-hooks")]
use crate::engine::simulated::SimulatedEngine;
use crate::{
    cloud::NoCloud,
    config::Settings,
    control::{ControlSettings, SizingSettings, State},
    engine::{
        ClusterQueue, FactCallback, NoAgent,
        azure_batch::{AzureBatch, UsersPool},
        local::Streams,
        slurm::Controller,
    },
    gateway::{Gateway, NodeRegistry},
    host::Locked,
    model::Fact,
    protocol::state_folder,
    service::{ServiceError, ServiceOptions},
    store::Store,
};

pub(crate) enum Backend {
    DryRun,
    ThisMachine {
        adapters: Adapters,
        has_volumes: bool,
        sizing: SizingSettings,
        host: Box<Mutex<Option<LocalHost>>>,
    },
    Paid {
        adapters: Adapters,
        registry: Arc<NodeRegistry>,
        zones: Vec<String>,
        sizing: SizingSettings,
        /// That of snugfit's own Slurm.
        controller: Option<Box<Controller>>,
    },
    Batch {
        adapters: Adapters,
        users_pool: Option<UsersPool>,
    },
    /// The cluster's own nodes, with no cloud.
    FixedNodes {
        adapters: Adapters,
    },
}

impl Backend {
    pub(crate) fn connect(
        options: &ServiceOptions,
        store: &Store,
        settings: &Settings,
        report: FactCallback,
    ) -> Result<Self, ServiceError> {
        if options.is_dry_run {
            return Ok(Self::DryRun);
        }
        let open_gateway =
            || Gateway::open(settings, store, &options.state_dir, Arc::clone(&report));
        #[cfg(feature = "test-hooks")]
        if let Some(folder) = SimulatedEngine::folder().filter(|_| settings.account.is_some()) {
            let Gateway { cloud, agent, registry, zones, .. } = open_gateway()?;
            let (catalog, kind) = (settings.catalog.clone(), settings.policy.engine);
            let engine = SimulatedEngine::new(folder, catalog, kind, Arc::clone(&agent), report);
            let adapters = Adapters { cloud, engine: Box::new(engine), agent };
            let sizing = settings.control.sizing;
            return Ok(Self::Paid { adapters, registry, zones, sizing, controller: None });
        }
        check_pair(settings)?;
        if let Some(setup) = settings.batch_setup() {
            let file = state_folder::batch_file(&options.state_dir);
            let batch = AzureBatch::open(setup, store.id(), file, report)
                .map_err(|fault| ServiceError::Invalid(fault.to_string()))?;
            let (users_pool, cloud) = (batch.users_pool().cloned(), Box::new(batch.clone()));
            let adapters = Adapters { cloud, engine: Box::new(batch), agent: Arc::new(NoAgent) };
            return Ok(Self::Batch { adapters, users_pool });
        }
        if settings.has_only_fixed_nodes() {
            let engine = fixed_nodes::engine_of(None, settings, store.id(), report)?;
            let adapters = Adapters { cloud: Box::new(NoCloud), engine, agent: Arc::new(NoAgent) };
            return Ok(Self::FixedNodes { adapters });
        }
        if settings.policy.engine.capabilities().has_joining_nodes() {
            let gateway = open_gateway()?;
            let controller = own_slurm::start(settings, &options.state_dir)?.map(Box::new);
            let commands = controller.as_deref().map(Controller::commands).unwrap_or_default();
            let mut engine =
                pairing::engine_of(&gateway, settings, store.id(), &commands, Arc::clone(&report))?;
            if settings.control.cluster.is_some() {
                engine = fixed_nodes::engine_of(Some(engine), settings, store.id(), report)?;
            }
            let Gateway { cloud, agent, registry, zones, .. } = gateway;
            let (adapters, sizing) =
                (Adapters { cloud, engine, agent }, pairing::sizing_of(settings, &commands));
            return Ok(Self::Paid { adapters, registry, zones, sizing, controller });
        }
        let folder = state_folder::local_host(&options.state_dir);
        let notice = |message: &str| tracing::warn!("{message}");
        let host = LocalHost::resume(&folder, settings.local_cloud.clone(), notice)?;
        let growth = settings.control.growth.clone();
        let adapters = host.connect(&settings.catalog, growth, Streams::default(), report)?;
        let has_volumes = host.has_volumes();
        let sizing = host.confine(settings.control.sizing, notice);
        Ok(Self::ThisMachine {
            adapters,
            has_volumes,
            sizing,
            host: Box::new(Mutex::new(Some(host))),
        })
    }

    /// A dry run has no adapters.
    pub(crate) fn adapters(&self) -> Option<&Adapters> {
        match self {
            Self::DryRun => None,
            Self::ThisMachine { adapters, .. }
            | Self::Paid { adapters, .. }
            | Self::FixedNodes { adapters }
            | Self::Batch { adapters, .. } => Some(adapters),
        }
    }

    fn cluster(&self) -> Option<&dyn ClusterQueue> {
        self.adapters()?.engine.cluster()
    }

    /// Narrows the settings to the user's own Azure Batch pool, if there is one. A dry run knows
    /// nothing of the cluster's own nodes.
    pub(crate) fn confine(&self, mut settings: Settings) -> Settings {
        if let Self::Batch { users_pool: Some(pool), .. } = self {
            pool.confine(&mut settings.policy);
        }
        settings.control.cluster.take_if(|_| self.cluster().is_none());
        settings
    }

    pub(crate) fn is_this_machine(&self) -> bool {
        matches!(self, Self::ThisMachine { .. })
    }

    /// The step's settings, with those that depend on the backend filled in.
    pub(crate) fn control_settings(&self, settings: &Settings) -> ControlSettings {
        ControlSettings {
            zones: match self {
                Self::Paid { zones, .. } => zones.clone(),
                _ => Vec::new(),
            },
            sizing: match self {
                Self::ThisMachine { sizing, .. } | Self::Paid { sizing, .. } => *sizing,
                Self::FixedNodes { .. } => settings.control.sizing.without_agent(),
                _ => settings.control.sizing,
            },
            is_dry_run: matches!(self, Self::DryRun),
            calls_outlive_server: !self.is_this_machine(),
            lists_quotas: self.adapters().is_some_and(|it| it.cloud.lists_quotas()),
            ..settings.control.clone()
        }
    }

    /// Only nodes that boot call the server.
    pub(crate) fn registry(&self) -> Option<&Arc<NodeRegistry>> {
        match self {
            Self::Paid { registry, .. } => Some(registry),
            _ => None,
        }
    }

    pub(crate) fn controller(&self) -> Option<&Controller> {
        match self {
            Self::Paid { controller, .. } => controller.as_deref(),
            _ => None,
        }
    }

    /// Why no scratch can be resized, if that is so.
    pub(crate) fn lack_of_volumes(&self) -> Option<&'static str> {
        match self {
            Self::DryRun => Some("this is a dry run"),
            Self::Batch { .. } => Some("under Azure Batch, scratch is the machine's own disk"),
            Self::FixedNodes { .. } => Some("the cluster's own nodes have no agent"),
            Self::ThisMachine { has_volumes: false, .. } => Some(
                "scratch is a plain folder here, with no size of its own; \
                 run the server as root to give tasks volumes",
            ),
            Self::ThisMachine { .. } | Self::Paid { .. } => None,
        }
    }

    /// Gives the engine the attempts and nodes that an earlier server left. Call this before the
    /// first round.
    pub(crate) fn resume(&self, state: &State, report: &FactCallback) {
        let Some(Adapters { engine, .. }) = self.adapters() else { return };
        engine.forget_all_but(&state.attempts_under_way());
        self.cluster().inspect(|queue| queue.forget_jobs_but(&state.cluster_attempts()));
        for launch in state.launches() {
            match engine.admit(&launch) {
                Ok(Some(usable)) => report(Fact::Joined { node: launch.node, usable }),
                Ok(None) => {}
                Err(error) => {
                    tracing::warn!(node = %launch.node, "cannot pick up the node: {error}");
                    report(Fact::Unusable(launch.node));
                }
            }
        }
    }

    /// Removes what ended jobs have left on the cluster. Call this once the loop has ended.
    pub(crate) fn clean_up_cluster(&self) {
        self.cluster().inspect(|queue| queue.clean_up());
    }

    /// Removes what was made on this machine. Call this only when no node or volume is left.
    pub(crate) fn close(&self) {
        let Self::ThisMachine { adapters, host, .. } = self else { return };
        // What the agent cannot undo is tried again when the host closes, and reported then.
        let _ = adapters.agent.shut_down();
        if let Some(Err(error)) = host.locked().take().map(LocalHost::close) {
            tracing::warn!("cannot clean up, which `snugfit down` will try again: {error}");
        }
    }
}
