//! What becomes of a task when an attempt is over: it is done, has failed, or is tried again.

use std::time::Duration;

use super::{
    intake::waits_for_settings,
    placement::{close_node, on_started, unplace, vacate},
    reservations::can_run,
};
use crate::{
    control::{
        effects::Timer,
        history::Ending,
        reason::{Failure, Resource, Shortfall},
        schedule::{cluster::has_cloud, retry::larger_requests},
        state::State,
        tasks::{Placement, Stage},
        view::describe_stall,
    },
    model::{EventKind, Market, Measurements, NodeId, Outcome, Preemption, TaskId, TaskState},
    task::{Request, TimeLimit},
    units::Elapsed,
};

/// A task that has lost this many nodes leaves the spot market.
const SPOT_LOSSES: u32 = 2;
/// A task that has lost this many nodes is probably what brings them down.
pub(super) const MOST_LOSSES: u32 = 10;
/// A task fails after this many launches that the cloud refused without blaming the node type.
const MOST_REFUSALS: u32 = 3;
const DEFERRED_START_RETRY: Duration = Duration::from_secs(2);
/// A start that is deferred for this long counts as one that failed.
const LONGEST_DEFERRAL: Duration = Duration::from_mins(10);
/// From this many failed starts on, the node may be at fault, and is replaced.
const FAILURES_ON_ONE_NODE: u32 = 3;

pub(super) fn on_ended(state: &mut State, task: TaskId, outcome: Outcome, measured: Measurements) {
    // The report of the start may have been lost.
    if outcome.implies_start() {
        on_started(state, task);
    }
    if let (Outcome::Lost, Some(Placement { node, .. })) = (&outcome, state.tasks.placement(task)) {
        state
            .tasks
            .note_failed_placement(task, &format!("{node} was lost before the start").into());
    }
    let Some(placement) = vacate(state, task, Ending::of(&outcome), measured) else { return };
    if outcome == Outcome::Lost {
        close_node(state, placement.node);
    }
    state.tasks.set_exit_status(task, exit_status(&outcome));
    conclude(state, task, outcome, &placement);
}

pub(super) fn exit_status(outcome: &Outcome) -> Option<i32> {
    match *outcome {
        Outcome::Exited(status)
        | Outcome::OutOfMemory { status, .. }
        | Outcome::OutOfDisk { status, .. }
        | Outcome::Evicted { status, .. } => Some(status),
        Outcome::TimedOut | Outcome::OutOfJobTime(_) => Some(TimeLimit::STATUS),
        Outcome::NotStarted(_)
        | Outcome::StartFailed(_)
        | Outcome::RunnerFailed(_)
        | Outcome::Canceled
        | Outcome::Preempted
        | Outcome::Lost => None,
    }
}

fn conclude(state: &mut State, task: TaskId, outcome: Outcome, placement: &Placement) {
    // A scheduler also gives a status for a direct task that was withdrawn from it.
    let has_failed_by_itself = !state.tasks.is_direct(task) && outcome.is_own_failure();
    match outcome {
        Outcome::Exited(0) => state.tasks.finish(task, TaskState::Complete, None),
        _ if placement.is_canceled && !has_failed_by_itself => {
            state.tasks.finish(task, TaskState::Canceled, None);
        }
        Outcome::Canceled | Outcome::Lost if placement.is_moving => {
            restart(state, task, placement, Preemption::Straggler);
        }
        Outcome::Canceled => state.tasks.finish(task, TaskState::Canceled, None),
        Outcome::Exited(status) => fail(state, task, Failure::Exited(status)),
        Outcome::TimedOut | Outcome::OutOfJobTime(_) => {
            fail(state, task, Failure::TimedOut(state.tasks[task].request.time_limit))
        }
        Outcome::NotStarted(_) if state.tasks.undo_learning(task, state.now()) => {
            state.tasks.enqueue(task, state.now());
        }
        Outcome::NotStarted(reason) => fail(state, task, Failure::NotStarted(reason)),
        Outcome::StartFailed(reason) => retry_start(state, task, placement.node, reason),
        Outcome::OutOfMemory { cause, .. } => retry_with_more(state, task, Resource::Memory, cause),
        Outcome::OutOfDisk { cause, .. } => retry_with_more(state, task, Resource::Disk, cause),
        Outcome::Evicted { reason, .. } | Outcome::RunnerFailed(reason) => {
            fail(state, task, Failure::Aborted(reason));
        }
        Outcome::Preempted => restart(state, task, placement, Preemption::NodeShort),
        Outcome::Lost if state.tasks.is_direct(task) => state.tasks.mark_unseen(task),
        Outcome::Lost
            if state.tasks[task].request.forbids_restart && placement.stage.is_with_engine() =>
        {
            fail(state, task, Failure::NotRestarted(format!("lost its node {}", placement.node)));
        }
        Outcome::Lost => retry_elsewhere(state, task, placement.node),
    }
}

pub(super) fn fail(state: &mut State, task: TaskId, failure: Failure) {
    state.tasks.fail(task, &failure, &mut state.effects);
}

pub(super) fn retry(state: &mut State, task: TaskId, node: Option<NodeId>, message: String) {
    state.effects.report(EventKind::TaskRetried, node, Some(task), message);
    state.tasks.enqueue(task, state.now());
}

/// Queues a task that was ended for the fleet's sake. That is no retry, and happens only once.
fn restart(state: &mut State, task: TaskId, placement: &Placement, cause: Preemption) {
    let (node, Request { cpus, memory, .. }) = (placement.node, &state.tasks[task].request);
    let why = match cause {
        Preemption::NodeShort => format!("{node} ran short of memory"),
        Preemption::Straggler => format!("has far outlived its kind, and kept {node} alive"),
    };
    let message = format!(
        "{why}; it starts again with all of its {cpus} cpus and {memory} reserved, which is no retry"
    );
    state.effects.report(EventKind::TaskRestarted, Some(node), Some(task), message);
    state.tasks.note_preemption(task, cause);
    state.tasks.enqueue(task, state.now());
}

pub(super) fn retry_with_more(
    state: &mut State,
    task: TaskId,
    resource: Resource,
    cause: Option<String>,
) {
    let (record, allowed) = (&state.tasks[task], state.settings.retries);
    let (shortfall, retries) =
        (Shortfall { resource, requested: resource.of(&record.request), cause }, record.retries);
    if record.request.forbids_restart {
        return fail(state, task, Failure::NotRestarted(shortfall.to_string()));
    }
    if retries >= allowed {
        return fail(state, task, Failure::NoRetriesLeft { shortfall, allowed });
    }
    let larger = larger_requests(state, task, resource);
    let feasible = larger.iter().find(|it| can_run(state, task, it));
    let chosen = feasible.or_else(|| larger.iter().find(|it| waits_for_settings(state, task, it)));
    let Some(more) = chosen.map(|request| resource.of(request)) else {
        let failure = match has_cloud(state) {
            true => Failure::NothingLarger(shortfall),
            false => Failure::NothingLargerOnCluster(shortfall),
        };
        return fail(state, task, failure);
    };
    state.tasks.raise_request(task, resource, more);
    retry(
        state,
        task,
        None,
        format!("{shortfall}; retry {} of {allowed} gets {more}", retries + 1),
    );
}

fn retry_elsewhere(state: &mut State, task: TaskId, node: NodeId) {
    state.tasks.count_loss(task);
    let losses = state.tasks[task].losses;
    if losses >= MOST_LOSSES {
        return fail(state, task, Failure::NodesLost(losses));
    }
    let on_demand = Request { spot: Some(false), ..state.tasks[task].request.clone() };
    let was_spot = state.fleet.node(node).is_some_and(|it| it.launch.market == Market::Spot);
    let leaves_spot =
        was_spot && losses >= SPOT_LOSSES && state.market.why_never(&on_demand).is_none();
    if leaves_spot {
        state.tasks.require_on_demand(task);
    }
    let market = if leaves_spot { ", on-demand this time" } else { "" };
    retry(state, task, Some(node), format!("lost its node {node}; running it again{market}"));
}

fn retry_start(state: &mut State, task: TaskId, node: NodeId, reason: String) {
    state.tasks.undo_learning(task, state.now());
    state.tasks.count_loss(task);
    let tries = state.tasks[task].losses;
    if tries >= MOST_LOSSES {
        return fail(state, task, Failure::StartsFailed { tries, reason });
    }
    if tries >= FAILURES_ON_ONE_NODE {
        close_node(state, node);
    }
    retry(
        state,
        task,
        Some(node),
        format!("could not be started on {node}: {reason}; trying again"),
    );
}

/// A start has met a fault that may pass. That costs the task time, and only a lasting fault fails it.
pub(super) fn on_start_deferred(state: &mut State, task: TaskId, reason: &str) {
    let now = state.now();
    let since = state.tasks.defer_start(task, now);
    // An attempt that an earlier server started may still be running, so it is not given up.
    let is_unstarted = state.tasks.placement(task).is_some_and(|it| it.stage == Stage::Starting);
    if is_unstarted && now >= since + LONGEST_DEFERRAL {
        let reason = format!("{reason}, for {}", Elapsed(LONGEST_DEFERRAL));
        return on_ended(state, task, Outcome::StartFailed(reason), Measurements::default());
    }
    let message = format!("its start is put off, and will be tried again: {reason}");
    state.effects.report_once(EventKind::TaskWaiting, Some(task), &message);
    state.effects.set_timer(now + DEFERRED_START_RETRY, Timer::Start(task));
}

/// Notes that the cloud called a launch for this task invalid, for a cause other than its type.
pub(super) fn on_launch_refused(state: &mut State, task: TaskId, message: &str) {
    if state.tasks.undo_learning(task, state.now()) {
        return;
    }
    state.tasks.count_refusal(task);
    if state.tasks[task].refusals >= MOST_REFUSALS {
        unplace(state, task);
        // The refusal itself is reported, once for all its tasks.
        state.tasks.fail_silently(task, &Failure::LaunchesRefused(message.to_owned()));
    }
}

/// A running task that does no work is only reported.
pub(super) fn on_stalled(state: &mut State, task: TaskId, idle_for: Option<Duration>) {
    let since = idle_for.map(|idle_for| state.now().saturating_sub(idle_for));
    if state.tasks.set_stalled(task, since)
        && let Some(message) = describe_stall(state, task)
    {
        let node = state.tasks.placement(task).map(|placement| placement.node);
        state.effects.report(EventKind::TaskStalled, node, Some(task), message);
    }
}
