//! Small tasks can keep a full fleet busy for ever while a large one waits. When the first line has
//! been passed over for long, nodes are drained, one at a time, until it can have its own.

use std::time::Duration;

use super::{State, ledger::Node, queue::LineId};
use crate::{
    model::NodeId,
    plan::{Allowance, Group, Quote},
};

/// How long a line may go unserved, while others are served, before room is made for it.
const PATIENCE: Duration = Duration::from_mins(30);

impl State {
    pub(super) fn make_way_for_the_overtaken(&mut self) {
        let first = self.queue.lines().next();
        let first = first.filter(|(_, line)| {
            line.blocked_by.is_some() && self.placed_at > line.served_at + PATIENCE
        });
        let overtaken = first.map(|(id, _)| id);
        self.is_allowance_wider |= self.overtaken.is_some() && self.overtaken != overtaken;
        self.overtaken = overtaken;
        if let Some(id) = overtaken
            && self.census.by_offer().all(|(_, count)| count.open == count.all)
            && let Some(node) = self.node_in_the_way(id)
        {
            self.close(node);
        }
    }

    /// The allowance less the minimums, and less what is being saved up for an overtaken line.
    pub(super) fn allowance_for_others(&self) -> Allowance {
        let mut allowance = self.allowance();
        allowance.missing.fill(0);
        if let Some(quote) = self.overtaken.and_then(|id| self.quote_once_drained(id)) {
            allowance.take_nodes(self.planner.offer(quote.offer), quote.price, 1);
        }
        allowance
    }

    /// The node that a line's next task would get if only the minimum were left.
    fn quote_once_drained(&self, id: LineId) -> Option<Quote> {
        let mut allowance = self.allowance_of_empty_fleet();
        if allowance.missing.iter().any(|&minimum| minimum > 0) {
            let kept = self.ledger.nodes.values().filter(|node| self.is_kept_for_minimum(node));
            kept.for_each(|node| {
                allowance.take_nodes(self.planner.offer(node.offer), node.price, 1)
            });
        }
        self.planner.cheapest(&[Group::one(&self.queue.get(id)?.request)], &allowance)
    }

    /// Of the nodes that use up a limit that the line needs, the one that will be empty soonest.
    fn node_in_the_way(&mut self, id: LineId) -> Option<NodeId> {
        let quote = self.quote_once_drained(id)?;
        let wanted = self.planner.offer(quote.offer);
        let allowance = self.allowance();
        let limits: Vec<_> = allowance.blocking(wanted, quote.price).collect();
        let in_the_way = self.ledger.nodes.iter().filter(|(_, node)| {
            let offer = self.planner.offer(node.offer);
            limits.iter().any(|limit| limit.used_by(offer, node.price) > 0)
                && !self.is_kept_for_minimum(node)
                && self.has_started_its_tasks(node)
        });
        let nodes: Vec<NodeId> = in_the_way.map(|(&id, _)| id).collect();
        let lives = nodes.into_iter().map(|id| (self.lifetime(id).mean(), id));
        lives.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, id)| id)
    }

    /// Closing a node before then would send its tasks back, to have another launched for them.
    fn has_started_its_tasks(&self, node: &Node) -> bool {
        let mut placements = node.tasks.iter().filter_map(|&task| self.placement(task));
        node.ready_at.is_some() && placements.all(|placement| placement.stage.is_with_engine())
    }
}
