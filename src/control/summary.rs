//! The story of a run, real or simulated, for reports.

use std::time::Duration;

use super::{State, ledger::Node};
use crate::model::{NodeId, NodeSummary, Summary, TaskId, TaskSummary};

impl State {
    pub(crate) fn summary(&self, now: Duration) -> Summary {
        let mut nodes = self.open_bills(now);
        nodes.sort_by_key(|node| node.id);
        let tasks = self.task_ids().into_iter().filter_map(|task| self.summarize_task(task));
        Summary { until: now, nodes, tasks: tasks.collect() }
    }

    /// The bills so far of the nodes that have not been handed over.
    pub(crate) fn open_bills(&self, now: Duration) -> Vec<NodeSummary> {
        let live = self.ledger.nodes.values().map(|node| self.summarize_node(node, now));
        self.ledger.past_nodes.values().cloned().chain(live).collect()
    }

    pub(crate) fn open_bill(&self, id: NodeId, now: Duration) -> Option<NodeSummary> {
        let live = self.ledger.nodes.get(&id).map(|node| self.summarize_node(node, now));
        live.or_else(|| self.ledger.past_nodes.get(&id).cloned())
    }

    pub(super) fn summarize_task(&self, id: TaskId) -> Option<TaskSummary> {
        let (record, (state, reason)) = (self.ledger.tasks.get(&id)?, self.status(id)?);
        Some(TaskSummary {
            id,
            kind: self.ledger.kinds.name(record.kind),
            state,
            submitted_at: record.submitted_at,
            attempts: record.attempts.clone(),
            reason,
            exit_status: record.exit_status,
        })
    }

    pub(super) fn summarize_node(&self, node: &Node, until: Duration) -> NodeSummary {
        let billed_for = until.saturating_sub(node.launched_at).max(self.minimum_bill);
        let unbooked =
            node.volumes.iter().map(|id| self.unbooked_cost(&self.ledger.volumes[id], until));
        NodeSummary {
            id: node.launch.node,
            node_type: node.launch.node_type.clone(),
            market: node.launch.market,
            usable: node.usable,
            scratch: node.room.scratch,
            launched_at: node.launched_at,
            ready_at: node.ready_at,
            ended_at: None,
            machine_cost: self.planner.offer(node.offer).price.over(billed_for),
            disk_cost: node.disk_cost + unbooked.sum(),
        }
    }
}
