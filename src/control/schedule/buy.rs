//! Buying for the lowest expected bill: which tasks share a node, and which wait for more to come.

use std::time::Duration;

use super::{
    allowance,
    decision::Purchase,
    group_size::{best_grouping, best_node, billed_seconds},
    pace,
    room::can_rely_on_growth,
};
use crate::{
    control::{distribution::Distribution, keys::QueueId, state::State, tasks::Queue},
    plan::{Forecast, Group, Quote},
};

/// Waiting is worth its delay if it could save this share of a task's cost.
const WORTH_WAITING: f64 = 0.02;
/// How many more tasks a wait might bring.
const LIKELY_ARRIVALS: u64 = 3;
/// Room that is less likely than this to come free is not waited for.
const LEAST_CHANCE: f64 = 0.1;
/// How many of the latest candidates a group tries to join.
const MERGES_TRIED: usize = 3;
/// The most queues that share one new node.
const QUEUES_ON_A_NODE: usize = 8;
/// How many of the longest waiting queues are offered a share of the nodes that are due.
const QUEUES_INVITED: usize = 32;

/// The dearest tasks go first, so that cheap ones can use the room that they leave.
pub(in crate::control) fn dearest_first(state: &State, queues: Vec<QueueId>) -> Vec<QueueId> {
    let cost = |id| {
        let alone = state.tasks.queue(id).and_then(|queue| best_grouping(state, queue, 1));
        alone.map_or(f64::INFINITY, |alone| alone.cost_per_task)
    };
    let mut by_cost: Vec<(f64, QueueId)> = queues.into_iter().map(|id| (cost(id), id)).collect();
    by_cost.sort_by(|a, b| b.0.total_cmp(&a.0));
    by_cost.into_iter().map(|(_, id)| id).collect()
}

/// Whether the limits leave room for the nodes that the queues would choose.
pub(in crate::control) fn can_buy_freely(state: &State, queues: &[QueueId]) -> bool {
    if queues.is_empty() {
        return true;
    }
    let mut allowance = allowance::present(state);
    allowance.limits.is_empty()
        || queues.iter().filter_map(|&id| state.tasks.queue(id)).all(|queue| {
            let Some((grouping, quote)) = best_node(state, queue, queue.len()) else {
                return false;
            };
            let (offer, nodes) =
                (state.market.offer(quote.offer), queue.len().div_ceil(grouping.size));
            let is_allowed = allowance.nodes_left(offer, quote.price) >= nodes;
            allowance.take_nodes(offer, quote.price, nodes);
            is_allowed
        })
}

/// When a queue's batch window ends, unless it has ended or no further task will come.
pub(in crate::control) fn batching_until(state: &State, queue: &Queue) -> Option<Duration> {
    let end = queue.first_submitted_at() + state.settings.batch_window;
    (!state.tasks.is_all_submitted() && state.now() < end).then_some(end)
}

/// Cuts a queue into groups of the best size, each with a node. The first are bought outright, and
/// the rest become candidates, which other queues may join and which may wait.
pub(in crate::control) struct Splitter {
    queue: QueueId,
    /// The tasks that are in no group yet.
    left: u64,
    /// How many tasks may find room on running nodes by waiting out the batch window.
    room_coming: u64,
    has_candidates: bool,
    are_candidates_due: bool,
}

pub(in crate::control) enum NextGroup {
    /// Neither waiting nor other queues would improve this node.
    Full(Purchase),
    Open(Box<Candidate>),
}

impl Splitter {
    pub(in crate::control) fn new(state: &State, id: QueueId) -> Option<Self> {
        let queue = state.tasks.queue(id)?;
        Some(Self {
            queue: id,
            left: queue.len(),
            room_coming: room_coming(state, queue),
            has_candidates: false,
            are_candidates_due: true,
        })
    }

    /// `None` once the tasks have all been grouped or a limit forbids the next full node.
    pub(in crate::control) fn next_group(&mut self, state: &State) -> Option<NextGroup> {
        let queue = state.tasks.queue(self.queue).filter(|_| self.left > 0)?;
        let (grouping, quote) = best_node(state, queue, self.left)?;
        let larger = best_grouping(state, queue, self.left + LIKELY_ARRIVALS).unwrap_or(grouping);
        let gains_by_arrivals = larger.cost_per_task
            < grouping.cost_per_task * (1.0 - WORTH_WAITING)
            && !can_join_while_booting(state, queue, larger.size, &quote);
        let gains_by_waiting =
            gains_by_arrivals || (grouping.cost_per_task > 0.0 && self.left <= self.room_coming);
        let is_due = !gains_by_waiting
            || (self.are_candidates_due && batching_until(state, queue).is_none());
        self.left -= grouping.size;
        if is_due && self.left >= grouping.size && !self.has_candidates {
            let is_allowed = allowance::allows(state, &quote);
            let purchase = Purchase { nodes: vec![(quote, 1)], queues: vec![self.queue] };
            return is_allowed.then_some(NextGroup::Full(purchase));
        }
        self.has_candidates = true;
        self.are_candidates_due &= is_due;
        let candidate = Candidate::new(state, (self.queue, queue), grouping.size, quote, is_due);
        Some(NextGroup::Open(Box::new(candidate)))
    }
}

fn room_coming(state: &State, queue: &Queue) -> u64 {
    let large_enough = state.fleet.counts().filter(|&(offer, count)| {
        let usable = state.market.offer(offer).usable;
        count.joined > 0
            && usable.cpus >= queue.request.cpus
            && usable.memory >= queue.request.memory
    });
    let window = state.settings.batch_window;
    let departures: f64 = large_enough
        .map(|(offer, _)| state.history.departures_within(offer, window, state.now()))
        .sum();
    (departures - LEAST_CHANCE).ceil().max(0.0) as u64
}

/// Whether a group of `size` would get the machine of `quote` too, and can join it as it boots.
fn can_join_while_booting(state: &State, queue: &Queue, size: u64, quote: &Quote) -> bool {
    can_rely_on_growth(state, &queue.request)
        && state
            .market
            .quote_for_group(pace::group(state, queue, size))
            .is_some_and(|it| it.offer == quote.offer)
}

/// A node that may be bought, with its tasks.
#[derive(Clone, Debug)]
pub(in crate::control) struct Candidate {
    /// Each queue with its number of tasks, in the order of the quote's groups.
    parts: Vec<(QueueId, u64)>,
    quote: Quote,
    /// How long the tasks would keep a node of speed 1 busy.
    busy: Distribution,
    /// The node's expected bill, in dollars an hour times seconds.
    cost: f64,
    /// Whether any of the tasks has a reason not to wait.
    is_due: bool,
}

impl Candidate {
    fn new(
        state: &State,
        (id, queue): (QueueId, &Queue),
        size: u64,
        quote: Quote,
        is_due: bool,
    ) -> Self {
        let one = pace::run_time(state, queue).whole;
        let busy = (1..size).fold(one, |longest, _| longest.max(&one));
        let cost = expected_cost(state, &quote, &[pace::group(state, queue, size)], &busy);
        Self { parts: vec![(id, size)], quote, busy, cost, is_due }
    }

    /// `None` if a limit forbids the node.
    pub(in crate::control) fn into_purchase(self, state: &State) -> Option<Purchase> {
        let queues = self.parts.iter().map(|&(queue, _)| queue).collect();
        allowance::allows(state, &self.quote)
            .then(|| Purchase { nodes: vec![(self.quote, 1)], queues })
    }

    /// One node for the tasks of both. `other` has only one queue.
    fn merged(&self, state: &State, other: &Self) -> Option<Self> {
        // A queue's own groups are already the best size.
        let shares_a_queue = self.parts.iter().any(|&(queue, _)| queue == other.parts[0].0);
        if shares_a_queue || self.parts.len() >= QUEUES_ON_A_NODE {
            return None;
        }
        let parts = [&self.parts[..], &other.parts[..]].concat();
        let group =
            |&(id, count): &(QueueId, u64)| Some(pace::group(state, state.tasks.queue(id)?, count));
        let load: Vec<Group<'_>> = parts.iter().map(group).collect::<Option<_>>()?;
        let quote = state.market.planner().cheapest(&load, state.market.on_sale())?;
        let (busy, is_due) = (self.busy.max(&other.busy), self.is_due || other.is_due);
        let cost = expected_cost(state, &quote, &load, &busy);
        Some(Self { parts, quote, busy, cost, is_due })
    }
}

/// The bill for the node of `quote`, if its `load` would keep one of speed 1 `busy` for so long.
fn expected_cost(state: &State, quote: &Quote, load: &[Group<'_>], busy: &Distribution) -> f64 {
    let Forecast { price, slowdown } = state.market.planner().forecast(quote, load);
    let offer = state.market.offer(quote.offer);
    let factor = load.iter().map(|it| it.profile.time_factor(offer, slowdown)).fold(0.0, f64::max);
    price.as_f64() * billed_seconds(state, busy.mean() * factor)
}

/// The nodes that one round of buying is considering.
#[derive(Default)]
pub(in crate::control) struct Candidates(Vec<Candidate>);

impl Candidates {
    /// Merges `candidate` into a recent one if that saves money, and otherwise adds it.
    pub(in crate::control) fn add(&mut self, state: &State, candidate: Candidate) {
        match self.best_merge(state, &candidate) {
            Some((position, merged)) => self.0[position] = merged,
            None => self.0.push(candidate),
        }
    }

    /// The candidates to buy now. Queues that are not among `served`, and are in their batch window
    /// since an earlier step, join these where that saves money.
    pub(in crate::control) fn into_due(
        mut self,
        state: &State,
        served: &[QueueId],
    ) -> Vec<Candidate> {
        self.0.retain(|candidate| candidate.is_due);
        if self.0.is_empty() {
            return self.0;
        }
        let batching = state.tasks.queues().take(QUEUES_INVITED).filter(|&(id, queue)| {
            !queue.is_blocked() && !served.contains(&id) && !state.tasks.awaits_review(id)
        });
        for (id, queue) in batching {
            let Some((grouping, quote)) = best_node(state, queue, queue.len()) else { continue };
            let candidate = Candidate::new(state, (id, queue), grouping.size, quote, false);
            if let Some((position, merged)) = self.best_merge(state, &candidate)
                && allowance::allows(state, &merged.quote)
            {
                self.0[position] = merged;
            }
        }
        self.0
    }

    /// `candidate` merged with the recent one with which it saves most, if it saves anything.
    fn best_merge(&self, state: &State, candidate: &Candidate) -> Option<(usize, Candidate)> {
        let recent = self.0.iter().enumerate().skip(self.0.len().saturating_sub(MERGES_TRIED));
        let merges = recent.filter_map(|(position, other)| {
            let merged = other.merged(state, candidate)?;
            Some((other.cost + candidate.cost - merged.cost, position, merged))
        });
        let best = merges.filter(|(saving, ..)| *saving >= 0.0).max_by(|a, b| a.0.total_cmp(&b.0));
        best.map(|(_, position, merged)| (position, merged))
    }
}
