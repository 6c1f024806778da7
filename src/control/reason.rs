//! Why a task waits or has failed. Each reason is data, and is put into words here.

use std::{fmt, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use strum::EnumDiscriminants;

use crate::{
    model::{CloudError, NodeId, NodeSize},
    plan::Wait,
    task::{Request, TimeLimit},
    units::{Bytes, Elapsed},
};

/// Why a task has not started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum WaitReason {
    /// A direct task's scheduler has not yet said where it is.
    NoSchedulerStatus,
    /// Nothing blocks the task. It waits up to this long for others to share a node with.
    BatchWindow(Duration),
    /// The operator has paused buying.
    BuyingPaused,
    /// Buying is paused because the latest nodes never joined.
    BootsFailing,
    /// A quota is used up, with the cloud's own message.
    Quota(String),
    /// The cloud has not listed its quotas yet.
    ReadingQuotas,
    /// The cloud refuses the best type, with this message, and no other can be bought.
    TypeRefused(String),
    /// The account cannot have this type, which is the best, and no other can be bought.
    NotOffered(String),
    /// A limit, or the cloud's lack of capacity, keeps a node from being bought.
    CannotBuy(Wait),
    /// The present settings rule the task out, for this reason, and others might not.
    Settings(Arc<str>),
    /// The task has a place in a dry run, where nothing starts.
    DryRun { node: NodeId, node_type: String },
    /// The task's node has not joined yet.
    Boot(NodeId),
    /// The task's own volume is being attached.
    Volume(NodeId),
    /// The node has room for a direct task, and its scheduler has not placed it yet.
    Scheduler(NodeId),
    /// The engine has been asked to start the task.
    Starting(NodeId),
    /// The engine has not yet said what nodes the cluster has.
    ReadingCluster,
    /// No job can be submitted to the cluster, for this reason.
    ClusterUnusable(Arc<str>),
    /// This many jobs are pending, which is all that may be.
    ClusterQueueFull(usize),
    /// The task's job is pending, with the engine's own reason once it has given one.
    InClusterQueue(Option<Arc<str>>),
}

impl WaitReason {
    /// The words for all the tasks that have this reason, which name no node.
    pub(super) fn for_many(&self) -> Arc<str> {
        match self {
            Self::DryRun { node_type, .. } => {
                format!("this is a dry run; they would run on {node_type}").into()
            }
            Self::Boot(_) => "waiting for a node to boot".into(),
            Self::Volume(_) => "waiting for a volume to be attached".into(),
            Self::Scheduler(_) => "waiting for the scheduler to place them".into(),
            Self::Starting(_) => "starting on a node".into(),
            _ => self.to_string().into(),
        }
    }
}

impl fmt::Display for WaitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoSchedulerStatus => write!(f, "waiting to hear from its scheduler"),
            Self::BatchWindow(window) => write!(
                f,
                "waiting up to {} for tasks to share a node with (scale.batch_window)",
                Elapsed(*window)
            ),
            Self::BuyingPaused => write!(f, "buying is paused; `snugfit resume` starts it again"),
            Self::BootsFailing => write!(
                f,
                "buying is paused for a few minutes, because the latest nodes never joined; \
                 check how they boot"
            ),
            Self::Quota(message) => write!(f, "the cloud's quota is used up: {message}"),
            Self::ReadingQuotas => write!(f, "waiting for the cloud to list its quotas"),
            Self::TypeRefused(message) => {
                write!(f, "no type that fits can be bought just now: {message}")
            }
            Self::NotOffered(node_type) => write!(
                f,
                "the cloud does not offer {node_type} to this account in this region, and nothing \
                 else that fits can be bought; permit other types, or choose another region"
            ),
            Self::CannotBuy(wait) => write!(f, "{wait}"),
            Self::Settings(reason) => write!(f, "waiting for the settings to allow it: {reason}"),
            Self::DryRun { node, node_type } => {
                write!(f, "this is a dry run; it would run on {node} ({node_type})")
            }
            Self::Boot(node) => write!(f, "waiting for {node} to boot"),
            Self::Volume(node) => write!(f, "waiting for its volume to be attached to {node}"),
            Self::Scheduler(node) => {
                write!(f, "waiting for its scheduler to place it; {node} has room")
            }
            Self::Starting(node) => write!(f, "starting on {node}"),
            Self::ReadingCluster => write!(f, "waiting to hear what nodes the cluster has"),
            Self::ClusterUnusable(fault) => write!(f, "the cluster cannot be used: {fault}"),
            Self::ClusterQueueFull(most) => write!(
                f,
                "waiting for its turn, since no more than {most} may be pending in the cluster's \
                 queue (engine.max_pending)"
            ),
            Self::InClusterQueue(None) => write!(f, "waiting in the cluster's queue"),
            Self::InClusterQueue(Some(reason)) => {
                write!(f, "waiting in the cluster's queue: {reason}")
            }
        }
    }
}

/// A request that is larger than every one of the cluster's own nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "no node of the cluster has {asked}; the nearest has {nearest}. Ask for less, choose a \
     partition with larger nodes, or add a cloud"
)]
pub(super) struct ClusterMisfit {
    pub asked: NodeSize,
    pub nearest: NodeSize,
}

/// Why a task has failed for good.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, EnumDiscriminants)]
#[strum_discriminants(name(FailureKind), vis(pub(crate)), derive(Serialize, Deserialize))]
pub(super) enum Failure {
    #[error("exited with status {0}")]
    Exited(i32),
    #[error(
        "reached its time limit{}; if it needs longer, raise its time_limit or task.time_limit",
        .0.map(|limit| format!(" of {limit}")).unwrap_or_default()
    )]
    TimedOut(Option<TimeLimit>),
    #[error("could not be started: {0}")]
    NotStarted(String),
    #[error("could not be started in {tries} tries: {reason}")]
    StartsFailed { tries: u32, reason: String },
    #[error("{shortfall}; ask for more, or raise task.retries (now {allowed})")]
    NoRetriesLeft { shortfall: Shortfall, allowed: u32 },
    #[error("{0}, and the permitted node types and sizes allow little more")]
    NothingLarger(Shortfall),
    #[error("{0}, and is marked as a task that must not be restarted")]
    NotRestarted(String),
    #[error("{0}, and no node of the cluster has much more")]
    NothingLargerOnCluster(Shortfall),
    #[error(
        "{}; give it a time_limit, or raise task.retries (now {allowed})",
        Failure::job_time_words(*.had)
    )]
    NoRetriesForTime { had: Duration, allowed: u32 },
    #[error(
        "{}, and no job may run longer there; choose a partition with a longer limit",
        Failure::job_time_words(*.0)
    )]
    NoLongerJob(Duration),
    #[error("lost its node {0} times, so it may be what brings them down")]
    NodesLost(u32),
    #[error("could not get its {size} volume: {error}")]
    NoVolume { size: Bytes, error: CloudError },
    #[error(
        "the scheduler left it pending for {} beside each of {nodes} new nodes with room for it, \
         so no more are bought; {said}",
        Elapsed(*.waited)
    )]
    NotScheduled { waited: Duration, nodes: u32, said: SchedulerReason },
    /// The cloud called several launches for the task invalid. This is the latest refusal.
    #[error("{0}")]
    LaunchesRefused(String),
    /// The engine or the runner ended the task, and gave this reason.
    #[error("{0}")]
    Aborted(String),
}

impl Failure {
    pub(super) fn job_time_words(had: Duration) -> String {
        format!("reached its job's time limit on the cluster after {}", Elapsed(had))
    }
}

/// What a scheduler gave as its reason for leaving a task pending.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct SchedulerReason(pub Option<String>);

impl fmt::Display for SchedulerReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(reason) => write!(f, "it says: {reason}"),
            None => write!(f, "it gave no reason"),
        }
    }
}

/// The memory or disk that an attempt ran out of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Shortfall {
    pub resource: Resource,
    pub requested: Bytes,
    /// Why no more was to be had, if that is known.
    pub cause: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Resource {
    Memory,
    Disk,
}

impl Resource {
    pub(super) fn of(self, request: &Request) -> Bytes {
        match self {
            Self::Memory => request.memory,
            Self::Disk => request.disk,
        }
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ran out of {} with {} requested", self.resource, self.requested)?;
        self.cause.iter().try_for_each(|cause| write!(f, " ({cause})"))
    }
}
