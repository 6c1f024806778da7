//! What every part of the search shares: loads of tasks, and their exact prices.

use super::{
    balance::Balance,
    bins::{Bin, Bins},
    cost::Cost,
    shape::Shape,
};
use crate::{
    plan::{Allocation, Group, Quote},
    units::{Bytes, Dollars, Millicores},
};

/// Positions in the list of shapes, in rising order, each with a number of tasks.
pub(super) type Load = Vec<(usize, u64)>;

/// Where `shape` stands in `load`.
pub(super) fn position(load: &[(usize, u64)], shape: usize) -> Option<usize> {
    // The first demand lists every shape, and searching a million of them misses the cache.
    if load.get(shape).is_some_and(|&(listed, _)| listed == shape) {
        return Some(shape);
    }
    load.binary_search_by_key(&shape, |&(shape, _)| shape).ok()
}

/// Sorts tasks by shape and adds up the counts of each shape.
pub(super) fn to_load(mut tasks: Vec<(usize, u64)>) -> Load {
    tasks.retain(|&(_, count)| count > 0);
    tasks.sort_unstable();
    tasks.dedup_by(|second, first| {
        let is_same = first.0 == second.0;
        first.1 += if is_same { second.1 } else { 0 };
        is_same
    });
    tasks
}

/// The number of tasks in `load`.
pub(super) fn tasks_in(load: &[(usize, u64)]) -> u128 {
    load.iter().map(|&(_, count)| u128::from(count)).sum()
}

/// A fixed hash of `number`, for where the search needs variety and must stay deterministic.
pub(super) fn pseudo_random(number: usize) -> u64 {
    let mixed = (number as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mixed ^ mixed >> 31).wrapping_mul(0xBF58_476D_1CE4_E5B9)
}

/// A load on a bin, at its exact price.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Node {
    pub bin: usize,
    pub load: Load,
    pub price: Dollars,
}

/// The shapes to pack, in placement order, and the bins to pack them in.
#[derive(Clone, Copy)]
pub(super) struct Problem<'a> {
    pub bins: &'a Bins<'a>,
    pub shapes: &'a [Shape],
}

impl<'a> Problem<'a> {
    pub(super) fn bin(self, bin: usize) -> &'a Bin<'a> {
        &self.bins.all()[bin]
    }

    pub(super) fn cost(self, node: &Node) -> Cost {
        self.bin(node.bin).weight.of(node.price)
    }

    /// The allocation of `shape` on the empty `bin`, if it may go there. Such allocations simply add up.
    pub(super) fn footprint(self, bin: &Bin<'_>, shape: usize) -> Option<Allocation> {
        let Shape { request, terms, .. } = &self.shapes[shape];
        let allocation = self.bins.planner.allocate(bin.offer, bin.disk, &bin.room, request);
        allocation.filter(|_| self.bins.admits(bin.offer, *terms))
    }

    /// The cpus and memory that `load` takes of any bin, apart from headroom.
    pub(super) fn size(self, load: &[(usize, u64)]) -> (Millicores, Bytes) {
        let add = |(cpus, memory), Group { request, count, .. }| {
            (cpus + request.cpus * count, memory + request.memory * count)
        };
        self.groups(load).fold((Millicores::ZERO, Bytes::ZERO), add)
    }

    /// The price of `bin` with `load` on it, if it may go there and fits.
    pub(super) fn price(self, bin: &Bin<'_>, load: &[(usize, u64)]) -> Option<Dollars> {
        let is_admitted =
            |&(shape, _): &(usize, u64)| self.bins.admits(bin.offer, self.shapes[shape].terms);
        if !load.iter().all(is_admitted) {
            return None;
        }
        self.bins.planner.price_with(bin.offer, bin.disk, self.groups(load))
    }

    /// The bin on which `load` costs least, of those that are `acceptable` at a price. What is
    /// not acceptable at one price must not be so at a higher one.
    pub(super) fn cheapest(
        self,
        load: &[(usize, u64)],
        acceptable: impl Fn(&Bin<'_>, Dollars) -> bool,
    ) -> Option<(usize, Dollars)> {
        let (cpus, memory) = self.size(load);
        let mut best: Option<(Cost, usize, Dollars)> = None;
        for (position, bin) in self.bins.large_enough(cpus, memory) {
            if best.is_some_and(|(best, ..)| bin.cost() >= best) {
                break;
            }
            if acceptable(bin, bin.price)
                && let Some(price) = self.price(bin, load)
                && best.is_none_or(|(best, ..)| bin.weight.of(price) < best)
                && acceptable(bin, price)
            {
                best = Some((bin.weight.of(price), position, price));
            }
        }
        best.map(|(_, position, price)| (position, price))
    }

    /// The cheapest bin for `load` that `balance` allows.
    pub(super) fn cheapest_within(
        self,
        load: &[(usize, u64)],
        balance: &Balance,
    ) -> Option<(usize, Dollars)> {
        self.cheapest(load, |bin, price| balance.allows(bin, price))
    }

    /// `load` on the cheapest bin that serves the limits and minimums as well as `bin` would.
    pub(super) fn retype(self, bin: usize, load: Load) -> Option<Node> {
        let bin = self.bin(bin);
        let most = self.bins.has_budget.then(|| self.price(bin, &load)).flatten();
        let (bin, price) = self.cheapest(&load, |other, price| {
            other.counts_no_worse(bin) && most.is_none_or(|most| price <= most)
        })?;
        Some(Node { bin, load, price })
    }

    /// The layout of `node`, in terms of the caller's groups.
    pub(super) fn quote(self, node: &Node) -> Option<Quote> {
        let groups: Vec<Group<'_>> = self.groups(&node.load).collect();
        let Bin { offer, disk, .. } = *self.bin(node.bin);
        let mut quote = self.bins.planner.quote_with(offer, disk, &groups)?;
        for part in &mut quote.placed {
            part.group = self.shapes[node.load[part.group].0].group;
        }
        Some(quote)
    }

    /// The bins' weights stand for the profiles.
    fn groups(self, load: &[(usize, u64)]) -> impl Iterator<Item = Group<'a>> {
        load.iter()
            .map(move |&(shape, count)| Group { count, ..Group::one(&self.shapes[shape].request) })
    }
}
