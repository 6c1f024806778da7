//! How long a node with no task is kept.

use std::time::Duration;

use super::allowance::{self, is_kept_for_minimum};
use crate::{
    control::{
        fleet::{Node, NodePhase, VolumePhase},
        state::State,
    },
    plan::Allowance,
    units::Dollars,
};

/// Long enough for a workflow engine to answer a finished task with the next one.
const GRACE: Duration = Duration::from_secs(5);
/// The grace is at most one part in this many of a node's life, so that it adds little to a bill.
const GRACE_SHARE: u32 = 100;
/// How often an idle node that was kept is looked at again.
const RECHECK: Duration = Duration::from_secs(15);
const RECHECK_AT_MINIMUM: Duration = Duration::from_secs(60);

/// When the grace period of a node that has just become idle ends, if it gets one.
pub(in crate::control) fn end_of_grace(state: &State, node: &Node) -> Option<Duration> {
    may_be_wanted(state, node).then(|| {
        let grace = GRACE.min((state.now() - node.launched_at) / GRACE_SHARE);
        // Time up to the cloud's minimum bill is paid for already.
        (state.now() + grace).max(node.launched_at + state.market.minimum_bill())
    })
}

/// False for a node that has not joined, if no task will come, or if the node is using up a limit
/// that a waiting task needs.
fn may_be_wanted(state: &State, node: &Node) -> bool {
    node.phase == NodePhase::Joined
        && !state.tasks.is_all_submitted()
        && state.tasks.queues().next().is_none_or(|(_, first)| !first.is_blocked())
}

/// How much longer an idle node is worth keeping after its grace period.
pub(in crate::control) fn extension(state: &State, node: &Node) -> Option<Duration> {
    if is_kept_for_minimum(state, node) {
        return (!crowds_out_minimum(state, node)).then_some(RECHECK_AT_MINIMUM);
    }
    // A waiting task may only lack the attachment slot of a volume that is being deleted.
    let is_freeing_slots = state.tasks.has_queued_tasks()
        && state.fleet.volumes_on(node).any(|volume| volume.phase == VolumePhase::Deleting);
    // Keeping the node costs what a new one's boot would, if the next is wanted within a boot time.
    let wanted = state.history.demand_within(node.offer, state.history.boot_time(), state.now());
    let is_likely_wanted =
        may_be_wanted(state, node) && wanted > state.fleet.count_of(node.offer).idle as f64;
    (is_freeing_slots || is_likely_wanted).then_some(RECHECK)
}

/// Whether the minimums lack nodes that an empty fleet could have, and replacing this node brings
/// them nearer. The node may be of a dearer offer, or its volumes may have grown.
fn crowds_out_minimum(state: &State, node: &Node) -> bool {
    // Gives the number of nodes that would still be lacking, and the price of those bought.
    let make_up = |mut allowance: Allowance| {
        let bought = state.market.planner().pack(&[], &[], &mut allowance).bought;
        let price: Dollars = bought.iter().map(|(quote, count)| quote.price * *count).sum();
        (allowance.missing.iter().sum::<u64>(), price)
    };
    // Until the other nodes are idle, one of them may be what uses up the limit.
    if !state.fleet.is_all_idle() {
        return false;
    }
    let (lacking @ 1.., price) = make_up(allowance::present(state)) else { return false };
    let mut afresh = allowance::of_empty_fleet(state);
    state.market.shortages().add_quotas(&mut afresh);
    make_up(afresh).0 < lacking
        && make_up(allowance::without(state, node))
            < (lacking, price + state.fleet.present_price(node))
}
