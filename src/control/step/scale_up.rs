//! Applying placements and purchases. Each one changes what the next is decided on.

use super::{placement::assign, reservations};
use crate::{
    control::{
        effects::Timer,
        keys::QueueId,
        schedule::{
            buy::{self, Candidates, NextGroup, Splitter},
            decision::{Assignment, Purchase},
            place::{self, Fallback},
            room, throughput,
            under_limits::{self, Buyer, QUEUES_FOR_A_NODE},
        },
        state::State,
    },
    model::NodeId,
    plan::Quote,
    units::Dollars,
};

/// Fewer queues than this hardly compete for room, and are placed one by one.
const QUEUES_THAT_COMPETE: usize = 8;

/// How much more one step may do, so that an agent that wants space is not kept waiting by a vast
/// scatter. A step that runs out asks to be called again at once.
#[derive(Debug)]
pub(super) struct WorkLeft {
    pub queues: usize,
    pub launches: usize,
    pub offers_of_room: usize,
}

impl WorkLeft {
    pub(super) const FULL: Self = Self { queues: 1000, launches: 5000, offers_of_room: 20_000 };
}

pub(super) fn purchase(state: &mut State, purchase: &Purchase, work: &mut WorkLeft) {
    // Throughput must not take the dollars that were counted on for a minimum.
    let for_minimum = |state: &State, quote: &Quote| {
        let counts = &state.market.offer(quote.offer).counts;
        quote.price * counts.iter().any(|&it| state.market.policy().counts[it].min > 0).into()
    };
    let mut set_aside: Dollars =
        purchase.nodes.iter().map(|(quote, count)| for_minimum(state, quote) * *count).sum();
    for (quote, count) in &purchase.nodes {
        for _ in 0..*count {
            set_aside -= for_minimum(state, quote);
            if let Some(quote) = throughput::for_node(state, quote, &purchase.queues, set_aside) {
                work.launches = work.launches.saturating_sub(1);
                launch(state, &quote, &purchase.queues);
            }
        }
    }
}

fn launch(state: &mut State, quote: &Quote, queues: &[QueueId]) {
    let offer = state.market.offer(quote.offer);
    let swap = state.market.planner().swap_volume(offer);
    let zone = state.market.shortages().zone_for(offer.id, &state.settings.zones);
    let node = state.fleet.launch(quote, offer, swap, zone, &mut state.effects);
    for it in &quote.placed {
        let queue = queues[it.group];
        assign(state, Assignment { queue, count: it.count, node, allocation: it.allocation });
    }
}

/// Puts tasks on a node that exists, and gives how many.
fn place(state: &mut State, assignment: Assignment) -> u64 {
    let assignment = throughput::for_assignment(state, assignment);
    if assignment.count > 0 {
        assign(state, assignment);
    }
    assignment.count
}

/// Places up to `most` of a queue's tasks on a node, and gives how many fitted.
pub(super) fn place_up_to(state: &mut State, queue: QueueId, node: NodeId, most: u64) -> u64 {
    let mut placed = 0;
    while let Some(assignment) = room::assignment(state, queue, node, most - placed) {
        placed += place(state, assignment);
    }
    placed
}

/// Finds places for queues that have new tasks, or whose batch window has ended.
pub(super) fn serve(state: &mut State, queues: Vec<QueueId>, work: &mut WorkLeft) {
    let queues = buy::dearest_first(state, queues);
    if !buy::can_buy_freely(state, &queues) {
        return serve_under_limits(state, queues, work);
    }
    let mut candidates = Candidates::default();
    for &id in &queues {
        if work.launches == 0 {
            break;
        }
        place_where_cheaper(state, id);
        let Some(mut splitter) = Splitter::new(state, id) else { continue };
        while work.launches > 0
            && let Some(group) = splitter.next_group(state)
        {
            match group {
                NextGroup::Full(node) => purchase(state, &node, work),
                NextGroup::Open(candidate) => candidates.add(state, *candidate),
            }
        }
    }
    for candidate in candidates.into_due(state, &queues) {
        if let Some(node) = candidate.into_purchase(state) {
            purchase(state, &node, work);
        }
    }
    if work.launches == 0 {
        return state.tasks.review(queues);
    }
    let mut overdue = Vec::new();
    for id in queues {
        match state.tasks.queue(id).map(|queue| buy::batching_until(state, queue)) {
            Some(Some(end)) => state.effects.set_timer(end, Timer::Queue(id)),
            Some(None) => overdue.push(id),
            None => {}
        }
    }
    serve_under_limits(state, overdue, work);
}

fn place_where_cheaper(state: &mut State, id: QueueId) {
    let (mut savings, mut too_dear) = place::savings(state, id, 0);
    loop {
        let mut placed = 0;
        for saving in savings {
            // What a node saves depends on how many tasks are left to share a new one's cost.
            let count = match placed {
                0 => saving.count,
                _ => place::cheaper_count(state, id, saving.node),
            };
            placed += place_up_to(state, id, saving.node, count);
        }
        if placed == 0 {
            return;
        }
        (savings, too_dear) = place::savings(state, id, too_dear);
    }
}

/// Places as much of a queue that can buy nothing as fits at a tolerable cost.
fn place_where_tolerable(state: &mut State, id: QueueId) {
    let nodes = Fallback::candidates(state, id);
    if nodes.is_empty() {
        return;
    }
    let fallback = Fallback::new(state, id);
    for node in nodes {
        place_up_to(state, id, node, fallback.count_on(state, node));
    }
}

/// Gives queues whatever room there is, buys what the limits allow, and says why the rest wait.
fn serve_under_limits(state: &mut State, mut queues: Vec<QueueId>, work: &mut WorkLeft) {
    if queues.is_empty() {
        return;
    }
    queues.sort_by_key(|&id| (state.tasks.queue(id).map(|queue| queue.first_submitted_at()), id));
    if queues.len() < QUEUES_THAT_COMPETE {
        queues.iter().for_each(|&id| place_where_tolerable(state, id));
    }
    if let Some(starved) = state.tasks.starved().filter(|id| queues.contains(id)) {
        buy_in_bands(state, &[starved], Buyer::Starved, work);
    }
    buy_under_limits(state, &queues, work);
    queues.iter().for_each(|&id| place_where_tolerable(state, id));
    for (id, reason) in under_limits::wait_reasons(state, &queues) {
        state.tasks.block(id, reason, &mut state.effects);
    }
}

/// Part of a limit has come free.
pub(super) fn retry_blocked(state: &mut State, work: &mut WorkLeft) {
    if let Some(starved) = state.tasks.starved() {
        buy_in_bands(state, &[starved], Buyer::Starved, work);
    }
    let queues = under_limits::blocked_queues(state);
    queues.iter().take(QUEUES_FOR_A_NODE).for_each(|&id| _ = reservations::revise_queue(state, id));
    // A volume of their own may be all that the tasks lacked the dollars for.
    if state.market.policy().max_hourly_cost.is_some() {
        queues.iter().take(QUEUES_FOR_A_NODE).for_each(|&id| place_where_tolerable(state, id));
    }
    let launches = work.launches;
    buy_under_limits(state, &queues, work);
    // Queues that have just moved up may find some of the allowance left.
    if work.launches < launches && state.tasks.has_queued_tasks() {
        state.effects.note_limit_eased();
    }
}

fn buy_under_limits(state: &mut State, mut queues: &[QueueId], work: &mut WorkLeft) {
    while let Some(count) = under_limits::queues_to_plan(state, queues) {
        let (first, rest) = queues.split_at(count);
        buy_in_bands(state, first, Buyer::Others, work);
        queues = rest;
    }
}

fn buy_in_bands(state: &mut State, queues: &[QueueId], buyer: Buyer, work: &mut WorkLeft) {
    // What one band buys can leave the next only dearer types, so the bands are drawn afresh.
    let mut left = queues.to_vec();
    while let Some(plan) = under_limits::plan_first_band(state, &left, buyer) {
        for assignment in plan.assignments {
            place(state, assignment);
        }
        purchase(state, &plan.purchase, work);
        if plan.purchase.is_empty() {
            left.retain(|queue| !plan.queues.contains(queue));
        }
    }
}
