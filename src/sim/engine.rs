//! The modelled engine: nodes join it, and it starts and ends attempts on their scratches.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::{
    event::{Place, SimEvent},
    network::Network,
    node::Node,
    process::{Ended, Process},
    scenario::Scenario,
    scratch::Scratch,
};
use crate::{
    catalog::{NodeType, VolumeTypes},
    model::{
        Attempt, Backing, Fact, Launch, Measurements, NodeId, Outcome, Start, Supply, TaskScratch,
    },
    report::Delays,
};

/// How long an engine takes to give up on a node that has stopped answering.
const NODE_TIMEOUT: Duration = Duration::from_secs(50);

#[derive(Debug)]
pub(super) struct Engine<'a> {
    scenario: &'a Scenario,
    volume_types: VolumeTypes,
    nodes: FxHashMap<NodeId, Node<'a>>,
    /// Each task's latest attempt, so that a repeated start only repeats its report.
    latest: Vec<Option<AttemptRecord>>,
    /// Of the attempts that have ended on their nodes.
    pub delays: Delays,
}

#[derive(Clone, Debug)]
struct AttemptRecord {
    number: u32,
    place: Place,
    started_at: Duration,
    end: Option<Fact>,
    is_given_up: bool,
}

impl<'a> Engine<'a> {
    pub(super) fn new(scenario: &'a Scenario) -> Self {
        Self {
            scenario,
            volume_types: scenario.catalog.volume_types(),
            nodes: FxHashMap::default(),
            latest: vec![None; scenario.tasks.len() + 1],
            delays: Delays::default(),
        }
    }

    pub(super) fn has_joined(&self, node: NodeId) -> bool {
        self.nodes.contains_key(&node)
    }

    #[cfg(test)]
    pub(super) fn attempts(&self) -> impl Iterator<Item = Attempt> {
        self.nodes.keys().flat_map(|&node| self.attempts_on(node))
    }

    pub(super) fn attempts_on(&self, node: NodeId) -> impl Iterator<Item = Attempt> {
        self.nodes.get(&node).into_iter().flat_map(Node::attempts)
    }

    pub(super) fn node_of(&self, attempt: Attempt) -> Option<NodeId> {
        self.record(attempt).map(|record| record.place.0)
    }

    pub(super) fn has_given_up(&self, attempt: Attempt) -> bool {
        self.record(attempt).is_some_and(|record| record.is_given_up)
    }

    pub(super) fn join(&mut self, launch: &Launch, node_type: &'a NodeType, network: &mut Network) {
        let (node, id) = (launch.node, launch.scratch.map(|spec| spec.id));
        let backing = launch.scratch.map(|spec| spec.backing);
        self.nodes.insert(node, Node::new(self.scenario, launch, node_type));
        self.add_scratch((node, id), backing, true);
        network.report(Fact::Joined { node, usable: self.scenario.actual(node_type) });
    }

    pub(super) fn start(&mut self, start: &Start, network: &mut Network) {
        let &Start { attempt, node, scratch, .. } = start;
        if let Some(record) = self.record(attempt) {
            let fact = record.end.clone().unwrap_or(Fact::Started(attempt));
            return if record.is_given_up {
                network.report(fact)
            } else {
                network.report_from(node, fact)
            };
        }
        let Some(node_type) = self.nodes.get(&node).map(|node| node.node_type) else { return };
        let (place, now) = ((node, scratch.id()), network.now());
        if let TaskScratch::Own(spec) = scratch {
            self.add_scratch(place, Some(spec.backing), false);
        }
        self.latest[attempt.task.0 as usize] = Some(AttemptRecord {
            number: attempt.number,
            place,
            started_at: now,
            end: None,
            is_given_up: false,
        });
        network.report(Fact::Started(attempt));
        let process = self.process(start, node_type, network);
        if let Some(scratch) = self.scratch(place) {
            scratch.add(process, now);
            self.settle(place, network);
        }
        if start.reserved.is_some() {
            self.measure(attempt, network);
            self.nodes.entry(node).and_modify(|node| node.watch_memory(network));
        }
    }

    /// Reports a running attempt's use if that is due. A silent agent's reports are lost.
    pub(super) fn measure(&mut self, attempt: Attempt, network: &mut Network) {
        let Some(place) = self.record(attempt).map(|record| record.place) else { return };
        let measured = self.scratch(place).and_then(|it| it.measure(attempt, network.now()));
        let Some((report, delay)) = measured else { return };
        if let Some(measured) = report.filter(|_| network.silences.since(place.0).is_none()) {
            network.report(Fact::Measured { attempt, measured });
        }
        network.schedule(delay, SimEvent::Measure(attempt));
    }

    pub(super) fn check_memory(&mut self, id: NodeId, network: &mut Network) {
        let now = network.now();
        if !self.nodes.get_mut(&id).is_some_and(|node| node.take_memory_check(now)) {
            return;
        }
        while let Some(attempt) = self.nodes[&id].to_preempt(now) {
            self.end(attempt, &Outcome::Preempted, network);
        }
        self.nodes.entry(id).and_modify(|node| node.watch_memory(network));
    }

    #[cfg(test)]
    pub(super) fn memory_used(&self, node: NodeId, now: Duration) -> Option<crate::units::Bytes> {
        self.nodes.get(&node).map(|node| node.memory_used(now).bytes())
    }

    pub(super) fn cancel(&mut self, attempt: Attempt, network: &mut Network) {
        self.end(attempt, &Outcome::Canceled, network);
    }

    fn end(&mut self, attempt: Attempt, outcome: &Outcome, network: &mut Network) {
        let Some(place) = self.record(attempt).map(|record| record.place) else { return };
        let Some(scratch) = self.scratch(place) else { return };
        let ended = scratch.end(attempt, outcome, network.now());
        self.report_ends(ended, network);
        self.settle(place, network);
    }

    /// Ends an attempt on the engine's own authority, whatever its agent has yet to report.
    pub(super) fn give_up(
        &mut self,
        attempt: Attempt,
        node: NodeId,
        outcome: Outcome,
        network: &mut Network,
    ) {
        let end = Fact::Ended { attempt, outcome, measured: Measurements::default() };
        // A start that was repeated to a silent node can be given up after the next attempt began.
        let latest = self.latest[attempt.task.0 as usize].as_ref();
        if latest.is_some_and(|latest| latest.number > attempt.number) {
            return network.report(end);
        }
        self.latest[attempt.task.0 as usize] = Some(AttemptRecord {
            number: attempt.number,
            place: (node, None),
            started_at: network.now(),
            end: Some(end.clone()),
            is_given_up: true,
        });
        network.report(end);
    }

    pub(super) fn close(&self, node: NodeId, network: &mut Network) {
        let now = network.now();
        if !network.injector.occurs(|faults| faults.unanswered, now) {
            let is_empty = self.attempts_on(node).next().is_none();
            network.reply(Fact::Closed { node, is_empty }, network.connection());
        }
    }

    /// The node has gone, and its attempts with it. The engine may never report that.
    pub(super) fn lose_node(&mut self, node: NodeId, is_noticed: bool, network: &mut Network) {
        for attempt in self.attempts_on(node).filter(|_| is_noticed) {
            let (outcome, measured) = (Outcome::Lost, Measurements::default());
            let lost = Fact::Ended { attempt, outcome, measured };
            network.schedule(NODE_TIMEOUT, SimEvent::Report(lost));
        }
        self.nodes.remove(&node);
    }

    pub(super) fn supply(&mut self, place: Place, supply: Supply, network: &mut Network) {
        if let Some(scratch) = self.scratch(place) {
            scratch.supply(supply, network);
            self.settle(place, network);
        }
    }

    pub(super) fn task_due(&mut self, place: Place, version: u64, network: &mut Network) {
        if self.scratch(place).is_some_and(|scratch| scratch.version() == version) {
            self.settle(place, network);
        }
    }

    pub(super) fn look(&mut self, place: Place, network: &mut Network) {
        let Some(scratch) = self.scratch(place) else { return };
        let ended = scratch.look(network);
        if !ended.is_empty() {
            self.report_ends(ended, network);
            self.settle(place, network);
        } else if scratch.is_obsolete() {
            self.remove_scratch(place);
        } else if let Some(node) = self.nodes.get_mut(&place.0) {
            // A hold frees what its attempts used, and its end takes that back.
            node.share(None, network);
        }
    }

    fn record(&self, attempt: Attempt) -> Option<&AttemptRecord> {
        self.latest[attempt.task.0 as usize].as_ref().filter(|it| it.number == attempt.number)
    }

    fn scratch(&mut self, (node, id): Place) -> Option<&mut Scratch<'a>> {
        self.nodes.get_mut(&node)?.scratches.get_mut(&id)
    }

    fn add_scratch(&mut self, place: Place, backing: Option<Backing>, is_shared: bool) {
        let Some(node) = self.nodes.get_mut(&place.0) else { return };
        let types = (node.node_type, self.volume_types.for_node(&node.node_type.name));
        let scratch = Scratch::new(self.scenario, types, place, backing, is_shared);
        node.scratches.insert(place.1, scratch);
    }

    fn remove_scratch(&mut self, (node, id): Place) {
        self.nodes.entry(node).and_modify(|node| drop(node.scratches.remove(&id)));
    }

    /// What the attempt will do, if nothing stops it.
    fn process(&self, start: &Start, node_type: &NodeType, network: &Network) -> Process {
        let (task, injector) = (start.attempt.task, &network.injector);
        let row = self.scenario.tasks.row(task);
        let work = self.scenario.work(row, node_type);
        let process = Process::new(start, work, row.details.disk_used, network.now());
        let outgrows = injector.always_occurs(injector.faults().outgrows_memory, task)
            && start.request.memory * 2 < row.task.request.memory * 3;
        let at_limit = process.reaches_limit_at().filter(|_| !self.nodes[&start.node].has_swap);
        match at_limit.or(outgrows.then_some(0.5)) {
            Some(done) => process.killed_at(done),
            None => process,
        }
    }

    /// Ends the attempts on a scratch that have finished, and schedules what comes next on its node.
    fn settle(&mut self, place: Place, network: &mut Network) {
        let Some(scratch) = self.scratch(place) else { return };
        let finished = scratch.take_finished(network.now());
        self.report_ends(finished, network);
        let Some(node) = self.nodes.get_mut(&place.0) else { return };
        node.share(Some(place.1), network);
        if self.scratch(place).is_some_and(|scratch| scratch.is_obsolete()) {
            self.remove_scratch(place);
        }
    }

    fn report_ends(&mut self, ended: Vec<Ended>, network: &mut Network) {
        for Ended { attempt, outcome, peak_scratch, counted, delays } in ended {
            self.delays.add(delays);
            let Some(record) = &mut self.latest[attempt.task.0 as usize] else { continue };
            let ran_for = Some(network.now() - record.started_at);
            let end = Fact::Ended {
                attempt,
                outcome,
                measured: Measurements { ran_for, peak_scratch, ..counted },
            };
            record.end = Some(end.clone());
            network.report_from(record.place.0, end);
        }
    }
}
