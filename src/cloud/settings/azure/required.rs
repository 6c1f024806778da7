//! The settings that have no default. Each is checked by the call that uses it.

use crate::{cloud::Fault, model::CloudError};

/// A setting without a default, and advice on how to find its value.
#[derive(Clone, Copy)]
pub(in crate::cloud) struct RequiredSetting {
    pub key: &'static str,
    pub cure: &'static str,
}

pub(in crate::cloud) const REGION: RequiredSetting =
    RequiredSetting { key: "cloud.region", cure: "give one such as eastus" };
pub(in crate::cloud) const SUBSCRIPTION: RequiredSetting = RequiredSetting {
    key: "cloud.azure.subscription",
    cure: "give the id that `az account show --query id` prints",
};
pub(in crate::cloud) const RESOURCE_GROUP: RequiredSetting = RequiredSetting {
    key: "cloud.azure.resource_group",
    cure: "name one for the nodes; `az group create` makes it",
};
pub(in crate::cloud) const SUBNET: RequiredSetting = RequiredSetting {
    key: "cloud.azure.subnet",
    cure: "give NETWORK/SUBNET, or the subnet's resource id",
};
pub(in crate::cloud) const SSH_PUBLIC_KEY: RequiredSetting = RequiredSetting {
    key: "cloud.azure.ssh_public_key",
    cure: "Azure makes no Linux machine without a login; give the text of a .pub file",
};
pub(in crate::cloud) const ZONES: RequiredSetting = RequiredSetting {
    key: "cloud.azure.zones",
    cure: "PremiumV2_LRS disks need a zone; list some, or choose another scratch.volume_type",
};

impl From<RequiredSetting> for Fault {
    fn from(setting: RequiredSetting) -> Self {
        Self { problem: format!("{} is not set", setting.key), cure: setting.cure.to_owned() }
    }
}

/// The error is `Denied`, because `Invalid` would rule out a node type, and no other would do
/// better.
impl From<RequiredSetting> for CloudError {
    fn from(setting: RequiredSetting) -> Self {
        Self::Denied(format!("{} is not set; {}", setting.key, setting.cure))
    }
}

pub(in crate::cloud) trait Required<T> {
    fn required(&self, setting: RequiredSetting) -> Result<&T, RequiredSetting>;
}

impl<T> Required<T> for Option<T> {
    fn required(&self, setting: RequiredSetting) -> Result<&T, RequiredSetting> {
        self.as_ref().ok_or(setting)
    }
}
