//! An engine's own scheduler, and the pods or jobs that were submitted straight to it.

use std::{sync::Arc, time::Duration};

use crate::{
    model::{Attempt, Measurements, NodeId, Overhead, SchedulerStatus},
    task::{Kind, Request},
};

/// The engine's own name for one task, never used for another. It survives a restart.
pub(crate) type Key = Arc<str>;

/// A server polls this about once a second, from one thread. Every call but `measure` returns at
/// once, so an engine answers from what it has watched, and queues its writes.
pub(crate) trait Scheduler: Send + Sync {
    /// Returns `None` until the engine has listed all of the work, and while that list is stale.
    fn direct_work(&self) -> Option<Snapshot>;

    /// Puts the explanation where the task's owner will look. It is called only when the
    /// explanation has changed.
    fn explain(&self, key: &Key, explanation: &Explanation);

    /// Names the pending tasks for which room is kept on a ready node. It is called when the node
    /// is first ready, even with no tasks, and whenever they change.
    fn steer(&self, _node: NodeId, _keys: &[Key]) {}

    /// Removes a task that the user has canceled through snugfit. It is called repeatedly until the
    /// task has gone.
    fn withdraw(&self, key: &Key);

    /// Blocks for a few seconds at most, to ask the nodes what each of these tasks used. The engine
    /// then has each attempt's log until it forgets the attempt.
    fn measure(&self, ends: &[DirectEnd]) -> Vec<Measurements>;
}

/// A direct task that has ended on one of snugfit's nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct DirectEnd {
    pub key: Key,
    pub attempt: Attempt,
    pub node: NodeId,
    /// There is none if the task was removed before it ended.
    pub status: Option<i32>,
    /// By its scheduler.
    pub ran_for: Option<Duration>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    /// The list leaves out snugfit's own tasks. A task that drops out of it has gone.
    pub tasks: Vec<DirectTask>,
    pub overhead: Overhead,
    /// An engine that rounds requests can, for now, grant reservations of a fraction of a cpu.
    pub shares_cpus: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct DirectTask {
    pub key: Key,
    pub name: String,
    pub kind: Kind,
    pub workflow: Option<String>,
    /// The request's `direct` field must be set.
    pub request: Request,
    /// The key that the parts of a multi-node job share. No part starts before all can.
    pub gang: Option<Key>,
    pub scheduler_status: SchedulerStatus,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Explanation {
    pub status: PendingStatus,
    /// The text may have several lines, of which the first is the reason.
    pub text: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PendingStatus {
    /// A node is booting for the task.
    Coming,
    Waiting,
    /// No node will be bought for the task.
    Refused,
}
