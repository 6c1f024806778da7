//! The agents of all nodes, as one: each order goes to the node that it concerns.

use std::{
    path::PathBuf,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use super::{Link, NodeRegistry, link::CommandResult};
use crate::{
    cloud::PaidCloud,
    growth::GrowthSettings,
    host::Locked,
    model::{
        Attempt, CloudError, Fact, NodeId, ScratchId, ScratchSpec, Space, Supply, VolumeId,
        VolumeSpec,
    },
    protocol::{
        Agent, AgentCommand, AgentError, AgentReply, Contact, DeviceName, Measured, RunningTask,
        Usage,
        slurm::{SlurmCommand, SlurmNodes, SlurmTaskStatus},
    },
    rest::Deadline,
    store::LinkRecord,
};

/// A cloud can take a while to own to a volume that it has just attached.
const LOCATING_PATIENCE: Duration = Duration::from_mins(3);

/// A call fails once its node has gone or its order is overdue, and may then be made again.
#[derive(Clone)]
pub(super) struct Agents {
    pub registry: Arc<NodeRegistry>,
    /// Without one, volumes are loop devices, which a node finds by their ids.
    pub cloud: Option<Arc<dyn PaidCloud>>,
    pub boot_deadline: Duration,
}

impl Agents {
    fn link(&self, node: NodeId) -> Result<Arc<Link>, AgentError> {
        self.registry.link(node).ok_or_else(|| AgentError(format!("{node} has gone")))
    }

    fn note(&self, link: &Link, change: impl FnOnce(&mut LinkRecord)) -> Result<(), AgentError> {
        self.registry.change(link, change).map(drop).map_err(|error| AgentError(error.to_string()))
    }

    fn ask(&self, link: &Link, command: AgentCommand) -> CommandResult {
        let devices = self.locate_all(link, &command)?;
        link.ask(command, devices, self.boot_deadline)
    }

    fn locate_all(
        &self,
        link: &Link,
        command: &AgentCommand,
    ) -> Result<Vec<(VolumeId, DeviceName)>, AgentError> {
        let Some(cloud) = &self.cloud else { return Ok(Vec::new()) };
        let named = |VolumeSpec { id, .. }| Ok((id, Self::locate(&**cloud, link, id)?));
        command.volumes().into_iter().map(named).collect()
    }

    fn locate(
        cloud: &dyn PaidCloud,
        link: &Link,
        volume: VolumeId,
    ) -> Result<DeviceName, AgentError> {
        if let Some(name) = link.devices.locked().get(&volume) {
            return Ok(name.clone());
        }
        let mut doubt = CloudError::NotFound;
        let found =
            Deadline::after(LOCATING_PATIENCE).poll(|| match cloud.locate(link.node, volume) {
                Ok(name) => Ok(Some(name)),
                Err(
                    error @ (CloudError::NotFound
                    | CloudError::Throttled
                    | CloudError::OutcomeUnknown(_)),
                ) if link.is_open() => {
                    doubt = error;
                    Ok(None)
                }
                Err(error) => Err(error),
            });
        let name = found.and_then(|found| found.ok_or(doubt)).map_err(|error| {
            AgentError(format!("the cloud does not say which device {volume} is: {error}"))
        })?;
        link.devices.locked().insert(volume, name.clone());
        Ok(name)
    }

    fn usage_by(&self, link: &Link, command: AgentCommand) -> Result<Usage, AgentError> {
        match self.ask(link, command)? {
            AgentReply::Usage(usage) => Ok(usage),
            other => Err(other.unexpected()),
        }
    }
}

impl Agent for Agents {
    fn set_up_node(
        &self,
        node: NodeId,
        scratch: Option<ScratchSpec>,
        swap: Option<VolumeSpec>,
    ) -> Result<Measured, AgentError> {
        match self.ask(&*self.link(node)?, AgentCommand::SetUpNode { node, scratch, swap })? {
            AgentReply::Measured(measured) => Ok(measured),
            other => Err(other.unexpected()),
        }
    }

    /// The whole machine is about to go, and may be past answering.
    fn tear_down_node(&self, _node: NodeId) -> Result<(), AgentError> {
        Ok(())
    }

    fn make_scratch(&self, node: NodeId, scratch: ScratchSpec) -> Result<PathBuf, AgentError> {
        let link = self.link(node)?;
        self.note(&link, |record| _ = record.scratches.insert(scratch.id))?;
        match self.ask(&link, AgentCommand::MakeScratch { node, scratch })? {
            AgentReply::Mounted(folder) => Ok(folder),
            other => Err(other.unexpected()),
        }
    }

    fn remove_scratch(&self, scratch: ScratchId) -> Result<(), AgentError> {
        let link = self.registry.link_with(|record| record.scratches.contains(&scratch));
        let Some(link) = link else { return Ok(()) };
        self.ask(&link, AgentCommand::RemoveScratch(scratch))?;
        self.note(&link, |record| {
            record.scratches.remove(&scratch);
            record.held.remove(&Space::Scratch(scratch));
        })
    }

    fn enter(&self, task: RunningTask) -> Result<(), AgentError> {
        let link = self.link(task.node)?;
        self.note(&link, |record| _ = record.attempts.insert(task.attempt))?;
        self.ask(&link, AgentCommand::Enter(task)).map(drop)
    }

    fn enter_pod(&self, task: RunningTask, uid: &str) -> Result<(), AgentError> {
        let link = self.link(task.node)?;
        self.note(&link, |record| _ = record.attempts.insert(task.attempt))?;
        self.ask(&link, AgentCommand::EnterPod { task, uid: uid.to_owned() }).map(drop)
    }

    fn leave(&self, attempt: Attempt) -> Result<Usage, AgentError> {
        let link = self.registry.link_with(|record| record.attempts.contains(&attempt));
        let Some(link) = link else { return Ok(Usage::default()) };
        let usage = self.usage_by(&link, AgentCommand::Leave(attempt))?;
        self.note(&link, |record| _ = record.attempts.remove(&attempt))?;
        Ok(usage)
    }

    fn supply(&self, node: NodeId, space: Space, supply: Supply) {
        let Some(link) = self.registry.link(node) else { return };
        let (agents, command) = (self.clone(), AgentCommand::Supply { node, space, supply });
        // With no thread to be had, the agent asks again.
        let _ = thread::Builder::new().spawn(move || match agents.locate_all(&link, &command) {
            Ok(devices) => drop(link.send(command, devices)),
            Err(AgentError(reason)) => {
                (agents.registry.report)(Fact::SpaceStuck { node, space, reason });
            }
        });
    }

    fn set_growth(&self, growth: GrowthSettings) {
        self.registry.set_growth(growth);
    }

    fn usage(&self, attempt: Attempt) -> Result<Usage, AgentError> {
        let link = self.registry.link_with(|record| record.attempts.contains(&attempt));
        link.map_or_else(
            || Ok(Usage::default()),
            |link| self.usage_by(&link, AgentCommand::Usage(attempt)),
        )
    }

    fn contact(&self, node: NodeId) -> Contact {
        self.registry.link(node).map_or(Contact::Kept, |link| link.contact(Instant::now()))
    }

    fn shut_down(&self) -> Result<(), AgentError> {
        self.registry.close();
        Ok(())
    }
}

impl SlurmNodes for Agents {
    fn ask(
        &self,
        node: NodeId,
        command: SlurmCommand,
    ) -> Result<Option<SlurmTaskStatus>, AgentError> {
        match self.ask(&*self.link(node)?, AgentCommand::Slurm(command))? {
            AgentReply::Lodger(lodger) => Ok(lodger.map(|lodger| *lodger)),
            other => Err(other.unexpected()),
        }
    }
}
