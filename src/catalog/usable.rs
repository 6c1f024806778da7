//! How much of a node type tasks can have.

use std::str::FromStr;

use super::{Catalog, NodeType, overhead};
use crate::{
    model::Usable,
    units::{ParseError, parse_name},
};

/// What starts tasks on nodes. Each keeps a different share of a node for itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum EngineKind {
    /// snugfit itself: Linux and the agent, with no cpu reserved.
    #[default]
    Local,
    /// Kubernetes.
    Kubernetes,
    /// Slurm.
    Slurm,
    /// Azure Batch, where a task takes slots and scratch is the fixed local disk.
    AzureBatch,
}

impl EngineKind {
    pub(super) const ALL: [Self; 4] =
        [Self::Local, Self::Kubernetes, Self::Slurm, Self::AzureBatch];
}

impl FromStr for EngineKind {
    type Err = ParseError;
    fn from_str(text: &str) -> Result<Self, ParseError> {
        parse_name(text, &Self::ALL, "an engine")
    }
}

impl Catalog {
    /// [`usable`](Self::usable) of the type called `name`, if there is one.
    pub(crate) fn usable_by_name(&self, name: &str, engine: EngineKind) -> Option<Usable> {
        self.node_type(name).map(|node_type| self.usable(node_type, engine))
    }

    /// What tasks can have of `node_type` under `engine`: the type's own figures, or an estimate.
    pub(crate) fn usable(&self, node_type: &NodeType, engine: EngineKind) -> Usable {
        let reserved = overhead::reserved(node_type, engine, self.provider());
        let memory = || overhead::total_memory(node_type) - reserved.memory;
        // Clouds advertise raw devices, but Batch hands over a disk that is ready for use.
        let is_raw = self.provider().is_some() && engine != EngineKind::AzureBatch;
        Usable {
            cpus: node_type.usable_cpus.unwrap_or(node_type.cpus - reserved.cpus),
            memory: node_type.usable_memory.unwrap_or_else(memory),
            local_disk: if is_raw {
                engine.scratch_on(node_type.local_disk)
            } else {
                node_type.local_disk
            },
        }
    }
}
