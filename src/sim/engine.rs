//! The modelled engine: nodes join it, and it starts and ends attempts.

use std::{collections::BTreeMap, time::Duration};

use rustc_hash::FxHashMap;

use super::{
    duration,
    scratch::{Place, Scratch, Writer},
    world::{Happening, World},
};
use crate::{
    model::{Attempt, Fact, Measurements, NodeId, Outcome, ScratchId, Start, TaskScratch},
    task::TimeLimit,
    units::Bytes,
};

/// How long an engine takes to give up on a node that has stopped answering.
const NODE_TIMEOUT: Duration = Duration::from_secs(50);

#[derive(Debug)]
pub(super) struct Engine {
    /// Each joined node's scratches, with the attempts on them.
    pub nodes: FxHashMap<NodeId, BTreeMap<Option<ScratchId>, Scratch>>,
    /// By task, the latest attempt, so that a repeated start only reports again.
    latest: Vec<Option<Known>>,
}

#[derive(Clone, Debug)]
struct Known {
    number: u32,
    place: Place,
    started_at: Duration,
    end: Option<Fact>,
    is_given_up: bool,
}

impl Engine {
    pub(super) fn new(tasks: usize) -> Self {
        Self { nodes: FxHashMap::default(), latest: vec![None; tasks + 1] }
    }

    pub(super) fn has_joined(&self, node: NodeId) -> bool {
        self.nodes.contains_key(&node)
    }

    pub(super) fn attempts_on(&self, node: NodeId) -> impl Iterator<Item = &Writer> {
        self.nodes
            .get(&node)
            .into_iter()
            .flat_map(|scratches| scratches.values())
            .flat_map(|scratch| &scratch.writers)
    }

    pub(super) fn place_of(&self, attempt: Attempt) -> Option<Place> {
        self.known(attempt).map(|known| known.place)
    }

    pub(super) fn has_given_up(&self, attempt: Attempt) -> bool {
        self.known(attempt).is_some_and(|known| known.is_given_up)
    }

    fn known(&self, attempt: Attempt) -> Option<&Known> {
        self.latest[attempt.task.0 as usize].as_ref().filter(|known| known.number == attempt.number)
    }
}

impl World<'_> {
    pub(super) fn join(&mut self, node: NodeId) {
        let Some(machine) = self.cloud.nodes.get(&node) else { return };
        let usable = self.scenario.actual(machine.node_type);
        let shared = machine.launch.scratch;
        let scratch = Scratch::new(shared.map(|spec| spec.backing), true);
        self.engine.nodes.insert(node, BTreeMap::from([(shared.map(|spec| spec.id), scratch)]));
        self.report(Fact::Joined { node, usable });
        self.plan_silence(node);
    }

    pub(super) fn start(&mut self, start: &Start) {
        let &Start { attempt, node, ref request, scratch, .. } = start;
        if let Some(known) = self.engine.known(attempt) {
            let fact = known.end.clone().unwrap_or(Fact::Started(attempt));
            return if known.is_given_up {
                self.report(fact)
            } else {
                self.report_from(node, fact)
            };
        }
        let Some(scratches) = self.engine.nodes.get_mut(&node) else { return };
        let scratch = match scratch {
            TaskScratch::None => None,
            TaskScratch::Shared(id) => Some(id),
            TaskScratch::Own(spec) => {
                scratches.insert(Some(spec.id), Scratch::new(Some(spec.backing), false));
                Some(spec.id)
            }
        };
        let (position, place) = (attempt.task.0 as usize, (node, scratch));
        let row = self.scenario.tasks.row(attempt.task);
        let is_killed = self.dice.is_fated(self.dice.faults.outgrows_memory, attempt.task)
            && request.memory * 2 < row.task.request.memory * 3;
        let (share, outcome) = if is_killed {
            (2, Outcome::OutOfMemory { status: 137, cause: None })
        } else {
            (1, Outcome::Exited(0))
        };
        let writes = row.details.disk_used.map(|used| Bytes::new(used.get() / u64::from(share)));
        let (number, started_at) = (attempt.number, self.agenda.now());
        self.engine.latest[position] =
            Some(Known { number, place, started_at, end: None, is_given_up: false });
        self.report(Fact::Started(attempt));
        let (lasts, limit) = (duration(row) / share, request.time_limit.map(TimeLimit::get));
        let writer = match limit.filter(|&limit| limit < lasts) {
            Some(limit) => {
                let part = |all: Bytes| {
                    Bytes::new((all.get() as f64 * limit.div_duration_f64(lasts)) as u64)
                };
                Writer::new(attempt, limit, writes.map(part), Outcome::TimedOut)
            }
            None => Writer::new(attempt, lasts, writes, outcome),
        };
        self.add_writer(place, writer);
    }

    pub(super) fn end(&mut self, attempt: Attempt, outcome: Outcome, peak_scratch: Option<Bytes>) {
        let Some(known) = &mut self.engine.latest[attempt.task.0 as usize] else { return };
        let ran_for = Some(self.agenda.now() - known.started_at);
        let end =
            Fact::Ended { attempt, outcome, measured: Measurements { ran_for, peak_scratch } };
        known.end = Some(end.clone());
        let (node, _) = known.place;
        self.report_from(node, end);
    }

    /// Ends an attempt on the engine's own word, whatever its agent has yet to say.
    pub(super) fn end_unreached(&mut self, attempt: Attempt, node: NodeId, outcome: Outcome) {
        let end = Fact::Ended { attempt, outcome, measured: Measurements::default() };
        self.engine.latest[attempt.task.0 as usize] = Some(Known {
            number: attempt.number,
            place: (node, None),
            started_at: self.agenda.now(),
            end: Some(end.clone()),
            is_given_up: true,
        });
        self.report(end);
    }

    pub(super) fn cancel(&mut self, attempt: Attempt) {
        if let Some(place) = self.engine.place_of(attempt) {
            self.cut_short(place, attempt);
        }
    }

    pub(super) fn close(&mut self, node: NodeId) {
        if !self.dice.strikes(|faults| faults.unanswered, self.agenda.now()) {
            let is_empty = self.engine.attempts_on(node).next().is_none();
            self.answer(Fact::Closed { node, is_empty }, self.connection);
        }
    }

    /// The node has gone, and its attempts with it. The engine may never say so.
    pub(super) fn lose_node(&mut self, node: NodeId, is_noticed: bool) {
        for writer in self.engine.attempts_on(node).filter(|_| is_noticed) {
            let lost = Fact::Ended {
                attempt: writer.attempt,
                outcome: Outcome::Lost,
                measured: Default::default(),
            };
            self.agenda.after(NODE_TIMEOUT, Happening::Report(lost));
        }
        self.engine.nodes.remove(&node);
        self.silences.remove(&node);
    }
}
