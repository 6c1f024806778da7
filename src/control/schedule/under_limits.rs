//! Buying while limits bind. The aim is then to run the most for what is allowed, which is the
//! planner's own question, on nodes no dearer than [`super::price_cap`] permits.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    allowance::{self, is_kept_for_minimum},
    decision::{Assignment, Purchase},
    family_quotas, pace,
    place::BACKFILL_DEPTH,
    price_cap::{FULL, price_bands, share_in_use},
    room::nodes_with_room,
    starvation::allowance_for_others,
};
use crate::{
    control::{fleet::Node, keys::QueueId, reason::WaitReason, state::State, tasks::Queue},
    model::{Buying, NodeId},
    plan::{Group, Limit, Vacancy, Wait},
};

/// How many queues the planner may choose among for each node. The longest waiting come first, so
/// a later queue cannot jump far ahead.
pub(in crate::control) const QUEUES_FOR_A_NODE: usize = 32;

/// Whose part of the limits a purchase may use.
#[derive(Clone, Copy)]
pub(in crate::control) enum Buyer {
    /// The starved queue may use all that is left.
    Starved,
    /// Other queues may not use what is being saved for it.
    Others,
}

/// What to do for the queues of one price band.
pub(in crate::control) struct BandPlan {
    pub queues: Vec<QueueId>,
    pub assignments: Vec<Assignment>,
    pub purchase: Purchase,
}

/// The blocked queues among the first, the longest waiting first.
pub(in crate::control) fn blocked_queues(state: &State) -> Vec<QueueId> {
    let first = state.tasks.queues().take(BACKFILL_DEPTH);
    first.filter(|(_, queue)| queue.is_blocked()).map(|(id, _)| id).collect()
}

/// How many of `queues` to plan for together, or `None` if no node could be bought for any.
pub(in crate::control) fn queues_to_plan(state: &State, queues: &[QueueId]) -> Option<usize> {
    let requests = || queues.iter().filter_map(|&id| Some(&state.tasks.queue(id)?.request));
    let (cpus, memory) =
        (requests().map(|it| it.cpus).min()?, requests().map(|it| it.memory).min()?);
    let allowance = allowance_for_others(state);
    let dollars = allowance.dollars_left();
    let affordable = state.market.planner().offers().iter().take_while(|it| it.price <= dollars);
    let might_do = affordable.filter(|offer| {
        offer.barrier.is_none() && offer.usable.cpus >= cpus && offer.usable.memory >= memory
    });
    let nodes = might_do.map(|it| allowance.nodes_left(it, it.price)).find(|&nodes| nodes > 0)?;
    Some((nodes as usize).saturating_mul(QUEUES_FOR_A_NODE).min(queues.len()))
}

/// Packs the first price band of `queues` into cheap room and new nodes.
pub(in crate::control) fn plan_first_band(
    state: &State,
    queues: &[QueueId],
    buyer: Buyer,
) -> Option<BandPlan> {
    let allowance = match buyer {
        Buyer::Starved => allowance::present(state),
        Buyer::Others => allowance_for_others(state),
    };
    let band = price_bands(state, queues, &allowance).into_iter().next()?;
    let (queues, groups): (Vec<QueueId>, Vec<Group<'_>>) = groups(state, &band.queues).unzip();
    let (nodes, vacancies): (Vec<NodeId>, Vec<Vacancy>) = cheap_vacancies(state, &groups).unzip();
    let allowance = band.narrow(state, &allowance);
    let mut packing = family_quotas::pack(state.market.planner(), &groups, &vacancies, allowance);
    // An empty node for a minimum could take the very room that was made for these queues.
    packing.bought.retain(|(quote, _)| !quote.placed.is_empty());
    let mut assignments = Vec::new();
    for (node, filled) in nodes.into_iter().zip(packing.filled) {
        assignments.extend(filled.into_iter().map(|it| Assignment {
            queue: queues[it.group],
            count: it.count,
            node,
            allocation: it.allocation,
        }));
    }
    let purchase = Purchase { nodes: packing.bought, queues };
    Some(BandPlan { queues: band.queues, assignments, purchase })
}

/// Room on nodes that would be paid for anyway.
fn cheap_vacancies(state: &State, groups: &[Group<'_>]) -> impl Iterator<Item = (NodeId, Vacancy)> {
    let nodes = groups.iter().flat_map(|group| {
        nodes_with_room(state, group.request).take(group.count as usize + groups.len())
    });
    nodes.collect::<BTreeSet<_>>().into_iter().filter_map(|id| {
        let is_cheap =
            |node: &&Node| share_in_use(node) >= FULL || is_kept_for_minimum(state, node);
        let node = state.fleet.node(id).filter(is_cheap)?;
        Some((id, Vacancy { offer: node.offer, disk: node.disk, free: node.vacancy()? }))
    })
}

/// The queues that still have tasks, as the planner takes them.
pub(super) fn groups<'a>(
    state: &'a State,
    queues: &[QueueId],
) -> impl Iterator<Item = (QueueId, Group<'a>)> {
    queues
        .iter()
        .filter_map(|&id| state.tasks.queue(id).map(|it| (id, pace::group(state, it, it.len()))))
}

/// Why nothing can be bought for each of `queues` that still has tasks.
pub(in crate::control) fn wait_reasons(
    state: &State,
    queues: &[QueueId],
) -> Vec<(QueueId, WaitReason)> {
    let (allowance, shortages) = (allowance_for_others(state), state.market.shortages());
    let reason = |queue: &Queue| {
        if state.market.buying() != Buying::On {
            return WaitReason::BuyingPaused;
        }
        if shortages.is_paused() {
            return WaitReason::BootsFailing;
        }
        if shortages.families().is_awaiting_listing() {
            return WaitReason::ReadingQuotas;
        }
        cause_of(state, state.market.planner().why_waiting(&queue.asked, &allowance))
    };
    queues.iter().filter_map(|&id| Some((id, reason(state.tasks.queue(id)?)))).collect()
}

/// The planner knows only that an offer is unavailable, and the market knows why.
fn cause_of(state: &State, wait: Wait) -> WaitReason {
    let shortages = state.market.shortages();
    if let Some(message) = shortages.quota_message().filter(|_| wait.is_for_market_quota()) {
        return WaitReason::Quota(message.to_owned());
    }
    let Some(offer) = wait.unavailable_offer().map(|id| state.market.offer(id)) else {
        return WaitReason::CannotBuy(wait);
    };
    if let Some(message) = shortages.invalid_offers().get(&offer.id) {
        return WaitReason::TypeRefused(message.clone());
    }
    if !shortages.families().is_offered(offer.id) {
        return WaitReason::NotOffered(offer.node_type.name.clone());
    }
    WaitReason::CannotBuy(match shortages.families().too_low_for(offer) {
        Some(limit) => wait.because_of(&Limit::Family(Arc::clone(limit)), offer),
        None => wait,
    })
}
