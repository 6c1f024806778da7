//! Waiting tasks, in queues of identical ones, so that work grows with queues and not with tasks.

use std::{
    collections::{BTreeSet, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use rustc_hash::FxHashMap;

use super::records::TaskRecord;
use crate::{
    control::{
        keys::{Class, KindId, QueueId},
        reason::WaitReason,
    },
    model::{Preemption, TaskId},
    task::Request,
};

/// A task's place in the order of service. It goes by submission, also for a task that is retried.
pub(in crate::control) type Position = (Duration, TaskId);

/// Why nothing can be bought for a queue.
#[derive(Debug)]
pub(in crate::control) struct Blocker {
    pub reason: WaitReason,
    /// The reason in words, which all the queue's tasks share.
    pub text: Arc<str>,
}

impl From<WaitReason> for Blocker {
    fn from(reason: WaitReason) -> Self {
        Self { text: reason.to_string().into(), reason }
    }
}

/// Tasks of one kind that make the same request. A queue is never empty.
#[derive(Debug)]
pub(in crate::control) struct Queue {
    pub class: Class,
    /// What each task is told it has, and is limited to.
    pub asked: Request,
    /// What buying and placing count for each task. It is `asked` until right-sizing lowers it.
    pub request: Request,
    /// Why the tasks are starting again, if they were preempted.
    pub preemption: Option<Preemption>,
    pub has_run_out_of_memory: bool,
    positions: BTreeSet<Position>,
    /// A queue with no blocker waits by choice, for the batch window.
    pub blocker: Option<Box<Blocker>>,
    /// What blocked the queue before, and the last position that was in it then.
    earlier_blocker: Option<(Arc<str>, Position)>,
    /// When the queue was made, or one of its tasks was last placed.
    pub served_at: Duration,
}

impl Queue {
    pub(in crate::control) fn len(&self) -> u64 {
        self.positions.len() as u64
    }

    pub(in crate::control) fn is_blocked(&self) -> bool {
        self.blocker.is_some()
    }

    pub(in crate::control) fn positions(&self) -> impl Iterator<Item = Position> {
        self.positions.iter().copied()
    }

    pub(in crate::control) fn first_submitted_at(&self) -> Duration {
        self.positions.first().map_or(Duration::MAX, |&(at, _)| at)
    }

    /// What blocks the queue or last did, and the last position that this has held up.
    pub(super) fn latest_blocker(&self) -> Option<(Arc<str>, Position)> {
        let text = self.blocker.as_ref().map(|blocker| Arc::clone(&blocker.text));
        text.zip(self.positions.last().copied()).or_else(|| self.earlier_blocker.clone())
    }
}

type Key = (Class, Request, Option<Preemption>, bool);

fn key_of(record: &TaskRecord) -> Key {
    (record.class(), record.request.clone(), record.preemption, record.has_run_out_of_memory())
}

#[derive(Debug, Default)]
pub(super) struct Queues {
    ids: FxHashMap<Key, QueueId>,
    by_kind: BTreeSet<(KindId, QueueId)>,
    by_id: FxHashMap<QueueId, Queue>,
    /// Each queue by its first position.
    order: BTreeSet<(Position, QueueId)>,
    last_id: u64,
}

impl Queues {
    pub(super) fn push(&mut self, task: TaskId, record: &TaskRecord, now: Duration) -> QueueId {
        let id = match self.ids.entry(key_of(record)) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                self.last_id += 1;
                let queue = Queue {
                    class: record.class(),
                    asked: record.request.clone(),
                    request: record.request.clone(),
                    preemption: record.preemption,
                    has_run_out_of_memory: record.has_run_out_of_memory(),
                    positions: BTreeSet::new(),
                    blocker: None,
                    earlier_blocker: None,
                    served_at: now,
                };
                self.by_id.insert(QueueId(self.last_id), queue);
                self.by_kind.insert((record.kind, QueueId(self.last_id)));
                *entry.insert(QueueId(self.last_id))
            }
        };
        self.edit(id, |queue| queue.positions.insert((record.submitted_at, task)));
        id
    }

    /// Takes up to `count` tasks from the front of a queue.
    pub(super) fn pop(&mut self, id: QueueId, count: u64, now: Duration) -> Vec<Position> {
        let popped = self.edit(id, |queue| {
            queue.served_at = now;
            (0..count).map_while(|_| queue.positions.pop_first()).collect()
        });
        popped.unwrap_or_default()
    }

    pub(super) fn remove(&mut self, task: TaskId, record: &TaskRecord) {
        if let Some(&id) = self.ids.get(&key_of(record)) {
            self.edit(id, |queue| queue.positions.remove(&(record.submitted_at, task)));
        }
    }

    pub(super) fn set_request(&mut self, id: QueueId, request: Request) {
        self.edit(id, |queue| queue.request = request);
    }

    pub(super) fn of_kind(&self, kind: KindId) -> impl Iterator<Item = QueueId> {
        self.by_kind.range((kind, QueueId(0))..=(kind, QueueId(u64::MAX))).map(|&(_, id)| id)
    }

    pub(super) fn set_blocker(&mut self, id: QueueId, blocker: Option<Blocker>) {
        self.edit(id, |queue| {
            (queue.earlier_blocker, queue.blocker) =
                (queue.latest_blocker(), blocker.map(Box::new));
        });
    }

    /// `None` once the queue's last task has left.
    pub(super) fn get(&self, id: QueueId) -> Option<&Queue> {
        self.by_id.get(&id)
    }

    pub(super) fn find(&self, record: &TaskRecord) -> Option<&Queue> {
        self.get(*self.ids.get(&key_of(record))?)
    }

    /// The longest waiting first.
    pub(super) fn iter(&self) -> impl Iterator<Item = (QueueId, &Queue)> {
        self.order.iter().map(|&(_, id)| (id, &self.by_id[&id]))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    fn edit<T>(&mut self, id: QueueId, change: impl FnOnce(&mut Queue) -> T) -> Option<T> {
        let queue = self.by_id.get_mut(&id)?;
        let before = queue.positions.first().copied();
        let result = change(queue);
        let after = queue.positions.first().copied();
        if before != after {
            before.map(|position| self.order.remove(&(position, id)));
            self.order.extend(after.map(|position| (position, id)));
        }
        if after.is_none() {
            self.ids.remove(&(
                queue.class,
                queue.asked.clone(),
                queue.preemption,
                queue.has_run_out_of_memory,
            ));
            self.by_kind.remove(&(queue.class.kind, id));
            self.by_id.remove(&id);
        }
        Some(result)
    }
}
