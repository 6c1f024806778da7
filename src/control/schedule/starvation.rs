//! Small tasks can keep a full fleet busy for ever while a large one waits. When the first queue has
//! been passed over for long, nodes are drained, one at a time, until it can have its own.

use std::time::Duration;

use super::{
    allowance::{self, is_kept_for_minimum},
    lifetime::lifetime,
};
use crate::{
    control::{fleet::Node, keys::QueueId, state::State},
    model::NodeId,
    plan::{Allowance, Group, Quote},
};

/// How long a queue may go unserved, while others are served, before it counts as starved.
const STARVED_AFTER: Duration = Duration::from_mins(30);

pub(in crate::control) fn starved_queue(state: &State) -> Option<QueueId> {
    let (id, first) = state.tasks.queues().next()?;
    (first.is_blocked() && state.tasks.last_placed_at() > first.served_at + STARVED_AFTER)
        .then_some(id)
}

/// Of the nodes that use up a limit that the starved queue needs, the one that will be empty soonest.
pub(in crate::control) fn node_to_drain(state: &State) -> Option<NodeId> {
    let starved = state.tasks.starved().filter(|_| !state.fleet.is_shrinking())?;
    let quote = quote_once_drained(state, starved)?;
    let allowance = allowance::present(state);
    let limits: Vec<_> = allowance.blocking(state.market.offer(quote.offer), quote.price).collect();
    let in_the_way = state.fleet.nodes().filter(|node| {
        let offer = state.market.offer(node.offer);
        limits.iter().any(|limit| limit.used_by(offer, node.price) > 0)
            && !is_kept_for_minimum(state, node)
            && has_started_its_tasks(state, node)
    });
    let lives = in_the_way.map(|node| (lifetime(state, node).mean(), node.launch.node));
    lives.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, id)| id)
}

/// The present allowance, without the minimums and without what is being saved for a starved queue.
pub(super) fn allowance_for_others(state: &State) -> Allowance {
    let mut allowance = allowance::present(state);
    allowance.missing.fill(0);
    if let Some(quote) = state.tasks.starved().and_then(|id| quote_once_drained(state, id)) {
        allowance.take_nodes(state.market.offer(quote.offer), quote.price, 1);
    }
    allowance
}

/// The node that a queue's next task would get if only the minimum were left.
fn quote_once_drained(state: &State, id: QueueId) -> Option<Quote> {
    let mut allowance = allowance::of_empty_fleet(state);
    if allowance.missing.iter().any(|&minimum| minimum > 0) {
        for node in state.fleet.nodes().filter(|node| is_kept_for_minimum(state, node)) {
            allowance.take_nodes(state.market.offer(node.offer), node.price, 1);
        }
    }
    state.market.planner().cheapest(&[Group::one(&state.tasks.queue(id)?.request)], &allowance)
}

/// Closing a node before then would send its tasks back, to have another launched for them.
fn has_started_its_tasks(state: &State, node: &Node) -> bool {
    node.ready_at.is_some() && !node.tasks.iter().any(|&task| state.tasks.is_unstarted(task))
}
