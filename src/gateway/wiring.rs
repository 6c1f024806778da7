//! Opening a paid cloud or a launcher, together with all that its nodes need of the server.

use std::{path::Path, sync::Arc};

use super::{
    BootScripts, GatewayError, NodeRegistry, agents::Agents, registering::RegisteringCloud,
};
use crate::{
    cloud,
    cloud::{Cloud, LaunchedCloud, Ownership, PaidCloud},
    config::Settings,
    engine::FactCallback,
    model::Launch,
    protocol::{Agent, slurm::SlurmNodes, state_folder},
    store::Store,
};

/// A cloud, with the agents of the nodes that are launched in it.
pub(crate) struct Gateway {
    pub cloud: Box<dyn Cloud>,
    pub agent: Arc<dyn Agent>,
    pub slurm_nodes: Arc<dyn SlurmNodes>,
    pub registry: Arc<NodeRegistry>,
    pub zones: Vec<String>,
}

impl Gateway {
    pub(crate) fn open(
        settings: &Settings,
        store: &Store,
        state_dir: &Path,
        report: FactCallback,
    ) -> Result<Self, GatewayError> {
        let launched = state_folder::launched(&state_dir.canonicalize()?);
        let boot = BootScripts::new(settings, store.id(), &LaunchedCloud::volumes_in(&launched))
            .map(Arc::new)
            .map_err(|fault| GatewayError::Settings(fault.to_string()))?;
        let growth = settings.control.growth.clone();
        let registry = Arc::new(NodeRegistry::open(store.clone(), growth, report)?);
        let script = Arc::new({
            let (boot, registry) = (Arc::clone(&boot), Arc::clone(&registry));
            move |launch: &Launch| boot.script(launch, &registry.join_token(launch.node))
        });
        let (cloud, paid): (Arc<dyn Cloud>, _) = match &settings.account {
            Some(account) => {
                let ownership =
                    Ownership { ignores_foreign: true, ..settings.ownership(store.id()) };
                let paid = cloud::open(account, &settings.catalog, ownership, script);
                let paid: Arc<dyn PaidCloud> =
                    paid.map_err(|error| GatewayError::Settings(error.to_string()))?.into();
                (paid.clone(), Some(paid))
            }
            None => {
                let (local, catalog) = (settings.local_cloud.clone(), settings.catalog.clone());
                (Arc::new(LaunchedCloud::open(local, catalog, &launched, script)?), None)
            }
        };
        let zones = paid.as_ref().map(|paid| paid.zones()).unwrap_or_default();
        let boot_deadline = settings.control.boot_deadline;
        let agents =
            Arc::new(Agents { registry: Arc::clone(&registry), cloud: paid, boot_deadline });
        Ok(Self {
            zones,
            agent: agents.clone(),
            slurm_nodes: agents,
            cloud: Box::new(RegisteringCloud { cloud, registry: Arc::clone(&registry), boot }),
            registry,
        })
    }
}
