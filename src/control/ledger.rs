//! The records that must outlive a restart. Everything else in [`State`](super::State) is derived.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use serde_with::serde_as;

use super::{
    calls::{PendingCall, Subject},
    kinds::{KindId, Kinds},
    setbacks::Setbacks,
    shortage::Shortages,
    sweep::LISTING_LAG,
    tracked::{TrackedBTreeMap, TrackedHashMap},
};
use crate::{
    model::{
        AttemptSummary, Launch, NodeId, NodeSummary, Overhead, ScratchSpec, Space, TaskId,
        TaskState, Usable, VolumeId,
    },
    plan::{NodeDisk, OfferId, Room},
    task::Request,
    units::{Bytes, Dollars, Millicores},
};

/// To be stored after a step and before its actions are carried out, so that intent comes first.
#[derive(Debug, Default)]
pub(crate) struct Ledger {
    pub(super) tasks: TrackedHashMap<TaskId, TaskRecord>,
    /// Every node that may exist, from intent until it is known to be gone.
    pub(super) nodes: TrackedBTreeMap<NodeId, Box<Node>>,
    pub(super) past_nodes: TrackedBTreeMap<NodeId, NodeSummary>,
    pub(super) volumes: TrackedHashMap<VolumeId, Volume>,
    /// The sizes that spaces wanted and the hourly limit refused.
    pub(super) unaffordable: BTreeMap<(NodeId, Space), Bytes>,
    pub(super) calls: TrackedHashMap<Subject, PendingCall>,
    /// The least that any node of each type has measured.
    pub(super) capacities: BTreeMap<String, Usable>,
    /// What those measurements were less.
    pub(super) overhead: Overhead,
    pub(super) boot_time: Option<Duration>,
    pub(super) kinds: Kinds,
    pub(super) shortages: Shortages,
    /// Messages that are not to be repeated.
    pub(super) reported: FxHashSet<Arc<str>>,
    pub(super) last_ids: LastIds,
    /// Of the catalog and the policy, to tell a restart under other settings from a plain one.
    pub(super) settings_digest: Option<u64>,
    /// Of the latest stored step, so that a clock that was set back cannot undo it.
    pub(super) time: Duration,
    pub(super) is_all_submitted: bool,
    pub(super) is_shutting_down: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct LastIds {
    pub task: u64,
    pub node: u64,
    pub volume: u64,
    pub scratch: u64,
}

pub(super) fn next(last_id: &mut u64) -> u64 {
    *last_id += 1;
    *last_id
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct TaskRecord {
    pub kind: KindId,
    /// For the next attempt.
    pub request: Request,
    pub submitted_at: Duration,
    pub phase: TaskPhase,
    /// The number of the latest attempt that the engine was asked to start.
    pub attempt: u32,
    pub attempts: Vec<AttemptSummary>,
    /// Retries after running out of memory or disk.
    pub retries: u32,
    /// Attempts that ended because the node went away.
    pub losses: u32,
    /// Launches for it that the cloud refused as invalid.
    pub refusals: u32,
    /// New nodes on which its scheduler would not place it.
    #[serde(default)]
    pub passed_over: u32,
    pub exit_status: Option<i32>,
    /// The last thing that kept a node from being bought for its next attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waited_for: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setbacks: Option<Box<Setbacks>>,
    /// The disk that its request had before learning raised it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_disk: Option<Bytes>,
    /// It was accepted under earlier settings, and the present ones rule it out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_ruled_out_by_change: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum TaskPhase {
    /// A direct task, until its scheduler says where it is.
    Unseen,
    Waiting,
    Placed(Placement),
    Ended {
        state: TaskState,
        reason: Option<Arc<str>>,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Placement {
    pub node: NodeId,
    pub takes: Room,
    pub own_scratch: Option<ScratchSpec>,
    pub stage: Stage,
    pub is_canceled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Stage {
    AwaitingNode,
    AwaitingVolume,
    /// The node is ready, and it is up to the task's scheduler.
    Reserved {
        since: Duration,
    },
    Starting,
    Running {
        since: Duration,
    },
}

impl Stage {
    /// Whether the engine has been told of the attempt, so that only the engine can end it.
    pub(super) fn is_with_engine(self) -> bool {
        matches!(self, Self::Starting | Self::Running { .. })
    }
}

#[serde_as]
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Node {
    pub launch: Launch,
    /// A position, so it is found again from `launch` whenever the offers are listed anew.
    #[serde(skip)]
    pub offer: OfferId,
    pub disk: NodeDisk,
    pub usable: Usable,
    /// Its room when empty.
    pub room: Room,
    /// What its tasks leave of that. Attachment slots are counted from `volumes` instead.
    pub free: Room,
    /// The machine and the volumes that it was launched with, for an hour.
    pub price: Dollars,
    pub phase: NodePhase,
    /// When its phase has lasted long enough.
    pub deadline: Option<Duration>,
    pub launched_at: Duration,
    /// The latest time at which the cloud can have made it. A repeated launch may be the one that did.
    #[serde(default)]
    pub made_by: Duration,
    pub ready_at: Option<Duration>,
    /// How often in a row it has been asked in vain whether it is empty.
    #[serde(default)]
    pub unanswered: u32,
    pub tasks: BTreeSet<TaskId>,
    pub volumes: Vec<VolumeId>,
    /// What its volumes have cost, up to their latest change.
    pub disk_cost: Dollars,
    /// Spaces whose growth has met trouble.
    #[serde_as(as = "Vec<(_, _)>")]
    pub troubles: BTreeMap<Space, Trouble>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum NodePhase {
    /// Recorded, and the cloud has not yet said yes.
    Intent,
    Launching,
    Joined,
    /// Takes no more work, and waits for evidence that it is empty.
    Closed,
    /// Being deleted.
    Removing,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Trouble {
    pub is_held: bool,
    /// The latest reason for which more space did not come.
    pub failure: Option<String>,
    /// The cloud refused for good, so it is not asked again.
    pub is_final: bool,
}

impl Node {
    pub(super) fn is_open(&self) -> bool {
        matches!(self.phase, NodePhase::Intent | NodePhase::Launching | NodePhase::Joined)
    }

    /// From when the cloud's listings and answers can be trusted to know of it.
    pub(super) fn known_from(&self) -> Duration {
        self.made_by.max(self.launched_at) + LISTING_LAG
    }

    /// Whether every task on the node uses `space`, or might.
    pub(super) fn shares(&self, space: Space) -> bool {
        space == Space::Swap
            || self.launch.scratch.is_some_and(|own| space == Space::Scratch(own.id))
    }

    /// These amounts as shares of its cpus and of its memory.
    pub(super) fn shares_of(&self, cpus: Millicores, memory: Bytes) -> (f64, f64) {
        let share = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
        (share(cpus.get(), self.room.cpus.get()), share(memory.get(), self.room.memory.get()))
    }

    /// What another task could have now.
    pub(super) fn vacancy(&self) -> Option<Room> {
        if !self.is_open() || self.troubles.keys().any(|&space| self.shares(space)) {
            return None;
        }
        let added = self.volumes.len().saturating_sub(self.launch.volumes().count());
        Some(Room { attachments: self.room.attachments.saturating_sub(added as u64), ..self.free })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Volume {
    pub node: NodeId,
    pub space: Space,
    /// By name. It depends on the node, which the volume may outlast.
    #[serde(default)]
    pub volume_type: String,
    pub size: Bytes,
    pub phase: VolumePhase,
    /// The size that the user was last told of; zero for a new volume that growth asked for.
    pub announced: Bytes,
    /// Since when it has been billed at its present size.
    pub billed_since: Option<Duration>,
    pub enlarged_at: Vec<Duration>,
    pub may_enlarge: bool,
    /// Until when a call of an earlier server's may still make it, so that a deletion is not final.
    #[serde(default)]
    pub in_doubt_until: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum VolumePhase {
    /// Counted against the limits, and made once its node is ready.
    Planned,
    /// Being made for a task that waits for it, or else for growth.
    Attaching(Option<TaskId>),
    /// Attached, and set to go with its node.
    Ready,
    Enlarging {
        to: Bytes,
    },
    Deleting,
}

impl Volume {
    /// The size that limits must allow for.
    pub(super) fn committed_size(&self) -> Bytes {
        match self.phase {
            VolumePhase::Enlarging { to } => to,
            _ => self.size,
        }
    }
}
