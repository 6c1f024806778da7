//! What can be bought: node types with their advertised and usable sizes, and volumes.

mod csv;
mod node_type;
mod usable;
mod volume;

pub use csv::CatalogError;
pub use node_type::{Class, NodeType};
pub use usable::{EngineKind, Usable};
pub(crate) use volume::{Enlarging, VolumeType};

use std::time::Duration;

/// The node types and volumes of one cloud and region, or of a user's own list.
#[derive(Clone, Debug)]
pub struct Catalog {
    node_types: Vec<NodeType>,
    volume_type: VolumeType,
    minimum_bill: Duration,
}

impl Catalog {
    /// A catalog that bills by the second with a 60 s minimum and prices volumes as gp3.
    pub fn new(node_types: Vec<NodeType>) -> Self {
        Self { node_types, volume_type: VolumeType::gp3(), minimum_bill: Duration::from_secs(60) }
    }

    /// Every node type, including those that are not chosen unless asked for.
    pub fn node_types(&self) -> &[NodeType] {
        &self.node_types
    }

    /// What scratch and swap are made of.
    pub(crate) fn volume_type(&self) -> &VolumeType {
        &self.volume_type
    }

    /// The same catalog with other volumes.
    pub(crate) fn with_volume_type(self, volume_type: VolumeType) -> Self {
        Self { volume_type, ..self }
    }

    /// The shortest time for which a node is billed.
    pub(crate) fn minimum_bill(&self) -> Duration {
        self.minimum_bill
    }
}
