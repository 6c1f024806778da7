//! The step's time keeps pace with the true time, so that bills and run times are true.
//!
//! Only a gap across a reboot is measured by the wall clock. It may be out by as much as that clock
//! was moved since the server last saw it steady, and by no more.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use serde_json::Value;

use super::{Checker, Violation, bounds::machine_dollars, require};
use crate::{
    control::RecordKind,
    model::{Attempt, NodeId, Summary, TaskState},
    sim::{Run, tests::minutes},
};

/// A server does not follow a smaller move of the wall clock.
const TOLERANCE: Duration = Duration::from_secs(2);
/// The fading of older run times begins with this many.
const RUN_TIMES_REMEMBERED: usize = 200;

#[derive(Default)]
pub(super) struct Times {
    /// The true time of the latest step, and the time that it was told.
    latest: (Duration, Duration),
    reboots: u32,
    connection: u32,
    /// The wall clock's error, and since when this server has seen it.
    wall_error: (i64, Duration),
    /// The least and the most of its errors since a server last saw one for a minute.
    unsteady: (i64, i64),
    /// By how much all gaps together were measured wrongly.
    doubt: Duration,
    lives: BTreeMap<NodeId, Life>,
    /// Of the attempts that succeeded.
    pub run_times: BTreeMap<Attempt, Duration>,
    /// The seconds at speed 1 that the step may learn from each of them.
    pub lessons: BTreeMap<Attempt, RangeInclusive<f64>>,
}

/// In true times.
struct Life {
    asked_at: Duration,
    /// When the cloud made it, and the latest step at which it was there.
    existed: Option<(Duration, Duration)>,
    is_recorded: bool,
    /// The first step that had no record of it, or else the latest.
    recorded_until: Duration,
}

impl Times {
    pub(super) fn note_launch(&mut self, node: NodeId, now: Duration) {
        let life = Life { asked_at: now, existed: None, is_recorded: true, recorded_until: now };
        self.lives.entry(node).or_insert(life);
    }

    pub(super) fn check_step(&mut self, run: &Run<'_>) -> Result<(), Violation> {
        let (now, time, host) = (run.now(), run.time(), &run.host);
        let (then, told) = std::mem::replace(&mut self.latest, (now, time));
        let slip = time.abs_diff(told + (now - then));
        let has_rebooted = std::mem::replace(&mut self.reboots, host.reboots) != host.reboots;
        let error = host.wall_error;
        self.unsteady = (self.unsteady.0.min(error), self.unsteady.1.max(error));
        let moved = Duration::from_secs(self.unsteady.0.abs_diff(self.unsteady.1));
        let allowed = if has_rebooted { moved + TOLERANCE } else { Duration::ZERO };
        require!(0, slip <= allowed, "the step's time has slipped by {slip:?}");
        self.doubt += slip;
        let connection = std::mem::replace(&mut self.connection, run.world.network.connection());
        if self.wall_error.0 != error || connection != self.connection {
            self.wall_error = (error, now);
        } else if now >= self.wall_error.1 + minutes(1) {
            self.unsteady = (error, error);
        }

        for (node, life) in self.lives.iter_mut().filter(|(_, life)| life.is_recorded) {
            (life.is_recorded, life.recorded_until) = (run.state.has_node(*node), now);
            if let Some(machine) = run.world.cloud.nodes().get(node) {
                life.existed = Some((machine.made_at, now));
            }
        }
        Ok(())
    }
}

impl Checker<'_> {
    pub(in crate::sim::tests) fn check_times(&self, run: &mut Run<'_>) -> Result<(), Violation> {
        let summary = run.state.summary(run.time());
        self.check_bills(&summary)?;
        self.check_run_times(&summary)?;
        run.store();
        let kinds = run.stored.values().filter(|entry| entry.kind == RecordKind::Kind);
        let mut kinds = kinds.filter_map(|entry| entry.record.as_deref());
        kinds.try_for_each(|kind| self.check_lesson(&summary, &serde_json::from_str(kind).unwrap()))
    }

    /// A node is billed for no less than it existed, and for no longer than the step knew of it.
    fn check_bills(&self, summary: &Summary) -> Result<(), Violation> {
        for (node, life) in &self.times.lives {
            let Some(bill) = summary.nodes.iter().find(|bill| bill.id == *node) else {
                require!(0, life.existed.is_none(), "{node} existed and has no bill");
                continue;
            };
            let types = self.scenario.catalog.node_types();
            let node_type = types.iter().find(|it| it.name == bill.node_type).unwrap();
            let dollars = |time: Duration| {
                let hours = time.max(self.scenario.catalog.minimum_bill()).as_secs_f64() / 3600.0;
                machine_dollars(node_type, bill.market) * hours
            };
            let existed = life.existed.map_or(Duration::ZERO, |(from, to)| to - from);
            let least = dollars(existed.saturating_sub(self.times.doubt));
            let most = dollars(life.recorded_until - life.asked_at + self.times.doubt);
            let is_true = (least - 2e-6..=most + 2e-6).contains(&bill.machine_cost.as_f64());
            require!(0, is_true, "{bill:?} should cost from ${least} to ${most}");
        }
        Ok(())
    }

    fn check_run_times(&self, summary: &Summary) -> Result<(), Violation> {
        for task in summary.tasks.iter().filter(|task| task.state == TaskState::Complete) {
            let last = task.attempts.last().unwrap();
            let truth = self.times.run_times[&Attempt { task: task.id, number: last.number }];
            let told = last.ended_at.unwrap() - last.started_at;
            let is_true = told.abs_diff(truth) <= self.times.doubt;
            require!(0, is_true, "{} ran for {truth:?}, and not {told:?}", task.id);
        }
        Ok(())
    }

    /// `kind` is a record of the ledger, which keeps the sum of the logarithms of its run times.
    fn check_lesson(&self, summary: &Summary, kind: &Value) -> Result<(), Violation> {
        let tasks = summary.tasks.iter().filter(|task| kind["name"] == *task.kind);
        let lessons: Vec<_> = tasks
            .filter(|task| task.state == TaskState::Complete)
            .map(|task| Attempt { task: task.id, number: task.attempts.last().unwrap().number })
            .map(|attempt| &self.times.lessons[&attempt])
            .collect();
        let imported = self.scenario.history.iter().filter(|it| kind["name"] == *it.kind);
        let imported: Vec<_> =
            imported.map(|it| it.duration.as_secs_f64()).map(|it| it..=it).collect();
        let lessons: Vec<_> = lessons.into_iter().chain(&imported).collect();
        // Earlier run times are dropped when a task shows that they came from far smaller inputs.
        let kept = kind["completions"].as_u64().unwrap() as usize;
        let sum = |bound: fn(&RangeInclusive<f64>) -> &f64, order: f64| -> f64 {
            let mut logs: Vec<f64> = lessons.iter().map(|it| bound(it).max(0.1).ln()).collect();
            logs.sort_by(|one, other| (order * one).total_cmp(&(order * other)));
            logs.into_iter().take(kept).sum()
        };
        let possible =
            sum(RangeInclusive::start, 1.0) - 1e-6..sum(RangeInclusive::end, -1.0) + 1e-6;
        let is_true = lessons.len() >= RUN_TIMES_REMEMBERED
            || possible.contains(&kind["ended"]["sum"].as_f64().unwrap());
        require!(0, is_true, "{kind} was not learned from the true run times");
        Ok(())
    }
}
