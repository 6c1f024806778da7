//! Telling the cluster about a task's job, and noting that the job has started.

use crate::{
    control::{
        schedule::{cluster::job_of, pace::conditions},
        state::State,
    },
    model::{Action, ClusterCall, TaskId},
};

/// Tells the cluster, for the first time or again, what to do with a task's job.
pub(super) fn send(state: &mut State, task: TaskId) {
    let Some((job, wanted)) = state.tasks.job(task).zip(job_of(state, task)) else { return };
    let attempt = wanted.attempt;
    state.effects.act(Action::Cluster(ClusterCall::Submit(wanted)));
    if job.is_canceled {
        state.effects.act(Action::Cluster(ClusterCall::Cancel(attempt)));
    } else if job.is_recalled {
        state.effects.act(Action::Cluster(ClusterCall::Recall(attempt)));
    }
}

pub(super) fn on_started(state: &mut State, task: TaskId) {
    let now = state.now();
    if state.tasks.mark_job_running(task, now) {
        state.history.note_start(state.tasks[task].kind, task, now, conditions(state, task));
        state.cluster.note_start();
    }
}
