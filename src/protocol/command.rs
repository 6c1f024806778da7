//! The calls of an [`Agent`](super::Agent) as data, for a pipe or a network to carry.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{
    AgentError, DeviceName, Measured, RunningTask, Usage,
    slurm::{SlurmCommand, SlurmTaskStatus},
};
use crate::{
    growth::GrowthSettings,
    model::{Attempt, Fact, NodeId, ScratchId, ScratchSpec, Space, Supply, VolumeId, VolumeSpec},
    units::Bytes,
};

/// Any may be given again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum AgentCommand {
    SetUpNode {
        node: NodeId,
        scratch: Option<ScratchSpec>,
        swap: Option<VolumeSpec>,
    },
    TearDownNode(NodeId),
    MakeScratch {
        node: NodeId,
        scratch: ScratchSpec,
    },
    RemoveScratch(ScratchId),
    Enter(RunningTask),
    EnterPod {
        #[serde(rename = "tenant")]
        task: RunningTask,
        uid: String,
    },
    Leave(Attempt),
    Supply {
        node: NodeId,
        space: Space,
        supply: Supply,
    },
    SetGrowth(GrowthSettings),
    Usage(Attempt),
    /// What a paid cloud calls these volumes. It comes before the order that needs them.
    Name(Vec<(VolumeId, DeviceName)>),
    /// For the steward of a Slurm node, and not for its daemon.
    Slurm(SlurmCommand),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum AgentReply {
    Done,
    Measured(Measured),
    Mounted(PathBuf),
    Usage(Usage),
    Lodger(Option<Box<SlurmTaskStatus>>),
}

/// What an agent says of a space unasked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum SpaceUpdate {
    Wanted(Bytes),
    Usable(Bytes),
    Stuck(String),
    Held(bool),
}

impl AgentCommand {
    /// Whether the daemon answers it without running a program.
    pub(crate) fn is_quick(&self) -> bool {
        matches!(self, Self::Enter(_) | Self::EnterPod { .. } | Self::Leave(_) | Self::Usage(_))
    }

    /// Those whose devices it takes to carry the order out.
    pub(crate) fn volumes(&self) -> Vec<VolumeSpec> {
        match self {
            Self::SetUpNode { scratch, swap, .. } => {
                scratch.and_then(|scratch| scratch.volume()).into_iter().chain(*swap).collect()
            }
            Self::MakeScratch { scratch, .. } => scratch.volume().into_iter().collect(),
            Self::Supply { supply: Supply::Volumes(volumes), .. } => volumes.clone(),
            _ => Vec::new(),
        }
    }
}

impl AgentReply {
    pub(crate) fn unexpected(&self) -> AgentError {
        AgentError(format!("the agent gave an answer to another order: {self:?}"))
    }
}

impl SpaceUpdate {
    pub(crate) fn into_fact(self, node: NodeId, space: Space) -> Fact {
        match self {
            Self::Wanted(size) => Fact::SpaceWanted { node, space, size },
            Self::Usable(supplied) => Fact::SpaceUsable { node, space, supplied },
            Self::Stuck(reason) => Fact::SpaceStuck { node, space, reason },
            Self::Held(is_held) => Fact::Held { node, space, is_held },
        }
    }

    /// Undoes [`Self::into_fact`].
    pub(crate) fn of(fact: Fact) -> Option<(Space, Self)> {
        Some(match fact {
            Fact::SpaceWanted { space, size, .. } => (space, Self::Wanted(size)),
            Fact::SpaceUsable { space, supplied, .. } => (space, Self::Usable(supplied)),
            Fact::SpaceStuck { space, reason, .. } => (space, Self::Stuck(reason)),
            Fact::Held { space, is_held, .. } => (space, Self::Held(is_held)),
            _ => return None,
        })
    }
}
