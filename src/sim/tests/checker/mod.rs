//! The eight invariants, checked from the cloud's truth and the step's own reasons and actions.
//!
//! Nothing here calls the planner: fits, prices and limits are worked out afresh from the catalog.

mod bounds;
mod refusals;
mod restarts;
mod time;
mod waits;
mod work;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use self::{refusals::Refusals, restarts::Restarts, time::Times};
use super::minutes;
use crate::{
    control::{FailureKind, WaitReason},
    model::{
        Action, Attempt, CloudCall, Event, EventKind, Fact, Launch, Measurements, NodeId, Outcome,
        Start, TaskId, TaskState, VolumeId,
    },
    sim::{Run, Scenario},
    task::Request,
    units::Bytes,
};

/// Long enough for every cooldown, pause, deadline and sweep to have run out.
pub(super) const SETTLING_TIME: Duration = minutes(50);
/// No scenario has this much work, so a run that lasts longer is stuck.
const LONGEST_RUN: Duration = Duration::from_hours(7 * 24);
const LONGEST_SILENCE: Duration = minutes(30);
const MOST_STEPS_AT_ONE_TIME: u32 = 10_000;
/// A task is given up after losing this many nodes.
const MOST_LOSSES: usize = 10;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Violation {
    /// The invariant's number in the manual, or 0 for a bill or a run time that is not true.
    pub invariant: u8,
    pub what: String,
}

macro_rules! require {
    ($invariant:literal, $holds:expr, $($what:tt)*) => {
        if !$holds {
            return Err(Violation { invariant: $invariant, what: format!($($what)*) });
        }
    };
}
use require;

pub(super) struct Checker<'a> {
    scenario: &'a Scenario,
    launches: BTreeMap<NodeId, Launch>,
    volumes: BTreeSet<VolumeId>,
    /// The largest size that any volume of each node has had in the cloud.
    largest_volumes: BTreeMap<NodeId, Bytes>,
    /// Tagged things that a test put in the cloud without the step's knowledge.
    pub orphans: BTreeSet<NodeId>,
    starts: BTreeMap<Attempt, Start>,
    closed: BTreeSet<NodeId>,
    deleted: BTreeSet<NodeId>,
    heard_empty: BTreeSet<NodeId>,
    /// The memory that each type was heard to have, and the first node launched after that.
    measured: BTreeMap<String, (Bytes, NodeId)>,
    /// Since when each closed node has been asked and has not answered.
    silent_since: BTreeMap<NodeId, Duration>,
    refusals: Refusals,
    restarts: Restarts,
    is_shutting_down: bool,
    times: Times,
    /// For each task that ran short, the most that its retry may ask for.
    raised: BTreeMap<TaskId, Request>,
    ended: BTreeSet<Attempt>,
    canceled: BTreeSet<TaskId>,
    /// The time of the latest step, and how many there have been at that time.
    steps: (Duration, u32),
    /// How many tasks had ended when the reasons were last read.
    reasons_read: usize,
    /// Since when a launch has been possible for each task that has none.
    launchable_since: BTreeMap<TaskId, Duration>,
    /// The nodes that have been reported ready.
    ready: BTreeSet<NodeId>,
    /// Changes each reason as it is read, to stand for a step that gives a wrong one or none.
    pub distorts_reasons: fn(WaitReason) -> Option<WaitReason>,
}

impl<'a> Checker<'a> {
    pub(super) fn new(scenario: &'a Scenario) -> Self {
        Self {
            scenario,
            launches: BTreeMap::new(),
            volumes: BTreeSet::new(),
            largest_volumes: BTreeMap::new(),
            orphans: BTreeSet::new(),
            starts: BTreeMap::new(),
            closed: BTreeSet::new(),
            deleted: BTreeSet::new(),
            heard_empty: BTreeSet::new(),
            measured: BTreeMap::new(),
            silent_since: BTreeMap::new(),
            refusals: Refusals::default(),
            restarts: Restarts::default(),
            is_shutting_down: false,
            times: Times::default(),
            raised: BTreeMap::new(),
            ended: BTreeSet::new(),
            canceled: BTreeSet::new(),
            steps: Default::default(),
            reasons_read: 0,
            launchable_since: BTreeMap::new(),
            ready: BTreeSet::new(),
            distorts_reasons: Some,
        }
    }

    pub(super) fn hear(&mut self, facts: &[Fact], now: Duration) -> Result<(), Violation> {
        for fact in facts {
            match *fact {
                Fact::Joined { node, usable }
                    if self.launches.contains_key(&node) && !self.closed.contains(&node) =>
                {
                    let next = NodeId(self.launches.keys().last().unwrap().0 + 1);
                    self.measured
                        .entry(self.launches[&node].node_type.clone())
                        .or_insert((usable.memory, next));
                }
                Fact::Closed { node, is_empty } if self.closed.contains(&node) => {
                    self.silent_since.remove(&node);
                    self.heard_empty.extend(is_empty.then_some(node));
                }
                Fact::Replied { call: CloudCall::Launch(ref launch), result: Err(ref error) } => {
                    self.refusals.refused(launch, error, now);
                }
                Fact::Ended { attempt, ref outcome, measured } => {
                    if *outcome == Outcome::Exited(0) && self.starts.contains_key(&attempt) {
                        self.check_work(attempt, measured)?;
                    }
                    self.check_end(attempt, outcome, measured)?;
                    self.hear_end(attempt, outcome, measured);
                }
                Fact::QuotasListed(Some(ref listing)) => self.refusals.quotas_listed(listing),
                Fact::Interrupted(_) => self.refusals.interrupted(),
                Fact::ShutDown => self.is_shutting_down = true,
                Fact::Canceled(task) => drop(self.canceled.insert(task)),
                _ => {}
            }
        }
        Ok(())
    }

    fn hear_end(&mut self, attempt: Attempt, outcome: &Outcome, measured: Measurements) {
        let Some(start) = self.starts.get(&attempt).filter(|_| self.ended.insert(attempt)) else {
            return;
        };
        let mut request = start.request.clone();
        let twice = |size: Bytes| (size.max(Bytes::mib(64)) * 2).round_up_to(Bytes::mib(1));
        let peak_scratch = measured.peak_scratch.unwrap_or_default();
        match outcome {
            Outcome::Exited(0) => {
                return self.times.run_times.extend(measured.ran_for.map(|it| (attempt, it)));
            }
            Outcome::OutOfMemory { .. } => request.memory = twice(request.memory),
            Outcome::OutOfDisk { .. } => request.disk = twice(request.disk.max(peak_scratch)),
            _ => return,
        }
        self.raised.insert(attempt.task, request);
    }

    pub(super) fn check_step(
        &mut self,
        run: &Run<'_>,
        actions: &[Action],
    ) -> Result<(), Violation> {
        require!(7, run.now() < LONGEST_RUN, "the work never ends: {:?}", run.state.totals());
        self.steps = (run.now(), if self.steps.0 == run.now() { self.steps.1 + 1 } else { 1 });
        require!(7, self.steps.1 < MOST_STEPS_AT_ONE_TIME, "the step never lets time pass");
        actions.iter().try_for_each(|action| self.check_action(run, action))?;
        for (&node, machine) in run.world.cloud.nodes() {
            let sizes = machine.volumes.iter().filter_map(|id| run.world.cloud.volumes().get(id));
            let largest = self.largest_volumes.entry(node).or_default();
            *largest = sizes.map(|disk| disk.size).fold(*largest, Bytes::max);
        }
        self.times.check_step(run)?;
        self.check_waits(run)
    }

    fn check_action(&mut self, run: &Run<'_>, action: &Action) -> Result<(), Violation> {
        match *action {
            Action::Call(CloudCall::Launch(ref launch)) => {
                let node = launch.node;
                let is_recorded = run.state.has_node(node);
                require!(4, is_recorded, "{node} was launched without a record");
                let first = self.launches.entry(node).or_insert_with(|| launch.clone());
                require!(4, first == launch, "the launch of {node} was repeated with changes");
                self.times.note_launch(node, run.now());
                self.volumes.extend(launch.volumes().map(|volume| volume.id));
            }
            Action::Call(CloudCall::Attach { volume, .. }) => drop(self.volumes.insert(volume.id)),
            Action::Call(CloudCall::DeleteNode(node)) => self.check_removal(run, node)?,
            Action::Call(CloudCall::DeleteVolume(volume)) => {
                let is_tagged = self.volumes.contains(&volume)
                    || run.world.cloud.volumes().contains_key(&volume);
                require!(4, is_tagged, "{volume} is not snugfit's to delete");
                let in_use = self
                    .running(run)
                    .any(|start| bounds::own_volume(start).is_some_and(|own| own.id == volume));
                require!(5, !in_use, "{volume} was deleted under a running task");
            }
            Action::Start(ref start) => {
                self.check_start(start)?;
                let is_new = self.starts.insert(start.attempt, start.clone()).is_none();
                require!(
                    5,
                    !(is_new && self.closed.contains(&start.node)),
                    "{start:?} is on a closed node"
                );
                let twin = self.running(run).find(|other| {
                    other.attempt.task == start.attempt.task && other.attempt != start.attempt
                });
                require!(5, twin.is_none(), "{start:?} would run beside {twin:?}");
            }
            Action::Cancel(attempt) => self.check_cancel(attempt)?,
            Action::ListQuotas => self.refusals.quotas_asked(run.now()),
            Action::Close(node) => {
                self.closed.insert(node);
                self.silent_since.entry(node).or_insert(run.now());
            }
            Action::Report(Event { kind: EventKind::NodeReady, node, .. }) => {
                self.ready.extend(node);
                self.refusals.joined();
            }
            // A node that missed its boot deadline stays on record until it is deleted.
            Action::Report(Event { kind: EventKind::NodeLost, node: Some(node), .. })
                if !self.ready.contains(&node) && run.state.has_node(node) =>
            {
                self.refusals.never_joined(&self.launches[&node], run.now());
            }
            _ => {}
        }
        Ok(())
    }

    fn check_removal(&mut self, run: &Run<'_>, node: NodeId) -> Result<(), Violation> {
        require!(
            4,
            self.launches.contains_key(&node) || self.orphans.contains(&node),
            "{node} is not snugfit's to delete"
        );
        require!(
            5,
            run.world.engine.attempts_on(node).next().is_none(),
            "{node} was deleted under a task"
        );
        // The records are evidence enough for a node that was never given a task.
        let had_tasks = self.starts.values().any(|start| start.node == node);
        if had_tasks || self.orphans.contains(&node) {
            // After a long silence, the engine's report that each attempt has ended is enough.
            let mut attempts = self.starts.values().filter(|start| start.node == node);
            let is_past_answering = had_tasks
                && self
                    .silent_since
                    .get(&node)
                    .is_some_and(|&it| run.now() >= it + LONGEST_SILENCE)
                && attempts.all(|start| self.ended.contains(&start.attempt));
            require!(
                5,
                self.heard_empty.contains(&node)
                    || is_past_answering
                    || self.deleted.contains(&node),
                "{node} was deleted with no evidence that it is empty"
            );
        }
        self.deleted.insert(node);
        self.closed.insert(node);
        Ok(())
    }

    fn running<'r>(&'r self, run: &'r Run<'_>) -> impl Iterator<Item = &'r Start> {
        run.world.engine.attempts().map(|attempt| &self.starts[&attempt])
    }

    /// Once faults have stopped, every feasible task has run and only the minimum is left.
    pub(super) fn check_settled(&self, run: &Run<'_>) -> Result<(), Violation> {
        let summary = run.state.summary(run.time());
        for task in summary.tasks.iter().filter(|task| task.state != TaskState::Complete) {
            let reason = task.reason.as_deref().unwrap_or_default();
            let is_excused = match (task.state, run.state.failure(task.id)) {
                (TaskState::Unfit, _) => !self.is_surely_feasible(task.id),
                (TaskState::Canceled, _) => self.canceled.contains(&task.id),
                (_, Some(FailureKind::NoRetriesLeft | FailureKind::NothingLarger)) => {
                    self.raised.contains_key(&task.id)
                }
                (_, Some(FailureKind::NotRestarted)) => {
                    self.scenario.tasks.row(task.id).task.request.forbids_restart
                }
                (_, Some(FailureKind::NodesLost)) => {
                    let starts = self.starts.keys().filter(|attempt| attempt.task == task.id);
                    starts.count() >= MOST_LOSSES
                }
                _ => false,
            };
            require!(7, is_excused, "{} did not complete: {reason}", task.id);
        }
        let (cloud, counts) = (&run.world.cloud, &self.scenario.policy.counts);
        let launches: Vec<&Launch> =
            cloud.nodes().values().map(|machine| &machine.launch).collect();
        for count in counts {
            let alive = launches
                .iter()
                .filter(|launch| bounds::counts_towards(&launch.node_type, count))
                .count();
            require!(
                7,
                alive as u64 == count.min,
                "{alive} nodes are left where the minimum is {count:?}"
            );
        }
        let minimum: u64 = counts.iter().map(|count| count.min).sum();
        require!(7, launches.len() as u64 == minimum, "nodes are left: {launches:?}");
        let attached: usize = cloud.nodes().values().map(|machine| machine.volumes.len()).sum();
        require!(
            7,
            cloud.volumes().len() == attached,
            "loose volumes are left: {:?}",
            cloud.volumes()
        );
        let own = self
            .starts
            .values()
            .filter_map(bounds::own_volume)
            .find(|own| cloud.volumes().contains_key(&own.id));
        require!(7, own.is_none(), "{own:?} has outlived its task");
        Ok(())
    }

    pub(super) fn check_nothing_left(&self, run: &Run<'_>) -> Result<(), Violation> {
        let cloud = &run.world.cloud;
        require!(
            7,
            cloud.nodes().is_empty() && cloud.volumes().is_empty(),
            "left after shutting down: {cloud:?}"
        );
        Ok(())
    }
}
