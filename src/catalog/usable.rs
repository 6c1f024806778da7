//! How much of a node type tasks can have.

use serde::{Deserialize, Serialize};

use super::{Catalog, NodeType};
use crate::units::{Bytes, Millicores};

/// What starts tasks on nodes. Each keeps a different share of a node for itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

/// What tasks can have of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usable {
    /// Processor capacity.
    pub cpus: Millicores,
    /// Memory.
    pub memory: Bytes,
    /// Scratch on the disk that comes with the machine.
    pub local_disk: Bytes,
}

impl Catalog {
    /// What tasks can have of `node_type` under `engine`: the type's own figures, or an estimate.
    pub fn usable(&self, node_type: &NodeType, _engine: EngineKind) -> Usable {
        let estimate = Bytes::new(node_type.memory.get() / 100 * 95) - Bytes::mib(250);
        Usable {
            cpus: node_type.usable_cpus.unwrap_or(node_type.cpus),
            memory: node_type.usable_memory.unwrap_or(estimate),
            local_disk: node_type.local_disk,
        }
    }
}
