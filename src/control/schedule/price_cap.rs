//! Caps on the price of a node while a limit binds.
//!
//! A limit is there to cap spending, so it must not raise the bill by much. Left alone it would:
//! the most tasks at once go on the largest nodes, and a backlog keeps any node alive.

use super::{
    allowance::{self, is_kept_for_minimum},
    group_size::{NodeAlone, best_node, billed_seconds},
    pace,
    room::might_fit,
};
use crate::{
    control::{fleet::Node, keys::QueueId, state::State, tasks::Queue},
    plan::{Allowance, Limit, Offer, Profile, Room},
    task::Request,
    units::Dollars,
};

/// How much dearer a task may get through a larger node that shortens the backlog.
const PREMIUM_FOR_LARGER_NODE: f64 = 1.15;
/// How much dearer a blocked task may get by taking room on a node that exists.
pub(super) const PREMIUM_FOR_ROOM: f64 = 2.0;
/// How much longer a task may take on a node that lets more tasks run at once.
const TOLERATED_DELAY: f64 = 1.1;
/// A node with this share in use is worth its price.
pub(super) const FULL: f64 = 0.75;
/// Queues whose nodes differ in price by more than this factor are not packed together.
const BAND_WIDTH: f64 = 4.0;
const MOST_TASKS_ON_A_NODE: usize = 256;
/// How many of the first queues are counted as able to fill a node.
const BACKLOG_COUNTED: usize = 32;

/// Queues to pack together, on nodes of at most this hourly price.
#[derive(Debug)]
pub(super) struct PriceBand {
    pub queues: Vec<QueueId>,
    pub price_cap: f64,
    /// Each queue's profile, with the most weight that a node may have for it.
    weight_caps: Vec<(Profile, f64)>,
}

impl PriceBand {
    /// `allowance`, without the offers that are too dear, or too slow for every queue. Under an
    /// hourly limit the most tasks at once go on the slowest nodes, which get the least done.
    pub(super) fn narrow(&self, state: &State, allowance: &Allowance) -> Allowance {
        let mut allowance = capped(state, allowance, self.price_cap);
        let is_too_slow = |offer: &&Offer| {
            self.weight_caps.iter().all(|&(profile, cap)| weight(state, profile, offer) > cap)
        };
        let too_slow = state.market.planner().offers().iter().filter(is_too_slow);
        allowance.unavailable.extend(too_slow.map(|offer| offer.id));
        allowance
    }
}

fn weight(state: &State, profile: Profile, offer: &Offer) -> f64 {
    profile.weight(state.market.policy().prefer, offer, 1.0)
}

/// What a queue would buy if it could choose freely. Prices are in dollars an hour.
struct Choice<'a> {
    id: QueueId,
    queue: &'a Queue,
    node_price: f64,
    task_price: f64,
    profile: Profile,
    offer: &'a Offer,
    /// The most weight that a node may have for it.
    weight_cap: f64,
}

impl Choice<'_> {
    /// Whether the two would rank each other's nodes alike, so that one profile can stand for both.
    fn agrees_with(&self, state: &State, other: &Self) -> bool {
        let loss_by_swapping = |own: &Self, swapped: &Self| {
            weight(state, own.profile, swapped.offer) / weight(state, own.profile, own.offer)
        };
        loss_by_swapping(self, other) * loss_by_swapping(other, self) <= TOLERATED_DELAY
    }
}

/// Sorts the queues for which something can be bought into bands, the longest waiting first.
pub(super) fn price_bands(
    state: &State,
    queues: &[QueueId],
    allowance: &Allowance,
) -> Vec<PriceBand> {
    let choices: Vec<Choice<'_>> =
        queues.iter().filter_map(|&id| choice(state, id, allowance)).collect();
    let tasks_of = |choice: &Choice<'_>| choice.queue.len() as f64;
    let tasks: f64 = choices.iter().map(tasks_of).sum();
    let mut bands: Vec<Vec<Choice<'_>>> = Vec::new();
    for choice in choices {
        let is_near = |band: &&mut Vec<Choice<'_>>| {
            let (ours, theirs) = (choice.node_price, band[0].node_price);
            ours <= theirs * BAND_WIDTH
                && theirs <= ours * BAND_WIDTH
                && choice.agrees_with(state, &band[0])
        };
        match bands.iter_mut().find(is_near) {
            Some(band) => band.push(choice),
            None => bands.push(vec![choice]),
        }
    }
    let band = |choices: Vec<Choice<'_>>| {
        let total: f64 = choices.iter().map(|it| it.task_price * tasks_of(it)).sum();
        let task_price = total / choices.iter().map(tasks_of).sum::<f64>();
        let size = worthwhile_size(state, choices[0].queue, tasks / nodes_allowed(allowance));
        let dearest = choices.iter().map(|it| it.node_price).fold(task_price * size, f64::max);
        PriceBand {
            queues: choices.iter().map(|choice| choice.id).collect(),
            price_cap: dearest * PREMIUM_FOR_LARGER_NODE,
            weight_caps: choices.iter().map(|it| (it.profile, it.weight_cap)).collect(),
        }
    };
    bands.into_iter().map(band).collect()
}

fn choice<'a>(state: &'a State, id: QueueId, allowance: &Allowance) -> Option<Choice<'a>> {
    let queue = state.tasks.queue(id)?;
    let one = pace::group(state, queue, 1);
    let allowed = state.market.planner().cheapest(&[one], allowance)?;
    let (grouping, quote) = best_node(state, queue, queue.len())?;
    let [free, under_limits] =
        [&quote, &allowed].map(|it| weight(state, one.profile, state.market.offer(it.offer)));
    Some(Choice {
        id,
        queue,
        node_price: quote.price.as_f64().max(allowed.price.as_f64()),
        task_price: quote.price.as_f64() / grouping.size as f64,
        profile: one.profile,
        offer: state.market.offer(quote.offer),
        weight_cap: free.max(under_limits) * TOLERATED_DELAY,
    })
}

/// How many tasks should share a node that has `backlog` tasks to get through. The backlog refills
/// the node until the last round, so the longer it is, the less stragglers matter.
fn worthwhile_size(state: &State, queue: &Queue, backlog: f64) -> f64 {
    let run_time = pace::run_time(state, queue);
    let one = run_time.whole.mean();
    let sizes =
        (1..=MOST_TASKS_ON_A_NODE).map(|size| size as f64).zip(run_time.longest_of_each_count());
    let worthwhile = sizes.take_while(|&(size, longest)| {
        let work = (backlog / size).max(1.0) * one;
        size < backlog + 1.0
            && billed_seconds(state, work - one + longest)
                <= billed_seconds(state, work) * PREMIUM_FOR_LARGER_NODE
    });
    worthwhile.last().map_or(1.0, |(size, _)| size)
}

/// `allowance`, without the offers that cost more than `price_cap`.
pub(super) fn capped(state: &State, allowance: &Allowance, price_cap: f64) -> Allowance {
    let mut allowance = allowance.clone();
    let too_dear =
        state.market.planner().offers().iter().filter(|it| it.price.as_f64() > price_cap);
    allowance.unavailable.extend(too_dear.map(|offer| offer.id));
    allowance
}

/// Whether a queue that can buy nothing should take any room on `node`, rather than let the node
/// drain and be replaced by one of the queue's own size, which is `alone`.
pub(super) fn is_worth_keeping_for(
    state: &State,
    id: QueueId,
    alone: NodeAlone,
    node: &Node,
) -> bool {
    let Some(queue) = state.tasks.queue(id) else { return true };
    let profile = pace::profile(state, queue);
    let cost =
        |offer, price: Dollars| price.as_f64() * weight(state, profile, state.market.offer(offer));
    let (price, tolerable) =
        (cost(node.offer, node.price), cost(alone.offer, alone.price) * PREMIUM_FOR_ROOM);
    if price <= tolerable || is_kept_for_minimum(state, node) {
        return true;
    }
    let backlog = || -> f64 {
        let first = state.tasks.queues().take(BACKLOG_COUNTED);
        let blocked = first.filter(|&(other, it)| other != id && it.is_blocked()).map(|(_, it)| it);
        let fitting = blocked.chain([queue]).filter(|it| might_fit(node, &it.request));
        fitting.map(|it| share_of(node, &it.request) * it.len() as f64).sum()
    };
    let in_use = share_in_use(node);
    let stays_full = || in_use >= FULL || in_use + backlog() >= FULL;
    (share_of(node, &queue.request) * price <= tolerable && stays_full())
        || replacement(state, node, queue, alone)
            .is_none_or(|it| cost(it.offer, it.price) * PREMIUM_FOR_ROOM >= price)
}

/// The node that one task of `queue` could have once `node` had gone.
fn replacement(state: &State, node: &Node, queue: &Queue, alone: NodeAlone) -> Option<NodeAlone> {
    let (planner, allowance) = (state.market.planner(), allowance::without(state, node));
    // Nothing costs less than `alone`, so the catalog need not be searched.
    if allowance.nodes_left(planner.offer(alone.offer), alone.price) > 0 {
        return Some(alone);
    }
    let quote = planner.cheapest(&[pace::group(state, queue, 1)], &allowance)?;
    Some(NodeAlone { offer: quote.offer, price: quote.price })
}

/// How many more nodes the limits on their number allow. Other limits give no cause for large ones.
fn nodes_allowed(allowance: &Allowance) -> f64 {
    let left_of = |is_wanted: fn(&Limit) -> bool| {
        let limits = allowance.limits.iter().filter(|(limit, _)| is_wanted(limit));
        limits
            .map(|&(_, left)| left as f64)
            .reduce(|sum, left| sum + left)
            .filter(|&left| left > 0.0)
    };
    let limits = [
        left_of(|limit| matches!(limit, Limit::Nodes(_))),
        left_of(|limit| matches!(limit, Limit::NodesOfTypes { .. })),
    ];
    limits.into_iter().flatten().fold(f64::INFINITY, f64::min)
}

fn share_of(node: &Node, request: &Request) -> f64 {
    let (cpus, memory) = node.shares_of(request.cpus, request.memory);
    cpus.max(memory)
}

pub(super) fn share_in_use(node: &Node) -> f64 {
    let Room { cpus, memory, .. } = node.room.less(&node.free, 1);
    let (cpus, memory) = node.shares_of(cpus, memory);
    cpus.max(memory)
}
