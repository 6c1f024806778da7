//! For one request, the cheapest node for each number of tasks.

use crate::{
    plan::{Allowance, Group, Planner, Quote},
    task::Request,
};

/// Beyond this many tasks, one more straggler always costs more than a larger node saves.
const LARGEST_GROUP: u64 = 64;

/// The cheapest nodes for ever larger groups, each filled with tasks. It is extended as needed.
#[derive(Debug, Default)]
pub(super) struct GroupQuotes {
    /// Each quote with the number of tasks that it holds, in rising order.
    quotes: Vec<(u64, Quote)>,
    is_complete: bool,
}

impl GroupQuotes {
    pub(super) fn quotes(&self) -> &[(u64, Quote)] {
        &self.quotes
    }

    fn largest(&self) -> u64 {
        self.quotes.last().map_or(0, |&(holds, _)| holds)
    }

    /// Whether a quote holds `count` tasks, or no larger node is on sale.
    pub(super) fn covers(&self, count: u64) -> bool {
        self.is_complete || self.largest() >= count.min(LARGEST_GROUP)
    }

    pub(super) fn extend_to(
        &mut self,
        count: u64,
        request: &Request,
        planner: &Planner,
        on_sale: &Allowance,
    ) {
        while !self.covers(count) {
            let least = self.largest() + 1;
            let Some(quote) = planner.cheapest(&[Group { request, count: least }], on_sale) else {
                self.is_complete = true;
                return;
            };
            let offer = planner.offer(quote.offer);
            let room = planner.room(offer, quote.disk);
            let one = planner.allocate(offer, quote.disk, &room, request);
            let holds = one.map_or(0, |one| room.times(&one.takes)).min(LARGEST_GROUP);
            let filled = (holds > least)
                .then(|| planner.quote(offer, &[Group { request, count: holds }]))
                .flatten();
            self.quotes.push(filled.map_or((least, quote), |filled| (holds, filled)));
        }
    }
}
