//! Tasks that their engine places. The plan only keeps room for them, and what is seen overrides it.

use std::time::Duration;

use super::{
    State,
    ledger::{NodePhase, Placement, Stage, TaskPhase},
    nodes::FIRST_LOOK,
};
use crate::{
    model::{EventKind, Measurements, NodeId, Outcome, Sighting, TaskId, TaskState},
    plan::Room,
    task::Request,
    units::Elapsed,
};

/// A task that its scheduler keeps off this many nodes launched for it gets no more.
const MOST_PASSED_OVER: u32 = 2;
/// How long the nodes that were there are not counted on for a request that was passed over.
const DISTRUST: Duration = Duration::from_mins(5);

/// Where the plan has a direct task that has not ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Whereabouts {
    Unseen,
    Queued,
    Booting,
    Reserved(NodeId),
    Running { is_canceled: bool },
}

/// The nodes up to `newest` offer no seat for a while.
#[derive(Clone, Copy, Debug)]
pub(super) struct Distrust {
    newest: NodeId,
    until: Duration,
}

impl State {
    pub(super) fn on_sighted(&mut self, sightings: Vec<(TaskId, Sighting)>) {
        // All who leave a seat do so first, or a swap of two tasks would turn out a third.
        let mut arrivals = Vec::new();
        for (task, sighting) in sightings {
            let Some(whereabouts) = self.whereabouts(task) else { continue };
            match sighting {
                Sighting::Pending(reason) => self.on_pending(task, whereabouts, reason.as_deref()),
                Sighting::Deferred => self.on_deferred(task, whereabouts),
                Sighting::Unservable(reason) => {
                    self.take_back(task);
                    self.report_once(EventKind::TaskUnfit, Some(task), &reason);
                    self.finish(task, TaskState::Unfit, Some(reason));
                }
                Sighting::On(node) => arrivals.extend(self.on_placed(task, whereabouts, node)),
                Sighting::Elsewhere => self.on_elsewhere(task),
                Sighting::Over(status, ran_for) => self.on_over(task, whereabouts, status, ran_for),
            }
        }
        arrivals.into_iter().for_each(|(task, node)| self.seat_as_seen(task, node));
    }

    /// Nothing for a task that has ended, or has not been heard of.
    pub(crate) fn whereabouts(&self, task: TaskId) -> Option<Whereabouts> {
        Some(match self.ledger.tasks.get(&task)?.phase {
            TaskPhase::Unseen => Whereabouts::Unseen,
            TaskPhase::Waiting => Whereabouts::Queued,
            TaskPhase::Placed(Placement { stage, node, is_canceled, .. }) => match stage {
                Stage::AwaitingNode | Stage::AwaitingVolume => Whereabouts::Booting,
                Stage::Reserved { .. } => Whereabouts::Reserved(node),
                Stage::Starting | Stage::Running { .. } => Whereabouts::Running { is_canceled },
            },
            TaskPhase::Ended { .. } => return None,
        })
    }

    pub(crate) fn has_heard_of(&self, task: TaskId) -> bool {
        task <= self.ledger.last_task()
    }

    pub(crate) fn ready_nodes(&self) -> impl Iterator<Item = NodeId> {
        let nodes = self.ledger.nodes.iter();
        nodes.filter(|(_, node)| node.phase == NodePhase::Joined).map(|(&id, _)| id)
    }

    pub(super) fn is_direct(&self, task: TaskId) -> bool {
        self.ledger.tasks.get(&task).is_some_and(|record| record.request.direct.is_some())
    }

    pub(super) fn distrusts(&self, node: NodeId, request: &Request) -> bool {
        request.direct.is_some()
            && self
                .distrusted
                .get(request)
                .is_some_and(|it| node <= it.newest && self.now < it.until)
    }

    /// A booting node may have joined, and been given its direct tasks, while there was no server.
    pub(super) fn await_news_of(&mut self, id: NodeId) {
        let (node, soonest) = (&self.ledger.nodes[&id], self.now + FIRST_LOOK);
        if matches!(node.phase, NodePhase::Intent | NodePhase::Launching)
            && node.deadline.is_some_and(|deadline| deadline < soonest)
            && node.tasks.iter().any(|&task| self.is_direct(task))
        {
            self.set_deadline(id, soonest);
        }
    }

    /// Nothing is bought for it until it is seen to be pending.
    pub(super) fn lose_sight_of(&mut self, task: TaskId) {
        self.ledger.tasks.entry(task).and_modify(|record| record.phase = TaskPhase::Unseen);
    }

    fn on_pending(&mut self, task: TaskId, whereabouts: Whereabouts, reason: Option<&str>) {
        match (whereabouts, self.placement(task)) {
            (Whereabouts::Running { is_canceled: true }, _) => {
                self.on_over(task, whereabouts, None, None)
            }
            (Whereabouts::Unseen | Whereabouts::Running { .. }, _) => {
                self.take_back(task);
                self.enqueue(task);
            }
            (_, Some(Placement { stage: Stage::Reserved { since }, node, .. }))
                if self.now >= since + self.settings.placement_deadline =>
            {
                self.on_passed_over(task, node, reason)
            }
            _ => {}
        }
    }

    fn on_deferred(&mut self, task: TaskId, whereabouts: Whereabouts) {
        if let Whereabouts::Reserved(_) = whereabouts {
            let since = self.now;
            return self.edit_placement(task, |it| it.stage = Stage::Reserved { since });
        }
        self.on_pending(task, whereabouts, None);
    }

    fn on_passed_over(&mut self, task: TaskId, node: NodeId, reason: Option<&str>) {
        let launched_at = self.ledger.nodes[&node].launched_at;
        self.take_back(task);
        let Some(record) = self.ledger.tasks.get_mut(&task) else { return };
        record.passed_over += u32::from(launched_at >= record.submitted_at);
        let (times, request) = (record.passed_over, record.request.clone());
        let waited = Elapsed(self.settings.placement_deadline);
        let because =
            reason.map_or_else(|| "it gave no reason".to_owned(), |it| format!("it says: {it}"));
        if times >= MOST_PASSED_OVER {
            return self.fail(
                task,
                format!(
                    "the scheduler left it pending for {waited} beside each of {times} new nodes with \
                     room for it, so no more are bought; {because}"
                ),
            );
        }
        let message = format!(
            "the scheduler left it pending for {waited} (scale.placement_deadline) beside {node}, \
             which has room for it; {because}"
        );
        self.report(EventKind::TaskWaiting, Some(node), Some(task), message);
        let (newest, now) = (NodeId(self.ledger.last_ids.node), self.now);
        self.distrusted.retain(|_, distrust| now < distrust.until);
        self.distrusted.insert(request, Distrust { newest, until: now + DISTRUST });
        self.enqueue(task);
    }

    /// Gives the task and its node if it has yet to be seated there.
    fn on_placed(
        &mut self,
        task: TaskId,
        whereabouts: Whereabouts,
        node: NodeId,
    ) -> Option<(TaskId, NodeId)> {
        let is_there = self.placement(task).is_some_and(|placement| placement.node == node);
        match self.ledger.nodes.get(&node).map(|node| node.phase) {
            None => self.on_elsewhere(task),
            _ if is_there && matches!(whereabouts, Whereabouts::Running { .. }) => {}
            Some(NodePhase::Joined | NodePhase::Closed) => {
                self.take_back(task);
                return Some((task, node));
            }
            // It is seen again once the node has joined, or gone. Its seat keeps the node till then.
            Some(_) if is_there => {}
            Some(_) => self.take_back(task),
        }
        None
    }

    fn on_elsewhere(&mut self, task: TaskId) {
        self.take_back(task);
        let reason = "its scheduler put it on a node that is not snugfit's";
        self.finish(task, TaskState::Canceled, Some(reason.into()));
    }

    fn on_over(
        &mut self,
        task: TaskId,
        whereabouts: Whereabouts,
        status: Option<i32>,
        ran_for: Option<Duration>,
    ) {
        let outcome = status.map_or(Outcome::Canceled, Outcome::Exited);
        if let Whereabouts::Running { .. } = whereabouts {
            return self.end_attempt(task, outcome, Measurements { ran_for, peak_scratch: None });
        }
        self.take_back(task);
        self.ledger.tasks.entry(task).and_modify(|record| record.exit_status = status);
        match status {
            Some(0) => self.finish(task, TaskState::Complete, None),
            Some(status) => self.fail(task, format!("exited with status {status}")),
            None => self.finish(task, TaskState::Canceled, None),
        }
    }

    /// Out of its line or its seat.
    fn take_back(&mut self, task: TaskId) {
        let Some(record) = self.ledger.tasks.get(&task) else { return };
        match record.phase {
            TaskPhase::Waiting => {
                self.queue.remove(record.kind, &record.request, (record.submitted_at, task))
            }
            TaskPhase::Placed(_) => drop(self.vacate(task, false, Default::default())),
            TaskPhase::Unseen | TaskPhase::Ended { .. } => return,
        }
        self.lose_sight_of(task);
    }

    /// It is there whether or not it fits, so those for whom room was only kept make way.
    fn seat_as_seen(&mut self, task: TaskId, id: NodeId) {
        let (record, node) = (&self.ledger.tasks[&task], &self.ledger.nodes[&id]);
        let Request { memory, gpus, disk, .. } = record.request;
        let cpus = if record.request.is_alone() { node.room.cpus } else { record.request.cpus };
        let needs = Room { cpus, memory, gpus, scratch: disk, ..Room::default() };
        for other in self.tasks_on(id).into_iter().rev() {
            if self.ledger.nodes[&id].free.holds(&needs, 1) {
                break;
            }
            if self.placement(other).is_some_and(|placement| !placement.stage.is_with_engine()) {
                self.replan(other);
            }
        }
        let takes = needs.at_most(&self.ledger.nodes[&id].free);
        let placement = Placement {
            node: id,
            takes,
            own_scratch: None,
            stage: Stage::Starting,
            is_canceled: false,
        };
        self.ledger.tasks.entry(task).and_modify(|record| record.attempt += 1);
        self.occupy(task, placement);
        self.node_changed(id);
        self.on_started(task);
    }
}
