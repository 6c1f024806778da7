//! What a server records of a step. Whatever has ended is handed over, and leaves the ledger.

use std::collections::BTreeSet;

use super::{
    Entry, State,
    ledger::{NodePhase, TaskPhase},
};
use crate::model::{Attempt, Launch, NodeId, NodeSummary, TaskId, TaskSummary};

#[derive(Debug, Default)]
pub(crate) struct Progress {
    /// Those that have changed, but for the ones that have only waited so far.
    pub tasks: Vec<TaskSummary>,
    /// Those that have gone, with their final bills.
    pub nodes: Vec<NodeSummary>,
    pub entries: Vec<Entry>,
}

impl State {
    pub(crate) fn take_progress(&mut self) -> Progress {
        let changed: Vec<TaskId> = self.ledger.tasks.touched.keys().collect();
        let tasks = changed.into_iter().filter_map(|task| self.hand_over_task(task)).collect();
        Progress { tasks, nodes: self.hand_over_nodes(), entries: self.take_entries() }
    }

    fn hand_over_task(&mut self, task: TaskId) -> Option<TaskSummary> {
        let record = self.ledger.tasks.get(&task)?;
        let has_ended = matches!(record.phase, TaskPhase::Ended { .. });
        let is_placed = matches!(record.phase, TaskPhase::Placed(_)) && !self.settings.is_dry_run;
        if !has_ended && !is_placed && record.attempts.is_empty() {
            return None;
        }
        let summary = self.summarize_task(task);
        if has_ended {
            self.ledger.tasks.remove(&task);
            self.ended_tasks -= 1;
        }
        summary
    }

    /// A node's bill is final once the last of its volumes has gone.
    fn hand_over_nodes(&mut self) -> Vec<NodeSummary> {
        if self.ledger.past_nodes.is_empty() {
            return Vec::new();
        }
        let mut settled: BTreeSet<NodeId> = self.ledger.past_nodes.keys().copied().collect();
        for volume in self.ledger.volumes.values() {
            settled.remove(&volume.node);
        }
        settled.iter().filter_map(|node| self.ledger.past_nodes.remove(node)).collect()
    }

    /// The nodes that the cloud has made and that are not being deleted.
    pub(crate) fn launches(&self) -> Vec<Launch> {
        let nodes = self.ledger.nodes.values();
        let made = nodes.filter(|it| !matches!(it.phase, NodePhase::Intent | NodePhase::Removing));
        made.map(|node| node.launch.clone()).collect()
    }

    pub(crate) fn has_node(&self, node: NodeId) -> bool {
        self.ledger.nodes.contains_key(&node)
    }

    /// The attempt at a task that the engine has been asked for and has not reported the end of.
    pub(crate) fn attempt_at(&self, task: TaskId) -> Option<Attempt> {
        self.placement(task).filter(|placement| placement.stage.is_with_engine())?;
        Some(Attempt { task, number: self.ledger.tasks[&task].attempt })
    }

    pub(crate) fn attempts_under_way(&self) -> BTreeSet<Attempt> {
        let placed = self.ledger.nodes.values().flat_map(|node| &node.tasks);
        placed.filter_map(|&task| self.attempt_at(task)).collect()
    }

    /// Whether nothing runs but what has been canceled, and so is about to end.
    pub(crate) fn is_winding_down(&self) -> bool {
        let is_canceled = |task| self.placement(task).is_some_and(|it| it.is_canceled);
        self.attempts_under_way().iter().all(|attempt| is_canceled(attempt.task))
    }
}
