//! How a machine identifies a volume that its cloud has attached.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum DeviceName {
    /// An EBS volume's id, `vol-…`. Without its dash it is the NVMe serial number.
    Ebs(String),
    /// An EBS volume on a Xen type, where it has no serial number: the kernel's name, `xvdf`.
    Xen(String),
    /// The `deviceName` that a Compute Engine disk was attached with.
    Google(String),
    /// An Azure data disk's LUN.
    AzureLun(u8),
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ebs(id) => write!(f, "the volume {id}"),
            Self::Xen(name) => write!(f, "the volume at {name}"),
            Self::Google(name) => write!(f, "the disk {name}"),
            Self::AzureLun(lun) => write!(f, "the disk at LUN {lun}"),
        }
    }
}
