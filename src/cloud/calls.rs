//! The changes that every paid cloud's adapter makes. [`Cloud::call`](super::Cloud::call) states
//! the contract for all of them.

use crate::{
    catalog::{Catalog, NodeType},
    model::{CloudCall, CloudError, Launch, NodeId, VolumeId, VolumeSpec},
    rest::Deadline,
    units::excerpt,
};

pub(super) trait NodeCalls {
    fn launch(&self, launch: &Launch, deadline: Deadline) -> Result<(), CloudError>;

    fn delete_node(&self, node: NodeId, deadline: Deadline) -> Result<(), CloudError>;
}

pub(super) trait VolumeCalls {
    fn attach(
        &self,
        node: NodeId,
        volume: VolumeSpec,
        deadline: Deadline,
    ) -> Result<(), CloudError>;

    fn enlarge(&self, volume: VolumeSpec, deadline: Deadline) -> Result<(), CloudError>;

    fn delete_volume(&self, volume: VolumeId, deadline: Deadline) -> Result<(), CloudError>;
}

pub(super) fn dispatch(
    cloud: &(impl NodeCalls + VolumeCalls),
    call: &CloudCall,
    deadline: Deadline,
) -> Result<(), CloudError> {
    match *call {
        CloudCall::Launch(ref launch) => cloud.launch(launch, deadline),
        CloudCall::DeleteNode(node) => cloud.delete_node(node, deadline),
        CloudCall::Attach { node, volume } => cloud.attach(node, volume, deadline),
        CloudCall::Enlarge(volume) => cloud.enlarge(volume, deadline),
        CloudCall::DeleteVolume(volume) => cloud.delete_volume(volume, deadline),
    }
}

pub(super) fn node_type_of<'a>(
    launch: &Launch,
    catalog: &'a Catalog,
) -> Result<&'a NodeType, CloudError> {
    let name = &launch.node_type;
    let unknown = || CloudError::Invalid(format!("the catalog has no node type {}", excerpt(name)));
    catalog.node_type(name).ok_or_else(unknown)
}
