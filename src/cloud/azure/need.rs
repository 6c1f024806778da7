//! The settings that have no default, each demanded by the call that uses it.

use crate::{cloud::Fault, model::CloudError};

/// A setting without a default, and how to come by its value.
#[derive(Clone, Copy)]
pub(super) struct Need {
    pub key: &'static str,
    pub cure: &'static str,
}

pub(super) const REGION: Need = Need { key: "cloud.region", cure: "give one such as eastus" };
pub(super) const SUBSCRIPTION: Need = Need {
    key: "cloud.azure.subscription",
    cure: "give the id that `az account show --query id` prints",
};
pub(super) const RESOURCE_GROUP: Need = Need {
    key: "cloud.azure.resource_group",
    cure: "name one for the nodes; `az group create` makes it",
};
pub(super) const SUBNET: Need =
    Need { key: "cloud.azure.subnet", cure: "give NETWORK/SUBNET, or the subnet's resource id" };
pub(super) const SSH_PUBLIC_KEY: Need = Need {
    key: "cloud.azure.ssh_public_key",
    cure: "Azure makes no Linux machine without a login; give the text of a .pub file",
};
pub(super) const ZONES: Need = Need {
    key: "cloud.azure.zones",
    cure: "PremiumV2_LRS disks need a zone; list some, or choose another scratch.volume_type",
};

impl From<Need> for Fault {
    fn from(need: Need) -> Self {
        Self { problem: format!("{} is not set", need.key), cure: need.cure.to_owned() }
    }
}

/// No other offer would do better, so this must not bar a node type.
impl From<Need> for CloudError {
    fn from(need: Need) -> Self {
        Self::Denied(format!("{} is not set; {}", need.key, need.cure))
    }
}

pub(super) trait Required<T> {
    fn required(&self, need: Need) -> Result<&T, Need>;
}

impl<T> Required<T> for Option<T> {
    fn required(&self, need: Need) -> Result<&T, Need> {
        self.as_ref().ok_or(need)
    }
}
