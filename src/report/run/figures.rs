//! The figures of a run, worked out once for every form of report.

use std::{collections::BTreeMap, time::Duration};

use rustc_hash::FxHashMap;

use crate::{
    catalog::Catalog,
    model::{AttemptSummary, Market, NodeSummary, Stay, Summary, TaskState, TaskSummary},
    report::text::{counted, grouped, parts_of_sum},
    task::Reservation,
    units::{Bytes, Dollars},
};

pub(super) struct Figures<'a> {
    /// In order of launch.
    pub nodes: Vec<NodeUse<'a>>,
    pub bill: Bill,
    /// From the first submission to the last end.
    pub makespan: Duration,
    /// Nothing if no task started.
    pub waits: Option<Waits>,
    pub states: BTreeMap<TaskState, u64>,
}

/// A node with all that ran on it.
pub(super) struct NodeUse<'a> {
    pub node: &'a NodeSummary,
    pub ended_at: Duration,
    /// In order of start.
    pub spans: Vec<AttemptSpan<'a>>,
}

/// One attempt on its node.
pub(super) struct AttemptSpan<'a> {
    pub task: &'a TaskSummary,
    /// The task's position in the summary.
    pub position: usize,
    pub attempt: &'a AttemptSummary,
    pub ended_at: Duration,
}

/// The parts sum to the total.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Bill {
    /// Machines while they ran at least one task.
    pub compute: Dollars,
    pub disk: Dollars,
    /// Machines while they ran none: booting, waiting, and the rest of a minimum bill.
    pub idle: Dollars,
}

/// From submission to the first start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Waits {
    pub median: Duration,
    pub p95: Duration,
    pub longest: Duration,
}

/// The few figures by which runs are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Estimate {
    pub cost: Dollars,
    pub makespan: Duration,
    pub nodes: usize,
    pub spot_nodes: usize,
}

impl Estimate {
    pub(crate) fn of(summary: &Summary, catalog: &Catalog) -> Self {
        let Figures { bill, makespan, nodes, .. } = Figures::of(summary, catalog);
        let spot_nodes = nodes.iter().filter(|used| used.node.market == Market::Spot).count();
        Self { cost: bill.total(), makespan, nodes: nodes.len(), spot_nodes }
    }
}

impl<'a> Figures<'a> {
    pub(super) fn of(summary: &'a Summary, catalog: &Catalog) -> Self {
        let nodes = node_uses(summary);
        let mut bill = Bill::default();
        for node in &nodes {
            let compute = node.compute_cost(catalog.minimum_bill());
            bill.compute += compute;
            bill.idle += node.node.machine_cost - compute;
            bill.disk += node.node.disk_cost;
        }
        let first_submission = summary.tasks.iter().map(|task| task.submitted_at).min();
        let last_end = nodes.iter().flat_map(|node| &node.spans).map(|span| span.ended_at).max();
        let mut states = BTreeMap::new();
        summary.tasks.iter().for_each(|task| *states.entry(task.state).or_default() += 1);
        Self {
            bill,
            makespan: last_end
                .unwrap_or_default()
                .saturating_sub(first_submission.unwrap_or_default()),
            waits: waits(&summary.tasks),
            states,
            nodes,
        }
    }

    /// `8 tasks complete`, or `10 tasks: 8 complete, 2 failed`.
    pub(super) fn outcome(&self) -> String {
        let tasks = counted(self.states.values().sum(), "task");
        let part = |(&state, &count)| format!("{} {}", grouped(count), word(state));
        match *self.states.keys().collect::<Vec<_>>() {
            [] => tasks,
            [state] => format!("{tasks} {}", word(state)),
            _ => {
                format!("{tasks}: {}", self.states.iter().map(part).collect::<Vec<_>>().join(", "))
            }
        }
    }

    /// The time that all attempts ran for together.
    pub(super) fn run_time(&self) -> Duration {
        let spans = self.nodes.iter().flat_map(|node| &node.spans);
        spans.map(AttemptSpan::length).fold(Duration::ZERO, Duration::saturating_add)
    }

    pub(super) fn peak_nodes(&self) -> u64 {
        peak(self.nodes.iter().map(|node| (node.node.launched_at, node.ended_at, 1)))
    }
}

fn node_uses(summary: &Summary) -> Vec<NodeUse<'_>> {
    let mut spans = FxHashMap::<_, Vec<AttemptSpan<'_>>>::default();
    for (position, task) in summary.tasks.iter().enumerate() {
        for attempt in &task.attempts {
            let ended_at = attempt.ended_at.unwrap_or(summary.until).max(attempt.started_at);
            spans.entry(attempt.node.node()).or_default().push(AttemptSpan {
                task,
                position,
                attempt,
                ended_at,
            });
        }
    }
    let nodes = summary.nodes.iter().map(|node| {
        let mut spans = spans.remove(&Some(node.id)).unwrap_or_default();
        spans.sort_by_key(|span| span.attempt.started_at);
        let ended_at = node.ended_at.unwrap_or(summary.until).max(node.launched_at);
        NodeUse { node, ended_at, spans }
    });
    nodes.collect()
}

impl NodeUse<'_> {
    pub(super) fn life(&self) -> Duration {
        self.ended_at - self.node.launched_at
    }

    pub(super) fn cost(&self) -> Dollars {
        self.node.machine_cost + self.node.disk_cost
    }

    /// The node's shared scratch or, where tasks had their own, the most that they asked for at once.
    pub(super) fn scratch(&self) -> Bytes {
        let disks = self
            .spans
            .iter()
            .map(|span| (span.attempt.started_at, span.ended_at, span.attempt.request.disk.get()));
        Bytes::new(peak(disks)).max(self.node.scratch)
    }

    fn compute_cost(&self, minimum_bill: Duration) -> Dollars {
        let (mut busy, mut counted_until) = (Duration::ZERO, Duration::ZERO);
        for span in &self.spans {
            busy += span.ended_at.saturating_sub(span.attempt.started_at.max(counted_until));
            counted_until = counted_until.max(span.ended_at);
        }
        let share = share(busy.as_secs_f64(), self.life().max(minimum_bill).as_secs_f64());
        let cost = self.node.machine_cost;
        Dollars::new((cost.get() as f64 * share.min(1.0)).round() as u64).min(cost)
    }
}

impl AttemptSpan<'_> {
    pub(super) fn length(&self) -> Duration {
        self.ended_at - self.attempt.started_at
    }

    pub(super) fn stay(&self) -> Stay {
        let AttemptSummary { request, started_at, .. } = self.attempt;
        let (Reservation { cpus, memory }, disk) = (self.attempt.reservation(), request.disk);
        Stay { cpus, memory, disk, started_at: *started_at, ended_at: Some(self.ended_at) }
    }

    pub(super) fn reserved_cpu_seconds(&self) -> f64 {
        self.attempt.reservation().cpus.as_cpus() * self.length().as_secs_f64()
    }
}

impl Bill {
    pub(super) fn total(&self) -> Dollars {
        self.compute + self.disk + self.idle
    }

    /// Compute, disk and idle, as text.
    pub(super) fn parts(&self) -> [String; 3] {
        parts_of_sum([self.compute, self.disk, self.idle])
    }
}

/// The most that was held at once, of amounts that are each held from a start until an end.
fn peak(holds: impl Iterator<Item = (Duration, Duration, u64)>) -> u64 {
    let changes = |(start, end, amount)| [(start, i128::from(amount)), (end, -i128::from(amount))];
    let mut changes: Vec<(Duration, i128)> = holds.flat_map(changes).collect();
    changes.sort_unstable();
    let levels = changes.iter().scan(0, |level, (_, change)| {
        *level += change;
        Some(*level)
    });
    u64::try_from(levels.max().unwrap_or(0)).unwrap_or(u64::MAX)
}

/// The least of `sorted` that `percent` of them do not pass.
pub(super) fn percentile(sorted: &[Duration], percent: usize) -> Duration {
    let rank = (sorted.len() * percent).div_ceil(100);
    sorted.get(rank.saturating_sub(1)).copied().unwrap_or_default()
}

fn waits(tasks: &[TaskSummary]) -> Option<Waits> {
    let wait = |task: &TaskSummary| {
        Some(task.attempts.first()?.started_at.saturating_sub(task.submitted_at))
    };
    let mut waits: Vec<Duration> = tasks.iter().filter_map(wait).collect();
    waits.sort_unstable();
    let longest = *waits.last()?;
    Some(Waits { median: percentile(&waits, 50), p95: percentile(&waits, 95), longest })
}

pub(super) fn share(part: f64, whole: f64) -> f64 {
    if part > 0.0 && whole > 0.0 { part / whole } else { 0.0 }
}

pub(super) fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// `8% less`, for a cost compared with what another way would cost.
pub(super) fn compared(cost: Dollars, other: Dollars) -> String {
    let change = share(cost.as_f64(), other.as_f64()) - 1.0;
    match change {
        _ if cost == other || change.abs() < 0.005 => "about the same".to_owned(),
        _ if other == Dollars::ZERO => "more".to_owned(),
        ..0.0 => format!("{} less", percent(-change)),
        _ => format!("{} more", percent(change)),
    }
}

/// The word that JSON has for a state or a kind of event, so that all reports agree.
pub(super) fn word(variant: impl serde::Serialize) -> String {
    let value = serde_json::to_value(variant).unwrap_or_default();
    value.as_str().unwrap_or_default().to_owned()
}
