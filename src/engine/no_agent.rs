//! Azure Batch's machines and a cluster's own run no agent, so their scratch cannot grow.

use std::path::PathBuf;

use crate::{
    growth::GrowthSettings,
    model::{Attempt, NodeId, ScratchId, ScratchSpec, Space, Supply, VolumeSpec},
    protocol::{Agent, AgentError, Measured, RunningTask, Usage},
};

pub(crate) struct NoAgent;

fn absent<T>() -> Result<T, AgentError> {
    Err(AgentError("these machines have no agent".to_owned()))
}

impl Agent for NoAgent {
    fn set_up_node(
        &self,
        _: NodeId,
        _: Option<ScratchSpec>,
        _: Option<VolumeSpec>,
    ) -> Result<Measured, AgentError> {
        absent()
    }

    fn tear_down_node(&self, _: NodeId) -> Result<(), AgentError> {
        Ok(())
    }

    fn make_scratch(&self, _: NodeId, _: ScratchSpec) -> Result<PathBuf, AgentError> {
        absent()
    }

    fn remove_scratch(&self, _: ScratchId) -> Result<(), AgentError> {
        Ok(())
    }

    fn enter(&self, _: RunningTask) -> Result<(), AgentError> {
        absent()
    }

    fn leave(&self, _: Attempt) -> Result<Usage, AgentError> {
        absent()
    }

    fn supply(&self, _: NodeId, _: Space, _: Supply) {}

    fn set_growth(&self, _: GrowthSettings) {}

    fn usage(&self, _: Attempt) -> Result<Usage, AgentError> {
        absent()
    }

    fn shut_down(&self) -> Result<(), AgentError> {
        Ok(())
    }
}
