//! What learning changes of a task that waits: its reservation, its memory and its disk.

use std::time::Duration;

use rustc_hash::FxHashSet;

use super::{
    records::{TaskPhase, TaskRecord},
    state::Tasks,
};
use crate::{
    control::keys::{KindId, QueueId},
    model::TaskId,
    task::Request,
    units::Bytes,
};

impl Tasks {
    /// The oldest first.
    pub(in crate::control) fn queues_of(&self, kind: KindId) -> impl Iterator<Item = QueueId> {
        self.queues.of_kind(kind)
    }

    /// The kinds that any task on record has.
    pub(in crate::control) fn kinds(&self) -> FxHashSet<KindId> {
        self.records.by_id.values().map(|record| record.kind).collect()
    }

    /// Sets what buying and placing count for a queue's tasks.
    pub(in crate::control) fn set_reserved(&mut self, id: QueueId, request: Request) {
        self.queues.set_request(id, request);
    }

    /// Has a queue looked at afresh, since what blocked it may no longer.
    pub(in crate::control) fn unblock(&mut self, id: QueueId) {
        if self.queue(id).is_some_and(|queue| queue.is_blocked()) {
            self.queues.set_blocker(id, None);
        }
        self.review([id]);
    }

    /// Gives a task the memory that its kind has needed, or takes that back.
    pub(in crate::control) fn set_learned_memory(
        &mut self,
        task: TaskId,
        to: Bytes,
        now: Duration,
    ) {
        self.change_request(task, now, |record| {
            record.asked_memory.get_or_insert(record.request.memory);
            record.unlearned_memory.get_or_insert(record.request.memory);
            record.request.memory = to;
        });
    }

    /// Gives a task the disk and the memory that it had before learning, and says whether they
    /// differ.
    ///
    /// Learning must not fail a task that would have run without it, so it is undone whenever the
    /// larger request may be what stands in the way.
    pub(in crate::control) fn undo_learning(&mut self, task: TaskId, now: Duration) -> bool {
        let unlearned = self.get(task).map(TaskRecord::unlearned_request);
        let Some(request) = unlearned.filter(|it| *it != self[task].request) else { return false };
        self.change_request(task, now, |it| {
            (it.request, it.default_disk, it.unlearned_memory) = (request, None, None);
        });
        true
    }

    /// A queue is found by its request, so a waiting task leaves it before the change.
    fn change_request(
        &mut self,
        task: TaskId,
        now: Duration,
        change: impl FnOnce(&mut TaskRecord),
    ) {
        let is_queued = matches!(self[task].phase, TaskPhase::Waiting);
        if is_queued {
            self.mark_unseen(task);
        }
        self.records.by_id.edit(task, change);
        if is_queued {
            self.enqueue(task, now);
        }
    }
}
