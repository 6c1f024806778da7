//! The fleet and the queue as a server shows them. The loop waits while these run, so none of
//! them walks the waiting tasks.

use std::{mem::discriminant, sync::Arc, time::Duration};

use super::{
    State,
    ledger::{Node, NodePhase, Stage},
    trouble::tell,
};
use crate::{
    model::{Buying, NodeState, NodeSummary, Space, TaskId},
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
    /// Usable, its tasks' own included.
    pub scratch: Bytes,
    pub swap: Bytes,
    pub volumes: usize,
    pub troubles: Vec<String>,
    /// With its volumes.
    pub hourly_cost: Dollars,
}

/// Tasks that wait for one reason. Other entries may have the same.
#[derive(Clone, Debug)]
pub(crate) struct Waiters {
    pub reason: Arc<str>,
    pub count: u64,
    /// The oldest few, with when each was submitted.
    pub first: [Option<(Duration, TaskId)>; Waiters::NAMED],
}

impl Waiters {
    pub(crate) const NAMED: usize = 3;

    fn new(
        reason: Arc<str>,
        count: u64,
        mut turns: impl Iterator<Item = (Duration, TaskId)>,
    ) -> Self {
        Self { reason, count, first: std::array::from_fn(|_| turns.next()) }
    }
}

impl State {
    pub(crate) fn present_buying(&self) -> Buying {
        self.buying
    }

    /// Of every node and volume that may exist.
    pub(crate) fn hourly_cost(&self) -> Dollars {
        self.census.machine_price + self.census.volume_price
    }

    /// The room of all nodes when empty, and what is left of it.
    pub(crate) fn rooms(&self) -> (Room, Room) {
        let add = |(room, free): (Room, Room), node: &Node| {
            (room.plus(&node.room), free.plus(&node.free))
        };
        self.ledger.nodes.values().map(Box::as_ref).fold(Default::default(), add)
    }

    /// The oldest first.
    pub(crate) fn node_views(&self, now: Duration) -> Vec<NodeView> {
        self.ledger.nodes.values().map(|node| self.view_node(node, now)).collect()
    }

    fn view_node(&self, node: &Node, now: Duration) -> NodeView {
        let id = node.launch.node;
        let volumes = || node.volumes.iter().map(|id| &self.ledger.volumes[id]);
        let shared = node.launch.scratch.map(|scratch| Space::Scratch(scratch.id));
        let mut scratches: Vec<Space> =
            volumes().map(|volume| volume.space).chain(shared).collect();
        scratches.retain(|&space| space != Space::Swap);
        scratches.sort_unstable();
        scratches.dedup();
        let arrived = |space| self.volumes_of(id, space).map(|(_, it)| it.announced).sum::<Bytes>();
        let usable = |space| match (Self::local_part(node, space), arrived(space)) {
            (local, Bytes::ZERO) => local,
            (local, volumes) => self.planner.policy().engine.scratch_on(local + volumes),
        };
        NodeView {
            summary: self.summarize_node(node, now),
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
            swap: arrived(Space::Swap),
            volumes: node.volumes.len(),
            troubles: node.troubles.iter().map(|(&space, it)| tell(id, space, it)).collect(),
            hourly_cost: self.present_price(node),
        }
    }

    /// Why a task waits or, if it runs, what it is short of.
    pub(crate) fn present_reason(&self, task: TaskId) -> Option<Arc<str>> {
        let reason = self.latest_reason(task);
        let setbacks = self.ledger.tasks.get(&task)?.setbacks.as_ref();
        setbacks.map(|setbacks| setbacks.tell(reason.as_deref())).or(reason)
    }

    fn latest_reason(&self, task: TaskId) -> Option<Arc<str>> {
        let Some(placement) = self.placement(task) else { return self.status(task)?.1 };
        if placement.is_canceled {
            return Some("it was canceled, and is being stopped".into());
        }
        let node = self.ledger.nodes.get(&placement.node)?;
        let scratch = placement.own_scratch.or(node.launch.scratch);
        let spaces = scratch.map(|it| Space::Scratch(it.id)).into_iter().chain([Space::Swap]);
        let mut troubles = spaces.filter_map(|space| Some((space, node.troubles.get(&space)?)));
        let trouble = || troubles.next().map(|(space, it)| tell(placement.node, space, it).into());
        self.status(task)?.1.or_else(trouble).or_else(|| self.stall_of(task))
    }

    /// Every task that has not ended and does not run.
    pub(crate) fn waits(&self) -> Vec<Waiters> {
        let for_company = self.wait_for_company();
        let lines = self.queue.lines().chain(self.ruled_out.lines()).map(|(_, line)| {
            let reason = line.blocked_by.as_ref().unwrap_or(&for_company);
            Waiters::new(Arc::clone(reason), line.len(), line.turns())
        });
        let mut waits = lines.collect();
        for node in self.ledger.nodes.values() {
            self.add_waits_on(node, &mut waits);
        }
        waits
    }

    fn add_waits_on(&self, node: &Node, waits: &mut Vec<Waiters>) {
        let turn = |task: &TaskId| (self.ledger.tasks[task].submitted_at, *task);
        if self.settings.is_dry_run && !node.tasks.is_empty() {
            let reason = format!("this is a dry run; they would run on {}", node.launch.node_type);
            let count = node.tasks.len() as u64;
            return waits.push(Waiters::new(reason.into(), count, node.tasks.iter().map(turn)));
        }
        for (stage, reason) in [
            (Stage::AwaitingNode, "waiting for a node to boot"),
            (Stage::AwaitingVolume, "waiting for a volume to be attached"),
            (Stage::Reserved { since: Duration::ZERO }, "waiting for the scheduler to place them"),
            (Stage::Starting, "starting on a node"),
        ] {
            let is_there = |task: &&TaskId| {
                self.placement(**task)
                    .is_some_and(|it| discriminant(&it.stage) == discriminant(&stage))
            };
            let tasks = node.tasks.iter().filter(is_there);
            if let count @ 1.. = tasks.clone().count() as u64 {
                waits.push(Waiters::new(reason.into(), count, tasks.map(turn)));
            }
        }
    }
}
