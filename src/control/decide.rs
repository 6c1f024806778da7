//! The order in which a step serves waiting tasks: room that is paid for first, then new nodes.

use std::mem::take;

use super::{State, Timer, queue::LineId};
use crate::{model::Buying, plan::Allowance, units::Dollars};

/// One step does no more than this, so that an agent that wants space is not kept waiting by a
/// vast scatter. It asks to be called again at once for the rest.
const LINES_IN_A_STEP: usize = 1000;
const LAUNCHES_IN_A_STEP: usize = 5000;
const OFFERS_OF_ROOM_IN_A_STEP: usize = 20_000;

/// What is left of a step's bounds.
#[derive(Debug, Default)]
pub(super) struct Budget {
    lines: usize,
    pub launches: usize,
    pub offers_of_room: usize,
}

impl State {
    pub(super) fn decide(&mut self) {
        self.budget = Budget {
            lines: LINES_IN_A_STEP,
            launches: LAUNCHES_IN_A_STEP,
            offers_of_room: OFFERS_OF_ROOM_IN_A_STEP,
        };
        loop {
            self.refresh_offers();
            let arrivals = self.take_arrivals();
            if self.is_allowance_wider {
                self.retry_unaffordable_growth();
            }
            self.conclude_recycling();
            self.keep_minimum();
            self.fill_freed_nodes();
            if self.budget.offers_of_room == 0 {
                // Arrivals must not take room that older tasks have yet to be offered.
                self.to_review.extend(arrivals);
                return self.retire_idle_nodes();
            }
            if take(&mut self.is_allowance_wider) {
                self.retry_blocked_lines();
            }
            self.serve(arrivals);
            self.fill_freed_nodes();
            self.make_way_for_the_overtaken();
            self.retire_idle_nodes();
            // Closing a node sends its unstarted tasks back.
            if self.to_review.is_empty() || self.budget.lines == 0 || self.budget.launches == 0 {
                return;
            }
        }
    }

    /// Something that could be bought no longer can, or the other way round.
    pub(super) fn offers_changed(&mut self) {
        self.have_offers_changed = true;
        self.verdicts.clear();
    }

    fn refresh_offers(&mut self) {
        if !take(&mut self.have_offers_changed) {
            return;
        }
        let had_invalid = !self.ledger.shortages.invalid_offers().is_empty();
        self.ledger.shortages.expire(self.now);
        if had_invalid {
            self.verdicts.clear();
        }
        if let Some(expiry) = self.ledger.shortages.next_expiry() {
            self.set_timer(expiry, Timer::Shortage);
        }
        self.on_sale.unavailable = match self.buying {
            Buying::On => self.ledger.shortages.unavailable(self.planner.offers()),
            Buying::Paused | Buying::Down => self.planner.offers().iter().map(|it| it.id).collect(),
        };
        self.ladders.clear();
        self.readmit_ruled_out();
        self.review_all_lines();
    }

    pub(super) fn review_all_lines(&mut self) {
        for line in self.queue.lines().map(|(id, _)| id).collect::<Vec<_>>() {
            self.queue.block(line, None);
            self.to_review.insert(line);
        }
    }

    /// The lines to look at afresh. Those that can never run are ended here.
    fn take_arrivals(&mut self) -> Vec<LineId> {
        let mut arrivals = Vec::new();
        while self.budget.lines > 0
            && let Some(id) = self.to_review.pop_first()
        {
            let Some(line) = self.queue.get(id).filter(|line| line.blocked_by.is_none()) else {
                continue;
            };
            self.budget.lines -= 1;
            let (request, count) = (line.request.clone(), line.len());
            let Some(reason) = self.why_never(&request) else {
                arrivals.push(id);
                continue;
            };
            let tasks = self.queue.pop(id, count, self.now);
            self.on_unfit(tasks, &request, &reason);
        }
        arrivals
    }

    /// What may be bought now. Every node that may exist counts against the limits, but only the
    /// open ones count towards a minimum.
    pub(super) fn allowance(&self) -> Allowance {
        let mut allowance = self.allowance_of_empty_fleet();
        self.ledger.shortages.add_quotas(&mut allowance);
        for (offer, count) in self.census.by_offer() {
            let offer = self.planner.offer(offer);
            allowance.take_nodes(offer, offer.price, count.all);
        }
        allowance.take_dollars(self.census.volume_price);
        let minimums = self.planner.policy().counts.iter().enumerate();
        allowance.missing = minimums
            .map(|(position, count)| count.min.saturating_sub(self.open_nodes_in(position)))
            .collect();
        allowance
    }

    pub(super) fn allowance_of_empty_fleet(&self) -> Allowance {
        let unavailable = self.on_sale.unavailable.clone();
        Allowance { unavailable, ..Allowance::new(self.planner.policy()) }
    }

    /// What the hourly limit still allows.
    pub(super) fn dollars_left(&self) -> Dollars {
        let limit = self.planner.policy().max_hourly_cost.unwrap_or(Dollars::new(u64::MAX));
        limit - self.census.machine_price - self.census.volume_price
    }

    /// `count` is a position in the policy's counts.
    pub(super) fn open_nodes_in(&self, count: usize) -> u64 {
        let counted = self
            .census
            .by_offer()
            .filter(|&(offer, _)| self.planner.offer(offer).counts.contains(&count));
        counted.map(|(_, count)| count.open).sum()
    }
}
