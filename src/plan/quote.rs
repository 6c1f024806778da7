//! The exact price and scratch layout of one node with given tasks on it.

use std::cmp::Reverse;

use super::{Allocation, Allowance, NodeDisk, Offer, OfferId, Planner, Room};
use crate::{
    task::Request,
    units::{Bytes, Dollars},
};

/// `count` tasks that make the same request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Group<'a> {
    pub request: &'a Request,
    pub count: u64,
}

impl<'a> Group<'a> {
    pub(crate) fn one(request: &'a Request) -> Self {
        Self { request, count: 1 }
    }
}

/// Some tasks of one group, each with the same allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GroupAllocation {
    /// A position in the list of groups that was asked about.
    pub group: usize,
    pub count: u64,
    pub allocation: Allocation,
}

/// One node to buy, with its tasks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Quote {
    pub offer: OfferId,
    pub disk: NodeDisk,
    /// The volume under the node's shared scratch, if it needs one.
    pub volume: Option<Bytes>,
    /// The room on the node before any task is placed.
    pub room: Room,
    pub placed: Vec<GroupAllocation>,
    /// The price of an hour, with every volume.
    pub price: Dollars,
}

impl Planner {
    /// The cheapest way to run all of `load` on one node of `offer`, if it is large enough.
    pub(crate) fn quote(&self, offer: &Offer, load: &[Group<'_>]) -> Option<Quote> {
        let quotes = self.disks(offer).filter_map(|disk| self.quote_with(offer, disk, load));
        quotes.min_by_key(|quote| quote.price)
    }

    /// The cheapest single node that may be bought for all of `load`.
    pub(crate) fn cheapest(&self, load: &[Group<'_>], allowance: &Allowance) -> Option<Quote> {
        let cpus = load.iter().map(|group| group.request.cpus * group.count).sum();
        let memory = load.iter().map(|group| group.request.memory * group.count).sum();
        let mut best: Option<Quote> = None;
        let dollars = allowance.dollars_left();
        for offer in self.offers() {
            if offer.price > dollars || best.as_ref().is_some_and(|best| offer.price >= best.price)
            {
                break;
            }
            let is_candidate = offer.usable.cpus >= cpus
                && offer.usable.memory >= memory
                && allowance.nodes_left(offer, offer.price) > 0
                && load.iter().all(|group| self.admits(offer, group.request));
            if is_candidate
                && let Some(quote) = self.quote(offer, load)
                && allowance.nodes_left(offer, quote.price) > 0
                && best.as_ref().is_none_or(|best| quote.price < best.price)
            {
                best = Some(quote);
            }
        }
        best
    }

    /// What [`Self::quote`] would charge with this `disk`, for a `load` that comes largest disk
    /// first. Packing calls this very often, so it allocates nothing.
    pub(super) fn price_with<'a>(
        &self,
        offer: &Offer,
        disk: NodeDisk,
        load: impl Iterator<Item = Group<'a>>,
    ) -> Option<Dollars> {
        self.lay_out(offer, disk, load.enumerate(), |_| ()).map(|(_, price)| price)
    }

    fn quote_with(&self, offer: &Offer, disk: NodeDisk, load: &[Group<'_>]) -> Option<Quote> {
        // The largest disk requests go first, because they save the most by using a local disk.
        let mut order: Vec<usize> = (0..load.len()).collect();
        order.sort_by_key(|&group| Reverse(load[group].request.disk));
        let load = order.into_iter().map(|group| (group, load[group]));
        let mut placed = Vec::with_capacity(load.len());
        let (volume, price) = self.lay_out(offer, disk, load, |part| placed.push(part))?;
        let mut room = self.room(offer, disk);
        if disk == NodeDisk::Sized {
            room.scratch = self.policy().engine.scratch_on(volume.unwrap_or_default());
        }
        Some(Quote { offer: offer.id, disk, volume, room, placed, price })
    }

    /// Places `load` in order on an empty node. Returns the shared volume and the node's price.
    fn lay_out<'a>(
        &self,
        offer: &Offer,
        disk: NodeDisk,
        load: impl Iterator<Item = (usize, Group<'a>)>,
        mut on_placed: impl FnMut(GroupAllocation),
    ) -> Option<(Option<Bytes>, Dollars)> {
        let room = self.room(offer, disk);
        let mut free = room;
        let mut price = offer.price + offer.volume_price(self.swap_volume(offer));
        for (group, Group { request, count: mut left }) in load {
            while left > 0 {
                let allocation = self.allocate(offer, disk, &free, request)?;
                let all_fit = free.holds(&allocation.takes, left);
                let count = if all_fit { left } else { free.times(&allocation.takes) };
                free = free.less(&allocation.takes, count);
                price += offer.volume_price(allocation.own_volume) * count;
                on_placed(GroupAllocation { group, count, allocation });
                left -= count;
            }
        }
        let shared =
            (room.scratch - free.scratch).max(self.policy().least_scratch.min(room.scratch));
        let volume = match disk {
            NodeDisk::Local => None,
            NodeDisk::Sized if shared == Bytes::ZERO => None,
            NodeDisk::Sized => self.volume_for(shared),
            NodeDisk::Fixed => self.fixed_volume(),
        };
        Some((volume, price + offer.volume_price(volume)))
    }
}
