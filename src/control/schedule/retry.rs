//! What a task that ran out of memory or disk may ask for next.

use super::cluster::{can_buy, can_hold};
use crate::{
    control::{reason::Resource, state::State, tasks::ClusterOffer},
    model::TaskId,
    task::Request,
    units::Bytes,
};

/// A retry asks for the first of these percentages that some node type can supply.
const RAISES: [u64; 4] = [200, 150, 125, 110];

/// The requests to try for a task whose last attempt ran out of `resource`, the largest first.
pub(in crate::control) fn larger_requests(
    state: &State,
    task: TaskId,
    resource: Resource,
) -> Vec<Request> {
    let record = &state.tasks[task];
    let used = record.attempts.last().and_then(|attempt| attempt.peak_scratch).unwrap_or_default();
    let raise = |percent| match resource {
        // More memory must not be ruled out by a disk that was only learned.
        Resource::Memory => {
            let memory = record.request.memory;
            Some(with_more_memory(Request { memory, ..record.unlearned_request() }, percent))
        }
        Resource::Disk => {
            with_more_disk(state, &record.request, record.request.disk.max(used), percent)
        }
    };
    RAISES.into_iter().filter_map(raise).collect()
}

/// Whether a running attempt is sure to be retried if it runs out of memory, and up to what use of
/// scratch it is sure to be retried if it runs out of disk.
pub(in crate::control) fn retries_ahead(state: &State, task: TaskId) -> (bool, Option<Bytes>) {
    let record = state
        .tasks
        .get(task)
        .filter(|it| it.retries < state.settings.retries && !it.request.forbids_restart);
    let Some(request) = record.map(|record| &record.request) else { return (false, None) };
    let may_hold = state.tasks[task].cluster_offer != ClusterOffer::Never;
    let is_feasible = |it: &Request| (may_hold && can_hold(state, it)) || can_buy(state, it);
    let least = RAISES[RAISES.len() - 1];
    let has_more_disk = |&used: &Bytes| {
        with_more_disk(state, request, used, least).is_some_and(|it| is_feasible(&it))
    };
    let uses = [64, 16, 4, 2].map(|times| Bytes::new(request.disk.get().saturating_mul(times)));
    let has_more_memory = is_feasible(&with_more_memory(request.clone(), least));
    (has_more_memory, uses.into_iter().find(has_more_disk))
}

fn with_more_memory(request: Request, percent: u64) -> Request {
    Request { memory: raised(request.memory, percent), ..request }
}

/// `None` if the disk would pass the largest size that growth may reach, since a retry must not
/// get round that bound.
fn with_more_disk(state: &State, request: &Request, had: Bytes, percent: u64) -> Option<Request> {
    let disk = raised(had, percent);
    let is_allowed =
        state.market.policy().engine.volume_for(disk) <= state.settings.growth.max_size;
    is_allowed.then(|| Request { disk, ..request.clone() })
}

fn raised(had: Bytes, percent: u64) -> Bytes {
    let more = had.max(Bytes::mib(64)).get().saturating_mul(percent) / 100;
    Bytes::new(more).round_up_to(Bytes::mib(1))
}
