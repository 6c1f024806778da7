//! Packing many tasks onto the cheapest set of nodes.

use super::{Allowance, Group, NodeDisk, OfferId, Planner, Quote, Room, Seating};

/// Free room on a node that is running or starting, and so is paid for anyway.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Vacancy {
    pub offer: OfferId,
    pub disk: NodeDisk,
    pub free: Room,
}

/// Where every task goes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Packing {
    /// For each vacancy, the tasks that take it.
    pub filled: Vec<Vec<Seating>>,
    /// Nodes to buy, each with the number of identical ones. Those for a minimum count may be empty.
    pub bought: Vec<(Quote, u64)>,
    /// For each group, the tasks for which the allowance leaves no place.
    pub left_over: Vec<u64>,
}

impl Planner {
    /// Fills `vacancies`, then buys the cheapest nodes for the remaining tasks and the unmet minimum
    /// counts, and takes them from `allowance`. Where that is too small, places as much as it can.
    pub(crate) fn pack(
        &self,
        groups: &[Group<'_>],
        vacancies: &[Vacancy],
        allowance: &mut Allowance,
    ) -> Packing {
        let mut packing =
            Packing { filled: vec![Vec::new(); vacancies.len()], ..Packing::default() };
        for offer in self.offers().iter().filter(|offer| self.admits_empty(offer)) {
            let missing = offer.counts.iter().map(|&count| allowance.missing[count]).max();
            if let Some(missing @ 1..) = missing
                && let Some(quote) = self.quote(offer, &[])
                && let nodes @ 1.. = allowance.nodes_left(offer, quote.price).min(missing)
            {
                allowance.take_nodes(offer, quote.price, nodes);
                packing.bought.push((quote, nodes));
            }
        }
        for (position, group) in groups.iter().enumerate() {
            let mut left = group.count;
            while left > 0
                && let Some(mut quote) = self.cheapest(&[Group { count: 1, ..*group }], allowance)
            {
                let offer = self.offer(quote.offer);
                let nodes = allowance.nodes_left(offer, quote.price).min(left);
                allowance.take_nodes(offer, quote.price, nodes);
                quote.seatings[0].group = position;
                packing.bought.push((quote, nodes));
                left -= nodes;
            }
            packing.left_over.push(left);
        }
        packing
    }
}
