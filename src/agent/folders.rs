//! The agent of a user without privileges: a scratch is a plain folder, and nothing is watched.

use std::{fs, path::PathBuf};

use crate::{
    growth::GrowthSettings,
    host::{at, folder, machine},
    model::{Attempt, NodeId, ScratchId, ScratchSpec, Space, Supply, VolumeSpec},
    protocol::{Agent, AgentError, Measured, RunningTask, Usage},
};

/// Each scratch is in its node's folder, so a successor needs no record.
pub(super) struct Folders(PathBuf);

impl Folders {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self(folder)
    }

    fn of_node(&self, node: NodeId) -> PathBuf {
        self.0.join(node.to_string())
    }
}

impl Agent for Folders {
    fn set_up_node(
        &self,
        node: NodeId,
        scratch: Option<ScratchSpec>,
        _swap: Option<VolumeSpec>,
    ) -> Result<Measured, AgentError> {
        let mount = scratch.map(|scratch| self.make_scratch(node, scratch)).transpose()?;
        Ok(Measured { mount, memory: machine()?.usable_memory })
    }

    fn tear_down_node(&self, node: NodeId) -> Result<(), AgentError> {
        Ok(folder::remove(&self.of_node(node))?)
    }

    fn make_scratch(&self, node: NodeId, scratch: ScratchSpec) -> Result<PathBuf, AgentError> {
        let path = self.of_node(node).join(scratch.id.to_string());
        fs::create_dir_all(&path).map_err(at(&path))?;
        Ok(path)
    }

    fn remove_scratch(&self, scratch: ScratchId) -> Result<(), AgentError> {
        let nodes = folder::ids_in(&self.0).into_iter();
        let mut paths = nodes.map(|node| self.of_node(node).join(scratch.to_string()));
        Ok(paths.find(|path| path.exists()).map_or(Ok(()), |path| folder::remove(&path))?)
    }

    fn enter(&self, _task: RunningTask) -> Result<(), AgentError> {
        Ok(())
    }

    fn leave(&self, _attempt: Attempt) -> Result<Usage, AgentError> {
        Ok(Usage::default())
    }

    fn supply(&self, _node: NodeId, _space: Space, _supply: Supply) {}

    fn set_growth(&self, _growth: GrowthSettings) {}

    fn usage(&self, _attempt: Attempt) -> Result<Usage, AgentError> {
        Ok(Usage::default())
    }

    fn shut_down(&self) -> Result<(), AgentError> {
        folder::ids_in(&self.0).into_iter().try_for_each(|node| self.tear_down_node(node))
    }
}
