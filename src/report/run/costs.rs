//! Where the money went: the bill by task, and by kind of task.

use std::{cmp::Reverse, time::Duration};

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::{figures::NodeUse, usage::UsageSum};
use crate::{
    model::{NodeBill, TaskSummary, apportion},
    report::text::{LONGEST_NAME, kind_label, shortened},
    units::{Bytes, Dollars},
};

/// The costs of the tasks sum to the bill, and so do those of the kinds, unless no task started.
pub(super) struct Costs<'a> {
    /// In the order of the summary's tasks.
    pub tasks: Vec<Dollars>,
    /// The dearest first or, in a free run, those that reserved the most cpu time.
    pub kinds: IndexMap<&'a str, KindCost, FxBuildHasher>,
    pub empty_nodes: EmptyNodes,
}

/// The nodes that ran no task. All tasks share their cost, in proportion to their own.
#[derive(Clone, Copy, Default)]
pub(super) struct EmptyNodes {
    pub count: u64,
    pub cost: Dollars,
}

#[derive(Default)]
pub(super) struct KindCost {
    pub tasks: u64,
    pub cost: Dollars,
    pub usage: UsageSum,
    pub highest_memory: Option<Bytes>,
    /// The run time of every attempt.
    pub lengths: Vec<Duration>,
    reserved_cpu_seconds: f64,
}

impl KindCost {
    pub(super) fn run_time(&self) -> Duration {
        self.lengths.iter().copied().fold(Duration::ZERO, Duration::saturating_add)
    }
}

impl<'a> Costs<'a> {
    pub(super) fn of(tasks: &'a [TaskSummary], nodes: &[NodeUse<'a>]) -> Self {
        let (costs, empty_nodes) = task_costs(tasks, nodes);
        let mut kinds = IndexMap::<&str, KindCost, _>::default();
        let mut kind_of_task = Vec::with_capacity(tasks.len());
        for (task, &cost) in tasks.iter().zip(&costs) {
            let entry = kinds.entry(&task.kind);
            kind_of_task.push(entry.index());
            let kind = entry.or_default();
            kind.tasks += 1;
            kind.cost += cost;
        }
        for span in nodes.iter().flat_map(|node| &node.spans) {
            let kind = &mut kinds[kind_of_task[span.position]];
            kind.usage.add(span);
            kind.highest_memory = kind.highest_memory.max(span.attempt.peak_memory);
            kind.lengths.push(span.length());
            kind.reserved_cpu_seconds += span.reserved_cpu_seconds();
        }
        kinds.sort_by(|_, one, _, other| {
            let by_cpus = other.reserved_cpu_seconds.total_cmp(&one.reserved_cpu_seconds);
            other.cost.cmp(&one.cost).then(by_cpus)
        });
        Self { tasks: costs, kinds, empty_nodes }
    }

    /// The positions of the tasks, the dearest first.
    pub(super) fn dearest_tasks(&self) -> Vec<usize> {
        let mut positions: Vec<usize> = (0..self.tasks.len()).collect();
        positions.sort_by_key(|&position| Reverse(self.tasks[position]));
        positions
    }

    /// Short names for the first `count` kinds.
    pub(super) fn kind_labels(&self, count: usize) -> Vec<String> {
        let kinds = || self.kinds.keys().copied();
        kinds().take(count).map(|kind| shortened(kind_label(kind, kinds()), LONGEST_NAME)).collect()
    }
}

fn task_costs(tasks: &[TaskSummary], nodes: &[NodeUse<'_>]) -> (Vec<Dollars>, EmptyNodes) {
    let (mut costs, mut empty) = (vec![Dollars::ZERO; tasks.len()], EmptyNodes::default());
    for used in nodes.iter().filter(|used| used.cost() > Dollars::ZERO) {
        let bill = NodeBill::within(used.node, &(Duration::ZERO..used.ended_at));
        let stays = used.spans.iter().map(|span| (span.position, span.stay()));
        let (positions, stays): (Vec<_>, Vec<_>) =
            stays.filter(|(_, stay)| bill.as_ref().is_some_and(|bill| bill.covers(stay))).unzip();
        let Some(bill) = bill.filter(|_| !stays.is_empty()) else {
            empty = EmptyNodes { count: empty.count + 1, cost: empty.cost + used.cost() };
            continue;
        };
        for (position, parts) in positions.into_iter().zip(bill.divide(&stays)) {
            costs[position] += parts.into_iter().sum();
        }
    }
    if empty.count > 0 {
        // A task that ran has some weight, even if its own nodes were free.
        let weight = |(task, cost): (&TaskSummary, &Dollars)| {
            u128::from(cost.get().max((!task.attempts.is_empty()).into()))
        };
        let weights: Vec<u128> = tasks.iter().zip(&costs).map(weight).collect();
        costs.iter_mut().zip(apportion(empty.cost, &weights)).for_each(|(sum, part)| *sum += part);
    }
    (costs, empty)
}
