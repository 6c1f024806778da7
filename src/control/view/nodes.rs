//! The fleet as it is now, and its bills so far.

use std::time::Duration;

use crate::{
    control::{
        fleet::{Node, NodePhase},
        state::State,
    },
    model::{Buying, Launch, NodeId, NodeState, NodeSummary, Space},
    plan::Room,
    units::{Bytes, Dollars},
};

/// A node as it is now.
#[derive(Clone, Debug)]
pub(crate) struct NodeView {
    pub summary: NodeSummary,
    pub zone: Option<String>,
    pub state: NodeState,
    pub tasks: usize,
    pub room: Room,
    pub free: Room,
    /// Usable scratch, including what its tasks have of their own.
    pub scratch: Bytes,
    pub swap: Bytes,
    pub volumes: usize,
    pub growth_failures: Vec<String>,
    /// The machine with its volumes.
    pub hourly_cost: Dollars,
}

impl State {
    pub(crate) fn present_buying(&self) -> Buying {
        self.market.buying()
    }

    /// The hourly price of every node and volume that may exist.
    pub(crate) fn hourly_cost(&self) -> Dollars {
        self.fleet.hourly_cost()
    }

    pub(crate) fn has_node(&self, node: NodeId) -> bool {
        self.fleet.node(node).is_some()
    }

    pub(crate) fn ready_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.fleet.nodes().filter(|node| node.phase == NodePhase::Joined).map(|it| it.launch.node)
    }

    /// The nodes that the cloud has made and that are not being deleted.
    pub(crate) fn launches(&self) -> Vec<Launch> {
        self.fleet.nodes().filter(|node| node.is_confirmed()).map(|it| it.launch.clone()).collect()
    }

    /// The room of all nodes when empty, and what is left of it.
    pub(crate) fn rooms(&self) -> (Room, Room) {
        let add = |(room, free): (Room, Room), node: &Node| {
            (room.plus(&node.room), free.plus(&node.free))
        };
        self.fleet.nodes().fold(Default::default(), add)
    }

    /// The oldest first.
    pub(crate) fn node_views(&self, now: Duration) -> Vec<NodeView> {
        self.fleet.nodes().map(|node| view(self, node, now)).collect()
    }

    /// The bills so far of the nodes that [`State::take_progress`] has not given away.
    pub(crate) fn open_bills(&self, now: Duration) -> Vec<NodeSummary> {
        let live = self.fleet.nodes().map(|node| self.fleet.bill(node, now));
        self.fleet.past_bills().cloned().chain(live).collect()
    }

    pub(crate) fn open_bill(&self, id: NodeId, now: Duration) -> Option<NodeSummary> {
        let live = self.fleet.node(id).map(|node| self.fleet.bill(node, now));
        live.or_else(|| self.fleet.past_bill(id).cloned())
    }
}

fn view(state: &State, node: &Node, now: Duration) -> NodeView {
    let (fleet, id) = (&state.fleet, node.launch.node);
    let shared = node.launch.scratch.map(|scratch| Space::Scratch(scratch.id));
    let mut scratches: Vec<Space> =
        fleet.volumes_on(node).map(|it| it.space).chain(shared).collect();
    scratches.retain(|&space| space != Space::Swap);
    scratches.sort_unstable();
    scratches.dedup();
    let usable = |space| match (node.local_part(space), fleet.volumes_in_use(id, space)) {
        (local, Bytes::ZERO) => local,
        (local, volumes) => state.market.policy().engine.scratch_on(local + volumes),
    };
    NodeView {
        summary: fleet.bill(node, now),
        zone: node.launch.zone.clone(),
        state: match node.phase {
            NodePhase::Intent | NodePhase::Launching => NodeState::Starting,
            NodePhase::Joined => NodeState::Ready,
            NodePhase::Closed => NodeState::Draining,
            NodePhase::Removing => NodeState::Removing,
        },
        tasks: node.tasks.len(),
        room: node.room,
        free: node.free,
        scratch: scratches.into_iter().map(usable).sum(),
        swap: fleet.volumes_in_use(id, Space::Swap),
        volumes: node.volumes.len(),
        growth_failures: node
            .growth_failures
            .iter()
            .map(|(&space, it)| it.describe(id, space))
            .collect(),
        hourly_cost: fleet.present_price(node),
    }
}
