//! What the user is told.

use std::time::Duration;

use serde::Serialize;

use super::{NodeId, TaskId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Event {
    pub at: Duration,
    pub kind: EventKind,
    pub node: Option<NodeId>,
    /// The task that it concerns, or the first of several. The message does not name it.
    pub task: Option<TaskId>,
    pub message: String,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum EventKind {
    NodeLaunched,
    NodeReady,
    NodeRemoved,
    NodeLost,
    NodeInterrupted,
    LaunchFailed,
    DeleteFailed,
    CapacityLearned,
    MemoryLearned,
    OrphanDeleted,
    TaskWaiting,
    TaskUnfit,
    TaskRetried,
    TaskRestarted,
    TaskFailed,
    TaskStalled,
    TaskHeld,
    TaskReleased,
    DiskGrown,
    DiskAttached,
    SwapAdded,
    GrowthFailed,
}

impl EventKind {
    /// Whether it is part of every healthy run, and so is not worth interrupting the user for.
    pub(crate) fn is_routine(self) -> bool {
        matches!(self, Self::NodeLaunched | Self::NodeReady | Self::NodeRemoved)
    }
}
