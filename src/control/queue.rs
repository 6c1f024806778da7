//! Waiting tasks, in lines of identical ones, so that work grows with lines and not with tasks.

use std::{
    collections::{BTreeSet, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use rustc_hash::FxHashMap;

use super::kinds::KindId;
use crate::{model::TaskId, task::Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct LineId(u64);

/// A task's turn: the earliest submitted is served first, also when it has to be placed again.
pub(super) type Turn = (Duration, TaskId);

/// Tasks of one kind that make the same request. A line is never empty.
#[derive(Debug)]
pub(super) struct Line {
    pub kind: KindId,
    pub request: Request,
    turns: BTreeSet<Turn>,
    /// Why nothing can be bought for it. Otherwise it waits by choice, for company.
    pub blocked_by: Option<Arc<str>>,
    /// What blocked it before, and the last turn that was in it then.
    was_blocked_by: Option<(Arc<str>, Turn)>,
    /// When it was made, or a task of it was last placed.
    pub served_at: Duration,
}

impl Line {
    pub(super) fn len(&self) -> u64 {
        self.turns.len() as u64
    }

    pub(super) fn first_task(&self) -> Option<TaskId> {
        self.turns.first().map(|&(_, task)| task)
    }

    pub(super) fn turns(&self) -> impl Iterator<Item = Turn> {
        self.turns.iter().copied()
    }

    /// What blocks it or last did, and the last turn that this has held up.
    pub(super) fn hindrance(&self) -> Option<(Arc<str>, Turn)> {
        let present = self.blocked_by.clone().zip(self.turns.last().copied());
        present.or_else(|| self.was_blocked_by.clone())
    }

    pub(super) fn first_submitted_at(&self) -> Duration {
        self.turns.first().map_or(Duration::MAX, |&(at, _)| at)
    }
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    ids: FxHashMap<(KindId, Request), LineId>,
    lines: FxHashMap<LineId, Line>,
    /// Each line by its first turn.
    order: BTreeSet<(Turn, LineId)>,
    last_id: u64,
}

impl Queue {
    pub(super) fn push(
        &mut self,
        kind: KindId,
        request: &Request,
        turn: Turn,
        now: Duration,
    ) -> LineId {
        let id = match self.ids.entry((kind, request.clone())) {
            Entry::Occupied(entry) => *entry.get(),
            Entry::Vacant(entry) => {
                self.last_id += 1;
                let (request, turns) = (request.clone(), BTreeSet::new());
                let line = Line {
                    kind,
                    request,
                    turns,
                    blocked_by: None,
                    was_blocked_by: None,
                    served_at: now,
                };
                self.lines.insert(LineId(self.last_id), line);
                *entry.insert(LineId(self.last_id))
            }
        };
        self.edit(id, |line| line.turns.insert(turn));
        id
    }

    /// Takes up to `count` tasks from the front of a line.
    pub(super) fn pop(&mut self, id: LineId, count: u64, now: Duration) -> Vec<TaskId> {
        let popped = self.edit(id, |line| {
            line.served_at = now;
            (0..count).map_while(|_| line.turns.pop_first()).map(|(_, task)| task).collect()
        });
        popped.unwrap_or_default()
    }

    pub(super) fn remove(&mut self, kind: KindId, request: &Request, turn: Turn) {
        if let Some(&id) = self.ids.get(&(kind, request.clone())) {
            self.edit(id, |line| line.turns.remove(&turn));
        }
    }

    pub(super) fn block(&mut self, id: LineId, reason: Option<Arc<str>>) {
        self.edit(id, |line| (line.was_blocked_by, line.blocked_by) = (line.hindrance(), reason));
    }

    /// Nothing, once its last task has left.
    pub(super) fn get(&self, id: LineId) -> Option<&Line> {
        self.lines.get(&id)
    }

    pub(super) fn find(&self, kind: KindId, request: &Request) -> Option<&Line> {
        self.get(*self.ids.get(&(kind, request.clone()))?)
    }

    /// The longest waiting first.
    pub(super) fn lines(&self) -> impl Iterator<Item = (LineId, &Line)> {
        self.order.iter().map(|&(_, id)| (id, &self.lines[&id]))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    fn edit<T>(&mut self, id: LineId, change: impl FnOnce(&mut Line) -> T) -> Option<T> {
        let line = self.lines.get_mut(&id)?;
        let before = line.turns.first().copied();
        let result = change(line);
        let after = line.turns.first().copied();
        if before != after {
            before.map(|turn| self.order.remove(&(turn, id)));
            self.order.extend(after.map(|turn| (turn, id)));
        }
        if after.is_none() {
            self.ids.remove(&(line.kind, line.request.clone()));
            self.lines.remove(&id);
        }
        Some(result)
    }
}
