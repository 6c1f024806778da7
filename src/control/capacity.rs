//! Learning how large node types really are, from what their nodes measure.

use std::sync::Arc;

use super::{State, ledger::TaskPhase};
use crate::{
    model::{EventKind, NodeId, Overhead, Usable},
    plan::{NodeDisk, OfferId, Room},
    task::Request,
    units::{Bytes, Millicores},
};

impl State {
    /// Nodes were measured less the old overhead, so their types are learned afresh.
    pub(super) fn on_overhead(&mut self, overhead: Overhead) {
        if std::mem::replace(&mut self.ledger.overhead, overhead) != overhead {
            self.ledger.capacities.clear();
            self.apply_all_capacities();
            self.resize_starting_nodes();
        }
    }

    pub(super) fn apply_all_capacities(&mut self) {
        for id in (0..self.estimates.len()).map(OfferId) {
            self.planner.set_usable(id, self.estimate(id));
        }
        for (name, measured) in self.ledger.capacities.clone() {
            self.apply_capacity(&name, measured);
        }
    }

    fn estimate(&self, id: OfferId) -> Usable {
        let (bare, overhead) = (self.estimates[id.0], self.ledger.overhead);
        Usable { cpus: bare.cpus - overhead.cpus, memory: bare.memory - overhead.memory, ..bare }
    }

    /// Gives a node that has started nothing its true size, and plans again what no longer fits.
    pub(super) fn resize(&mut self, id: NodeId, usable: Usable) {
        let Some(node) = self.ledger.nodes.get_mut(&id).filter(|node| node.usable != usable) else {
            return;
        };
        let mut offer = self.planner.offer(node.offer).clone();
        offer.usable = usable;
        let (disk, room) = (node.disk, self.planner.room(&offer, node.disk));
        let scratch = if disk == NodeDisk::Local { room.scratch } else { node.room.scratch };
        let room = Room { scratch, ..room };
        let (mut free, mut misfits) = (room, Vec::new());
        for task in &node.tasks {
            let Some(record) = self.ledger.tasks.get_mut(task) else { continue };
            let TaskPhase::Placed(placement) = &mut record.phase else { continue };
            // Its own volume, if it has one, is settled already.
            let request = Request { disk: placement.takes.scratch, ..record.request.clone() };
            match self.planner.seat(
                &offer,
                NodeDisk::Fixed,
                &Room { attachments: 0, ..free },
                &request,
            ) {
                Some(seat) => {
                    free = free.less(&seat.takes, 1);
                    placement.takes = seat.takes;
                }
                None => {
                    placement.takes = Room::default();
                    misfits.push(*task);
                }
            }
        }
        (node.usable, node.room, node.free) = (usable, room, free);
        for task in misfits {
            self.note_setback(task, &format!("{id} proved too small").into());
            self.replan(task);
        }
        self.node_changed(id);
    }

    pub(super) fn learn_capacity(&mut self, offer: OfferId, measured: Usable) {
        let offer = self.planner.offer(offer);
        let (node_type, believed) = (Arc::clone(&offer.node_type), offer.usable);
        let name = &node_type.name;
        let known = self.ledger.capacities.get(name).copied();
        let least = known.map_or(measured, |known| smaller(known, measured));
        if known != Some(least) {
            self.ledger.capacities.insert(name.clone(), least);
        }
        if least == believed {
            return;
        }
        if smaller(least, believed) != believed {
            let message = format!(
                "{name} offers {} cpus and {} of memory, not the {} and {} expected; planning with that from now on",
                least.cpus, least.memory, believed.cpus, believed.memory
            );
            self.report(EventKind::CapacityLearned, None, None, message);
        }
        self.apply_capacity(name, least);
        self.resize_starting_nodes();
    }

    fn resize_starting_nodes(&mut self) {
        let starting =
            self.ledger.nodes.iter().filter(|(_, node)| node.is_open() && node.ready_at.is_none());
        let starting: Vec<_> =
            starting.map(|(&id, node)| (id, self.planner.offer(node.offer).usable)).collect();
        starting.into_iter().for_each(|(id, usable)| self.resize(id, usable));
        self.offers_changed();
    }

    /// Sets a type's size, and takes any shortfall off its siblings that have not been measured.
    fn apply_capacity(&mut self, name: &str, measured: Usable) {
        let Some(seen) = self.planner.offers().iter().find(|offer| offer.node_type.name == name)
        else {
            return;
        };
        let (expected, seen_family) = (self.estimate(seen.id), family(name));
        for id in (0..self.estimates.len()).map(OfferId) {
            let (offer, estimate) = (self.planner.offer(id), self.estimate(id));
            let other = &offer.node_type.name;
            if other == name {
                self.planner.set_usable(offer.id, measured);
            } else if family(other) == seen_family && !self.ledger.capacities.contains_key(other) {
                self.planner.set_usable(
                    offer.id,
                    smaller(offer.usable, corrected(estimate, expected, measured)),
                );
            }
        }
    }

    /// Takes back the corrections that rule out `request`: a guess is no ground for refusing a task.
    pub(super) fn doubt_corrections(&mut self, request: &Request) {
        let holds =
            |usable: &Usable| usable.cpus >= request.cpus && usable.memory >= request.memory;
        for id in (0..self.estimates.len()).map(OfferId) {
            let (offer, estimate) = (self.planner.offer(id), self.estimate(id));
            if holds(&estimate)
                && !holds(&offer.usable)
                && !self.ledger.capacities.contains_key(&offer.node_type.name)
            {
                self.planner.set_usable(offer.id, estimate);
                self.ladders.clear();
            }
        }
    }
}

fn smaller(a: Usable, b: Usable) -> Usable {
    Usable {
        cpus: a.cpus.min(b.cpus),
        memory: a.memory.min(b.memory),
        local_disk: a.local_disk.min(b.local_disk),
    }
}

/// Overhead is mostly a fixed amount, so a larger sibling loses the same and a smaller one its share.
fn corrected(estimate: Usable, expected: Usable, measured: Usable) -> Usable {
    let correct = |estimate: u64, expected: u64, measured: u64| {
        let shortfall = u128::from(expected.saturating_sub(measured));
        estimate
            - (shortfall * u128::from(estimate.min(expected)) / u128::from(expected.max(1))) as u64
    };
    Usable {
        cpus: Millicores::new(correct(
            estimate.cpus.get(),
            expected.cpus.get(),
            measured.cpus.get(),
        )),
        memory: Bytes::new(correct(
            estimate.memory.get(),
            expected.memory.get(),
            measured.memory.get(),
        )),
        local_disk: estimate.local_disk,
    }
}

/// A type's name without its size: `m5.large`, `n2-standard-4` and `Standard_D4s_v3` in turn.
fn family(name: &str) -> (&str, &str) {
    let is_digit = |c: char| c.is_ascii_digit();
    match (name.split_once('.'), name.find(is_digit)) {
        (Some((family, _)), _) => (family, ""),
        (None, Some(size)) if name.contains('_') => {
            (&name[..size], name[size..].trim_start_matches(is_digit))
        }
        (None, _) => (name.trim_end_matches(is_digit), ""),
    }
}

#[cfg(test)]
mod tests {
    use super::family;

    #[test]
    fn siblings_differ_only_in_size() {
        assert_eq!(family("m5.large"), family("m5.24xlarge"));
        assert_eq!(family("n2-standard-2"), family("n2-standard-64"));
        assert_eq!(family("Standard_D2s_v3"), family("Standard_D16s_v3"));
        assert_ne!(family("m5.large"), family("m5a.large"));
        assert_ne!(family("n2-standard-2"), family("n1-standard-2"));
        assert_ne!(family("Standard_D2s_v3"), family("Standard_D2s_v4"));
    }
}
