//! Counts and indexes over the fleet, kept up to date so that no step has to walk all of it.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::records::{Node, NodePhase};
use crate::{
    model::NodeId,
    plan::OfferId,
    task::Request,
    units::{Bytes, Dollars, Millicores},
};

/// The nodes of one offer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::control) struct Count {
    /// All the nodes that may exist, and so count against limits.
    pub all: u64,
    /// The nodes that take work, or will once they have booted.
    pub open: u64,
    pub joined: u64,
    pub idle: u64,
}

/// How a node was last counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Entry {
    offer: OfferId,
    price: Dollars,
    count: Count,
    free: Option<(Millicores, Bytes)>,
}

#[derive(Debug, Default)]
pub(super) struct FleetIndex {
    entries: FxHashMap<NodeId, Entry>,
    by_offer: BTreeMap<OfferId, Count>,
    /// Nodes that take work, by free cpus, with their free memory.
    vacant: BTreeMap<(Millicores, NodeId), Bytes>,
    /// The hourly price of every machine that may exist.
    machine_price: Dollars,
}

impl FleetIndex {
    /// Counts a node as it is now, or as gone.
    pub(super) fn update(&mut self, id: NodeId, node: Option<&Node>) {
        let entry = node.map(|node| {
            let is_joined = node.phase == NodePhase::Joined;
            let count = Count {
                all: 1,
                open: node.is_open().into(),
                joined: is_joined.into(),
                idle: (is_joined && node.tasks.is_empty()).into(),
            };
            Entry {
                offer: node.offer,
                price: node.machine_price,
                count,
                free: node.vacancy().map(|free| (free.cpus, free.memory)),
            }
        });
        let before = match entry {
            Some(entry) => self.entries.insert(id, entry),
            None => self.entries.remove(&id),
        };
        let price = |entry: Option<Entry>| entry.map_or(Dollars::ZERO, |entry| entry.price);
        self.machine_price = self.machine_price + price(entry) - price(before);
        let free = |entry: Option<Entry>| entry?.free;
        if free(before) != free(entry) {
            free(before).map(|(cpus, _)| self.vacant.remove(&(cpus, id)));
            self.vacant.extend(free(entry).map(|(cpus, memory)| ((cpus, id), memory)));
        }
        let counted = |entry: Option<Entry>| entry.map(|entry| (entry.offer, entry.count));
        if counted(before) != counted(entry) {
            before.inspect(|before| self.recount(before, |total, own| total - own));
            entry.inspect(|entry| self.recount(entry, |total, own| total + own));
        }
    }

    fn recount(&mut self, entry: &Entry, apply: impl Fn(u64, u64) -> u64) {
        let total = self.by_offer.entry(entry.offer).or_default();
        *total = Count {
            all: apply(total.all, entry.count.all),
            open: apply(total.open, entry.count.open),
            joined: apply(total.joined, entry.count.joined),
            idle: apply(total.idle, entry.count.idle),
        };
    }

    pub(super) fn machine_price(&self) -> Dollars {
        self.machine_price
    }

    pub(super) fn count_of(&self, offer: OfferId) -> Count {
        self.by_offer.get(&offer).copied().unwrap_or_default()
    }

    pub(super) fn counts(&self) -> impl Iterator<Item = (OfferId, Count)> {
        self.by_offer
            .iter()
            .filter(|(_, count)| count.all > 0)
            .map(|(&offer, &count)| (offer, count))
    }

    /// Nodes with cpus and memory enough for `request`, the tightest first.
    pub(super) fn vacant_for(&self, request: &Request) -> impl Iterator<Item = NodeId> {
        let with_cpus = self.vacant.range((request.cpus, NodeId(0))..);
        with_cpus.filter(|&(_, &memory)| memory >= request.memory).map(|(&(_, id), _)| id)
    }
}
