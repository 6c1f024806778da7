//! Which cloud a machine is in, by what its firmware says. Nothing is asked over the network.

use std::path::Path;

use super::survey::attribute;
use crate::catalog::Provider;

const SIGNATURES: [(Provider, &str, &str); 3] = [
    (Provider::Aws, "sys_vendor", "Amazon EC2"),
    (Provider::Gcp, "product_name", "Google Compute Engine"),
    // Azure's vendor and product are those of any Hyper-V.
    (Provider::Azure, "chassis_asset_tag", "7783-7084-3265-9085-8269-3286-77"),
];

/// `root` is the folder that holds `sys`.
pub(in crate::agent) fn detect_provider(root: &Path) -> Option<Provider> {
    let dmi = root.join("sys/class/dmi/id");
    let is_there = |(_, file, signature): &(_, &str, &str)| {
        attribute(&dmi, file).as_deref() == Some(signature)
    };
    SIGNATURES.into_iter().find(is_there).map(|(provider, ..)| provider)
}
