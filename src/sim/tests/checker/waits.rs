//! No task waits without need or without a reason, or for a node that is known to be too small.

use std::time::Duration;

use super::{
    Checker, SETTLING_TIME, Violation,
    bounds::{counts_towards, machine_dollars, volume_dollars},
    require,
};
use crate::{
    catalog::NodeType,
    control::{NodeSummary, Summary, TaskState, TaskSummary},
    ids::{NodeId, TaskId},
    plan::Market,
    sim::Run,
    task::Request,
    units::Gpus,
};

/// The node that a waiting task has a place on, as its reason names it.
fn place_of(reason: &str) -> Option<NodeId> {
    let is_placed = reason.starts_with("waiting for") || reason.starts_with("starting on");
    let node = reason.split(' ').find_map(|word| word.strip_prefix('n')?.parse().ok());
    node.filter(|_| is_placed).map(NodeId)
}

impl Checker<'_> {
    pub(super) fn check_waits(
        &mut self,
        run: &Run<'_>,
        summary: &Summary,
    ) -> Result<(), Violation> {
        let tally = run.state.tally();
        require!(
            6,
            summary.tasks.len() == tally.waiting + tally.running + tally.ended,
            "a task has no status"
        );
        let is_calm = self.trouble_at.is_none_or(|at| run.now() > at + SETTLING_TIME);
        let was_launchable = std::mem::take(&mut self.launchable_since);
        for task in &summary.tasks {
            let reason = task.reason.as_deref().unwrap_or_default();
            let needs_reason =
                matches!(task.state, TaskState::Waiting | TaskState::Failed | TaskState::Unfit);
            require!(
                6,
                !needs_reason || reason.contains(' '),
                "{} is {:?} for no reason",
                task.id,
                task.state
            );
            if task.state != TaskState::Waiting {
                continue;
            }
            if let Some(node) = place_of(reason) {
                self.check_not_too_small(task.id, node)?;
            } else if is_calm && self.is_launchable(run, summary, task) {
                let since = was_launchable.get(&task.id).copied().unwrap_or(run.now());
                self.launchable_since.insert(task.id, since);
                let patience = if self.could_share(summary, task) {
                    self.scenario.settings.batch_window
                } else {
                    Duration::ZERO
                };
                let is_in_time = run.now() < task.submitted_at + patience
                    || (run.now() == since && reason.contains("limit"));
                require!(
                    2,
                    is_in_time,
                    "{} could have had a node since {since:?}, but: {reason}",
                    task.id
                );
            }
        }
        Ok(())
    }

    fn request(&self, task: TaskId) -> &Request {
        &self.scenario.tasks.row(task).task.request
    }

    fn check_not_too_small(&self, task: TaskId, node: NodeId) -> Result<(), Violation> {
        let Some(launch) = self.launches.get(&node) else { return Ok(()) };
        let known = self.measured.get(&launch.node_type).filter(|&&(_, from)| node >= from);
        let fits = known.is_none_or(|&(memory, _)| self.request(task).memory <= memory);
        require!(3, fits, "{} was launched again for {task}, and is too small", launch.node_type);
        Ok(())
    }

    /// The permitted types that fit, even if the task has been retried with more.
    fn sure_fits(&self, task: TaskId, margin: u64) -> impl Iterator<Item = &NodeType> {
        let (request, policy) = (self.request(task), &self.scenario.policy);
        self.scenario.catalog.node_types().iter().filter(move |node_type| {
            let expected = self.scenario.catalog.usable(node_type, policy.engine);
            let is_listed =
                |selector: &crate::plan::Selector| selector.patterns.contains(&node_type.name);
            (policy.node_types.is_empty() || policy.node_types.iter().any(is_listed))
                && request.cpus <= expected.cpus
                && request.memory * margin
                    <= expected.memory.min(self.scenario.actual(node_type).memory)
                && request.gpus <= node_type.gpus
                && (request.gpus > Gpus::ZERO) == (node_type.gpus > Gpus::ZERO)
                && policy.node_storage.is_none_or(|fixed| request.disk * (margin + 1) <= fixed)
        })
    }

    /// Whether the limits allow a node of `node_type` for `task` beside these others.
    fn is_allowed(
        &self,
        node_type: &NodeType,
        task: TaskId,
        others: &[&str],
        dollars: f64,
    ) -> bool {
        let policy = &self.scenario.policy;
        let disk = policy.node_storage.unwrap_or(self.request(task).disk * 5)
            + policy.swap.unwrap_or_default();
        let price = machine_dollars(node_type, Market::OnDemand) + volume_dollars(disk) + 0.001;
        let by_type = policy.counts.iter().filter(|count| counts_towards(&node_type.name, count));
        let mut by_type = by_type.map(|count| {
            (others.iter().filter(|name| counts_towards(name, count)).count(), count.max)
        });
        by_type.all(|(alive, max)| max.is_none_or(|max| (alive as u64) < max))
            && policy.max_nodes.is_none_or(|max| (others.len() as u64) < max)
            && policy.max_hourly_cost.is_none_or(|max| dollars + price <= max.as_f64())
    }

    fn is_launchable(&self, run: &Run<'_>, summary: &Summary, task: &TaskSummary) -> bool {
        // After so long, part of a limit may rightly be kept back for a task that was passed over.
        let is_overtaken = |other: &TaskSummary| {
            other.state == TaskState::Waiting
                && run.now() > other.submitted_at + Duration::from_mins(30)
        };
        let has_limits = !self.scenario.policy.counts.is_empty()
            || self.scenario.policy.max_nodes.is_some()
            || self.scenario.policy.max_hourly_cost.is_some();
        if has_limits && summary.tasks.iter().any(is_overtaken) {
            return false;
        }
        let fleet: Vec<&NodeSummary> =
            summary.nodes.iter().filter(|node| node.ended_at.is_none()).collect();
        let names: Vec<&str> = fleet.iter().map(|node| node.node_type.as_str()).collect();
        let type_of = |name: &str| {
            self.scenario.catalog.node_types().iter().find(|t| t.name == name).unwrap()
        };
        let machines: f64 =
            fleet.iter().map(|node| machine_dollars(type_of(&node.node_type), node.market)).sum();
        let dollars = machines
            + run.state.tally().volumes as f64 * volume_dollars(self.largest_volume(run, summary));
        let margin = if task.attempts.is_empty() { 1 } else { 4 };
        self.sure_fits(task.id, margin)
            .any(|node_type| self.is_allowed(node_type, task.id, &names, dollars))
    }

    /// No volume that is planned or being enlarged is larger than this.
    fn largest_volume(&self, run: &Run<'_>, summary: &Summary) -> crate::units::Bytes {
        let made = run.world.cloud.volumes.values().map(|disk| disk.size);
        let planned = summary
            .nodes
            .iter()
            .map(|node| node.scratch)
            .chain(summary.tasks.iter().map(|task| self.request(task.id).disk));
        made.chain(planned).chain(self.scenario.policy.swap).max().unwrap_or_default() * 5
    }

    /// Whether waiting could lower the bill: a node is there, or some type has room for a neighbour.
    fn could_share(&self, summary: &Summary, task: &TaskSummary) -> bool {
        let cpus = self.request(task.id).cpus;
        summary.nodes.iter().any(|node| node.ended_at.is_none_or(|at| at == summary.until))
            || self.scenario.catalog.node_types().iter().any(|node_type| node_type.cpus >= cpus * 2)
    }

    pub(super) fn is_surely_feasible(&self, task: TaskId) -> bool {
        let counts = &self.scenario.policy.counts;
        let types = self.scenario.catalog.node_types();
        let kept = counts.iter().flat_map(|count| {
            let dearest = types
                .iter()
                .filter(|t| counts_towards(&t.name, count))
                .max_by_key(|t| t.price_on_demand);
            std::iter::repeat_n(dearest.unwrap(), count.min as usize)
        });
        let kept: Vec<&NodeType> = kept.collect();
        let names: Vec<&str> = kept.iter().map(|node_type| node_type.name.as_str()).collect();
        let disks = self.scenario.policy.node_storage.unwrap_or_default()
            + self.scenario.policy.swap.unwrap_or_default();
        let dollars = kept
            .iter()
            .map(|node_type| node_type.price_on_demand.as_f64() + volume_dollars(disks))
            .sum();
        let margin = if self.scenario.faults.outgrows_memory > 0.0 { 4 } else { 1 };
        self.sure_fits(task, margin)
            .any(|node_type| self.is_allowed(node_type, task, &names, dollars))
    }
}
