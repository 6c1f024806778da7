//! The nodes of a paid cloud or a launcher: how each is told to boot, is let in, and is given orders.

mod agents;
mod boot;
mod link;
mod registry;
mod silence;
#[cfg(test)]
mod tests;

pub(crate) use boot::Boot;
pub(crate) use link::Link;
pub(crate) use registry::{NodeRegistry, Refusal};

use std::{path::Path, sync::Arc};

use self::agents::Agents;
use crate::{
    cloud,
    cloud::{Cloud, Inventory, LaunchedCloud, Ownership, PaidCloud},
    config::Settings,
    engine::Report,
    model::{CloudCall, CloudError, Launch},
    protocol::{Agent, slurm::Stewards, state_folder},
    service::ServiceError,
    store::Store,
};

/// A cloud, with the agents of the nodes that are launched in it.
pub(crate) struct Nodes {
    pub cloud: Box<dyn Cloud>,
    pub agent: Arc<dyn Agent>,
    pub stewards: Arc<dyn Stewards>,
    pub roll: Arc<NodeRegistry>,
    pub zones: Vec<String>,
}

impl Nodes {
    pub(crate) fn open(
        settings: &Settings,
        store: &Store,
        state_dir: &Path,
        report: Report,
    ) -> Result<Self, ServiceError> {
        let launched = state_folder::launched(&state_dir.canonicalize()?);
        let boot = Boot::new(settings, store.id(), &LaunchedCloud::volumes_in(&launched))
            .map(Arc::new)
            .map_err(|fault| ServiceError::Invalid(fault.to_string()))?;
        let roll =
            Arc::new(NodeRegistry::open(store.clone(), settings.control.growth.clone(), report)?);
        let script = Arc::new({
            let (boot, roll) = (Arc::clone(&boot), Arc::clone(&roll));
            move |launch: &Launch| boot.script(launch, &roll.join_token(launch.node))
        });
        let (cloud, paid): (Arc<dyn Cloud>, _) = match &settings.account {
            Some(account) => {
                let ownership =
                    Ownership { ignores_foreign: true, ..settings.ownership(store.id()) };
                let paid = cloud::open(account, &settings.catalog, ownership, script);
                let paid: Arc<dyn PaidCloud> =
                    paid.map_err(|error| ServiceError::Invalid(error.to_string()))?.into();
                (paid.clone(), Some(paid))
            }
            None => {
                let (local, catalog) = (settings.local_cloud.clone(), settings.catalog.clone());
                (Arc::new(LaunchedCloud::open(local, catalog, &launched, script)?), None)
            }
        };
        let zones = paid.as_ref().map(|paid| paid.zones()).unwrap_or_default();
        let boot_deadline = settings.control.boot_deadline;
        let agents = Arc::new(Agents { roll: Arc::clone(&roll), cloud: paid, boot_deadline });
        Ok(Self {
            zones,
            agent: agents.clone(),
            stewards: agents,
            cloud: Box::new(Enrolling { cloud, roll: Arc::clone(&roll), boot }),
            roll,
        })
    }
}

/// Puts a node on the roll before it can boot, and takes it off before it is deleted.
struct Enrolling {
    cloud: Arc<dyn Cloud>,
    roll: Arc<NodeRegistry>,
    boot: Arc<Boot>,
}

impl Cloud for Enrolling {
    fn call(&self, call: &CloudCall) -> Result<(), CloudError> {
        match call {
            CloudCall::Launch(launch) => {
                let unbootable = |fault: cloud::Fault| CloudError::Invalid(fault.to_string());
                self.boot.check_type(&launch.node_type).map_err(unbootable)?;
                let invited = self.roll.invite(launch, self.boot.deadline);
                invited.map_err(|error| CloudError::OutcomeUnknown(error.to_string()))?;
            }
            CloudCall::DeleteNode(node) => self.roll.dismiss(*node),
            _ => {}
        }
        self.cloud.call(call)
    }

    fn list(&self) -> Result<Inventory, CloudError> {
        self.cloud.list()
    }

    fn skip_waits(&self) {
        self.roll.close();
        self.cloud.skip_waits();
    }
}
