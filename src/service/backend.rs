//! The cloud, engine and agent that a service works with.

use std::{
    env,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use super::{ServiceError, ServiceOptions, check_pair, pairing};
use crate::{
    config::Settings,
    control::State,
    engine::{
        Report,
        azure_batch::{AzureBatch, NoAgent, UsersPool},
        local::Streams,
        simulated,
        simulated::SimulatedEngine,
    },
    gateway::{NodeRegistry, Nodes},
    host::Locked,
    model::Fact,
    protocol::state_folder,
    service::{Adapters, LocalHost},
    store::Store,
};

pub(crate) enum Backend {
    DryRun,
    ThisMachine { adapters: Adapters, has_volumes: bool, site: Box<Mutex<Option<LocalHost>>> },
    Paid { adapters: Adapters, roll: Arc<NodeRegistry>, zones: Vec<String> },
    Batch { adapters: Adapters, users_pool: Option<UsersPool> },
}

impl Backend {
    pub(super) fn connect(
        options: &ServiceOptions,
        store: &Store,
        settings: &Settings,
        report: Report,
    ) -> Result<Self, ServiceError> {
        if options.is_dry_run {
            return Ok(Self::DryRun);
        }
        let open_nodes = || Nodes::open(settings, store, &options.state_dir, Arc::clone(&report));
        if let (Some(_), Some(folder)) =
            (&settings.account, env::var_os(simulated::FOLDER_VARIABLE))
        {
            return Ok(Self::with_simulated_engine(open_nodes()?, settings, folder.into(), report));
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
        if settings.policy.engine.capabilities().has_joining_nodes() {
            let nodes = open_nodes()?;
            let engine = pairing::engine_of(&nodes, settings, store.id(), report)?;
            let Nodes { cloud, agent, roll, zones, .. } = nodes;
            return Ok(Self::Paid { adapters: Adapters { cloud, engine, agent }, roll, zones });
        }
        let folder = state_folder::local_host(&options.state_dir);
        let notice = |message: &str| tracing::warn!("{message}");
        let site = LocalHost::resume(&folder, settings.local_cloud.clone(), notice)?;
        let growth = settings.control.growth.clone();
        let adapters = site.connect(&settings.catalog, growth, Streams::default(), report)?;
        let has_volumes = site.has_volumes();
        Ok(Self::ThisMachine { adapters, has_volumes, site: Box::new(Mutex::new(Some(site))) })
    }

    fn with_simulated_engine(
        Nodes { cloud, agent, roll, zones, .. }: Nodes,
        settings: &Settings,
        folder: PathBuf,
        report: Report,
    ) -> Self {
        tracing::warn!("{} is set: nodes are bought, but no task runs", simulated::FOLDER_VARIABLE);
        let engine = Box::new(SimulatedEngine {
            folder,
            catalog: Arc::new(settings.catalog.clone()),
            kind: settings.policy.engine,
            agent: Arc::clone(&agent),
            report,
            books: Arc::default(),
        });
        Self::Paid { adapters: Adapters { cloud, engine, agent }, roll, zones }
    }

    /// A dry run has none.
    pub(super) fn adapters(&self) -> Option<&Adapters> {
        match self {
            Self::DryRun => None,
            Self::ThisMachine { adapters, .. }
            | Self::Paid { adapters, .. }
            | Self::Batch { adapters, .. } => Some(adapters),
        }
    }

    /// The settings as they apply to what there is.
    pub(super) fn confine(&self, mut settings: Settings) -> Settings {
        if let Self::Batch { users_pool: Some(pool), .. } = self {
            pool.confine(&mut settings.policy);
        }
        settings
    }

    pub(super) fn is_this_machine(&self) -> bool {
        matches!(self, Self::ThisMachine { .. })
    }

    pub(super) fn zones(&self) -> Vec<String> {
        match self {
            Self::Paid { zones, .. } => zones.clone(),
            _ => Vec::new(),
        }
    }

    /// Only nodes that boot call the server.
    pub(super) fn roll(&self) -> Option<&Arc<NodeRegistry>> {
        match self {
            Self::Paid { roll, .. } => Some(roll),
            _ => None,
        }
    }

    /// Ends the tokens of the nodes that were refused or lost, and so never deleted.
    pub(super) fn dismiss_the_gone(&self, state: &Mutex<State>) {
        let Some(roll) = self.roll() else { return };
        let (mut gone, state) = (roll.nodes(), state.locked());
        gone.retain(|&node| !state.has_node(node));
        drop(state);
        gone.into_iter().for_each(|node| roll.dismiss(node));
    }

    /// Why no scratch can be resized, if that is so.
    pub(super) fn lack_of_volumes(&self) -> Option<&'static str> {
        match self {
            Self::DryRun => Some("this is a dry run"),
            Self::Batch { .. } => Some("under Azure Batch, scratch is the machine's own disk"),
            Self::ThisMachine { has_volumes: false, .. } => Some(
                "scratch is a plain folder here, with no size of its own; \
                 run the server as root to give tasks volumes",
            ),
            Self::ThisMachine { .. } | Self::Paid { .. } => None,
        }
    }

    /// Introduces the engine to what an earlier server left, before any of it is started again.
    pub(super) fn pick_up(&self, state: &State, report: &Report) {
        let Some(Adapters { engine, .. }) = self.adapters() else { return };
        engine.forget_all_but(&state.attempts_under_way());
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

    /// For when no node or volume is left.
    pub(super) fn close(&self) {
        let Self::ThisMachine { adapters, site, .. } = self else { return };
        // What the agent cannot undo is tried again with the site, and reported then.
        let _ = adapters.agent.shut_down();
        if let Some(Err(error)) = site.locked().take().map(LocalHost::close) {
            tracing::warn!("cannot clean up, which `snugfit down` will try again: {error}");
        }
    }
}
