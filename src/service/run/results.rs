//! Gathering the summary of a run on other machines from its rounds.
//!
//! A recorded round takes the tasks that have ended and the nodes that have gone out of the state.
//! It also uses the store's ids and time, while the user sees the task list's ids and the time since
//! the run's start.

use std::{collections::BTreeMap, iter, time::Duration};

use crate::model::{Event, NodeSummary, Summary, TaskId, TaskSummary, Totals};

pub(super) struct Results {
    /// The run's start, in the store's time.
    start: Duration,
    /// The task list's id for each of the store's.
    ids: BTreeMap<TaskId, TaskId>,
    /// The latest summary of each task, by the task list's id.
    tasks: BTreeMap<TaskId, TaskSummary>,
    nodes: Vec<NodeSummary>,
}

impl Results {
    pub(super) fn new(start: Duration) -> Self {
        Self { start, ids: BTreeMap::new(), tasks: BTreeMap::new(), nodes: Vec::new() }
    }

    /// Each pair is a task's id in the store and its id in the task list.
    pub(super) fn add_ids(&mut self, ids: impl Iterator<Item = (TaskId, TaskId)>) {
        self.ids.extend(ids);
    }

    pub(super) fn translate(&self, event: Event) -> Event {
        let task = event.task.and_then(|task| self.ids.get(&task).copied());
        Event { at: event.at.saturating_sub(self.start), task, ..event }
    }

    /// Adds the count of the tasks that have ended, which the state does not keep.
    pub(super) fn with_ended(&self, totals: Totals) -> Totals {
        Totals { ended: self.ids.len().saturating_sub(totals.waiting + totals.running), ..totals }
    }

    pub(super) fn add(&mut self, tasks: Vec<TaskSummary>, nodes: Vec<NodeSummary>) {
        let start = self.start;
        let rebase = move |time: &mut Duration| *time = time.saturating_sub(start);
        for mut task in tasks {
            let Some(&id) = self.ids.get(&task.id) else { continue };
            rebase(&mut task.submitted_at);
            for attempt in &mut task.attempts {
                iter::once(&mut attempt.started_at).chain(&mut attempt.ended_at).for_each(rebase);
            }
            self.tasks.insert(id, TaskSummary { id, ..task });
        }
        for mut node in nodes {
            let times = iter::once(&mut node.launched_at).chain(&mut node.ready_at);
            times.chain(&mut node.ended_at).for_each(rebase);
            self.nodes.push(node);
        }
    }

    /// `left` is the summary of what is still in the state.
    pub(super) fn into_summary(mut self, left: Summary) -> Summary {
        self.add(left.tasks, left.nodes);
        self.nodes.sort_by_key(|node| node.id);
        let until = left.until.saturating_sub(self.start);
        Summary { until, nodes: self.nodes, tasks: self.tasks.into_values().collect() }
    }
}
