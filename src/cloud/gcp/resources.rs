//! The parts of Compute Engine's resources that snugfit reads.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_with::{DisplayFromStr, serde_as};

pub(super) type Labels = BTreeMap<String, String>;

/// A zone of a project.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Zone {
    pub project: String,
    pub name: String,
}

impl Zone {
    /// The path of `rest` in this zone, where `rest` is for example `instances` or `disks/NAME`.
    pub(super) fn path(&self, rest: &str) -> String {
        format!("projects/{}/zones/{}/{rest}", self.project, self.name)
    }

    pub(super) fn instance(&self, name: &str) -> String {
        self.path(&format!("instances/{name}"))
    }

    pub(super) fn disk(&self, name: &str) -> String {
        self.path(&format!("disks/{name}"))
    }
}

/// The name at the end of a link.
pub(super) fn name_in(link: &str) -> &str {
    link.rsplit('/').next().unwrap_or(link)
}

#[derive(Deserialize)]
pub(super) struct Region {
    pub zones: Vec<String>,
    #[serde(default)]
    pub quotas: Vec<Quota>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Quota {
    pub metric: String,
    pub limit: f64,
    pub usage: f64,
}

/// The fields of an instance or a disk that a listing returns.
#[derive(Deserialize)]
pub(super) struct Listed {
    pub name: String,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default)]
    pub users: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Instance {
    pub id: String,
    pub status: String,
    pub machine_type: String,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default)]
    pub disks: Vec<Attachment>,
}

impl Instance {
    /// Whether the launch is unfinished. It may yet fail, and the instance would then vanish.
    pub(super) fn is_starting(&self) -> bool {
        matches!(self.status.as_str(), "PENDING" | "PROVISIONING" | "STAGING")
    }

    pub(super) fn attachment(&self, disk: &str) -> Option<&Attachment> {
        self.disks.iter().find(|attachment| attachment.zonal_disk() == Some(disk))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Attachment {
    pub device_name: String,
    /// Empty for a local SSD.
    source: String,
}

impl Attachment {
    pub(super) fn zonal_disk(&self) -> Option<&str> {
        self.source.contains("/zones/").then(|| name_in(&self.source))
    }
}

#[serde_as]
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Disk {
    pub status: String,
    #[serde_as(as = "DisplayFromStr")]
    pub size_gb: u64,
    #[serde(default)]
    pub labels: Labels,
    /// Links to the instances that the disk is attached to.
    #[serde(default)]
    pub users: Vec<String>,
}
