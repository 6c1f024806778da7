//! What scheduling returns.

use crate::{
    control::keys::QueueId,
    model::NodeId,
    plan::{Allocation, Quote},
};

/// The first `count` tasks of a queue go on a node that exists, each with the same allocation.
#[derive(Clone, Copy, Debug)]
pub(in crate::control) struct Assignment {
    pub queue: QueueId,
    pub count: u64,
    pub node: NodeId,
    pub allocation: Allocation,
}

/// Nodes to launch, with the tasks that go on them.
#[derive(Clone, Debug)]
pub(in crate::control) struct Purchase {
    /// Each quote with the number of identical nodes.
    pub nodes: Vec<(Quote, u64)>,
    /// The queue of each group that the quotes refer to.
    pub queues: Vec<QueueId>,
}

impl Purchase {
    pub(in crate::control) fn is_empty(&self) -> bool {
        self.nodes.iter().all(|&(_, count)| count == 0)
    }
}
