//! The parts of EC2's replies that snugfit reads.

use serde::{Deserialize, de::IgnoredAny};

/// Any reply of EC2's own, as opposed to a page from a proxy.
#[derive(Deserialize)]
pub(super) struct Acknowledgement {
    #[serde(rename = "requestId")]
    _request_id: IgnoredAny,
}

/// One page of any `Describe` call.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Page<T> {
    /// Required, so that no other document passes for an empty listing.
    #[serde(rename = "requestId")]
    _request_id: IgnoredAny,
    #[serde(default = "Set::default", alias = "reservationSet", alias = "volumeSet")]
    #[serde(alias = "volumeModificationSet", alias = "imagesSet", alias = "subnetSet")]
    #[serde(alias = "instanceTypeSet", alias = "instanceTypeOfferingSet")]
    #[serde(alias = "spotPriceHistorySet")]
    pub items: Set<T>,
    pub next_token: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Set<T> {
    #[serde(default = "Vec::new")]
    pub item: Vec<T>,
}

impl<T> Default for Set<T> {
    fn default() -> Self {
        Self { item: Vec::new() }
    }
}

#[derive(Deserialize)]
pub(super) struct Tag {
    pub key: String,
    #[serde(default)]
    pub value: String,
}

impl Set<Tag> {
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.item.iter().find(|tag| tag.key == key).map(|tag| tag.value.as_str())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Reservation {
    pub instances_set: Set<Instance>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Instance {
    pub instance_id: String,
    pub instance_type: String,
    instance_state: InstanceState,
    #[serde(default)]
    pub state_reason: StateReason,
    pub placement: Placement,
    #[serde(default)]
    pub block_device_mapping: Set<Mapping>,
    #[serde(default)]
    pub group_set: Set<SecurityGroup>,
    #[serde(default)]
    pub tag_set: Set<Tag>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SecurityGroup {
    pub group_name: String,
}

impl Instance {
    pub(super) fn is_pending(&self) -> bool {
        self.instance_state.name == "pending"
    }

    /// False for a stopped instance, whose volumes are still billed.
    pub(super) fn has_ended(&self) -> bool {
        matches!(self.instance_state.name.as_str(), "shutting-down" | "terminated")
    }

    pub(super) fn mapping(&self, device: &str) -> Option<&Mapping> {
        self.block_device_mapping.item.iter().find(|mapping| mapping.device_name == device)
    }
}

#[derive(Deserialize)]
struct InstanceState {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct StateReason {
    pub code: String,
    pub message: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Placement {
    pub availability_zone: String,
}

/// A device of an instance or of an image.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Mapping {
    pub device_name: String,
    pub ebs: Option<Ebs>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Ebs {
    pub volume_id: Option<String>,
    /// In GiB.
    pub volume_size: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Image {
    pub image_id: String,
    pub image_state: String,
    /// In ISO 8601, which sorts as text.
    pub creation_date: Option<String>,
    pub name: Option<String>,
    pub architecture: String,
    pub root_device_name: Option<String>,
    #[serde(default)]
    pub block_device_mapping: Set<Mapping>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Subnet {
    pub subnet_id: String,
    pub availability_zone: String,
    pub available_ip_address_count: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Volume {
    pub volume_id: String,
    /// In GiB.
    pub size: u64,
    pub status: VolumeStatus,
    #[serde(default)]
    attachment_set: Set<Attachment>,
    #[serde(default)]
    pub tag_set: Set<Tag>,
}

impl Volume {
    pub(super) fn attachment(&self) -> Option<&Attachment> {
        self.attachment_set.item.iter().find(|attachment| attachment.status != "detached")
    }

    pub(super) fn is_gone(&self) -> bool {
        matches!(self.status, VolumeStatus::Deleting | VolumeStatus::Deleted)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum VolumeStatus {
    Available,
    Deleting,
    Deleted,
    Error,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Attachment {
    #[serde(default)]
    pub instance_id: String,
    #[serde(default)]
    pub device: String,
    status: String,
    #[serde(default)]
    pub delete_on_termination: bool,
}

impl Attachment {
    pub(super) fn is_complete(&self) -> bool {
        self.status == "attached"
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Modification {
    pub modification_state: String,
    pub status_message: Option<String>,
    /// In GiB.
    pub target_size: u64,
    pub start_time: String,
}
