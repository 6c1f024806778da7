//! The parts of Azure's machines and disks that are read.

use std::collections::BTreeMap;

use serde::{Deserialize, de::DeserializeOwned};
use serde_with::{DefaultOnNull, serde_as};

use super::error::ApiError;
use crate::{cloud::settings::azure::ResourceId, units::Bytes};

pub(super) trait Resource: DeserializeOwned {
    const KIND: &str;
    const API_VERSION: &str;
    /// The `$expand` parameter with which the resource is read.
    const EXPAND: Option<&str>;

    fn id(&self) -> &ResourceId;
    fn location(&self) -> &str;
    fn tags(&self) -> &BTreeMap<String, String>;
    fn state(&self) -> State;
}

/// A resource's `provisioningState`: the state of the last change to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub(super) enum State {
    Succeeded,
    #[serde(alias = "Canceled")]
    Failed,
    Deleting,
    #[default]
    #[serde(other)]
    Changing,
}

impl State {
    pub(super) fn is_settled(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

#[serde_as]
#[derive(Deserialize)]
pub(super) struct Machine {
    pub id: ResourceId,
    pub location: String,
    #[serde_as(as = "DefaultOnNull")]
    #[serde(default)]
    pub zones: Vec<String>,
    #[serde_as(as = "DefaultOnNull")]
    #[serde(default)]
    tags: BTreeMap<String, String>,
    #[serde(default)]
    properties: MachineProperties,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MachineProperties {
    provisioning_state: State,
    hardware_profile: HardwareProfile,
    storage_profile: StorageProfile,
    instance_view: InstanceView,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HardwareProfile {
    vm_size: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StorageProfile {
    data_disks: Vec<Attachment>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Attachment {
    pub lun: u8,
    managed_disk: Option<ManagedDisk>,
    #[serde(default)]
    to_be_detached: bool,
}

#[derive(Deserialize)]
struct ManagedDisk {
    id: Option<ResourceId>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct InstanceView {
    statuses: Vec<Status>,
    disks: Vec<DiskView>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DiskView {
    name: String,
    statuses: Vec<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: String,
    message: String,
}

impl Resource for Machine {
    const KIND: &str = "virtualMachines";
    const API_VERSION: &str = "2026-04-01";
    const EXPAND: Option<&str> = Some("instanceView");

    fn id(&self) -> &ResourceId {
        &self.id
    }

    fn location(&self) -> &str {
        &self.location
    }

    fn tags(&self) -> &BTreeMap<String, String> {
        &self.tags
    }

    fn state(&self) -> State {
        self.properties.provisioning_state
    }
}

impl Machine {
    pub(super) fn size(&self) -> &str {
        &self.properties.hardware_profile.vm_size
    }

    pub(super) fn attachments(&self) -> &[Attachment] {
        &self.properties.storage_profile.data_disks
    }

    pub(super) fn attachment(&self, disk: &ResourceId) -> Option<&Attachment> {
        self.attachments().iter().find(|attachment| attachment.disk() == Some(disk))
    }

    /// Whether the attachment succeeded. A failed one stays in the machine's model, and fails every
    /// later change.
    pub(super) fn can_use(&self, attachment: &Attachment) -> bool {
        let name = attachment.disk().map_or("", ResourceId::name);
        let views = self.properties.instance_view.disks.iter();
        let mut statuses =
            views.filter(|view| view.name.eq_ignore_ascii_case(name)).flat_map(|it| &it.statuses);
        !attachment.to_be_detached
            && (self.state() == State::Succeeded
                || statuses.any(|status| status.code == "ProvisioningState/succeeded"))
    }

    /// A machine that was never allocated has no power state, or is deallocated.
    pub(super) fn has_booted(&self) -> bool {
        let has_booted = |code: &str| matches!(code, "PowerState/running" | "PowerState/stopped");
        self.properties.instance_view.statuses.iter().any(|status| has_booted(&status.code))
    }

    pub(super) fn failure(&self) -> Option<ApiError> {
        self.properties.instance_view.statuses.iter().find_map(|status| {
            let code = status.code.strip_prefix("ProvisioningState/failed/")?;
            Some(ApiError::new(code, &status.message))
        })
    }
}

impl Attachment {
    pub(super) fn disk(&self) -> Option<&ResourceId> {
        self.managed_disk.as_ref()?.id.as_ref()
    }
}

#[serde_as]
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Disk {
    pub id: ResourceId,
    location: String,
    /// The machine that the disk is attached to.
    pub managed_by: Option<ResourceId>,
    #[serde_as(as = "DefaultOnNull")]
    #[serde(default)]
    pub zones: Vec<String>,
    #[serde(default)]
    pub sku: DiskSku,
    #[serde_as(as = "DefaultOnNull")]
    #[serde(default)]
    tags: BTreeMap<String, String>,
    #[serde(default)]
    properties: DiskProperties,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct DiskSku {
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DiskProperties {
    provisioning_state: State,
    #[serde(rename = "diskSizeGB")]
    disk_size_gib: u64,
}

impl Resource for Disk {
    const KIND: &str = "disks";
    const API_VERSION: &str = "2026-03-02";
    const EXPAND: Option<&str> = None;

    fn id(&self) -> &ResourceId {
        &self.id
    }

    fn location(&self) -> &str {
        &self.location
    }

    fn tags(&self) -> &BTreeMap<String, String> {
        &self.tags
    }

    fn state(&self) -> State {
        self.properties.provisioning_state
    }
}

impl Disk {
    pub(super) fn size(&self) -> Bytes {
        Bytes::gib(self.properties.disk_size_gib)
    }
}
