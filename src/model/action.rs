//! What the step asks of the outside world. Every action may be repeated without harm.

use serde::{Deserialize, Serialize};

use super::{Attempt, ClusterCall, Event, Market, NodeId, ScratchId, Space, VolumeId};
use crate::{
    task::{Request, Reservation},
    units::{Bytes, Dollars, Throughput},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Action {
    /// Answered by [`Fact::Replied`](super::Fact::Replied), unless the answer is lost.
    Call(CloudCall),
    /// Answered by [`Fact::Listed`](super::Fact::Listed), unless it fails.
    List,
    /// Answered by [`Fact::QuotasListed`](super::Fact::QuotasListed).
    ListQuotas,
    /// Make the attempt's own scratch, run it, remove that scratch, and report. For an attempt that
    /// the engine already knows, it only reports again.
    Start(Start),
    /// End the attempt, which then reports [`Outcome::Canceled`](super::Outcome::Canceled),
    /// unless it had ended already.
    Cancel(Attempt),
    /// For the cluster's own nodes.
    Cluster(ClusterCall),
    /// Accept no more work on the node, then answer with [`Fact::Closed`](super::Fact::Closed).
    Close(NodeId),
    /// The answer to [`Fact::SpaceWanted`](super::Fact::SpaceWanted), for the node's agent.
    Supply { node: NodeId, space: Space, supply: Supply },
    /// Tell the user.
    Report(Event),
}

/// A change to what the cloud holds. Whatever is created carries the ownership tag.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum CloudCall {
    Launch(Launch),
    /// Also deletes the volumes that were set to go with it.
    DeleteNode(NodeId),
    /// Create the volume, attach it, and set it to go with the node.
    Attach {
        node: NodeId,
        volume: VolumeSpec,
    },
    Enlarge(VolumeSpec),
    /// Detaches it first.
    DeleteVolume(VolumeId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub node: NodeId,
    pub node_type: String,
    pub market: Market,
    pub max_spot_price: Option<Dollars>,
    /// It never changes: another zone is another launch. With none, the cloud chooses.
    pub zone: Option<String>,
    /// The scratch that tasks share. The node joins once its agent has made it, and the swap.
    pub scratch: Option<ScratchSpec>,
    pub swap: Option<VolumeSpec>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct VolumeSpec {
    pub id: VolumeId,
    pub size: Bytes,
    /// What to provision when the volume is made, if that is more than its type includes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub throughput: Option<Throughput>,
}

impl VolumeSpec {
    /// A volume with the throughput that its type includes.
    pub(crate) const fn new(id: VolumeId, size: Bytes) -> Self {
        Self { id, size, throughput: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ScratchSpec {
    pub id: ScratchId,
    pub backing: Backing,
}

/// What a new scratch is made on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Backing {
    /// The machine's own disk, which yields this much scratch.
    LocalDisk(Bytes),
    Volume(VolumeSpec),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Start {
    pub attempt: Attempt,
    pub node: NodeId,
    /// For this attempt: a retry may have more than the task asked for.
    /// The task is told this, and its memory is the task's limit.
    pub request: Request,
    /// What right-sizing keeps for the attempt. Its cpus are then a weight, and there is no quota.
    /// If its memory is below the request's, the node may preempt the attempt.
    pub reserved: Option<Reservation>,
    pub scratch: TaskScratch,
    /// What it takes of the node under Azure Batch.
    pub slots: u64,
}

impl Start {
    pub(crate) fn is_preemptible(&self) -> bool {
        self.reserved.is_some_and(|reserved| reserved.is_preemptible(&self.request))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum TaskScratch {
    /// The task asked for none, and the node has none.
    None,
    Shared(ScratchId),
    /// On a volume that is already attached.
    Own(ScratchSpec),
}

impl TaskScratch {
    pub(crate) fn id(self) -> Option<ScratchId> {
        match self {
            Self::None => None,
            Self::Shared(id) => Some(id),
            Self::Own(spec) => Some(spec.id),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Supply {
    /// Every volume of the space, at its present size. It can be less than was wanted.
    Volumes(Vec<VolumeSpec>),
    /// No more will come, and why, in words for the tasks' user.
    Refused(String),
}

impl Launch {
    /// The volumes that are made with the node, and set to go with it.
    pub(crate) fn volumes(&self) -> impl Iterator<Item = VolumeSpec> + use<> {
        self.scratch.and_then(|scratch| scratch.volume()).into_iter().chain(self.swap)
    }
}

impl ScratchSpec {
    pub(crate) fn volume(&self) -> Option<VolumeSpec> {
        match self.backing {
            Backing::Volume(volume) => Some(volume),
            Backing::LocalDisk(_) => None,
        }
    }
}
