//! The one mapping from the calls of an [`Agent`] to commands and their replies.

use std::path::PathBuf;

use super::{
    agent::{Agent, AgentError, Contact, Measured, RunningTask, Usage},
    command::{AgentCommand, AgentReply, CommandResult, VolumeChange},
};
use crate::{
    growth::GrowthSettings,
    model::{Attempt, NodeId, ScratchId, ScratchSpec, Space, Supply, VolumeSpec},
};

/// A way to get commands to an agent in another process. Every transport is an [`Agent`].
pub(crate) trait AgentTransport: Send + Sync {
    /// Sends a command, and waits until it is answered or overdue.
    fn call(&self, command: AgentCommand) -> CommandResult;

    /// As [`Self::call`], for a command that does not lead to its node by itself.
    fn call_node(&self, _node: NodeId, command: AgentCommand) -> CommandResult {
        self.call(command)
    }

    /// Sends a command and returns at once. Its reply is dropped.
    fn send(&self, command: AgentCommand);

    /// See [`Agent::contact`].
    fn contact_with(&self, _node: NodeId) -> Contact {
        Contact::Kept
    }

    /// See [`Agent::is_holding`].
    fn has_hold_on(&self, _node: NodeId) -> bool {
        false
    }

    /// See [`Agent::shut_down`].
    fn close(&self) -> Result<(), AgentError>;
}

impl<T: AgentTransport> Agent for T {
    fn set_up_node(
        &self,
        node: NodeId,
        scratch: Option<ScratchSpec>,
        swap: Option<VolumeSpec>,
    ) -> Result<Measured, AgentError> {
        match self.call(AgentCommand::SetUpNode { node, scratch, swap })? {
            AgentReply::Measured(measured) => Ok(measured),
            other => Err(other.unexpected()),
        }
    }

    fn tear_down_node(&self, node: NodeId) -> Result<(), AgentError> {
        self.call(AgentCommand::TearDownNode(node)).map(drop)
    }

    fn make_scratch(&self, node: NodeId, scratch: ScratchSpec) -> Result<PathBuf, AgentError> {
        match self.call(AgentCommand::MakeScratch { node, scratch })? {
            AgentReply::Mounted(folder) => Ok(folder),
            other => Err(other.unexpected()),
        }
    }

    fn remove_scratch(&self, scratch: ScratchId) -> Result<(), AgentError> {
        self.call(AgentCommand::RemoveScratch(scratch)).map(drop)
    }

    fn make_task_volume(
        &self,
        node: NodeId,
        scratch: ScratchId,
        attempt: Attempt,
    ) -> Result<Option<PathBuf>, AgentError> {
        let change = VolumeChange::Make(scratch);
        match self.call(AgentCommand::TaskVolume { node, attempt, change })? {
            AgentReply::Mounted(folder) => Ok(Some(folder)),
            AgentReply::Done => Ok(None),
            other => Err(other.unexpected()),
        }
    }

    fn remove_task_volume(&self, node: NodeId, attempt: Attempt) -> Result<(), AgentError> {
        self.call(AgentCommand::TaskVolume { node, attempt, change: VolumeChange::Remove })
            .map(drop)
    }

    fn abandon(&self, node: NodeId, attempt: Attempt) {
        self.send(AgentCommand::TaskVolume { node, attempt, change: VolumeChange::Abandon });
    }

    fn enter(&self, task: RunningTask) -> Result<(), AgentError> {
        self.call(AgentCommand::Enter(task)).map(drop)
    }

    fn enter_pod(&self, task: RunningTask, uid: &str) -> Result<(), AgentError> {
        self.call(AgentCommand::EnterPod { task, uid: uid.to_owned() }).map(drop)
    }

    fn leave(&self, attempt: Attempt) -> Result<Usage, AgentError> {
        self.call(AgentCommand::Leave(attempt)).and_then(usage_in)
    }

    fn supply(&self, node: NodeId, space: Space, supply: Supply) {
        self.send(AgentCommand::Supply { node, space, supply });
    }

    fn set_growth(&self, growth: GrowthSettings) {
        self.send(AgentCommand::SetGrowth(growth));
    }

    fn usage(&self, attempt: Attempt) -> Result<Usage, AgentError> {
        self.call(AgentCommand::Usage(attempt)).and_then(usage_in)
    }

    fn direct_usage(&self, node: NodeId, id: super::DirectId) -> Result<Usage, AgentError> {
        self.call_node(node, AgentCommand::Usage(id.to_attempt())).and_then(usage_in)
    }

    fn contact(&self, node: NodeId) -> Contact {
        self.contact_with(node)
    }

    fn is_holding(&self, node: NodeId) -> bool {
        self.has_hold_on(node)
    }

    fn shut_down(&self) -> Result<(), AgentError> {
        self.close()
    }
}

fn usage_in(reply: AgentReply) -> Result<Usage, AgentError> {
    match reply {
        AgentReply::Usage(usage) => Ok(usage),
        other => Err(other.unexpected()),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;
    use crate::model::TaskId;

    /// Replies to every command with a usage, and records whether the caller waited.
    #[derive(Default)]
    struct Recorder(Mutex<Vec<(AgentCommand, bool)>>);

    impl AgentTransport for Recorder {
        fn call(&self, command: AgentCommand) -> CommandResult {
            self.0.lock().unwrap().push((command, true));
            Ok(AgentReply::Usage(Usage { was_denied_disk: true, ..Usage::default() }))
        }

        fn send(&self, command: AgentCommand) {
            self.0.lock().unwrap().push((command, false));
        }

        fn close(&self) -> Result<(), AgentError> {
            Ok(())
        }
    }

    #[test]
    fn a_supply_and_new_settings_are_sent_without_waiting() {
        let (agent, node) = (Recorder::default(), NodeId(1));
        let attempt = Attempt { task: TaskId(1), number: 1 };
        let (space, supply) = (Space::Swap, Supply::Refused("no".to_owned()));
        assert!(agent.leave(attempt).unwrap().was_denied_disk);
        agent.supply(node, space, supply.clone());
        agent.set_growth(GrowthSettings::default());
        assert_eq!(
            agent.0.into_inner().unwrap(),
            [
                (AgentCommand::Leave(attempt), true),
                (AgentCommand::Supply { node, space, supply }, false),
                (AgentCommand::SetGrowth(GrowthSettings::default()), false),
            ]
        );
    }

    #[test]
    fn a_reply_of_the_wrong_kind_is_an_error() {
        assert!(Recorder::default().set_up_node(NodeId(1), None, None).is_err());
    }
}
