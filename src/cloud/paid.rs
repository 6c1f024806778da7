//! What a cloud that bills offers besides nodes and volumes, and what it needs to be told.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use super::Cloud;
use crate::{
    catalog::{NodeType, VolumeType},
    model::{CloudError, Launch, NodeId, VolumeId, VolumeSpec},
    protocol::{Check, DeviceName},
    units::Bytes,
};

/// A cloud account. No call blocks for more than 50 s: the step repeats what is unanswered after
/// 60, so one that needs longer answers `OutcomeUnknown`, and carries on when it is repeated.
pub(crate) trait PaidCloud: Cloud {
    /// The values that [`Launch::zone`] can take. With none, the cloud chooses.
    fn zones(&self) -> Vec<String>;

    /// What the node's guest knows an attached volume by.
    fn locate(&self, node: NodeId, volume: VolumeId) -> Result<DeviceName, CloudError>;

    /// What is on sale in the region today. This one may take minutes.
    fn prices(&self) -> Result<Prices, CloudError>;

    /// Tries the settings, the credentials and each permission, and makes nothing.
    fn checks(&self) -> Vec<Check>;
}

/// A cloud as one of its own machines sees it, through the metadata service and the machine's role.
pub(crate) trait Guest: Send + Sync {
    /// Whether the cloud has given notice that it will take this machine back. It needs no role.
    fn is_interrupted(&self) -> Result<bool, CloudError>;

    fn enlarge(&self, device: &DeviceName, size: Bytes) -> Result<(), CloudError>;

    /// Makes a volume that goes with this machine. Its id need be unique only on this machine.
    fn attach(&self, volume: VolumeSpec) -> Result<DeviceName, CloudError>;

    /// Ends what a shutdown of this machine would leave billing.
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
    /// Whether what other state folders made is left alone. A server cannot tell that it is idle.
    pub ignores_foreign: bool,
}

impl Ownership {
    pub(crate) const CLUSTER_TAG: &str = "snugfit-cluster";
    /// Its value is the node's or the volume's id, such as `n7`.
    pub(crate) const ID_TAG: &str = "snugfit-id";
    /// Whose ids these are, where a name cannot say: a state folder's, or a standalone agent's.
    pub(crate) const ISSUER_TAG: &str = "snugfit-issuer";
    /// Marks a volume that a machine made for itself. No server knows of it, so none may sweep it up.
    pub(super) const STANDALONE_TAG: &str = "snugfit-standalone";

    /// For the node or volume with this id.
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
