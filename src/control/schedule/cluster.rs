//! Which tasks go to the cluster's own nodes.
//!
//! The cluster's scheduler knows its shares, limits and reservations, and snugfit does not. So the
//! only test of whether it has room for a task is to submit the task and see.

use std::time::Duration;

use crate::{
    control::{
        state::State,
        tasks::{ClusterOffer, Queue},
    },
    model::{Buying, ClusterJob, TaskId},
    task::Request,
};

/// A job may run this much longer than its task's time limit, which leaves out staging and pulls.
const STAGING_TIME: Duration = Duration::from_mins(15);
/// A job that ran out of time gets this many times as long at its retry.
const MORE_TIME: u32 = 4;
/// How many queues are looked at for a task to offer a second time.
const QUEUES_SEARCHED: usize = 100;

pub(in crate::control) fn has_cloud(state: &State) -> bool {
    state.settings.cluster.is_none_or(|cluster| cluster.has_cloud)
}

/// Whether a node could be bought for `request`.
pub(in crate::control) fn can_buy(state: &State, request: &Request) -> bool {
    has_cloud(state) && state.market.is_feasible(request)
}

/// Whether the cluster may have a node for `request`.
pub(in crate::control) fn can_hold(state: &State, request: &Request) -> bool {
    state.settings.cluster.is_some()
        && request.direct.is_none()
        && state.cluster.why_never(request).is_none()
}

/// snugfit knows these things of the nodes that it buys, and not of the cluster's.
pub(in crate::control) fn names_hardware(request: &Request) -> bool {
    request.node_type.is_some() || request.gpu_model.is_some() || request.gpu_memory.is_some()
}

/// The task to submit next: the longest waiting that the cluster has not been offered, or else one
/// for which nothing can be bought just now.
pub(in crate::control) fn next_to_submit(state: &State) -> Option<TaskId> {
    let (settings, pending) = (state.settings.cluster?, state.tasks.pending_jobs().len());
    let is_open = state.cluster.obstacle().is_none() && state.market.buying() != Buying::Down;
    if !is_open || pending >= settings.max_pending {
        return None;
    }
    let first = |queue: &Queue| queue.positions().next().map(|(_, task)| task);
    if let Some((_, queue)) = state.tasks.cluster_queues().next() {
        return first(queue);
    }
    if pending >= state.cluster.second_offers() {
        return None;
    }
    let queues = state.tasks.queues().map(|(_, queue)| queue).take(QUEUES_SEARCHED);
    let blocked = queues.filter(|queue| queue.is_blocked() && can_hold(state, &queue.asked));
    blocked.filter_map(first).find(|&task| state.tasks[task].cluster_offer == ClusterOffer::Made)
}

pub(in crate::control) fn job_of(state: &State, task: TaskId) -> Option<ClusterJob> {
    let (attempt, record) = (state.tasks.current_attempt(task)?, state.tasks.get(task)?);
    let needed = record.request.time_limit.map(|limit| limit.get() + STAGING_TIME);
    let longest = state.cluster.longest_job().unwrap_or(Duration::MAX);
    let time = record.job_time.max(needed).map(|time| time.min(longest));
    let has_started = record.job().is_some_and(|job| job.running_since.is_some());
    Some(ClusterJob { attempt, request: record.request.clone(), time, has_started })
}

/// The time for the retry of a job that the cluster ended after `had`, if it allows any more.
pub(in crate::control) fn more_time(state: &State, had: Duration) -> Option<Duration> {
    let longest = state.cluster.longest_job().unwrap_or(Duration::MAX);
    Some(had.saturating_mul(MORE_TIME).min(longest)).filter(|&more| more > had)
}
