//! What the step is told of the outside world. A fact may arrive late, or more than once.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    Attempt, Buying, CloudCall, CloudError, ClusterLimits, NodeId, Overhead, QuotaListing,
    SchedulerStatus, Space, TaskId, Usable, VolumeId,
};
use crate::{
    task::{Consumption, Kind, Request},
    units::Bytes,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Fact {
    Submitted(Submission),
    /// No further task will come, so there is no company to wait for.
    AllSubmitted,
    /// The user no longer wants the task.
    Canceled(TaskId),
    /// The user wants everything ended: tasks are canceled and every node goes, minimum or not.
    ShutDown,
    /// Where the engine's scheduler has the tasks that were submitted straight to it.
    SchedulerStatuses(Vec<(TaskId, SchedulerStatus)>),
    Overhead(Overhead),
    /// Whether an engine that rounds requests can, for now, grant a fraction of a cpu. It is not in
    /// the ledger, so it is told again after a restart.
    SharesCpus(bool),
    /// It is not in the ledger, so it is told again after a restart.
    Buying(Buying),
    Replied {
        call: CloudCall,
        result: Result<(), CloudError>,
    },
    Listed(Listing),
    /// It replaces the previous one. There is none if the quotas could not be read.
    QuotasListed(Option<QuotaListing>),
    /// The node is ready for tasks, and measures this much as usable.
    Joined {
        node: NodeId,
        usable: Usable,
    },
    /// The node takes no more work, and is or is not known to be empty now. A node with no task on
    /// record is deleted if this never comes.
    Closed {
        node: NodeId,
        is_empty: bool,
    },
    /// The cloud is about to take a spot node back.
    Interrupted(NodeId),
    /// A node that an earlier server left can start no more tasks, as after a reboot.
    Unusable(NodeId),
    /// What the cluster's own nodes can give a job, or why none can be submitted to them. It is not
    /// in the ledger, so it is told again after a restart.
    ClusterLimits(Result<ClusterLimits, Arc<str>>),
    /// The cluster has not started the attempt's job, for this reason in its engine's own words.
    Pending {
        attempt: Attempt,
        reason: Arc<str>,
    },
    Started(Attempt),
    /// The engine has not taken the attempt on, for a reason that may pass. It must be told again.
    StartDeferred {
        attempt: Attempt,
        reason: String,
    },
    /// The attempt is over, its processes are gone and its own scratch is unmounted.
    Ended {
        attempt: Attempt,
        outcome: Outcome,
        measured: Measurements,
    },
    /// What a running attempt has used so far. Its `ran_for` is always known.
    Measured {
        attempt: Attempt,
        measured: Measurements,
    },
    /// The attempt has done no work for this long or, with no time, is working again.
    Stalled {
        attempt: Attempt,
        idle_for: Option<Duration>,
    },
    /// The agent wants the space's devices to total `size`. It repeats this until it is answered.
    SpaceWanted {
        node: NodeId,
        space: Space,
        size: Bytes,
    },
    /// The agent has put `supplied` bytes of devices to use in the space.
    SpaceUsable {
        node: NodeId,
        space: Space,
        supplied: Bytes,
    },
    /// The space cannot grow for a reason that only the agent sees: a device that it cannot use, or
    /// a hold that reached its time limit. Volumes that were just supplied may never become usable.
    SpaceStuck {
        node: NodeId,
        space: Space,
        reason: String,
    },
    /// The agent has paused the tasks that use the space, or released them.
    Held {
        node: NodeId,
        space: Space,
        is_held: bool,
    },
}

/// All that the step may know of a task in advance. Its duration is not among it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Submission {
    pub task: TaskId,
    pub kind: Kind,
    pub request: Request,
    /// False when the request's disk is only the default, which learning may replace.
    pub declares_disk: bool,
}

/// Everything in the cloud that carries the ownership tag. It may lag behind recent changes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Listing {
    /// The time of the step that asked. The listing says nothing of what happened since.
    pub asked_at: Duration,
    pub nodes: Vec<NodeId>,
    pub volumes: Vec<VolumeId>,
}

/// What was measured of an attempt on its node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Measurements {
    /// The step may hear of the start and of the end late, as after a restart.
    pub ran_for: Option<Duration>,
    /// The part of `ran_for` for which the agent had it frozen. That is no waiting of its own, so
    /// take it out before `cpu_time` or the bytes are compared with the time.
    pub held_for: Duration,
    pub peak_scratch: Option<Bytes>,
    /// The most memory that it needed at once: swap counts, and reclaimable page cache does not.
    pub peak_memory: Option<Bytes>,
    /// The time on a cpu of all its processes together.
    pub cpu_time: Option<Duration>,
    /// What it read from and wrote to block devices.
    pub bytes_read: Option<Bytes>,
    pub bytes_written: Option<Bytes>,
}

impl Measurements {
    pub(crate) fn consumption(&self) -> Consumption {
        let Self { cpu_time, bytes_read, bytes_written, .. } = *self;
        Consumption { cpu_time, bytes_read, bytes_written }
    }

    /// The part of `ran_for` that was not held. A hold that is longer than the run came before it.
    pub(crate) fn unheld(&self, ran_for: Duration) -> Duration {
        ran_for.checked_sub(self.held_for).unwrap_or(ran_for)
    }

    pub(crate) fn bytes_moved(&self) -> Option<Bytes> {
        Some(self.bytes_read? + self.bytes_written?)
    }
}

/// How an attempt ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Outcome {
    /// With this status; 128 plus the number for a signal.
    Exited(i32),
    /// `cause` says why no more was to be had, if that is known.
    OutOfMemory {
        status: i32,
        cause: Option<String>,
    },
    OutOfDisk {
        status: i32,
        cause: Option<String>,
    },
    /// It reached its time limit, and was ended.
    TimedOut,
    /// The cluster ended its job after this long, at a limit that is not the task's own.
    OutOfJobTime(Duration),
    /// The engine ended it to protect the machine. A larger request would not help.
    Evicted {
        status: i32,
        reason: String,
    },
    /// Its node ran short of memory while it was above its reservation, so the agent ended it.
    /// The task is not to blame, and runs again.
    Preempted,
    /// The engine can never run it, for this reason.
    NotStarted(String),
    /// The engine could not run it this time, for a reason that may pass.
    StartFailed(String),
    /// The runner failed, for this reason, and no executor is to blame.
    RunnerFailed(String),
    Canceled,
    /// Its node went away under it.
    Lost,
}

impl Outcome {
    /// Whether an attempt can end this way only after it has started.
    pub(crate) fn implies_start(&self) -> bool {
        !matches!(self, Self::Lost | Self::Canceled | Self::NotStarted(_) | Self::StartFailed(_))
    }

    /// Whether this is an end that stands even if the task was canceled meanwhile. An engine calls
    /// an attempt canceled if it ended it, so these came before the cancel.
    pub(crate) fn is_own_failure(&self) -> bool {
        matches!(
            self,
            Self::Exited(_) | Self::TimedOut | Self::RunnerFailed(_) | Self::Evicted { .. }
        )
    }
}
