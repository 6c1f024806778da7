//! No task waits without need or without a reason, or for a node that is known to be too small.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Checker, Violation,
    bounds::{counts_towards, machine_dollars, throughput_dollars, volume_dollars},
    require,
};
use crate::{
    catalog::NodeType,
    control::WaitReason,
    model::{Market, NodeId, Summary, TaskId, TaskState, TaskSummary},
    sim::{Run, Scenario},
    task::Request,
    units::{Bytes, Gpus},
};

/// After waiting so long, the first task may have part of a limit kept back for it.
const STARVED_AFTER: Duration = Duration::from_mins(30);

/// Nodes, as the limits count them.
#[derive(Clone, Default)]
struct Fleet<'a> {
    types: Vec<&'a str>,
    dollars: f64,
    /// The task for which one more node is kept back.
    starved: Option<TaskId>,
}

/// The node that a waiting task has a place on.
fn place_of(reason: &WaitReason) -> Option<NodeId> {
    match *reason {
        WaitReason::Boot(node)
        | WaitReason::Volume(node)
        | WaitReason::Scheduler(node)
        | WaitReason::Starting(node) => Some(node),
        _ => None,
    }
}

/// Whether the reason is one of the user's limits, and not the cloud's.
fn is_own_limit(reason: &WaitReason) -> bool {
    matches!(reason, WaitReason::CannotBuy(wait) if matches!(wait.code(), "max-nodes" | "hourly-cost"))
}

impl Checker<'_> {
    fn reason(&self, run: &Run<'_>, task: TaskId) -> Option<WaitReason> {
        run.state.wait_reason(task).and_then(self.distorts_reasons)
    }

    pub(super) fn check_waits(&mut self, run: &Run<'_>) -> Result<(), Violation> {
        let totals = run.state.totals();
        let was_launchable = std::mem::take(&mut self.launchable_since);
        if std::mem::replace(&mut self.reasons_read, totals.ended) == totals.ended
            && totals.waiting == 0
        {
            return Ok(());
        }
        let summary = &run.state.summary(run.time());
        require!(
            6,
            summary.tasks.len() == totals.waiting + totals.running + totals.ended,
            "a task has no status"
        );
        let mut fleet = None;
        // Tasks with the same request stand or fall together, and a row's tasks follow each other.
        let mut latest: Option<((&Request, Bytes), bool)> = None;
        let mut launchable_since = BTreeMap::new();
        for task in &summary.tasks {
            let is_explained = match task.state {
                TaskState::Waiting => self.reason(run, task.id).is_some(),
                TaskState::Failed => run.state.failure(task.id).is_some(),
                TaskState::Unfit => task.reason.is_some(),
                TaskState::Running | TaskState::Complete | TaskState::Canceled => true,
            };
            require!(6, is_explained, "{} is {:?} for no reason", task.id, task.state);
            let Some(reason) = self.reason(run, task.id) else { continue };
            let is_true = self.is_true(&reason, summary, task);
            require!(6, is_true, "{} waits for a false reason: {reason}", task.id);
            if let Some(node) = place_of(&reason) {
                self.check_not_too_small(run, task.id, node)?;
                continue;
            }
            let fleet = fleet.get_or_insert_with(|| self.fleet(run, summary));
            let request = (self.request(task.id), self.most_memory(task.id));
            let is_first = fleet.starved == Some(task.id);
            let known = latest.filter(|&(other, _)| other == request && !is_first);
            let is_launchable =
                known.map_or_else(|| self.is_launchable(run, fleet, task.id), |(_, it)| it);
            latest = (!is_first).then_some((request, is_launchable));
            if is_launchable {
                let since = was_launchable.get(&task.id).copied().unwrap_or(run.now());
                launchable_since.insert(task.id, since);
                let allowed_wait = if self.could_share(summary, task) {
                    self.scenario.settings.batch_window
                } else {
                    Duration::ZERO
                };
                let is_in_time = run.time() < task.submitted_at + allowed_wait
                    || (run.now() == since && is_own_limit(&reason));
                require!(
                    2,
                    is_in_time,
                    "{} could have had a node since {since:?}, but: {reason}",
                    task.id
                );
            }
        }
        self.launchable_since = launchable_since;
        Ok(())
    }

    fn is_true(&self, reason: &WaitReason, summary: &Summary, task: &TaskSummary) -> bool {
        let Scenario { policy, settings, .. } = self.scenario;
        let is_live = |node: NodeId, is_ready: bool| {
            let position = summary.nodes.binary_search_by_key(&node, |it| it.id);
            let node = position.map(|position| &summary.nodes[position]);
            node.is_ok_and(|node| node.ended_at.is_none() && node.ready_at.is_some() == is_ready)
        };
        let has_limits = policy.max_nodes.is_some()
            || policy.max_hourly_cost.is_some()
            || !policy.counts.is_empty();
        match *reason {
            WaitReason::Boot(node) => is_live(node, false),
            WaitReason::Volume(node) | WaitReason::Starting(node) => is_live(node, true),
            WaitReason::BatchWindow(window) => {
                window == settings.batch_window && summary.until <= task.submitted_at + window
            }
            WaitReason::BootsFailing | WaitReason::Quota(_) | WaitReason::TypeRefused(_) => {
                self.refusals.has_been_refused()
            }
            WaitReason::ReadingQuotas => settings.lists_quotas,
            WaitReason::CannotBuy(_) if is_own_limit(reason) => has_limits,
            WaitReason::CannotBuy(_) | WaitReason::Settings(_) => {
                has_limits || self.refusals.has_been_refused()
            }
            // No checked scenario pauses buying, is a dry run, has direct tasks or a cluster of its
            // own, or hides a type.
            WaitReason::BuyingPaused
            | WaitReason::ReadingCluster
            | WaitReason::ClusterUnusable(_)
            | WaitReason::ClusterQueueFull(_)
            | WaitReason::InClusterQueue(_)
            | WaitReason::NotOffered(_)
            | WaitReason::DryRun { .. }
            | WaitReason::NoSchedulerStatus
            | WaitReason::Scheduler(_) => false,
        }
    }

    /// The most that a task may be asking for.
    fn request(&self, task: TaskId) -> &Request {
        self.raised.get(&task).unwrap_or_else(|| &self.scenario.tasks.row(task).task.request)
    }

    /// The most memory that a task may be asking for, with what its kind has been seen to need.
    fn most_memory(&self, task: TaskId) -> Bytes {
        let raise = self.restarts.raises.get(&self.scenario.tasks.row(task).details.kind);
        self.request(task).memory.max(raise.copied().unwrap_or_default())
    }

    fn check_not_too_small(
        &self,
        run: &Run<'_>,
        task: TaskId,
        node: NodeId,
    ) -> Result<(), Violation> {
        let Some(launch) = self.launches.get(&node) else { return Ok(()) };
        let known = self.measured.get(&launch.node_type).filter(|&&(_, from)| node >= from);
        let asked = self.scenario.tasks.row(task).task.request.memory;
        let reserved = match self.scenario.settings.sizing.lowers() {
            true => run.state.reserved_for(task).map_or(asked, |it| it.memory),
            false => asked,
        };
        let fits = known.is_none_or(|&(memory, _)| reserved <= memory);
        require!(3, fits, "{} was launched again for {task}, and is too small", launch.node_type);
        Ok(())
    }

    /// The permitted types that fit beyond doubt.
    fn sure_fits(&self, task: TaskId, memory: Bytes) -> impl Iterator<Item = &NodeType> {
        let (request, policy) = (self.request(task), &self.scenario.policy);
        self.scenario.catalog.node_types().iter().filter(move |node_type| {
            let expected = self.scenario.catalog.usable(node_type, policy.engine);
            let is_listed =
                |selector: &crate::plan::Selector| selector.patterns.contains(&node_type.name);
            (policy.node_types.is_empty() || policy.node_types.iter().any(is_listed))
                && request.cpus <= expected.cpus
                && memory <= expected.memory.min(self.scenario.actual(node_type).memory)
                && request.gpus <= node_type.gpus
                && (request.gpus > Gpus::ZERO) == (node_type.gpus > Gpus::ZERO)
                && policy.node_storage.is_none_or(|fixed| request.disk * 2 <= fixed)
        })
    }

    /// No on-demand node of this type costs more with its volumes, for a task with this much disk.
    fn most_dollars(&self, node_type: &NodeType, disk: Bytes) -> f64 {
        let policy = &self.scenario.policy;
        let disk = policy.node_storage.unwrap_or(disk * 5) + policy.swap.unwrap_or_default();
        machine_dollars(node_type, Market::OnDemand) + volume_dollars(disk) + 0.001
    }

    /// Whether the limits allow a node of `node_type` for `task` beside `fleet`.
    fn is_allowed(&self, node_type: &NodeType, task: TaskId, fleet: &Fleet<'_>) -> bool {
        let policy = &self.scenario.policy;
        let price = self.most_dollars(node_type, self.request(task).disk);
        let by_type = policy.counts.iter().filter(|count| counts_towards(&node_type.name, count));
        let mut by_type = by_type.map(|count| {
            (fleet.types.iter().filter(|name| counts_towards(name, count)).count(), count.max)
        });
        by_type.all(|(alive, max)| max.is_none_or(|max| (alive as u64) < max))
            && policy.max_nodes.is_none_or(|max| (fleet.types.len() as u64) < max)
            && policy.max_hourly_cost.is_none_or(|max| fleet.dollars + price <= max.as_f64())
    }

    fn fleet<'s>(&self, run: &Run<'_>, summary: &'s Summary) -> Fleet<'s> {
        let nodes = || summary.nodes.iter().filter(|node| node.ended_at.is_none());
        let type_of = |name: &str| {
            self.scenario.catalog.node_types().iter().find(|t| t.name == name).unwrap()
        };
        let machines: f64 =
            nodes().map(|node| machine_dollars(type_of(&node.node_type), node.market)).sum();
        let volumes = run.state.totals().volumes as f64;
        let is_queued = |task: &&TaskSummary| {
            task.state == TaskState::Waiting
                && self.reason(run, task.id).as_ref().and_then(place_of).is_none()
        };
        let overdue =
            summary.tasks.iter().filter(|it| summary.until > it.submitted_at + STARVED_AFTER);
        Fleet {
            types: nodes().map(|node| node.node_type.as_str()).collect(),
            dollars: machines
                + volumes * volume_dollars(self.largest_volume(run, summary))
                + throughput_dollars(&run.world.cloud),
            starved: overdue.filter(is_queued).min_by_key(|it| it.submitted_at).map(|it| it.id),
        }
    }

    fn is_launchable(&self, run: &Run<'_>, fleet: &Fleet<'_>, task: TaskId) -> bool {
        let has_node_beside = |fleet: &Fleet<'_>| {
            let mut on_sale = self
                .sure_fits(task, self.most_memory(task))
                .filter(|it| !self.refusals.forbid(&it.name, run.now()));
            on_sale.any(|node_type| self.is_allowed(node_type, task, fleet))
        };
        // The node that is kept back may be of any type that holds the starved task.
        let has_node_beside_that_of = |first: TaskId| {
            let asked = &self.scenario.tasks.row(first).task.request;
            let types = self.scenario.catalog.node_types().iter();
            let is_sized = self.scenario.settings.sizing.lowers();
            types.filter(|it| is_sized || it.cpus >= asked.cpus && it.memory >= asked.memory).all(
                |kept| {
                    let mut fleet = fleet.clone();
                    fleet.types.push(&kept.name);
                    fleet.dollars += self.most_dollars(kept, self.request(first).disk);
                    has_node_beside(&fleet)
                },
            )
        };
        has_node_beside(fleet)
            && fleet.starved.filter(|&first| first != task).is_none_or(has_node_beside_that_of)
    }

    /// No volume that is planned or being enlarged is larger than this.
    fn largest_volume(&self, run: &Run<'_>, summary: &Summary) -> Bytes {
        let made = run.world.cloud.volumes().values().map(|disk| disk.size);
        // A node's volumes count against the limit until the step knows that the node has gone.
        let on_record = summary.nodes.iter().filter(|node| node.ended_at.is_none());
        let made = made.chain(on_record.filter_map(|it| self.largest_volumes.get(&it.id).copied()));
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
        self.scenario.settings.sizing.lowers()
            || summary.nodes.iter().any(|node| node.ended_at.is_none_or(|at| at == summary.until))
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
        let types = kept.iter().map(|node_type| node_type.name.as_str()).collect();
        let disks = self.scenario.policy.node_storage.unwrap_or_default()
            + self.scenario.policy.swap.unwrap_or_default();
        let dollars = kept
            .iter()
            .map(|node_type| node_type.price_on_demand.as_f64() + volume_dollars(disks))
            .sum();
        let minimum = Fleet { types, dollars, starved: None };
        let mut on_sale = self
            .sure_fits(task, self.request(task).memory)
            .filter(|it| !self.refusals.has_refused_type(&it.name));
        on_sale.any(|node_type| self.is_allowed(node_type, task, &minimum))
    }
}
