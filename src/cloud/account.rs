//! Opening a paid cloud's adapter from its settings.

use std::sync::Arc;

use super::{
    AwsSettings, AzureSettings, BootScript, GcpSettings, Guest, Ownership, PaidCloud, aws, azure,
    gcp,
};
use crate::{
    catalog::{Catalog, Provider},
    model::CloudError,
    units::Bytes,
};

/// The settings of the chosen cloud. Any may be missing: `plan` and `simulate` need none, so each
/// is checked by the call that uses it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum AccountSettings {
    Aws(Box<AwsSettings>),
    Gcp(Box<GcpSettings>),
    Azure(Box<AzureSettings>),
}

impl AccountSettings {
    pub(crate) fn provider(&self) -> Provider {
        match self {
            Self::Aws(_) => Provider::Aws,
            Self::Gcp(_) => Provider::Gcp,
            Self::Azure(_) => Provider::Azure,
        }
    }

    pub(crate) fn boot_disk(&self) -> Bytes {
        match self {
            Self::Aws(settings) => settings.boot_disk(),
            Self::Gcp(settings) => settings.boot_disk,
            Self::Azure(settings) => settings.boot_disk,
        }
    }
}

/// Opens the adapter, without calling the cloud. Its volumes will be of the catalog's volume type.
pub(crate) fn open(
    account: &AccountSettings,
    catalog: &Catalog,
    ownership: Ownership,
    boot: BootScript,
) -> Result<Box<dyn PaidCloud>, CloudError> {
    check_seller(account, catalog)?;
    match account {
        AccountSettings::Aws(settings) => aws::open(settings, catalog, ownership, boot),
        AccountSettings::Gcp(settings) => gcp::open(settings, catalog, ownership, boot),
        AccountSettings::Azure(settings) => azure::open(settings, catalog, ownership, boot),
    }
}

/// Opens the adapter for a command that launches no node.
pub(crate) fn open_without_boot_script(
    account: &AccountSettings,
    catalog: &Catalog,
    ownership: Ownership,
) -> Result<Box<dyn PaidCloud>, CloudError> {
    open(account, catalog, ownership, Arc::new(|_| String::new()))
}

/// Opens the adapter for use on one of the cloud's own machines, without calling the cloud. No
/// setting is required: the metadata service says where this machine is.
pub(crate) fn guest(
    account: &AccountSettings,
    catalog: &Catalog,
    ownership: Ownership,
) -> Result<Box<dyn Guest>, CloudError> {
    check_seller(account, catalog)?;
    match account {
        AccountSettings::Aws(settings) => aws::guest(settings, catalog, ownership),
        AccountSettings::Gcp(settings) => gcp::guest(settings, catalog, ownership),
        AccountSettings::Azure(settings) => azure::guest(settings, catalog, ownership),
    }
}

fn check_seller(account: &AccountSettings, catalog: &Catalog) -> Result<(), CloudError> {
    let cloud = account.provider();
    if catalog.seller() != Some(cloud) {
        return Err(CloudError::Invalid(format!(
            "{cloud} does not sell what the catalog lists ({}); remove --catalog, or give a file",
            catalog.origin()
        )));
    }
    Ok(())
}
