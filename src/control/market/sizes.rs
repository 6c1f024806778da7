//! The usable size of each offer: the catalog's estimate, corrected by what nodes have measured.

use std::collections::BTreeSet;

use crate::{
    control::history::{Capacities, smaller},
    model::{Overhead, Usable},
    plan::{OfferId, Planner},
    task::Request,
    units::{Bytes, Millicores},
};

#[derive(Debug)]
pub(super) struct Sizes {
    /// Each offer's usable size according to the catalog.
    from_catalog: Vec<Usable>,
    overhead: Overhead,
    /// The types whose size is measured, and not inferred from a sibling's.
    measured: BTreeSet<String>,
}

impl Sizes {
    pub(super) fn new(planner: &Planner) -> Self {
        Self {
            from_catalog: planner.offers().iter().map(|offer| offer.usable).collect(),
            overhead: Overhead::default(),
            measured: BTreeSet::new(),
        }
    }

    fn offers(&self) -> impl Iterator<Item = OfferId> + use<> {
        (0..self.from_catalog.len()).map(OfferId)
    }

    fn estimate(&self, id: OfferId) -> Usable {
        let (bare, overhead) = (self.from_catalog[id.0], self.overhead);
        Usable { cpus: bare.cpus - overhead.cpus, memory: bare.memory - overhead.memory, ..bare }
    }

    /// Sets every offer's size afresh.
    pub(super) fn apply_all(&mut self, capacities: &Capacities, planner: &mut Planner) {
        self.overhead = capacities.overhead();
        self.measured = capacities.iter().map(|(name, _)| name.to_owned()).collect();
        self.offers().for_each(|id| planner.set_usable(id, self.estimate(id)));
        capacities.iter().for_each(|(name, measured)| self.apply(name, measured, planner));
    }

    pub(super) fn mark_measured(&mut self, name: &str) {
        self.measured.insert(name.to_owned());
    }

    /// Sets a type's size, and takes any shortfall off its siblings that have not been measured.
    pub(super) fn apply(&self, name: &str, measured: Usable, planner: &mut Planner) {
        let Some(seen) = planner.offers().iter().find(|offer| offer.node_type.name == name) else {
            return;
        };
        let (expected, seen_family) = (self.estimate(seen.id), family(name));
        for id in self.offers() {
            let offer = planner.offer(id);
            let other = &offer.node_type.name;
            if other == name {
                planner.set_usable(id, measured);
            } else if family(other) == seen_family && !self.measured.contains(other) {
                let inferred = corrected(self.estimate(id), expected, measured);
                planner.set_usable(id, smaller(offer.usable, inferred));
            }
        }
    }

    /// Takes back the inferred sizes that rule out `request`, since a guess is no ground for
    /// refusing a task. Says whether there were any.
    pub(super) fn undo_inferences_against(&self, request: &Request, planner: &mut Planner) -> bool {
        let holds =
            |usable: &Usable| usable.cpus >= request.cpus && usable.memory >= request.memory;
        let mut has_changed = false;
        for id in self.offers() {
            let (offer, estimate) = (planner.offer(id), self.estimate(id));
            if holds(&estimate)
                && !holds(&offer.usable)
                && !self.measured.contains(&offer.node_type.name)
            {
                planner.set_usable(id, estimate);
                has_changed = true;
            }
        }
        has_changed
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
