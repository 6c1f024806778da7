//! What a paid cloud offers besides nodes and volumes, and the tags and boot script that it is
//! given.

use std::{collections::BTreeMap, fmt::Display, net::IpAddr, sync::Arc};

use super::Cloud;
use crate::{
    catalog::{NodeType, VolumeType},
    model::{CloudError, Launch, NodeId, VolumeId, VolumeSpec},
    protocol::{Check, DeviceName, Fault},
    units::Bytes,
};

/// A cloud account. No call blocks for more than 50 s, because the control step repeats a call that
/// is unanswered after 60. A call that needs longer returns `OutcomeUnknown`, and continues when it
/// is repeated.
pub(crate) trait PaidCloud: Cloud {
    /// The values that [`Launch::zone`] can take. With none, the cloud chooses.
    fn zones(&self) -> Vec<String>;

    /// The name by which the node's operating system knows an attached volume.
    fn locate(&self, node: NodeId, volume: VolumeId) -> Result<DeviceName, CloudError>;

    /// What is on sale in the region today. Unlike the other calls, this may take minutes.
    fn prices(&self) -> Result<Prices, CloudError>;

    /// Checks the settings, the credentials and each permission, and creates nothing.
    fn checks(&self) -> Vec<Check>;

    /// Fails if the network is known to keep nodes and the machine at this address apart.
    fn check_reach(&self, _server: IpAddr) -> Result<(), Fault> {
        Ok(())
    }
}

/// A cloud's API as used from inside one of its machines (the guest), through the metadata service
/// and the machine's role.
pub(crate) trait Guest: Send + Sync {
    /// Whether the cloud has given notice that it will reclaim this machine. This needs no role.
    fn is_interrupted(&self) -> Result<bool, CloudError>;

    fn enlarge(&self, device: &DeviceName, size: Bytes) -> Result<(), CloudError>;

    /// Creates and attaches a volume that is deleted with this machine. Its id need be unique only
    /// on this machine.
    fn attach(&self, volume: VolumeSpec) -> Result<DeviceName, CloudError>;

    /// Deletes whatever would still be billed after this machine shuts down.
    fn delete_machine(&self) -> Result<(), CloudError>;
}

/// What marks nodes and volumes as this cluster's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Ownership {
    /// `cluster.name`, the value of [`Ownership::CLUSTER_TAG`].
    pub cluster: String,
    /// Part of every idempotency token, since ids start again with a new state folder.
    pub store_id: String,
    /// `cloud.tags`.
    pub tags: BTreeMap<String, String>,
    /// Whether the resources of other state folders are left alone. A server sets this, since it
    /// cannot tell whether they are in use.
    pub ignores_foreign: bool,
}

impl Ownership {
    pub(crate) const CLUSTER_TAG: &str = "snugfit-cluster";
    /// The tag whose value is the node's or the volume's id, such as `n7`.
    pub(crate) const ID_TAG: &str = "snugfit-id";
    /// The tag that names who issued the id, where the resource's name cannot: a state folder or a
    /// standalone agent.
    pub(crate) const ISSUER_TAG: &str = "snugfit-issuer";
    /// The tag of a volume that a machine created for itself. No server knows of it, so no sweep
    /// may delete it.
    pub(super) const STANDALONE_TAG: &str = "snugfit-standalone";

    /// The tags for the node or volume with this id.
    pub(super) fn tags_for(&self, id: impl Display) -> BTreeMap<String, String> {
        let mut tags = self.tags.clone();
        tags.insert(Self::CLUSTER_TAG.to_owned(), self.cluster.clone());
        tags.insert(Self::ID_TAG.to_owned(), id.to_string());
        tags
    }
}

/// Writes the script that a node runs as root at its first boot. A launch always gets the same one.
pub(crate) type BootScript = Arc<dyn Fn(&Launch) -> String + Send + Sync>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Prices {
    pub node_types: Vec<NodeType>,
    pub volume_types: Vec<VolumeType>,
}
