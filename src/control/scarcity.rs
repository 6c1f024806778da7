//! Buying when limits bind or minimums lack nodes. The aim is then to run the most for what is
//! allowed, which is the planner's own question, on nodes of a size that [`super::restraint`] sets.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    State,
    ledger::Node,
    place::BACKFILL_DEPTH,
    queue::LineId,
    restraint::{FULL, share_in_use},
};
use crate::{
    model::{Buying, EventKind, NodeId},
    plan::{Allowance, Group, Offer, Quote, Vacancy},
};

/// How many lines the planner may choose among for each node. The longest waiting come first, so
/// this also keeps order.
const LINES_FOR_A_NODE: usize = 32;
/// Fewer lines than this hardly compete for room, and are seated one by one.
const LINES_THAT_COMPETE: usize = 8;

const PAUSED_BY_USER: &str = "buying is paused; `snugfit resume` starts it again";
const PAUSED_BY_FAILED_BOOTS: &str = "buying is paused for a few minutes, \
                                      because the latest nodes never joined; check how they boot";

impl State {
    /// Gives lines whatever room there is, buys what the limits allow, and says why the rest wait.
    pub(super) fn serve_within_limits(&mut self, mut lines: Vec<LineId>) {
        if lines.is_empty() {
            return;
        }
        lines.sort_by_key(|&id| (self.queue.get(id).map(|line| line.first_submitted_at()), id));
        if lines.len() < LINES_THAT_COMPETE {
            lines.iter().for_each(|&id| self.place_where_tolerable(id));
        }
        if let Some(overtaken) = self.overtaken.filter(|id| lines.contains(id)) {
            self.buy_in_bands(&[overtaken], Self::allowance);
        }
        self.buy_within_limits(&lines);
        lines.iter().for_each(|&id| self.place_where_tolerable(id));
        let allowance = self.allowance_for_others();
        lines.into_iter().for_each(|id| self.block(id, &allowance));
    }

    pub(super) fn retry_blocked_lines(&mut self) {
        if let Some(overtaken) = self.overtaken {
            self.buy_in_bands(&[overtaken], Self::allowance);
        }
        let first = self.queue.lines().take(BACKFILL_DEPTH);
        let lines: Vec<LineId> =
            first.filter(|(_, line)| line.blocked_by.is_some()).map(|(id, _)| id).collect();
        // A volume of their own may be all that they lacked the dollars for.
        if self.planner.policy().max_hourly_cost.is_some() {
            lines.iter().take(LINES_FOR_A_NODE).for_each(|&id| self.place_where_tolerable(id));
        }
        let launches = self.budget.launches;
        self.buy_within_limits(&lines);
        // Lines that have just moved up may find some of the allowance left.
        self.is_allowance_wider |= self.budget.launches < launches && !self.queue.is_empty();
    }

    fn buy_within_limits(&mut self, mut lines: &[LineId]) {
        while !lines.is_empty() {
            let Some(nodes) = self.most_nodes_for_sale(lines, &self.allowance_for_others()) else {
                return;
            };
            let now = lines.split_off(..nodes.saturating_mul(LINES_FOR_A_NODE).min(lines.len()));
            self.buy_in_bands(now.unwrap_or_default(), Self::allowance_for_others);
        }
    }

    fn buy_in_bands(&mut self, lines: &[LineId], allowance: fn(&Self) -> Allowance) {
        // What one band buys can leave the next only dearer types, so the bands are drawn afresh.
        let mut left = lines.to_vec();
        while let Some(band) = self.bands(&left, &allowance(self)).into_iter().next() {
            let launches = self.ledger.last_ids.node;
            self.pack_and_buy(
                &band.lines,
                &mut self.restrained(&allowance(self), band.dearest_node),
            );
            if self.ledger.last_ids.node == launches {
                left.retain(|line| !band.lines.contains(line));
            }
        }
    }

    /// At most how many nodes could be bought for any of `lines`, if any could.
    fn most_nodes_for_sale(&self, lines: &[LineId], allowance: &Allowance) -> Option<usize> {
        let requests = || self.groups(lines.iter().copied()).map(|(_, group)| group.request);
        let (cpus, memory) =
            (requests().map(|it| it.cpus).min()?, requests().map(|it| it.memory).min()?);
        let dollars = allowance.dollars_left();
        let affordable = self.planner.offers().iter().take_while(|offer| offer.price <= dollars);
        let might_do = affordable.filter(|offer| {
            offer.barrier.is_none() && offer.usable.cpus >= cpus && offer.usable.memory >= memory
        });
        might_do
            .map(|offer| allowance.nodes_left(offer, offer.price))
            .find(|&nodes| nodes > 0)
            .map(|nodes| nodes as usize)
    }

    fn pack_and_buy(&mut self, lines: &[LineId], allowance: &mut Allowance) {
        let (lines, groups): (Vec<LineId>, Vec<Group<'_>>) =
            self.groups(lines.iter().copied()).unzip();

        let (nodes, vacancies): (Vec<NodeId>, Vec<Vacancy>) = self.vacancies_for(&groups).unzip();
        let mut packing = self.planner.pack(&groups, &vacancies, allowance);
        // An empty node for a minimum could take the very room that was made for these lines.
        packing.bought.retain(|(quote, _)| !quote.seatings.is_empty());
        for (node, seatings) in nodes.into_iter().zip(packing.filled) {
            seatings.into_iter().for_each(|seating| {
                self.place(lines[seating.group], seating.count, node, seating.seat)
            });
        }
        self.buy_all(&packing.bought, &lines);
    }

    fn vacancies_for(&self, groups: &[Group<'_>]) -> impl Iterator<Item = (NodeId, Vacancy)> {
        let nodes = groups.iter().flat_map(|group| {
            self.nodes_with_a_seat(group.request).take(group.count as usize + groups.len())
        });
        nodes.collect::<BTreeSet<_>>().into_iter().filter_map(|id| {
            let is_cheap_room =
                |node: &&Node| share_in_use(node) >= FULL || self.is_kept_for_minimum(node);
            let node = self.ledger.nodes.get(&id).map(Box::as_ref).filter(is_cheap_room)?;
            Some((id, Vacancy { offer: node.offer, disk: node.disk, free: node.vacancy()? }))
        })
    }

    fn groups(
        &self,
        lines: impl Iterator<Item = LineId>,
    ) -> impl Iterator<Item = (LineId, Group<'_>)> {
        lines.filter_map(|id| {
            self.queue.get(id).map(|line| (id, Group { request: &line.request, count: line.len() }))
        })
    }

    pub(super) fn buy_all(&mut self, bought: &[(Quote, u64)], lines: &[LineId]) {
        for (quote, count) in bought {
            (0..*count).for_each(|_| self.buy(quote, |group| lines[group]));
        }
    }

    fn block(&mut self, id: LineId, allowance: &Allowance) {
        let Some(line) = self.queue.get(id) else { return };
        let wait = self.planner.why_waiting(&line.request, allowance);
        let shortages = &self.ledger.shortages;
        let reason: Arc<str> = match shortages.quota_message() {
            _ if self.buying != Buying::On => PAUSED_BY_USER.into(),
            _ if shortages.is_paused() => PAUSED_BY_FAILED_BOOTS.into(),
            Some(message) if wait.code() == "quota" => {
                format!("the cloud's quota is used up: {message}").into()
            }
            _ => wait.to_string().into(),
        };
        self.report_once(EventKind::TaskWaiting, line.first_task(), &reason);
        self.queue.block(id, Some(reason));
    }

    /// Buys the nodes that minimum counts lack, of the types that suit the waiting tasks.
    pub(super) fn keep_minimum(&mut self) {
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
        let cheapest_for = |count| {
            self.planner.offers().iter().find(|offer| {
                offer.counts.contains(&count) && self.planner.admits_empty(offer) && can_help(offer)
            })
        };
        let needed = (0..allowance.missing.len())
            .filter_map(cheapest_for)
            .map(|offer| offer.price.as_f64())
            .fold(0.0, f64::max);
        let first: Vec<LineId> =
            self.queue.lines().map(|(id, _)| id).take(LINES_FOR_A_NODE).collect();
        let dearest_node = self
            .bands(&first, &allowance)
            .iter()
            .map(|band| band.dearest_node)
            .fold(needed, f64::max);
        let (lines, groups): (Vec<LineId>, Vec<Group<'_>>) = self.groups(first.into_iter()).unzip();
        // With no task, the planner takes the cheapest nodes, their volumes included.
        let dearest_node = if groups.is_empty() { f64::INFINITY } else { dearest_node };
        let mut bought =
            self.planner.pack(&groups, &[], &mut self.restrained(&allowance, dearest_node)).bought;
        // Nodes beyond the minimum are left to be chosen for their bill, like any other.
        for (quote, count) in &mut bought {
            let offer = self.planner.offer(quote.offer);
            *count = helps(offer, &allowance.missing).min(*count);
            allowance.take_nodes(offer, quote.price, *count);
        }
        self.buy_all(&bought, &lines);
    }
}
