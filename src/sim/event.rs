//! What can be scheduled to happen in a simulation.

use std::time::Duration;

use crate::model::{Attempt, CloudCall, Fact, NodeId, ScratchId};

/// A node, and a scratch on it. Tasks on a node with no scratch share the place `None`.
pub(super) type Place = (NodeId, Option<ScratchId>);

#[derive(Debug)]
pub(super) enum SimEvent {
    /// A call reaches the cloud. Its reply is lost if the `connection` has changed by then.
    Call {
        call: CloudCall,
        connection: u32,
    },
    Reply {
        fact: Fact,
        connection: u32,
    },
    /// Unlike a reply, a report from the engine or an agent survives a restart of snugfit.
    Report(Fact),
    Join(NodeId),
    Interruption(NodeId),
    Disappearance {
        node: NodeId,
        is_noticed: bool,
    },
    /// The node's agent stops answering for so long, or for good.
    Silence {
        node: NodeId,
        lasts: Option<Duration>,
    },
    SilenceEnd(NodeId),
    AgentDeadline {
        node: NodeId,
        /// The start of the silence, which tells it from later ones.
        since: Duration,
        attempt: Attempt,
    },
    /// A task is due to finish, unless the scratch has moved on to another `version`.
    TaskEnd {
        place: Place,
        version: u64,
    },
    /// A report of the attempt's use may be due.
    Measure(Attempt),
    /// The node's tasks may now need more memory than it has.
    MemoryCheck(NodeId),
    /// The agent looks at a scratch.
    Look(Place),
}
