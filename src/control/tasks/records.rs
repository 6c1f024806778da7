//! The tasks' stored records. Their JSON is part of the store's format.

use std::{sync::Arc, time::Duration};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{
    control::{
        keys::{Class, KindId},
        reason::FailureKind,
        tracked::TrackedHashMap,
    },
    model::{AttemptSummary, NodeId, Preemption, ScratchSpec, Site, TaskId, TaskState},
    plan::Room,
    task::{Request, Reservation},
    units::{Bytes, listed},
};

/// A task lists at most this many failed placements: the first few, and the latest.
const MOST_LISTED: usize = 4;

#[derive(Debug, Default)]
pub(in crate::control) struct TaskRecords {
    pub by_id: TrackedHashMap<TaskId, TaskRecord>,
    pub last_id: u64,
    pub is_all_submitted: bool,
    pub is_shutting_down: bool,
    /// Since when each of these running tasks has done no work. This outlives a change of settings,
    /// but is not stored: a new server measures afresh.
    pub stalled: FxHashMap<TaskId, Duration>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(in crate::control) struct TaskRecord {
    pub kind: KindId,
    /// What the next attempt asks for.
    pub request: Request,
    pub submitted_at: Duration,
    pub phase: TaskPhase,
    /// The number of the latest attempt that the engine was asked to start.
    pub attempt: u32,
    pub attempts: Vec<AttemptSummary>,
    /// Retries after running out of memory or disk.
    pub retries: u32,
    /// Attempts that ended because the node went away, or that the engine failed to start.
    pub losses: u32,
    /// Launches for the task that the cloud refused as invalid.
    pub refusals: u32,
    /// New nodes on which the task's scheduler would not place it.
    #[serde(default)]
    pub passed_over: u32,
    pub exit_status: Option<i32>,
    /// The last thing that kept a node from being bought for the next attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waited_for: Option<Arc<str>>,
    #[serde(rename = "setbacks", default, skip_serializing_if = "Option::is_none")]
    pub failed_placements: Option<Box<FailedPlacements>>,
    /// The disk that the request had before learning raised it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_disk: Option<Bytes>,
    /// The task was accepted under earlier settings, and the present ones rule it out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_ruled_out_by_change: bool,
    /// The memory that the user asked for, if a retry or learning has raised it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked_memory: Option<Bytes>,
    /// The memory that the request had before learning raised it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unlearned_memory: Option<Bytes>,
    /// Why the task was restarted for the fleet's sake. That happens at most once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preemption: Option<Preemption>,
    #[serde(default, skip_serializing_if = "ClusterOffer::is_due")]
    pub cluster_offer: ClusterOffer,
    /// How long the task's job may run, once one has run out of time on the cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_time: Option<Duration>,
}

/// Whether the cluster's own nodes have been offered the task's next attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::control) enum ClusterOffer {
    /// Not yet, so nothing is bought for it.
    #[default]
    Due,
    /// The cluster had no room, and may have some later.
    Made,
    /// The cluster cannot run the task.
    Never,
}

impl ClusterOffer {
    fn is_due(&self) -> bool {
        *self == Self::Due
    }
}

/// An attempt that the cluster's own scheduler places.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(in crate::control) struct Job {
    pub running_since: Option<Duration>,
    pub is_canceled: bool,
    /// The job is being taken back, unless it starts first.
    pub is_recalled: bool,
}

impl TaskRecord {
    pub(in crate::control) fn job(&self) -> Option<Job> {
        match self.phase {
            TaskPhase::OnCluster(job) => Some(job),
            _ => None,
        }
    }

    pub(in crate::control) fn running_since(&self) -> Option<Duration> {
        match self.phase {
            TaskPhase::Placed(Placement { stage: Stage::Running { since }, .. }) => Some(since),
            TaskPhase::OnCluster(job) => job.running_since,
            _ => None,
        }
    }

    /// Starts the summary of the latest attempt. A retry is offered to the cluster afresh.
    pub(super) fn open_attempt(
        &mut self,
        node: Site,
        reserved: Option<Reservation>,
        now: Duration,
    ) {
        if self.cluster_offer == ClusterOffer::Made {
            self.cluster_offer = ClusterOffer::Due;
        }
        let blocker = self.waited_for.take();
        let failures = self.failed_placements.take().map(|it| it.describe(blocker.as_deref()));
        self.attempts.reserve_exact(1);
        self.attempts.push(AttemptSummary {
            number: self.attempt,
            node,
            request: self.request.clone(),
            started_at: now,
            ended_at: None,
            held_for: Duration::ZERO,
            reserved,
            peak_scratch: None,
            peak_memory: None,
            preemption: None,
            consumption: None,
            waited_for: failures.or(blocker),
        });
    }

    pub(in crate::control) fn placement(&self) -> Option<Placement> {
        match self.phase {
            TaskPhase::Placed(placement) => Some(placement),
            _ => None,
        }
    }

    pub(in crate::control) fn has_ended(&self) -> bool {
        matches!(self.phase, TaskPhase::Ended { .. })
    }

    /// What the task would ask for if nothing had been learned.
    pub(in crate::control) fn unlearned_request(&self) -> Request {
        Request {
            memory: self.unlearned_memory.unwrap_or(self.request.memory),
            disk: self.default_disk.unwrap_or(self.request.disk),
            ..self.request.clone()
        }
    }

    pub(in crate::control) fn class(&self) -> Class {
        let memory = self.asked_memory.unwrap_or(self.request.memory);
        Class { kind: self.kind, cpus: self.request.cpus, memory }
    }

    /// Whether a retry has raised its memory.
    pub(in crate::control) fn has_run_out_of_memory(&self) -> bool {
        self.unlearned_memory.unwrap_or(self.request.memory) > self.class().memory
    }

    /// Whether snugfit may still end the task for the fleet's sake, and start it again.
    pub(in crate::control) fn is_preemptible(&self) -> bool {
        self.preemption.is_none() && self.request.direct.is_none() && !self.request.forbids_restart
    }

    /// `None` once the task has ended.
    pub(in crate::control) fn direct_phase(&self) -> Option<DirectPhase> {
        Some(match self.phase {
            TaskPhase::Unseen => DirectPhase::Unseen,
            TaskPhase::Waiting => DirectPhase::Queued,
            TaskPhase::Placed(Placement { stage, node, is_canceled, .. }) => match stage {
                Stage::AwaitingNode | Stage::AwaitingVolume => DirectPhase::Booting,
                Stage::Reserved { .. } => DirectPhase::Reserved(node),
                Stage::Starting | Stage::Running { .. } => DirectPhase::Running { is_canceled },
            },
            TaskPhase::OnCluster(_) | TaskPhase::Ended { .. } => return None,
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(in crate::control) enum TaskPhase {
    /// A direct task whose scheduler has not said where it is.
    Unseen,
    Waiting,
    Placed(Placement),
    OnCluster(Job),
    Ended {
        state: TaskState,
        reason: Option<Arc<str>>,
        /// The simulator's checker reads this, also after a restart. A server never stores an
        /// ended task in its ledger.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        failure: Option<FailureKind>,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(in crate::control) struct Placement {
    pub node: NodeId,
    pub takes: Room,
    /// What right-sizing kept for the task at its start. `takes` follows its use from then on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reserved: Option<Reservation>,
    pub own_scratch: Option<ScratchSpec>,
    pub stage: Stage,
    pub is_canceled: bool,
    /// The attempt is being ended so that the task can start again on another node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_moving: bool,
}

impl Placement {
    /// A place with no scratch of its own, and no reservation but for what it `takes`.
    pub(in crate::control) fn new(node: NodeId, takes: Room, stage: Stage) -> Self {
        let (reserved, own_scratch) = (None, None);
        Self { node, takes, reserved, own_scratch, stage, is_canceled: false, is_moving: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::control) enum Stage {
    AwaitingNode,
    AwaitingVolume,
    /// The node is ready and has room, and the task's scheduler has yet to place it.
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
    pub(in crate::control) fn is_with_engine(self) -> bool {
        matches!(self, Self::Starting | Self::Running { .. })
    }
}

/// Where the plan has a direct task that has not ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DirectPhase {
    Unseen,
    Queued,
    Booting,
    Reserved(NodeId),
    Running { is_canceled: bool },
}

/// What became of each node that a task was placed on and never started on, oldest first. Without
/// these, the reason for a long wait would name only the latest node.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(in crate::control) struct FailedPlacements {
    #[serde(rename = "told")]
    listed: Vec<Arc<str>>,
    #[serde(rename = "untold")]
    unlisted: u64,
}

impl FailedPlacements {
    pub(super) fn add(&mut self, what: &Arc<str>) {
        if self.listed.len() == MOST_LISTED {
            self.listed.pop();
            self.unlisted += 1;
        }
        self.listed.push(Arc::clone(what));
    }

    /// The failures in words, followed by the `next` reason for waiting.
    pub(in crate::control) fn describe(&self, next: Option<&str>) -> Arc<str> {
        let more = (self.unlisted > 0).then(|| format!("{} more fell through", self.unlisted));
        let all = listed(self.listed.iter().map(|it| it.to_string()).chain(more), "and");
        next.map_or_else(|| all.as_str().into(), |next| format!("{all}, then {next}").into())
    }
}
