//! What single tasks have cost.

use std::{collections::BTreeMap, time::Duration};

use rustc_hash::FxHashMap;

use super::attribution::divide;
use crate::{
    model::{NodeId, NodeSummary, Site, TaskId},
    protocol::admin::Spend,
    service::Service,
    store::{SelectedTask, StoreError},
};

/// The bills of the nodes on which some tasks ran.
pub(super) struct TaskCosts {
    nodes: BTreeMap<NodeId, NodeSummary>,
    /// There is none on the server's own machine, which costs nothing.
    by_task: Option<FxHashMap<TaskId, Spend>>,
}

impl TaskCosts {
    /// The bills alone, with no task's share of them.
    pub(super) fn undivided(service: &Service, tasks: &[SelectedTask]) -> Result<Self, StoreError> {
        let mut nodes = BTreeMap::new();
        for node in tasks.iter().flat_map(|task| &task.attempts).filter_map(|it| it.node.node()) {
            if !nodes.contains_key(&node) {
                nodes.extend(service.bill_of(node)?.map(|bill| (node, bill)));
            }
        }
        Ok(Self { nodes, by_task: None })
    }

    pub(super) fn of(service: &Service, tasks: &[SelectedTask]) -> Result<Self, StoreError> {
        let Self { nodes, .. } = Self::undivided(service, tasks)?;
        if service.settings().catalog.is_this_machine() {
            return Ok(Self { nodes, by_task: None });
        }
        let mut by_task: FxHashMap<_, _> =
            tasks.iter().map(|task| (task.id, Spend::default())).collect();
        let period = Duration::ZERO..service.store().now();
        for node in nodes.values() {
            let attempts = service.store().bills().attempts_on(node.id)?;
            for (attempt, spend) in divide(node, attempts.iter().collect(), &period).shares {
                by_task.entry(attempt.task).and_modify(|sum| *sum = *sum + spend);
            }
        }
        Ok(Self { nodes, by_task: Some(by_task) })
    }

    pub(super) fn bill_at(&self, site: Site) -> Option<&NodeSummary> {
        self.nodes.get(&site.node()?)
    }

    /// The task's share of the bills of its nodes so far.
    pub(super) fn spend_of(&self, task: TaskId) -> Option<Spend> {
        self.by_task.as_ref()?.get(&task).copied()
    }
}
