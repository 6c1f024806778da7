//! Taking tasks in, canceling them, and turning away those that can never run.

use std::sync::Arc;

use super::{placement::unplace, reservations};
use crate::{
    control::{
        keys::QueueId,
        schedule::cluster::{can_hold, has_cloud},
        state::State,
        tasks::ClusterOffer,
    },
    model::{Action, ClusterCall, EventKind, Submission, TaskId, TaskState},
    task::Request,
};

pub(super) fn on_submitted(state: &mut State, submission: Submission) {
    let Submission { task, kind, request, declares_disk } = submission;
    if state.tasks.get(task).is_some() {
        return;
    }
    if state.tasks.waiting() + state.tasks.running() == 0 {
        state.history.note_run_start(state.now());
    }
    let kind = state.history.kind_id(kind);
    let learned = state.history.learned_disk(kind, request.disk, state.settings.growth.threshold);
    state.tasks.submit(task, kind, request, learned.filter(|_| !declares_disk), state.now());
    reservations::revise_memory(state, task);
    state.history.evict(|| state.tasks.kinds());
}

pub(super) fn on_canceled(state: &mut State, task: TaskId) {
    if let Some(attempt) = state.tasks.current_attempt(task) {
        state.tasks.mark_canceled(task);
        // A direct task is withdrawn from its scheduler instead.
        if state.tasks.job(task).is_some() {
            state.effects.act(Action::Cluster(ClusterCall::Cancel(attempt)));
        } else if !state.tasks.is_direct(task) {
            state.effects.act(Action::Cancel(attempt));
        }
    } else if state.tasks.get(task).is_some_and(|record| !record.has_ended()) {
        unplace(state, task);
        state.tasks.finish(task, TaskState::Canceled, None);
    }
}

/// Marks the tasks that new settings rule out. Running ones are marked too, since they may have to
/// run again.
pub(in crate::control) fn mark_ruled_out(state: &mut State) {
    for task in state.tasks.ids() {
        if !state.tasks[task].has_ended() {
            let reason = state.market.why_never(&state.tasks[task].unlearned_request());
            state.tasks.set_ruled_out_by_change(task, reason.is_some());
        }
    }
}

/// Whether a task should wait for other settings, given that the present ones rule out `request`.
pub(super) fn waits_for_settings(state: &mut State, task: TaskId, request: &Request) -> bool {
    // A direct task stays with its scheduler, and is looked at again after a change.
    request.direct.is_none()
        && has_cloud(state)
        && (state.tasks[task].is_ruled_out_by_change
            || state.without_preferences.as_mut().is_some_and(|it| it.why_never(request).is_none()))
}

/// Empties a queue whose `request` can never run.
pub(super) fn on_unfit(state: &mut State, queue: QueueId, request: &Request, reason: &Arc<str>) {
    let queued = state.tasks.queue(queue).into_iter().flat_map(|queue| queue.positions());
    for (_, task) in queued.collect::<Vec<_>>() {
        // Without what was learned, the task is in another queue, and may fit.
        if state.tasks.undo_learning(task, state.now()) {
            continue;
        }
        if state.tasks[task].cluster_offer == ClusterOffer::Made && can_hold(state, request) {
            state.tasks.set_cluster_offer(task, ClusterOffer::Due, state.now());
        } else if waits_for_settings(state, task, request) {
            state.tasks.rule_out(task, reason, &mut state.effects);
        } else {
            end_as_unfit(state, task, reason);
        }
    }
}

pub(super) fn end_as_unfit(state: &mut State, task: TaskId, reason: &Arc<str>) {
    state.effects.report_once(EventKind::TaskUnfit, Some(task), reason);
    state.tasks.finish(task, TaskState::Unfit, Some(Arc::clone(reason)));
}
