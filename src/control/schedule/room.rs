//! Where a task fits on the nodes that exist, whatever it would cost there.

use super::{allowance::dollars_left, decision::Assignment};
use crate::{
    control::{fleet::Node, keys::QueueId, state::State},
    model::NodeId,
    plan::{Allocation, Room},
    task::Request,
};

/// As many of a queue's tasks as fit on a node with one allocation, up to `most`.
pub(in crate::control) fn assignment(
    state: &State,
    id: QueueId,
    node: NodeId,
    most: u64,
) -> Option<Assignment> {
    let queue = state.tasks.queue(id).filter(|_| most > 0)?;
    let (allocation, fitting) = fit_on(state, node, &queue.request)?;
    Some(Assignment { queue: id, count: fitting.min(most).min(queue.len()), node, allocation })
}

/// The tightest first.
pub(super) fn nodes_with_room(state: &State, request: &Request) -> impl Iterator<Item = NodeId> {
    state.fleet.vacant_for(request).filter(|&node| fit_on(state, node, request).is_some())
}

/// What `request` would be given on a node, and how many like it fit there within the limits.
pub(super) fn fit_on(state: &State, id: NodeId, request: &Request) -> Option<(Allocation, u64)> {
    let node = state.fleet.node(id).filter(|_| !state.tasks.avoids(request, id, state.now()))?;
    let (free, offer) = (node.vacancy()?, state.market.offer(node.offer));
    let allocation = fit_in(state, node, &free, request)?;
    let price = offer.volume_price(allocation.own_volume);
    let affordable = dollars_left(state).get().checked_div(price.get()).unwrap_or(u64::MAX);
    let is_admitted = state.market.planner().admits(offer, request);
    (is_admitted && affordable > 0)
        .then(|| (allocation, free.times(&allocation.takes).min(affordable)))
}

/// What `request` would be given on a node that has this much `free`.
pub(super) fn fit_in(
    state: &State,
    node: &Node,
    free: &Room,
    request: &Request,
) -> Option<Allocation> {
    let (planner, offer) = (state.market.planner(), state.market.offer(node.offer));
    if !can_rely_on_growth(state, request) {
        return planner.allocate(offer, node.disk, free, request);
    }
    let with_whole_scratch = Room { scratch: node.room.scratch, ..*free };
    let allocation = planner.allocate(offer, node.disk, &with_whole_scratch, request)?;
    Some(Allocation { takes: allocation.takes.at_most(free), ..allocation })
}

/// Whether a task may join a node whose scratch is all planned for others. Its scheduler would put
/// it there anyway, and its disk is small enough for growth to keep up.
pub(super) fn can_rely_on_growth(state: &State, request: &Request) -> bool {
    request.direct.as_ref().is_some_and(|direct| direct.is_disk_uncounted)
        && state.settings.growth.enabled
        && request.disk < state.market.policy().dedicated_from
}

/// Whether a node has the cpus and the memory free. This is quicker than a full fit.
pub(super) fn might_fit(node: &Node, request: &Request) -> bool {
    request.cpus <= node.free.cpus && request.memory <= node.free.memory
}
