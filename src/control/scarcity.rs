//! Buying when limits bind or minimums lack nodes. The aim is then to run the most for what is
//! allowed, which is the planner's own question.

use std::{sync::Arc, time::Duration};

use super::{EventKind, State, queue::LineId};
use crate::{
    ids::NodeId,
    plan::{Allowance, Group, Offer, Quote},
};

/// How many lines are packed together. The longest waiting go first, so this also keeps order.
const LINES_PACKED: usize = 32;
/// How long a line may go unserved, while others are served, before room is made for it.
const PATIENCE: Duration = Duration::from_mins(30);

impl State {
    /// Gives lines whatever room there is, buys what the limits allow, and says why the rest wait.
    pub(super) fn serve_within_limits(&mut self, mut lines: Vec<LineId>) {
        if lines.is_empty() {
            return;
        }
        lines.sort_by_key(|&id| (self.queue.get(id).map(|line| line.first_submitted_at()), id));
        lines.iter().for_each(|&id| self.place_anywhere(id));
        self.buy_within_limits(&lines);
        let allowance = self.allowance_for_others();
        lines.into_iter().for_each(|id| self.block(id, &allowance));
    }

    pub(super) fn retry_blocked_lines(&mut self) {
        let blocked = self.queue.lines().filter(|(_, line)| line.blocked_by.is_some());
        let lines: Vec<LineId> = blocked.map(|(id, _)| id).collect();
        if let Some(overtaken) = self.overtaken {
            self.pack_and_buy(&[overtaken], &mut self.allowance());
        }
        // A volume of their own may be all that they lacked the dollars for.
        if self.planner.policy().max_hourly_cost.is_some() {
            lines.iter().take(LINES_PACKED).for_each(|&id| self.place_anywhere(id));
        }
        self.buy_within_limits(&lines);
    }

    fn buy_within_limits(&mut self, lines: &[LineId]) {
        if lines.is_empty() || self.is_recycling {
            return;
        }
        let mut allowance = self.allowance_for_others();
        for lines in lines.chunks(LINES_PACKED) {
            let is_for_sale = |offer: &Offer| {
                offer.barrier.is_none() && allowance.nodes_left(offer, offer.price) > 0
            };
            if !self.planner.offers().iter().any(is_for_sale) {
                return;
            }
            self.pack_and_buy(lines, &mut allowance);
        }
    }

    fn pack_and_buy(&mut self, lines: &[LineId], allowance: &mut Allowance) {
        let (lines, groups): (Vec<LineId>, Vec<Group<'_>>) = self
            .groups(lines.iter().copied())
            .filter(|&(_, group)| {
                self.planner.cheapest(&[Group { count: 1, ..group }], allowance).is_some()
            })
            .unzip();
        if !groups.is_empty() {
            let bought = self.planner.pack(&groups, &[], allowance).bought;
            self.buy_all(&bought, &lines);
        }
    }

    fn groups(
        &self,
        lines: impl Iterator<Item = LineId>,
    ) -> impl Iterator<Item = (LineId, Group<'_>)> {
        lines.filter_map(|id| {
            self.queue.get(id).map(|line| (id, Group { request: &line.request, count: line.len() }))
        })
    }

    fn buy_all(&mut self, bought: &[(Quote, u64)], lines: &[LineId]) {
        for (quote, count) in bought {
            (0..*count).for_each(|_| self.buy(quote, |group| lines[group]));
        }
    }

    fn block(&mut self, id: LineId, allowance: &Allowance) {
        let Some(line) = self.queue.get(id) else { return };
        let wait = self.planner.why_waiting(&line.request, allowance);
        let shortages = &self.ledger.shortages;
        let reason: Arc<str> = match shortages.quota_message() {
            _ if shortages.is_paused() => {
                "buying is paused for a few minutes, because the latest nodes never joined; check how they boot".into()
            }
            Some(message) if wait.code() == "quota" => format!("the cloud's quota is used up: {message}").into(),
            _ => wait.to_string().into(),
        };
        self.report_once(EventKind::TaskWaiting, line.first_task(), &reason);
        self.queue.block(id, Some(reason));
    }

    /// Buys the nodes that minimum counts lack, of the types that suit the waiting tasks.
    pub(super) fn keep_minimum(&mut self) {
        self.is_recycling &= !self.ledger.nodes.is_empty();
        let counts = self.planner.policy().counts.iter().enumerate();
        let lacks_nodes = counts
            .into_iter()
            .any(|(position, count)| count.min > 0 && self.open_nodes_in(position) < count.min);
        if !lacks_nodes || self.is_recycling || self.ledger.is_shutting_down {
            return;
        }
        let mut allowance = self.allowance();
        let helps = |offer: &Offer, missing: &[u64]| {
            offer.counts.iter().map(|&count| missing[count]).max().unwrap_or(0)
        };
        let can_help = |offer: &Offer| {
            helps(offer, &allowance.missing) > 0 && allowance.nodes_left(offer, offer.price) > 0
        };
        if !self.planner.offers().iter().any(can_help) {
            return;
        }
        let (lines, groups): (Vec<LineId>, Vec<Group<'_>>) =
            self.groups(self.queue.lines().map(|(id, _)| id).take(LINES_PACKED)).unzip();
        let mut bought = self.planner.pack(&groups, &[], &mut allowance.clone()).bought;
        // Nodes beyond the minimum are left to be chosen for their bill, like any other.
        for (quote, count) in &mut bought {
            let offer = self.planner.offer(quote.offer);
            *count = helps(offer, &allowance.missing).min(*count);
            allowance.take_nodes(offer, quote.price, *count);
        }
        self.buy_all(&bought, &lines);
    }

    /// The allowance less the minimums, and less what is being saved up for an overtaken line.
    fn allowance_for_others(&self) -> Allowance {
        let mut allowance = self.allowance();
        allowance.missing.fill(0);
        if let Some(quote) = self.overtaken.and_then(|id| self.quote_alone(id)) {
            allowance.take_nodes(self.planner.offer(quote.offer), quote.price, 1);
        }
        allowance
    }

    /// The node that a line's next task would get if the fleet were empty.
    fn quote_alone(&self, id: LineId) -> Option<Quote> {
        let allowance = Allowance {
            unavailable: self.unavailable.clone(),
            ..Allowance::new(self.planner.policy())
        };
        self.planner
            .cheapest(&[Group { request: &self.queue.get(id)?.request, count: 1 }], &allowance)
    }

    /// Small tasks can keep a full fleet busy for ever while a large one waits. When the first line
    /// has been passed over for long, nodes are drained, one at a time, until it can have its own.
    pub(super) fn make_way_for_the_overtaken(&mut self) {
        let first = self.queue.lines().next();
        let first = first.filter(|(_, line)| {
            line.blocked_by.is_some() && self.placed_at > line.served_at + PATIENCE
        });
        let overtaken = first.map(|(id, _)| id);
        self.is_allowance_wider |= self.overtaken.is_some() && self.overtaken != overtaken;
        self.overtaken = overtaken;
        if self.census.by_offer().any(|(_, count)| count.open < count.all) {
            return;
        }
        if let Some(node) = overtaken.and_then(|id| self.node_in_the_way(id)) {
            self.close(node);
        }
    }

    fn node_in_the_way(&mut self, id: LineId) -> Option<NodeId> {
        let quote = self.quote_alone(id)?;
        let wanted = self.planner.offer(quote.offer);
        let mut limits = self.allowance().limits;
        limits.retain(|(limit, left)| limit.used_by(wanted, quote.price) > *left);
        let in_the_way = self.ledger.nodes.iter().filter(|(_, node)| {
            let offer = self.planner.offer(node.offer);
            node.ready_at.is_some()
                && !self.is_kept_for_minimum(node)
                && limits.iter().any(|(limit, _)| limit.used_by(offer, node.price) > 0)
        });
        let nodes: Vec<NodeId> = in_the_way.map(|(&id, _)| id).collect();
        let lives = nodes.into_iter().map(|id| (self.lifetime(id).mean(), id));
        lives.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, id)| id)
    }
}
