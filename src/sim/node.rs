//! A node that has joined: its scratches, and the pace at which the attempts on them run.

use std::{collections::BTreeMap, time::Duration};

use super::{
    event::SimEvent,
    memory::Memory,
    network::Network,
    scenario::Scenario,
    scratch::Scratch,
    sharing::{Capacity, Pace},
};
use crate::{
    catalog::NodeType,
    growth::choose_preemption,
    model::{Attempt, Launch, NodeId, ScratchId},
    units::Bytes,
};

#[derive(Debug)]
pub(super) struct Node<'a> {
    pub node_type: &'a NodeType,
    pub scratches: BTreeMap<Option<ScratchId>, Scratch<'a>>,
    /// Swap takes what a task needs beyond its own limit. It is not counted on for the node's.
    pub has_swap: bool,
    id: NodeId,
    capacity: Capacity,
    memory: Bytes,
    /// The earliest time at which its tasks could need more memory than that.
    memory_check_at: Option<Duration>,
    /// Whether any attempt is below its full pace.
    is_contended: bool,
}

impl<'a> Node<'a> {
    pub(super) fn new(scenario: &Scenario, launch: &Launch, node_type: &'a NodeType) -> Self {
        let usable = scenario.actual(node_type);
        Self {
            node_type,
            scratches: BTreeMap::new(),
            has_swap: launch.swap.is_some(),
            id: launch.node,
            capacity: Capacity::new(node_type, usable.cpus),
            memory: usable.memory,
            memory_check_at: None,
            is_contended: false,
        }
    }

    pub(super) fn memory_used(&self, now: Duration) -> Memory {
        let processes = self.scratches.values().flat_map(|scratch| scratch.processes(now));
        processes
            .map(|(it, elapsed)| it.memory_after(elapsed))
            .fold(Memory::default(), Memory::plus)
    }

    /// Schedules a check for when memory could run short, unless one comes sooner. Only a start
    /// can bring that time nearer.
    pub(super) fn watch_memory(&mut self, network: &mut Network) {
        let now = network.now();
        let Some(delay) = self.memory_used(now).time_to_pass(self.memory) else { return };
        if self.memory_check_at.is_none_or(|at| now + delay < at) {
            self.memory_check_at = Some(now + delay);
            network.schedule(delay, SimEvent::MemoryCheck(self.id));
        }
    }

    /// Says whether a check of memory is due, and is not one that a sooner check has replaced.
    pub(super) fn take_memory_check(&mut self, now: Duration) -> bool {
        self.memory_check_at.take_if(|at| *at == now).is_some()
    }

    /// The attempt that the agent ends, if the node is short of memory.
    pub(super) fn to_preempt(&self, now: Duration) -> Option<Attempt> {
        let processes = self.scratches.values().flat_map(|scratch| scratch.processes(now));
        let users = processes.map(|(it, elapsed)| it.as_memory_user(elapsed, now));
        (self.memory_used(now).bytes() > self.memory).then(|| choose_preemption(users))?
    }

    pub(super) fn attempts(&self) -> impl Iterator<Item = Attempt> {
        self.scratches.values().flat_map(Scratch::attempts)
    }

    /// Shares the node out again after a change of its attempts or disks. `changed` is a scratch
    /// that must be rescheduled even if no pace on it changes.
    pub(super) fn share(&mut self, changed: Option<Option<ScratchId>>, network: &mut Network) {
        let disks = || self.scratches.values().map(|scratch| (scratch.disk(), scratch.demands()));
        let was_contended = self.is_contended;
        self.is_contended = !self.capacity.covers(disks().map(|(disk, all)| (disk, all.sum())));
        if !self.is_contended && !was_contended {
            if let Some(scratch) = changed.and_then(|id| self.scratches.get_mut(&id)) {
                scratch.reschedule(network);
            }
            return;
        }
        let paces: Vec<Pace> = self.capacity.share(disks()).collect();
        let mut paces = paces.into_iter();
        for (&id, scratch) in &mut self.scratches {
            if scratch.set_paces(&mut paces, network.now()) || changed == Some(id) {
                scratch.reschedule(network);
            }
        }
    }
}
