//! An engine's own scheduler, and the pods or jobs that were submitted straight to it.

use std::sync::Arc;

use crate::{
    model::{NodeId, Overhead, Sighting},
    task::{Kind, Request},
};

/// The engine's own name for one task, never used for another. It survives a restart.
pub(crate) type Key = Arc<str>;

/// A server asks about once a second, from one thread. Every call returns at once, so an engine
/// answers from what it has watched, and queues what it must write.
pub(crate) trait Scheduler: Send + Sync {
    /// Nothing until the engine has read all of it, and while its knowledge is stale.
    fn direct_work(&self) -> Option<Snapshot>;

    /// Puts the explanation where the task's owner will look. It comes only when it has changed.
    fn explain(&self, key: &Key, explanation: &Explanation);

    /// The pending tasks for which room is kept on a ready node. It comes when the node is first
    /// ready, even with none, and whenever they change.
    fn steer(&self, _node: NodeId, _keys: &[Key]) {}

    /// The user has canceled the task through snugfit. It is repeated while the task is there.
    fn withdraw(&self, key: &Key);
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    /// Without snugfit's own tasks. One that was listed before and is not now has gone.
    pub tasks: Vec<DirectTask>,
    pub overhead: Overhead,
}

#[derive(Clone, Debug)]
pub(crate) struct DirectTask {
    pub key: Key,
    pub name: String,
    pub kind: Kind,
    pub workflow: Option<String>,
    /// Its `direct` must be set.
    pub request: Request,
    /// Shared by the parts of a job on several nodes, none of which starts before all can.
    pub gang: Option<Key>,
    pub sighting: Sighting,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Explanation {
    pub status: PendingStatus,
    /// It may have several lines, of which the first is the reason.
    pub text: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PendingStatus {
    /// A node is booting for it.
    Coming,
    Waiting,
    /// No node will be bought for it.
    Refused,
}
