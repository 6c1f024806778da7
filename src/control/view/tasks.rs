//! Where tasks stand, and why. A server's loop waits while these run, so none of them walks the
//! queued tasks.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use crate::{
    control::{
        fleet::Node,
        reason::WaitReason,
        schedule::retry::retries_ahead,
        state::State,
        tasks::{DirectPhase, Placement, Position, Stage, TaskPhase},
    },
    model::{Attempt, Space, TaskId, TaskState, Totals},
    units::{Bytes, Elapsed},
};

/// Tasks that wait for one reason. Other entries may have the same.
#[derive(Clone, Debug)]
pub(crate) struct Waiters {
    pub reason: Arc<str>,
    pub count: u64,
    /// The oldest few, with when each was submitted.
    pub first: [Option<(Duration, TaskId)>; Waiters::NAMED],
}

impl Waiters {
    pub(crate) const NAMED: usize = 3;

    fn new(reason: Arc<str>, count: u64, mut positions: impl Iterator<Item = Position>) -> Self {
        Self { reason, count, first: std::array::from_fn(|_| positions.next()) }
    }
}

impl State {
    pub(crate) fn totals(&self) -> Totals {
        Totals {
            waiting: self.tasks.waiting(),
            running: self.tasks.running(),
            ended: self.tasks.ended(),
            nodes: self.fleet.nodes().len(),
            volumes: self.fleet.volume_count(),
            cluster_jobs: self.tasks.jobs().len(),
        }
    }

    pub(crate) fn has_heard_of(&self, task: TaskId) -> bool {
        task <= self.tasks.last_id()
    }

    pub(crate) fn has_ended(&self, task: TaskId) -> bool {
        self.tasks.get(task).is_some_and(|record| matches!(record.phase, TaskPhase::Ended { .. }))
    }

    /// `None` for a task that has ended, or has not been submitted.
    pub(crate) fn direct_phase(&self, task: TaskId) -> Option<DirectPhase> {
        self.tasks.get(task)?.direct_phase()
    }

    /// The attempt at a task that the engine has been asked for and has not reported the end of.
    pub(crate) fn attempt_at(&self, task: TaskId) -> Option<Attempt> {
        self.tasks.current_attempt(task)
    }

    pub(crate) fn node_of(&self, task: TaskId) -> Option<crate::model::NodeId> {
        self.tasks.placement(task).map(|placement| placement.node)
    }

    /// The attempts that are jobs of the cluster's own nodes.
    pub(crate) fn cluster_attempts(&self) -> BTreeSet<Attempt> {
        self.tasks.jobs().filter_map(|task| self.attempt_at(task)).collect()
    }

    /// The attempts on the fleet's nodes.
    pub(crate) fn attempts_under_way(&self) -> BTreeSet<Attempt> {
        let placed = self.fleet.nodes().flat_map(|node| &node.tasks);
        placed.filter_map(|&task| self.attempt_at(task)).collect()
    }

    /// Whether nothing runs but what has been canceled, and so is about to end.
    pub(crate) fn is_winding_down(&self) -> bool {
        let is_canceled = |task| self.tasks.placement(task).is_some_and(|it| it.is_canceled);
        self.attempts_under_way().iter().all(|attempt| is_canceled(attempt.task))
    }

    /// Whether a running attempt is sure to be retried if it runs out of memory, and up to what use
    /// of scratch it is sure to be retried if it runs out of disk.
    pub(crate) fn retries_ahead(&self, task: TaskId) -> (bool, Option<Bytes>) {
        retries_ahead(self, task)
    }

    /// Why a task has not started. `None` for one that runs or has ended.
    pub(crate) fn wait_reason(&self, task: TaskId) -> Option<WaitReason> {
        let record = self.tasks.get(task)?;
        match record.phase {
            TaskPhase::Unseen => Some(WaitReason::NoSchedulerStatus),
            TaskPhase::Waiting => Some(match &self.tasks.queue_of(record)?.blocker {
                Some(blocker) => blocker.reason.clone(),
                None => WaitReason::BatchWindow(self.settings.batch_window),
            }),
            TaskPhase::Placed(placement) => wait_on_node(self, placement),
            TaskPhase::OnCluster(job) => (job.running_since.is_none())
                .then(|| WaitReason::InClusterQueue(self.tasks.pending_reason(task))),
            TaskPhase::Ended { .. } => None,
        }
    }

    /// What is reserved for a placed task now, which can differ from what it started with.
    #[cfg(test)]
    pub(crate) fn reserved_for(&self, task: TaskId) -> Option<crate::task::Reservation> {
        let takes = self.tasks.placement(task)?.takes;
        Some(crate::task::Reservation { cpus: takes.cpus, memory: takes.memory })
    }

    #[cfg(test)]
    pub(crate) fn failure(&self, task: TaskId) -> Option<crate::control::reason::FailureKind> {
        let TaskPhase::Ended { failure, .. } = self.tasks.get(task)?.phase else { return None };
        failure
    }

    /// A task's state and, unless it is running or ended well, the reason for it in words.
    pub(crate) fn status(&self, task: TaskId) -> Option<(TaskState, Option<Arc<str>>)> {
        let record = self.tasks.get(task)?;
        // The tasks of a blocked queue share one text, however many they are.
        if let TaskPhase::Waiting = record.phase
            && let Some(blocker) = self.tasks.queue_of(record).and_then(|it| it.blocker.as_ref())
        {
            return Some((TaskState::Waiting, Some(Arc::clone(&blocker.text))));
        }
        Some(match &record.phase {
            TaskPhase::Ended { state, reason, .. } => (*state, reason.clone()),
            _ if record.running_since().is_some() => (TaskState::Running, None),
            _ => (TaskState::Waiting, self.wait_reason(task).map(|it| it.to_string().into())),
        })
    }

    /// Why a task waits or, if it runs, what it is short of.
    pub(crate) fn present_reason(&self, task: TaskId) -> Option<Arc<str>> {
        let reason = latest_reason(self, task);
        let failures = self.tasks.get(task)?.failed_placements.as_ref();
        failures.map(|failures| failures.describe(reason.as_deref())).or(reason)
    }

    /// Every task that has not ended and does not run.
    pub(crate) fn waits(&self) -> Vec<Waiters> {
        let batching = WaitReason::BatchWindow(self.settings.batch_window).for_many();
        let queues = self.tasks.queues().map(|(_, queue)| queue).chain(self.tasks.ruled_out());
        let queues = queues.chain(self.tasks.cluster_queues().map(|(_, queue)| queue));
        let queued = queues.map(|queue| {
            let reason = queue.blocker.as_ref().map_or(&batching, |blocker| &blocker.text);
            Waiters::new(Arc::clone(reason), queue.len(), queue.positions())
        });
        let pending = self.tasks.pending_jobs().map(|(task, reason)| {
            let reason = WaitReason::InClusterQueue(reason.cloned()).for_many();
            Waiters::new(reason, 1, [(self.tasks[task].submitted_at, task)].into_iter())
        });
        queued
            .chain(pending)
            .chain(self.fleet.nodes().flat_map(|node| waits_on(self, node)))
            .collect()
    }
}

fn wait_on_node(state: &State, Placement { node, stage, .. }: Placement) -> Option<WaitReason> {
    Some(match stage {
        Stage::Running { .. } => return None,
        _ if state.settings.is_dry_run => {
            WaitReason::DryRun { node, node_type: state.fleet.node(node)?.launch.node_type.clone() }
        }
        Stage::AwaitingNode => WaitReason::Boot(node),
        Stage::AwaitingVolume => WaitReason::Volume(node),
        Stage::Reserved { .. } => WaitReason::Scheduler(node),
        Stage::Starting => WaitReason::Starting(node),
    })
}

fn waits_on(state: &State, node: &Node) -> Vec<Waiters> {
    let mut groups: Vec<(WaitReason, Vec<Position>)> = Vec::new();
    for &task in &node.tasks {
        let Some(reason) = state.wait_reason(task) else { continue };
        let position = (state.tasks[task].submitted_at, task);
        match groups.iter_mut().find(|(known, _)| *known == reason) {
            Some((_, positions)) => positions.push(position),
            None => groups.push((reason, vec![position])),
        }
    }
    groups.sort_by_key(|(reason, _)| match reason {
        WaitReason::Boot(_) => 0,
        WaitReason::Volume(_) => 1,
        WaitReason::Scheduler(_) => 2,
        _ => 3,
    });
    let waiters = |(reason, positions): (WaitReason, Vec<Position>)| {
        Waiters::new(reason.for_many(), positions.len() as u64, positions.into_iter())
    };
    groups.into_iter().map(waiters).collect()
}

fn latest_reason(state: &State, task: TaskId) -> Option<Arc<str>> {
    let (_, reason) = state.status(task)?;
    let (placement, job) = (state.tasks.placement(task), state.tasks.job(task));
    if placement.is_some_and(|it| it.is_canceled) || job.is_some_and(|it| it.is_canceled) {
        return Some("it was canceled, and is being stopped".into());
    }
    let Some(placement) = placement else { return reason };
    let node = state.fleet.node(placement.node)?;
    let scratch = placement.own_scratch.or(node.launch.scratch);
    let mut spaces = scratch.map(|it| Space::Scratch(it.id)).into_iter().chain([Space::Swap]);
    let describe = |space| Some(node.growth_failures.get(&space)?.describe(placement.node, space));
    reason.or_else(|| {
        spaces.find_map(describe).or_else(|| describe_stall(state, task)).map(Arc::from)
    })
}

pub(in crate::control) fn describe_stall(state: &State, task: TaskId) -> Option<String> {
    let idle_for = Elapsed(state.now().saturating_sub(state.tasks.stalled_since(task)?));
    let end = match state.tasks.get(task)?.request.time_limit {
        Some(limit) => format!("its time limit is {limit}"),
        None => "it has no time limit, so cancel it if it is stuck".to_owned(),
    };
    Some(format!("it has done no work for {idle_for}, by its cpu time and disk traffic; {end}"))
}
