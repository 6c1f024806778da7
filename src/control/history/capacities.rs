//! How large node types really are, by what their nodes have measured.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{Overhead, Usable};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(in crate::control) struct Capacities {
    /// The least that any node of each type has measured.
    #[serde(rename = "capacities")]
    by_type: BTreeMap<String, Usable>,
    /// What the engine had taken of each node when those were measured.
    #[serde(default)]
    overhead: Overhead,
}

impl Capacities {
    pub(in crate::control) fn iter(&self) -> impl Iterator<Item = (&str, Usable)> {
        self.by_type.iter().map(|(name, &usable)| (name.as_str(), usable))
    }

    pub(in crate::control) fn overhead(&self) -> Overhead {
        self.overhead
    }

    pub(super) fn note(&mut self, node_type: &str, measured: Usable) -> Usable {
        let least = self.by_type.entry(node_type.to_owned()).or_insert(measured);
        *least = smaller(*least, measured);
        *least
    }

    /// The measurements were taken under the old overhead, so a change drops them all.
    pub(super) fn set_overhead(&mut self, overhead: Overhead) -> bool {
        let is_change = std::mem::replace(&mut self.overhead, overhead) != overhead;
        if is_change {
            self.by_type.clear();
        }
        is_change
    }
}

/// The lesser of each amount.
pub(in crate::control) fn smaller(a: Usable, b: Usable) -> Usable {
    Usable {
        cpus: a.cpus.min(b.cpus),
        memory: a.memory.min(b.memory),
        local_disk: a.local_disk.min(b.local_disk),
    }
}
