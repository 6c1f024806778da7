//! When a node with no task goes.

use std::{collections::BTreeMap, mem::take, time::Duration};

use super::{
    State,
    ledger::{Node, NodePhase, VolumePhase},
    queue::LineId,
};
use crate::{
    model::{Buying, NodeId},
    plan::{Allowance, Group, Packing},
    units::Dollars,
};

/// Long enough for a workflow engine to answer a finished task with the next one.
const GRACE: Duration = Duration::from_secs(5);
/// The grace is at most this fraction of a node's life, so that it cannot add much to a bill.
const GRACE_SHARE: u32 = 100;
/// How often a node that was spared is looked at again.
const SECOND_LOOK: Duration = Duration::from_secs(15);
const SECOND_LOOK_AT_MINIMUM: Duration = Duration::from_secs(60);

impl State {
    pub(super) fn note_if_idle(&mut self, id: NodeId) {
        let Some(node) =
            self.ledger.nodes.get(&id).filter(|node| node.is_open() && node.tasks.is_empty())
        else {
            return;
        };
        if node.phase != NodePhase::Joined || self.is_nothing_worth_waiting_for() {
            self.overstayed.push(id);
        } else if node.deadline.is_none() {
            let grace = GRACE.min((self.now - node.launched_at) / GRACE_SHARE);
            // Time up to the cloud's minimum bill is paid for already.
            self.set_deadline(id, (self.now + grace).max(node.launched_at + self.minimum_bill));
        }
    }

    /// No task will come, or the node is using up a limit that a waiting task needs.
    fn is_nothing_worth_waiting_for(&self) -> bool {
        self.ledger.is_all_submitted
            || self.queue.lines().next().is_some_and(|(_, line)| line.blocked_by.is_some())
    }

    pub(super) fn retire_idle_nodes(&mut self) {
        for id in take(&mut self.overstayed) {
            let Some(node) =
                self.ledger.nodes.get(&id).filter(|node| node.is_open() && node.tasks.is_empty())
            else {
                continue;
            };
            match self.reprieve(node) {
                None => self.close(id),
                Some(time) if node.phase == NodePhase::Joined => {
                    self.set_deadline(id, self.now + time)
                }
                Some(_) => {}
            }
        }
        self.recycle_useless_nodes();
    }

    /// How much longer an idle node is worth keeping.
    fn reprieve(&self, node: &Node) -> Option<Duration> {
        if self.is_kept_for_minimum(node) {
            return (!self.crowds_out_minimum(node)).then_some(SECOND_LOOK_AT_MINIMUM);
        }
        // A waiting task may only lack the attachment slot of a volume that is being deleted.
        let is_freeing_slots = !self.queue.is_empty()
            && node.volumes.iter().any(|id| self.ledger.volumes[id].phase == VolumePhase::Deleting);
        // Keeping it costs what a new node's boot would, if the next is wanted within a boot time.
        let wanted = self
            .traffic
            .get(&node.offer)
            .map_or(0.0, |traffic| traffic.demand.within(self.boot_time(), self.now));
        let is_likely_wanted = node.phase == NodePhase::Joined
            && !self.is_nothing_worth_waiting_for()
            && wanted > self.census.of(node.offer).idle as f64;
        (is_freeing_slots || is_likely_wanted).then_some(SECOND_LOOK)
    }

    /// Whether closing the node would only have another bought in its place.
    pub(super) fn is_kept_for_minimum(&self, node: &Node) -> bool {
        let counts = &self.planner.policy().counts;
        let is_at_minimum = |&count: &usize| {
            counts[count].min > 0 && self.open_nodes_in(count) <= counts[count].min
        };
        !self.ledger.is_shutting_down
            && self.planner.offer(node.offer).counts.iter().any(is_at_minimum)
    }

    /// Whether the minimums lack nodes that an empty fleet could have, and replacing this one brings
    /// them nearer. It may be of a dearer offer, or its volumes may have grown.
    fn crowds_out_minimum(&self, node: &Node) -> bool {
        // The nodes that would still be lacking, and the price of those bought.
        let make_up = |mut allowance: Allowance| {
            let bought = self.planner.pack(&[], &[], &mut allowance).bought;
            let price: Dollars = bought.iter().map(|(quote, count)| quote.price * *count).sum();
            (allowance.missing.iter().sum::<u64>(), price)
        };
        // Until the other nodes are idle, one of them may be what uses up the limit.
        if self.census.by_offer().any(|(_, count)| count.idle < count.all) {
            return false;
        }
        let (lacking @ 1.., price) = make_up(self.allowance()) else { return false };
        let mut afresh = self.allowance_of_empty_fleet();
        self.ledger.shortages.add_quotas(&mut afresh);
        make_up(afresh).0 < lacking
            && make_up(self.allowance_without(node)) < (lacking, price + self.present_price(node))
    }

    /// Idle nodes can use up a limit and suit none of the waiting tasks. They go one at a time, and
    /// no minimum is bought again until it can be bought with a place for the first of those tasks.
    fn recycle_useless_nodes(&mut self) {
        let Some(line) = self.line_to_recycle_for() else { return self.stop_recycling() };
        if !self.census.by_offer().all(|(_, count)| count.idle == count.all)
            || !self.ledger.calls.is_empty()
        {
            return;
        }
        if let Some(packing) = self.pack_first_of(line, self.allowance()) {
            self.buy_all(&packing.bought, &[line]);
            return self.stop_recycling();
        }
        let one_of_each: BTreeMap<_, _> =
            self.ledger.nodes.values().map(|node| (node.offer, node)).collect();
        let best = one_of_each.into_values().min_by_key(|node| {
            let packing = self.pack_first_of(line, self.allowance_without(node));
            (self.is_kept_for_minimum(node), packing.is_none())
        });
        let Some((id, is_of_minimum)) =
            best.map(|node| (node.launch.node, self.is_kept_for_minimum(node)))
        else {
            return self.stop_recycling();
        };
        self.is_recycling |= is_of_minimum;
        self.close(id);
    }

    /// Gives the first task the room that was made for it, before any other can take it. Recycling
    /// also ends if more room is needed and other work has come, as that may take long.
    pub(super) fn conclude_recycling(&mut self) {
        if !self.is_recycling {
            return;
        }
        let Some(line) = self.line_to_recycle_for() else { return self.stop_recycling() };
        let counts = || self.census.by_offer().map(|(_, count)| count);
        let may_go_on = counts().any(|it| it.open < it.all) || counts().all(|it| it.idle == it.all);
        if let Some(packing) = self.pack_first_of(line, self.allowance()) {
            self.buy_all(&packing.bought, &[line]);
        } else if may_go_on {
            return;
        }
        self.stop_recycling();
    }

    /// The first line, if nothing but the limits holds it up.
    fn line_to_recycle_for(&self) -> Option<LineId> {
        let (id, line) = self.queue.lines().next()?;
        let is_held_by_limits = line.blocked_by.is_some()
            && self.buying == Buying::On
            && self.ledger.shortages.next_expiry().is_none();
        is_held_by_limits.then_some(id)
    }

    /// Nodes for the minimums, with a place for a line's first task.
    fn pack_first_of(&self, line: LineId, mut allowance: Allowance) -> Option<Packing> {
        let load = [Group::one(&self.queue.get(line)?.request)];
        Some(self.planner.pack(&load, &[], &mut allowance)).filter(|it| it.left_over == [0])
    }

    fn stop_recycling(&mut self) {
        self.is_allowance_wider |= take(&mut self.is_recycling);
    }

    pub(super) fn close_all_nodes(&mut self) {
        self.ledger
            .nodes
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|id| self.close(id));
    }
}
