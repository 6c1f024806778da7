//! The device names under which volumes are attached, and the names that the guest OS then sees.

use crate::{model::VolumeId, protocol::DeviceName};

/// The devices of the volumes that are created with a node: its scratch and its swap.
pub(super) const AT_LAUNCH: [&str; 2] = ["/dev/xvdba", "/dev/xvdbb"];

/// The number of names from `/dev/xvdaa` to `/dev/xvddx`.
const LONG_NAMES: u64 = 102;

/// The instance families that run on Xen. Every later family runs on Nitro.
const XEN_FAMILIES: [&str; 23] = [
    "c1", "c3", "c4", "d2", "f1", "g2", "g3", "g3s", "h1", "i2", "i3", "m1", "m2", "m3", "m4",
    "p2", "p3", "r3", "r4", "t1", "t2", "x1", "x1e",
];

/// Device names for the 127 data volumes that the largest types take. Each volume starts at a
/// different point in the list, so that volumes attached together seldom ask for the same name.
pub(super) fn names(volume: VolumeId) -> impl Iterator<Item = String> {
    let letter = |index: u64| char::from(b'a' + (index % 26) as u8);
    let places = (0..LONG_NAMES).map(move |step| (volume.0 % LONG_NAMES + step) % LONG_NAMES);
    let long = places.map(move |place| format!("/dev/xvd{}{}", letter(place / 26), letter(place)));
    long.chain(('b'..='z').map(|letter| format!("/dev/sd{letter}")))
}

/// The name by which the guest OS knows a volume. On Nitro that is the volume's id, and the
/// requested device means nothing. On Xen it is the device: `/dev/sdf` and `/dev/xvdf` both become
/// `xvdf`, and a boot disk's `/dev/sda1` is on `xvda`.
pub(super) fn in_guest(instance_type: &str, volume_id: &str, device: &str) -> DeviceName {
    if !is_on_xen(instance_type) {
        return DeviceName::Ebs(volume_id.to_owned());
    }
    let name = device.trim_start_matches("/dev/").trim_end_matches(|c: char| c.is_ascii_digit());
    DeviceName::Xen(name.strip_prefix("sd").map_or(name.to_owned(), |rest| format!("xvd{rest}")))
}

/// Whether the type's local disks are NVMe. The agent finds local disks by their NVMe model.
pub(super) fn can_find_local_disks(instance_type: &str) -> bool {
    !is_on_xen(instance_type) || matches!(instance_type.split_once('.'), Some(("f1" | "i3", _)))
}

fn is_on_xen(instance_type: &str) -> bool {
    let parts = instance_type.split_once('.');
    parts.is_some_and(|(family, size)| XEN_FAMILIES.contains(&family) && size != "metal")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::catalog::{Catalog, Provider};

    #[test]
    fn there_is_a_name_for_every_slot_of_every_type() {
        let names: BTreeSet<String> = names(VolumeId(u64::MAX)).collect();
        let catalog = Catalog::built_in(Provider::Aws);
        let most = catalog.node_types().iter().map(|it| it.max_data_disks).max().unwrap();
        assert_eq!(names.len(), most as usize);
        assert!(names.contains("/dev/xvddx") && !names.contains("/dev/xvddy"));
    }

    #[test]
    fn the_built_in_catalog_counts_only_local_disks_that_can_be_found() {
        for it in Catalog::built_in(Provider::Aws).node_types() {
            assert!(it.local_disk.get() == 0 || can_find_local_disks(&it.name), "{}", it.name);
        }
    }

    #[test]
    fn only_on_xen_is_a_volume_named_by_its_device() {
        for (device, name) in [("/dev/xvdba", "xvdba"), ("sdf", "xvdf"), ("/dev/sda1", "xvda")] {
            assert_eq!(in_guest("m4.large", "vol-1", device), DeviceName::Xen(name.into()));
        }
        for nitro in ["m5.large", "i3.metal", "i3en.large", "p3dn.24xlarge"] {
            assert_eq!(in_guest(nitro, "vol-1", "/dev/sdf"), DeviceName::Ebs("vol-1".into()));
        }
    }
}
