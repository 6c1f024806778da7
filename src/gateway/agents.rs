//! The agents of all nodes, as one: each command goes to the node that it concerns.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use super::{Link, NodeRegistry};
use crate::{
    cloud::PaidCloud,
    host::Locked,
    model::{Attempt, CloudError, Fact, NodeId, Space, VolumeId, VolumeSpec},
    protocol::{
        AgentCommand, AgentError, AgentReply, AgentTransport, CommandResult, Contact, DeviceName,
        RunningTask, Usage,
        slurm::{SlurmCommand, SlurmNodes, SlurmTaskStatus},
    },
    rest::Deadline,
    store::LinkRecord,
};

/// A newly attached volume can be missing from listings for a few minutes.
const LOCATE_TIMEOUT: Duration = Duration::from_mins(3);

/// A call fails once its node has gone or its command is overdue, and may then be made again.
#[derive(Clone)]
pub(super) struct Agents {
    pub registry: Arc<NodeRegistry>,
    /// Without a paid cloud, volumes are loop devices, which a node finds by their ids.
    pub cloud: Option<Arc<dyn PaidCloud>>,
    pub boot_deadline: Duration,
}

impl Agents {
    fn link(&self, node: NodeId) -> Result<Arc<Link>, AgentError> {
        self.registry.link(node).ok_or_else(|| AgentError(format!("{node} has gone")))
    }

    fn record(&self, link: &Link, change: impl FnOnce(&mut LinkRecord)) -> Result<(), AgentError> {
        self.registry.change(link, change).map(drop).map_err(|error| AgentError(error.to_string()))
    }

    fn call_on(&self, link: &Link, command: AgentCommand) -> CommandResult {
        let devices = self.locate_all(link, &command)?;
        link.call(command, devices, self.boot_deadline)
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
        let mut last_error = CloudError::NotFound;
        let found =
            Deadline::after(LOCATE_TIMEOUT).poll(|| match cloud.locate(link.node, volume) {
                Ok(name) => Ok(Some(name)),
                Err(
                    error @ (CloudError::NotFound
                    | CloudError::Throttled
                    | CloudError::OutcomeUnknown(_)),
                ) if link.is_open() => {
                    last_error = error;
                    Ok(None)
                }
                Err(error) => Err(error),
            });
        let name = found.and_then(|found| found.ok_or(last_error)).map_err(|error| {
            AgentError(format!("the cloud does not say which device {volume} is: {error}"))
        })?;
        link.devices.locked().insert(volume, name.clone());
        Ok(name)
    }

    fn link_with_attempt(&self, attempt: Attempt) -> Option<Arc<Link>> {
        self.registry.link_with(|record| record.attempts.contains(&attempt))
    }
}

/// A scratch or attempt is recorded before its node hears of it, so that later commands which name
/// only that scratch or attempt find the node, even after a restart.
impl AgentTransport for Agents {
    fn call(&self, command: AgentCommand) -> CommandResult {
        let unknown_attempt = || Ok(AgentReply::Usage(Usage::default()));
        match command {
            AgentCommand::SetUpNode { node, .. }
            | AgentCommand::Supply { node, .. }
            | AgentCommand::TaskVolume { node, .. } => self.call_on(&*self.link(node)?, command),
            // The whole machine is about to be deleted, and may already have stopped answering.
            AgentCommand::TearDownNode(_) => Ok(AgentReply::Done),
            AgentCommand::MakeScratch { node, scratch } => {
                let link = self.link(node)?;
                self.record(&link, |record| _ = record.scratches.insert(scratch.id))?;
                self.call_on(&link, command)
            }
            AgentCommand::RemoveScratch(scratch) => {
                let link = self.registry.link_with(|record| record.scratches.contains(&scratch));
                let Some(link) = link else { return Ok(AgentReply::Done) };
                let reply = self.call_on(&link, command)?;
                self.record(&link, |record| {
                    record.scratches.remove(&scratch);
                    record.held.remove(&Space::Scratch(scratch));
                })?;
                Ok(reply)
            }
            AgentCommand::Enter(RunningTask { node, attempt, .. })
            | AgentCommand::EnterPod { task: RunningTask { node, attempt, .. }, .. } => {
                let link = self.link(node)?;
                self.record(&link, |record| _ = record.attempts.insert(attempt))?;
                self.call_on(&link, command)
            }
            AgentCommand::Leave(attempt) => {
                let Some(link) = self.link_with_attempt(attempt) else { return unknown_attempt() };
                let reply = self.call_on(&link, command)?;
                self.record(&link, |record| _ = record.attempts.remove(&attempt))?;
                Ok(reply)
            }
            AgentCommand::Usage(attempt) => match self.link_with_attempt(attempt) {
                Some(link) => self.call_on(&link, command),
                None => unknown_attempt(),
            },
            // Every node gets the settings in the response to its poll.
            AgentCommand::SetGrowth(growth) => {
                self.registry.set_growth(growth);
                Ok(AgentReply::Done)
            }
            AgentCommand::Slurm(_) => {
                Err(AgentError("a command for Slurm needs a node".to_owned()))
            }
        }
    }

    fn call_node(&self, node: NodeId, command: AgentCommand) -> CommandResult {
        self.call_on(&*self.link(node)?, command)
    }

    fn send(&self, command: AgentCommand) {
        let (node, space) = match command {
            AgentCommand::Supply { node, space, .. } => (node, space),
            AgentCommand::TaskVolume { node, .. } => {
                return drop(self.registry.link(node).map(|link| link.send(command, Vec::new())));
            }
            // The only other command that is sent is `SetGrowth`, which waits for no node.
            _ => return drop(self.call(command)),
        };
        let Some(link) = self.registry.link(node) else { return };
        let agents = self.clone();
        // If no thread can be started, the agent repeats its request.
        let _ = thread::Builder::new().spawn(move || match agents.locate_all(&link, &command) {
            Ok(devices) => drop(link.send(command, devices)),
            Err(AgentError(reason)) => {
                (agents.registry.report)(Fact::SpaceStuck { node, space, reason });
            }
        });
    }

    fn contact_with(&self, node: NodeId) -> Contact {
        self.registry.link(node).map_or(Contact::Kept, |link| link.contact(Instant::now()))
    }

    fn has_hold_on(&self, node: NodeId) -> bool {
        self.registry.link(node).is_some_and(|link| link.is_holding())
    }

    fn close(&self) -> Result<(), AgentError> {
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
        let link = self.link(node)?;
        // A node's reports count only for the attempts in its record.
        match command {
            SlurmCommand::Prepare { attempt, .. } => {
                self.record(&link, |record| _ = record.attempts.insert(attempt))?;
            }
            SlurmCommand::Finish(attempt) | SlurmCommand::Discard(attempt) => {
                self.record(&link, |record| _ = record.attempts.remove(&attempt))?;
            }
            _ => {}
        }
        match self.call_on(&link, AgentCommand::Slurm(command))? {
            AgentReply::SlurmTask(status) => Ok(status.map(|status| *status)),
            other => Err(other.unexpected()),
        }
    }
}
