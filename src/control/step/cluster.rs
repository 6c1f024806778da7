//! Offering tasks to the cluster's own nodes, and handing on to the cloud what they do not take.

use std::{sync::Arc, time::Duration};

use super::{attempts, intake, jobs, measurements};
use crate::{
    control::{
        effects::Timer,
        history::{Ending, Stop},
        keys::QueueId,
        reason::{Failure, Resource, WaitReason},
        schedule::cluster::{can_buy, has_cloud, more_time, names_hardware, next_to_submit},
        state::State,
        tasks::{ClusterOffer, Job},
    },
    model::{
        Action, Buying, ClusterCall, ClusterLimits, EventKind, Measurements, NodeSize, Outcome,
        TaskId, TaskState,
    },
    units::Elapsed,
};

pub(super) fn on_limits(state: &mut State, limits: Result<ClusterLimits, Arc<str>>) {
    state.cluster.set_limits(limits);
    state.tasks.review_cluster_queues();
}

/// While the fleet goes down nothing may start, so the pending jobs are taken back.
pub(super) fn on_buying(state: &mut State, buying: Buying) {
    state.tasks.review_cluster_queues();
    if buying == Buying::Down {
        let pending: Vec<TaskId> = state.tasks.pending_jobs().map(|(task, _)| task).collect();
        pending.into_iter().for_each(|task| recall(state, task));
    }
}

/// Submits as many tasks as may be pending, and gives the others their reason or their end.
pub(super) fn serve(state: &mut State) {
    loop {
        while let Some(id) = state.tasks.pop_cluster_queue_to_review() {
            review(state, id);
        }
        let Some(task) = next_to_submit(state) else { return };
        state.tasks.begin_job(task);
        jobs::send(state, task);
    }
}

fn tasks_in(state: &State, id: QueueId) -> Vec<TaskId> {
    let positions = state.tasks.cluster_queue(id).into_iter().flat_map(|queue| queue.positions());
    positions.map(|(_, task)| task).collect()
}

fn review(state: &mut State, id: QueueId) {
    let queue = state.tasks.cluster_queue(id).map(|queue| queue.asked.clone());
    let Some((request, settings)) = queue.zip(state.settings.cluster) else { return };
    let (misfit, obstacle) = (state.cluster.why_never(&request), state.cluster.obstacle());
    match (misfit, obstacle) {
        (Some(_), _) if has_cloud(state) => hand_on(state, id, ClusterOffer::Never),
        (Some(misfit), _) => {
            let reason = misfit.to_string().into();
            for task in tasks_in(state, id) {
                if !state.tasks.undo_learning(task, state.now()) {
                    intake::end_as_unfit(state, task, &reason);
                }
            }
        }
        _ if names_hardware(&request) && has_cloud(state) => {
            hand_on(state, id, ClusterOffer::Never);
        }
        (_, Some(WaitReason::ClusterUnusable(_))) if can_buy(state, &request) => {
            hand_on(state, id, ClusterOffer::Made);
        }
        (_, obstacle) => {
            let is_down = state.market.buying() == Buying::Down;
            let reason = obstacle.or(is_down.then_some(WaitReason::BuyingPaused));
            let reason = reason.unwrap_or(WaitReason::ClusterQueueFull(settings.max_pending));
            state.tasks.block_cluster_queue(id, reason);
        }
    }
}

/// Moves a queue's tasks to those that nodes are bought for.
fn hand_on(state: &mut State, id: QueueId, offer: ClusterOffer) {
    for task in tasks_in(state, id) {
        state.tasks.set_cluster_offer(task, offer, state.now());
    }
}

pub(super) fn on_pending(state: &mut State, task: TaskId, reason: Arc<str>) {
    let is_first = state.tasks.set_pending_reason(task, reason);
    if let Some(settings) = state.settings.cluster.filter(|it| is_first && it.has_cloud) {
        let attempt = state.tasks[task].attempt;
        state.effects.set_timer(state.now() + settings.wait, Timer::Pending(task, attempt));
    }
}

/// A job has been pending for `scale.cluster_wait`. The cluster then has no room for a task of its
/// size, so those that wait behind it need not try.
pub(super) fn on_overdue(state: &mut State, task: TaskId, attempt: u32) {
    let is_pending = state.tasks.pending_reason(task).is_some();
    let settings = state.settings.cluster.filter(|_| is_pending);
    let Some(settings) = settings.filter(|_| state.tasks[task].attempt == attempt) else { return };
    let record = &state.tasks[task];
    let size = NodeSize::of(&record.request);
    let is_blocked = state.tasks.queue_of(record).is_some_and(|queue| queue.is_blocked())
        && record.cluster_offer == ClusterOffer::Made;
    // A job that nothing can be bought for keeps its place in the cluster's queue.
    let stays = is_blocked || !can_buy(state, &record.request);
    match stays {
        true => state.effects.set_timer(state.now() + settings.wait, Timer::Pending(task, attempt)),
        false => recall(state, task),
    }
    let behind = state.tasks.cluster_queues().filter(|(_, queue)| {
        (stays || NodeSize::of(&queue.asked).holds(size)) && can_buy(state, &queue.asked)
    });
    for id in behind.map(|(id, _)| id).collect::<Vec<_>>() {
        hand_on(state, id, ClusterOffer::Made);
    }
}

fn recall(state: &mut State, task: TaskId) {
    state.tasks.edit_job(task, |job| job.is_recalled = true);
    let recall = state.tasks.current_attempt(task).map(ClusterCall::Recall);
    recall.into_iter().for_each(|call| state.effects.act(Action::Cluster(call)));
    state.cluster.note_recall();
}

pub(super) fn on_ended(state: &mut State, task: TaskId, outcome: Outcome, measured: Measurements) {
    // The report of the start may have been lost.
    if outcome.implies_start() {
        jobs::on_started(state, task);
    }
    let Some(job) = state.tasks.job(task) else { return };
    let ending = Ending::of(&outcome);
    if let Some(since) = job.running_since {
        measurements::on_stopped(state, task, ending, &measured);
        let (kind, now) = (state.tasks[task].kind, state.now());
        let ran_for = measured.ran_for.unwrap_or(now - since);
        state.tasks.close_attempt(task, ran_for, &measured, now);
        let stop = Stop { started_at: since, ran_for, ending, measured: &measured };
        state.history.note_stop(kind, task, stop, None, now);
    }
    state.tasks.set_exit_status(task, attempts::exit_status(&outcome));
    conclude(state, task, outcome, job);
}

fn conclude(state: &mut State, task: TaskId, outcome: Outcome, job: Job) {
    let (now, request) = (state.now(), &state.tasks[task].request);
    let is_buyable = can_buy(state, request);
    let may_restart = job.running_since.is_none() || !request.forbids_restart;
    match outcome {
        Outcome::Exited(0) => state.tasks.finish(task, TaskState::Complete, None),
        _ if job.is_canceled && !outcome.is_own_failure() => {
            state.tasks.finish(task, TaskState::Canceled, None);
        }
        Outcome::Canceled if job.is_recalled => {
            let is_for_cloud = is_buyable && state.market.buying() != Buying::Down;
            let offer = if is_for_cloud { ClusterOffer::Made } else { ClusterOffer::Due };
            state.tasks.set_cluster_offer(task, offer, now);
        }
        Outcome::Canceled => {
            let reason = "its job was canceled on the cluster, and not through snugfit";
            state.tasks.finish(task, TaskState::Canceled, Some(reason.into()));
        }
        Outcome::NotStarted(_) if state.tasks.undo_learning(task, now) => {
            state.tasks.enqueue(task, now);
        }
        Outcome::NotStarted(reason) | Outcome::StartFailed(reason) if is_buyable => {
            let message = format!("the cluster could not start it, so a node is bought: {reason}");
            state.effects.report_once(EventKind::TaskWaiting, Some(task), &message);
            state.tasks.set_cluster_offer(task, ClusterOffer::Never, now);
        }
        Outcome::NotStarted(reason) => attempts::fail(state, task, Failure::NotStarted(reason)),
        Outcome::StartFailed(reason) => {
            let message = format!("could not be started on the cluster: {reason}; trying again");
            retry_after_loss(state, task, message, |tries| Failure::StartsFailed { tries, reason });
        }
        Outcome::Lost | Outcome::Preempted if !may_restart => {
            let what = "lost its node of the cluster".to_owned();
            attempts::fail(state, task, Failure::NotRestarted(what));
        }
        Outcome::Lost | Outcome::Preempted => {
            let message = "lost its node of the cluster; running it again".to_owned();
            retry_after_loss(state, task, message, Failure::NodesLost);
        }
        Outcome::OutOfJobTime(had) => retry_with_more_time(state, task, had),
        Outcome::OutOfMemory { cause, .. } => {
            attempts::retry_with_more(state, task, Resource::Memory, cause);
        }
        Outcome::OutOfDisk { cause, .. } => {
            attempts::retry_with_more(state, task, Resource::Disk, cause);
        }
        Outcome::Exited(status) => attempts::fail(state, task, Failure::Exited(status)),
        Outcome::TimedOut => {
            attempts::fail(state, task, Failure::TimedOut(state.tasks[task].request.time_limit));
        }
        Outcome::Evicted { reason, .. } | Outcome::RunnerFailed(reason) => {
            attempts::fail(state, task, Failure::Aborted(reason));
        }
    }
}

fn retry_after_loss(
    state: &mut State,
    task: TaskId,
    message: String,
    failure: impl FnOnce(u32) -> Failure,
) {
    state.tasks.count_loss(task);
    match state.tasks[task].losses {
        losses @ attempts::MOST_LOSSES.. => attempts::fail(state, task, failure(losses)),
        _ => attempts::retry(state, task, None, message),
    }
}

fn retry_with_more_time(state: &mut State, task: TaskId, had: Duration) {
    let (record, allowed) = (&state.tasks[task], state.settings.retries);
    let (what, retry) = (Failure::job_time_words(had), record.retries + 1);
    if record.request.forbids_restart {
        return attempts::fail(state, task, Failure::NotRestarted(what));
    }
    match more_time(state, had) {
        Some(_) if retry > allowed => {
            attempts::fail(state, task, Failure::NoRetriesForTime { had, allowed });
        }
        Some(more) => {
            state.tasks.raise_job_time(task, more);
            let message = format!("{what}; retry {retry} of {allowed} gets {}", Elapsed(more));
            attempts::retry(state, task, None, message);
        }
        None if retry <= allowed && can_buy(state, &record.request) => {
            state.tasks.raise_job_time(task, had);
            let message = format!("{what}; retry {retry} of {allowed} is on a node that is bought");
            state.effects.report(EventKind::TaskRetried, None, Some(task), message);
            state.tasks.set_cluster_offer(task, ClusterOffer::Never, state.now());
        }
        None => attempts::fail(state, task, Failure::NoLongerJob(had)),
    }
}
