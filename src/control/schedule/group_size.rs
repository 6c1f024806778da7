//! How many tasks of a queue should share a new node.
//!
//! A larger node is usually cheaper for each task, but it is paid for until its slowest task ends.

use crate::{
    control::{state::State, tasks::Queue},
    plan::{OfferId, Quote},
    units::Dollars,
};

/// A group size, with the expected cost of each task in it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grouping {
    pub size: u64,
    pub cost_per_task: f64,
}

/// A new node for just one task of a queue, limits aside.
#[derive(Clone, Copy)]
pub(in crate::control) struct NodeAlone {
    pub offer: OfferId,
    /// The hourly price, with volumes.
    pub price: Dollars,
}

/// What a node is billed for, in seconds, if its tasks take `busy` seconds.
pub(super) fn billed_seconds(state: &State, busy: f64) -> f64 {
    (state.history.boot_time().as_secs_f64() + busy).max(state.market.minimum_bill().as_secs_f64())
}

/// The cheapest way to group `count` tasks of a queue, limits aside.
pub(super) fn best_grouping(state: &State, queue: &Queue, count: u64) -> Option<Grouping> {
    let mut longest = state.history.run_time(queue.kind, state.now()).longest_of_each_count();
    let (mut best, mut previous): (Option<Grouping>, u64) = (None, 0);
    for (holds, quote) in state.market.group_quotes(&queue.request, count).iter() {
        let size = count.min(*holds);
        let Some(more) = (size - previous).checked_sub(1) else { break };
        let busy = longest.nth(more as usize)?;
        // A node that is not filled needs less scratch.
        let machine = state.market.offer(quote.offer).price;
        let price =
            machine.as_f64() + (quote.price - machine).as_f64() * size as f64 / *holds as f64;
        let cost_per_task = price * billed_seconds(state, busy) / size as f64;
        if best.is_none_or(|best| cost_per_task <= best.cost_per_task) {
            best = Some(Grouping { size, cost_per_task });
        }
        previous = size;
    }
    best
}

/// The best grouping of `count` tasks of a queue, with the node for one such group.
pub(super) fn best_node(state: &State, queue: &Queue, count: u64) -> Option<(Grouping, Quote)> {
    let grouping = best_grouping(state, queue, count)?;
    Some((grouping, state.market.quote_for_group(&queue.request, grouping.size)?))
}

pub(super) fn node_alone(state: &State, queue: &Queue) -> Option<NodeAlone> {
    best_node(state, queue, 1).map(|(_, Quote { offer, price, .. })| NodeAlone { offer, price })
}
