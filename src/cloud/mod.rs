//! Where nodes and volumes come from.

mod account;
#[cfg(feature = "clouds")]
mod aws;
#[cfg(feature = "clouds")]
mod azure;
mod azure_boot;
mod azure_images;
#[cfg_attr(not(feature = "clouds"), allow(dead_code))]
mod azure_policy;
mod azure_refusal;
mod calls;
mod family;
#[cfg(feature = "clouds")]
mod gcp;
#[cfg_attr(not(feature = "clouds"), allow(dead_code, unused_imports))]
pub(crate) mod installation;
mod local;
mod none;
mod paid;
mod settings;
mod sweep;

pub(crate) use crate::protocol::{Check, Fault};
pub(crate) use account::{
    azure_batch_images, azure_batch_quotas, azure_signer, check_built, guest, open,
    open_without_boot_script,
};
#[cfg(feature = "clouds")]
pub(crate) use aws::installation as aws_installation;
pub(crate) use azure_boot::{BootOptions, Security};
pub(crate) use azure_images::ImageCache;
pub(crate) use azure_refusal::narrowed as narrowed_on_azure;
pub(crate) use family::family;
pub(crate) use local::{LaunchedCloud, LocalCloud, LocalCloudSettings, LocalHardware};
pub(crate) use none::NoCloud;
pub(crate) use paid::{BootScript, Guest, Ownership, PaidCloud, Prices};
pub(crate) use settings::{
    AccountSettings,
    aws::AwsSettings,
    azure::{AzureSettings, Reference as AzureReference},
    gcp::GcpSettings,
};
pub(crate) use sweep::{Owned, Swept, sweep};

use crate::model::{CloudCall, CloudError, NodeId, QuotaListing, VolumeId};

/// One cloud account. Calls block, and come from many threads at once.
pub(crate) trait Cloud: Send + Sync {
    /// Makes the change. Ids are the idempotency tokens: a repeated call changes nothing more, and
    /// deleting what is gone succeeds.
    fn call(&self, call: &CloudCall) -> Result<(), CloudError>;

    /// Everything that carries the ownership tag.
    fn list(&self) -> Result<Inventory, CloudError>;

    /// Whether [`Cloud::quotas`] is worth calling.
    fn lists_quotas(&self) -> bool {
        false
    }

    /// The account's quotas of cpus for the catalog's types, as far as the cloud lists them.
    fn quotas(&self) -> Result<QuotaListing, CloudError> {
        Ok(QuotaListing::default())
    }

    /// Makes all later calls skip any wait that they can, because the user is waiting for snugfit
    /// to exit.
    fn skip_waits(&self);
}

/// The nodes and volumes that a cloud lists as this cluster's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Inventory {
    pub nodes: Vec<NodeId>,
    pub volumes: Vec<VolumeId>,
    /// How many machines and disks are left out, as another state folder's or another region's.
    pub foreign: usize,
}
