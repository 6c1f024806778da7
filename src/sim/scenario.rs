//! The input of a simulation.

use std::{collections::BTreeMap, time::Duration};

use super::{faults::Faults, work::Work};
use crate::{
    catalog::{Catalog, NodeType},
    control::ControlSettings,
    model::{Observation, Usable},
    plan::Policy,
    units::{Bytes, Speed},
    workload::{Numbered, Row},
};

/// How long the cloud takes to attach or enlarge a volume.
pub(super) const VOLUME_TIME: Duration = Duration::from_secs(10);

/// Everything that decides how a simulation goes.
#[derive(Clone, Debug)]
pub(crate) struct Scenario {
    pub catalog: Catalog,
    pub policy: Policy,
    pub settings: ControlSettings,
    pub tasks: Numbered,
    /// Earlier runs, which the step learns from first.
    pub history: Vec<Observation>,
    /// The speed of the machine on which the tasks' durations were measured.
    pub measured_on: Speed,
    /// From launch to ready.
    pub boot_time: Duration,
    /// The usable memory that types really have, where it is not what the catalog expects.
    pub actual_memory: BTreeMap<String, Bytes>,
    pub faults: Faults,
}

impl Scenario {
    /// What a node of this type measures once it has booted.
    pub(super) fn actual(&self, node_type: &NodeType) -> Usable {
        let expected = self.catalog.usable(node_type, self.policy.engine);
        let memory = self.actual_memory.get(&node_type.name).copied().unwrap_or(expected.memory);
        Usable { memory, ..expected }
    }

    pub(super) fn work(&self, row: &Row, node_type: &NodeType) -> Work {
        Work::new(row, node_type.assumed_speed().as_f64() / self.measured_on.as_f64())
    }
}
