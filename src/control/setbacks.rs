//! The nodes that a task waited for in vain. Without them, its wait would name only the latest.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{State, ledger::Stage};
use crate::{
    model::{NodeId, TaskId},
    units::listed,
};

/// Of more than this, the first few and the latest are kept.
const MOST_TOLD: usize = 4;

/// Since a task's latest start, oldest first.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Setbacks {
    told: Vec<Arc<str>>,
    untold: u64,
}

impl Setbacks {
    fn add(&mut self, setback: &Arc<str>) {
        if self.told.len() == MOST_TOLD {
            self.told.pop();
            self.untold += 1;
        }
        self.told.push(Arc::clone(setback));
    }

    /// Them, and after them the `next` reason for waiting.
    pub(super) fn tell(&self, next: Option<&str>) -> Arc<str> {
        let more = (self.untold > 0).then(|| format!("{} more fell through", self.untold));
        let all = listed(self.told.iter().map(|it| it.to_string()).chain(more), "and");
        next.map_or_else(|| all.as_str().into(), |next| format!("{all}, then {next}").into())
    }
}

impl State {
    /// Notes what became of a node, for each task that was to start on it.
    pub(super) fn note_setback_on(&mut self, node: NodeId, what: &str) {
        let setback = format!("{node} {what}").into();
        for task in self.tasks_on(node) {
            if self.placement(task).is_some_and(|placement| !placement.stage.is_with_engine()) {
                self.note_setback(task, &setback);
            }
        }
    }

    /// An attempt that has started has a record of its own, so it gets none.
    pub(super) fn note_setback(&mut self, task: TaskId, setback: &Arc<str>) {
        if self.placement(task).is_some_and(|it| !matches!(it.stage, Stage::Running { .. })) {
            let record = self.ledger.tasks.entry(task);
            record.and_modify(|record| record.setbacks.get_or_insert_default().add(setback));
        }
    }
}
