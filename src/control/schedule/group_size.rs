//! How many tasks of a queue should share a new node.
//!
//! A larger node is usually cheaper for each task, but it is paid for until its slowest task ends.

use super::pace;
use crate::{
    control::{state::State, tasks::Queue},
    plan::{OfferId, Prefer, Quote},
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
    let mut longest = pace::run_time(state, queue).longest_of_each_count();
    let group = pace::group(state, queue, count);
    let (mut best, mut to_beat, mut previous) = (None, f64::INFINITY, 0);
    for it in state.market.group_quotes(group).iter() {
        let size = count.min(it.holds);
        let Some(more) = (size - previous).checked_sub(1) else { break };
        let (busy, offer) = (longest.nth(more as usize)?, state.market.offer(it.quote.offer));
        // A node that is not filled needs less scratch.
        let volumes = (it.forecast.price - offer.price).as_f64() * size as f64 / it.holds as f64;
        let cost_of =
            |busy| (offer.price.as_f64() + volumes) * billed_seconds(state, busy) / size as f64;
        let cost_per_task = cost_of(busy * group.profile.time_factor(offer, it.forecast.slowdown));
        let rank = match state.market.policy().prefer {
            Prefer::Work => cost_per_task,
            Prefer::HourlyPrice => cost_of(busy),
        };
        if rank <= to_beat {
            (best, to_beat) = (Some(Grouping { size, cost_per_task }), rank);
        }
        previous = size;
    }
    best
}

/// The best grouping of `count` tasks of a queue, with the node for one such group.
pub(super) fn best_node(state: &State, queue: &Queue, count: u64) -> Option<(Grouping, Quote)> {
    let grouping = best_grouping(state, queue, count)?;
    Some((grouping, state.market.quote_for_group(pace::group(state, queue, grouping.size))?))
}

pub(super) fn node_alone(state: &State, queue: &Queue) -> Option<NodeAlone> {
    best_node(state, queue, 1).map(|(_, Quote { offer, price, .. })| NodeAlone { offer, price })
}
