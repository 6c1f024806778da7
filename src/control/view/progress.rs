//! What has happened: all of it for a report, or what is new for a server to store.

use std::time::Duration;

use crate::{
    control::{entry::Entry, state::State},
    model::{NodeSummary, Summary, TaskId, TaskSummary},
};

/// What a server records of a step.
#[derive(Debug, Default)]
pub(crate) struct Progress {
    /// The tasks that have changed, except those that have only waited so far.
    pub tasks: Vec<TaskSummary>,
    /// The nodes that have gone, with their final bills.
    pub nodes: Vec<NodeSummary>,
    pub entries: Vec<Entry>,
}

impl State {
    pub(crate) fn summary(&self, now: Duration) -> Summary {
        let mut nodes = self.open_bills(now);
        nodes.sort_by_key(|node| node.id);
        let tasks = self.tasks.ids().into_iter().filter_map(|task| summarize(self, task));
        Summary { until: now, nodes, tasks: tasks.collect() }
    }

    /// Tasks and nodes that have ended are given away with it, and leave the ledger.
    pub(crate) fn take_progress(&mut self) -> Progress {
        let mut tasks = Vec::new();
        for task in self.tasks.changed() {
            let Some(record) = self.tasks.get(task) else { continue };
            let is_placed = record.placement().is_some() && !self.settings.is_dry_run;
            if record.has_ended() || is_placed || !record.attempts.is_empty() {
                tasks.extend(summarize(self, task));
                self.tasks.forget_if_ended(task);
            }
        }
        Progress { tasks, nodes: self.fleet.take_final_bills(), entries: self.take_entries() }
    }
}

fn summarize(state: &State, id: TaskId) -> Option<TaskSummary> {
    let (record, (task_state, reason)) = (state.tasks.get(id)?, state.status(id)?);
    Some(TaskSummary {
        id,
        kind: state.history.kind_name(record.kind),
        state: task_state,
        submitted_at: record.submitted_at,
        attempts: record.attempts.clone(),
        reason,
        exit_status: record.exit_status,
    })
}
