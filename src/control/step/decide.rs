//! The order in which a step serves waiting tasks: the cluster's own nodes first, then room that is
//! paid for, then new nodes.

use super::{
    cluster, growth, intake, reservations,
    scale_down::{drain_for_starved_queue, note_if_idle, replace, retire_idle_nodes},
    scale_up::{WorkLeft, place_up_to, purchase, retry_blocked, serve},
};
use crate::{
    control::{
        keys::QueueId,
        schedule::{minimum, place},
        state::State,
    },
    model::NodeId,
};

pub(super) fn decide(state: &mut State) {
    cluster::serve(state);
    use_the_fleet(state);
    // What could not be bought for may be offered to the cluster again.
    cluster::serve(state);
}

fn use_the_fleet(state: &mut State) {
    let work = &mut { WorkLeft::FULL };
    loop {
        refresh_offers(state);
        let arrivals = take_arrivals(state, work);
        if state.effects.has_limit_eased() {
            growth::retry_unaffordable(state);
        }
        replace(state, minimum::finish_replacement(state), work);
        if let Some(nodes) = minimum::missing_nodes(state) {
            purchase(state, &nodes, work);
        }
        fill_freed_nodes(state, work);
        if work.offers_of_room == 0 {
            // Arrivals must not take room that older tasks have yet to be offered.
            state.tasks.review(arrivals);
            return retire_idle_nodes(state, work);
        }
        if state.effects.take_limit_eased() {
            retry_blocked(state, work);
        }
        serve(state, arrivals, work);
        fill_freed_nodes(state, work);
        drain_for_starved_queue(state);
        retire_idle_nodes(state, work);
        // Closing a node sends its unstarted tasks back, so there may be more to review.
        if !state.tasks.has_queues_to_review() || work.queues == 0 || work.launches == 0 {
            return;
        }
    }
}

fn refresh_offers(state: &mut State) {
    if state.market.refresh(&mut state.effects) {
        let now = state.now();
        state.tasks.readmit(|request| state.market.why_never(request).is_none(), now);
        state.tasks.review_all();
    }
}

/// The queues to look at afresh. Those that can never run are emptied here.
fn take_arrivals(state: &mut State, work: &mut WorkLeft) -> Vec<QueueId> {
    let mut arrivals = Vec::new();
    while work.queues > 0
        && let Some(id) = state.tasks.pop_to_review()
    {
        let Some(queue) = state.tasks.queue(id).filter(|queue| !queue.is_blocked()) else {
            continue;
        };
        work.queues -= 1;
        // A task must be able to start again with all that it asks for, so that decides.
        match state.market.why_never(&queue.asked) {
            None => {
                reservations::revise_queue(state, id);
                arrivals.push(id);
            }
            Some(reason) => intake::on_unfit(state, id, &queue.asked.clone(), &reason),
        }
    }
    arrivals
}

/// Offers each node that has gained room to the queues, the longest waiting first.
fn fill_freed_nodes(state: &mut State, work: &mut WorkLeft) {
    while work.offers_of_room > 0
        && let Some(node) = state.fleet.pop_freed()
    {
        while fill(state, node, work) > 0 {}
        note_if_idle(state, node);
    }
}

fn fill(state: &mut State, node: NodeId, work: &mut WorkLeft) -> u64 {
    let queues = place::queues_for(state, node);
    work.offers_of_room = work.offers_of_room.saturating_sub(queues.len());
    let offer_room = |id| {
        reservations::revise_queue(state, id);
        place_up_to(state, id, node, place::backfill_count(state, id, node))
    };
    queues.into_iter().map(offer_room).sum()
}
