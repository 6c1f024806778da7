//! The life of a task: waiting, placed, started, ended.

use std::sync::Arc;

use super::{
    State,
    ledger::{NodePhase, Placement, Stage, TaskPhase, TaskRecord, VolumePhase, next},
    queue::LineId,
};
use crate::{
    model::{
        Action, Attempt, AttemptSummary, Backing, EventKind, Measurements, NodeId, Outcome,
        ScratchId, ScratchSpec, Space, Start, Submission, TaskId, TaskScratch, TaskState,
    },
    plan::{Room, Seat},
};

impl State {
    pub(super) fn on_submitted(&mut self, submission: Submission) {
        let Submission { task, kind, mut request, declares_disk } = submission;
        if self.ledger.tasks.contains_key(&task) {
            return;
        }
        let kind = self.ledger.kinds.id(kind);
        let learned = self.learned_disk(kind, &request).filter(|_| !declares_disk);
        let default_disk = learned.map(|disk| std::mem::replace(&mut request.disk, disk));
        let is_direct = request.direct.is_some();
        let record = TaskRecord {
            kind,
            request,
            submitted_at: self.now,
            phase: TaskPhase::Unseen,
            attempt: 0,
            attempts: Vec::new(),
            retries: 0,
            losses: 0,
            refusals: 0,
            passed_over: 0,
            exit_status: None,
            waited_for: None,
            setbacks: None,
            default_disk,
            is_ruled_out_by_change: false,
        };
        self.ledger.tasks.insert(task, record);
        self.ledger.last_ids.task = self.ledger.last_ids.task.max(task.0);
        if !is_direct {
            self.enqueue(task);
        }
    }

    pub(super) fn enqueue(&mut self, task: TaskId) {
        if self.ledger.is_shutting_down {
            return self.finish(task, TaskState::Canceled, None);
        }
        self.ledger.tasks.entry(task).and_modify(|record| record.phase = TaskPhase::Waiting);
        self.join_line(task);
    }

    pub(super) fn join_line(&mut self, task: TaskId) {
        let Some(record) = self.ledger.tasks.get(&task) else { return };
        let line =
            self.queue.push(record.kind, &record.request, (record.submitted_at, task), self.now);
        self.to_review.insert(line);
    }

    pub(super) fn finish(&mut self, task: TaskId, state: TaskState, reason: Option<Arc<str>>) {
        self.ledger.tasks.entry(task).and_modify(|record| {
            (record.phase, record.setbacks) = (TaskPhase::Ended { state, reason }, None);
        });
        self.ended_tasks += 1;
    }

    pub(super) fn fail(&mut self, task: TaskId, reason: String) {
        self.finish(task, TaskState::Failed, Some(reason.as_str().into()));
        self.report(EventKind::TaskFailed, None, Some(task), reason);
    }

    pub(super) fn placement(&self, task: TaskId) -> Option<Placement> {
        match self.ledger.tasks.get(&task)?.phase {
            TaskPhase::Placed(placement) => Some(placement),
            _ => None,
        }
    }

    pub(super) fn edit_placement(&mut self, task: TaskId, change: impl FnOnce(&mut Placement)) {
        if let Some(TaskRecord { phase: TaskPhase::Placed(placement), .. }) =
            self.ledger.tasks.get_mut(&task)
        {
            change(placement);
        }
    }

    /// Gives the first `count` tasks of a line the same seat on a node.
    pub(super) fn place(&mut self, line: LineId, count: u64, id: NodeId, seat: Seat) {
        let Some(offer) = self.ledger.nodes.get(&id).map(|node| node.offer) else { return };
        let takes = Room { attachments: 0, ..seat.takes };
        let hindrance = self.queue.get(line).and_then(|line| line.hindrance());
        for task in self.queue.pop(line, count, self.now) {
            let own_scratch = seat.own_volume.map(|size| {
                let scratch = ScratchId(next(&mut self.ledger.last_ids.scratch));
                let volume =
                    self.add_volume(id, offer, Space::Scratch(scratch), size, VolumePhase::Planned);
                ScratchSpec { id: scratch, backing: Backing::Volume(volume) }
            });
            let placement = Placement {
                node: id,
                takes,
                own_scratch,
                stage: Stage::AwaitingNode,
                is_canceled: false,
            };
            self.ledger.tasks.entry(task).and_modify(|record| {
                if let Some((reason, last)) = &hindrance
                    && (record.submitted_at, task) <= *last
                {
                    record.waited_for = Some(Arc::clone(reason));
                }
            });
            if self.occupy(task, placement) {
                self.advance(task);
            }
        }
        self.placed_at = self.now;
        self.node_changed(id);
    }

    /// Gives a task its seat, and says whether the node is ready for it.
    pub(super) fn occupy(&mut self, task: TaskId, placement: Placement) -> bool {
        self.ledger.tasks.entry(task).and_modify(|it| it.phase = TaskPhase::Placed(placement));
        let Some(node) = self.ledger.nodes.get_mut(&placement.node) else { return false };
        // A direct task that takes the seat that was kept for it is no new demand.
        if node.tasks.is_empty() && placement.stage == Stage::AwaitingNode {
            self.traffic.entry(node.offer).or_default().demand.note(self.now);
        }
        node.tasks.insert(task);
        node.free = node.free.less(&placement.takes, 1);
        let is_ready = node.phase == NodePhase::Joined;
        if is_ready {
            node.deadline = None;
        }
        is_ready
    }

    /// Takes a task whose node is ready to its next stage: its own volume, and then its start.
    pub(super) fn advance(&mut self, task: TaskId) {
        let Some(placement) = self.placement(task) else { return };
        match (placement.stage, placement.own_scratch.and_then(|scratch| scratch.volume())) {
            (Stage::AwaitingNode, Some(volume)) => {
                self.edit_placement(task, |placement| placement.stage = Stage::AwaitingVolume);
                self.attach(volume.id, Some(task));
            }
            (Stage::AwaitingNode, _) if self.is_direct(task) => {
                let since = self.now;
                self.edit_placement(task, |placement| placement.stage = Stage::Reserved { since });
            }
            (Stage::AwaitingNode | Stage::AwaitingVolume, _) => {
                self.edit_placement(task, |placement| placement.stage = Stage::Starting);
                self.ledger.tasks.entry(task).and_modify(|record| record.attempt += 1);
                self.tell_engine(task);
            }
            (Stage::Reserved { .. } | Stage::Starting | Stage::Running { .. }, _) => {}
        }
    }

    /// Says, or says again, what the engine is to do with a task's attempt.
    pub(super) fn tell_engine(&mut self, task: TaskId) {
        let Some(placement) =
            self.placement(task).filter(|it| it.stage.is_with_engine() && !self.is_direct(task))
        else {
            return;
        };
        let record = &self.ledger.tasks[&task];
        let attempt = Attempt { task, number: record.attempt };
        let shared = self.ledger.nodes.get(&placement.node).and_then(|node| node.launch.scratch);
        let scratch = match (placement.own_scratch, shared) {
            (Some(own), _) => TaskScratch::Own(own),
            (None, Some(shared)) => TaskScratch::Shared(shared.id),
            (None, None) => TaskScratch::None,
        };
        let (node, request, slots) =
            (placement.node, record.request.clone(), placement.takes.slots);
        self.actions.push(Action::Start(Start { attempt, node, request, scratch, slots }));
        if placement.is_canceled {
            self.actions.push(Action::Cancel(attempt));
        }
    }

    /// Whether a report is of the attempt that is under way, and not a late or repeated one.
    pub(super) fn is_current(&self, attempt: Attempt) -> bool {
        self.placement(attempt.task).is_some_and(|placement| placement.stage.is_with_engine())
            && self.ledger.tasks[&attempt.task].attempt == attempt.number
    }

    pub(super) fn on_started(&mut self, task: TaskId) {
        let Some(record) = self.ledger.tasks.get_mut(&task) else { return };
        let TaskPhase::Placed(placement @ Placement { stage: Stage::Starting, .. }) =
            &mut record.phase
        else {
            return;
        };
        placement.stage = Stage::Running { since: self.now };
        let hindrance = record.waited_for.take();
        let setbacks = record.setbacks.take().map(|it| it.tell(hindrance.as_deref()));
        record.attempts.reserve_exact(1);
        record.attempts.push(AttemptSummary {
            number: record.attempt,
            node: placement.node,
            request: record.request.clone(),
            started_at: self.now,
            ended_at: None,
            peak_scratch: None,
            waited_for: setbacks.or(hindrance),
        });
        self.ledger.kinds.started(record.kind, task, self.now);
        self.running_tasks += 1;
    }

    pub(super) fn end_attempt(&mut self, task: TaskId, outcome: Outcome, measured: Measurements) {
        if !matches!(
            outcome,
            Outcome::Lost | Outcome::Canceled | Outcome::NotStarted(_) | Outcome::StartFailed(_)
        ) {
            self.on_started(task);
        }
        if let (Outcome::Lost, Some(Placement { node, .. })) = (&outcome, self.placement(task)) {
            self.note_setback(task, &format!("{node} was lost before the start").into());
        }
        let has_completed = outcome == Outcome::Exited(0);
        let Some(placement) = self.vacate(task, has_completed, measured) else { return };
        if outcome == Outcome::Lost {
            self.close(placement.node);
        }
        self.conclude(task, outcome, &placement);
    }

    /// Gives up a task's seat, and closes the record of its attempt if it ran there.
    pub(super) fn vacate(
        &mut self,
        task: TaskId,
        has_completed: bool,
        Measurements { ran_for, peak_scratch }: Measurements,
    ) -> Option<Placement> {
        let placement = self.unplace(task)?;
        if let Stage::Running { since } = placement.stage
            && let Some(record) = self.ledger.tasks.get_mut(&task)
            && let Some(attempt) = record.attempts.last_mut()
        {
            let ran_for = ran_for.unwrap_or(self.now - since);
            // A reboot can hide time from the server. The record must still be in order.
            let recorded = ran_for.min(self.now - record.submitted_at);
            attempt.started_at = since.min(self.now - recorded);
            attempt.ended_at = Some(attempt.started_at + recorded);
            attempt.peak_scratch = peak_scratch;
            self.running_tasks -= 1;
            self.stalled.remove(&task);
            if let Some(node) = self.ledger.nodes.get(&placement.node) {
                self.traffic.entry(node.offer).or_default().departures.note(self.now);
            }
            self.ledger.kinds.stopped(record.kind, task, since);
            if has_completed {
                self.ledger.kinds.completed(record.kind, ran_for, peak_scratch);
            }
        }
        Some(placement)
    }

    /// Gives up a task's seat. The caller says what becomes of the task.
    pub(super) fn unplace(&mut self, task: TaskId) -> Option<Placement> {
        let placement = self.placement(task)?;
        self.deferred_starts.remove(&task);
        if let Some(scratch) = placement.own_scratch {
            self.release_scratch(placement.node, Space::Scratch(scratch.id));
        }
        let node = self.ledger.nodes.get_mut(&placement.node)?;
        node.tasks.remove(&task);
        node.free = node.free.plus(&placement.takes);
        if node.tasks.is_empty() && node.phase == NodePhase::Closed {
            self.ask_if_empty(placement.node);
        }
        self.ease_troubles(placement.node);
        self.node_changed(placement.node);
        self.freed.insert(placement.node);
        Some(placement)
    }

    pub(super) fn replan(&mut self, task: TaskId) {
        self.unplace(task);
        self.enqueue(task);
    }

    pub(super) fn replan_unstarted(&mut self, node: NodeId) {
        for task in self.tasks_on(node) {
            if self.placement(task).is_some_and(|placement| !placement.stage.is_with_engine()) {
                self.replan(task);
            }
        }
    }

    pub(super) fn on_canceled(&mut self, task: TaskId) {
        let Some(record) = self.ledger.tasks.get_mut(&task) else { return };
        match &mut record.phase {
            TaskPhase::Ended { .. } => return,
            TaskPhase::Placed(placement) if placement.stage.is_with_engine() => {
                placement.is_canceled = true;
                // A direct task is withdrawn from its scheduler instead.
                let cancel = Action::Cancel(Attempt { task, number: record.attempt });
                return self.actions.extend(record.request.direct.is_none().then_some(cancel));
            }
            TaskPhase::Placed(_) => drop(self.unplace(task)),
            TaskPhase::Unseen => {}
            TaskPhase::Waiting => {
                for queue in [&mut self.queue, &mut self.ruled_out] {
                    queue.remove(record.kind, &record.request, (record.submitted_at, task));
                }
            }
        }
        self.finish(task, TaskState::Canceled, None);
    }

    pub(super) fn task_ids(&self) -> Vec<TaskId> {
        let mut tasks: Vec<TaskId> = self.ledger.tasks.keys().copied().collect();
        tasks.sort_unstable();
        tasks
    }
}
