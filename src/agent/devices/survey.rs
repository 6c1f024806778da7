//! Which of a machine's disks is which, from udev's links and from sysfs.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use crate::protocol::DeviceName;

const EBS_MODEL: &str = "Amazon Elastic Block Store";
const INSTANCE_STORE_MODEL: &str = "Amazon EC2 NVMe Instance Storage";
const AZURE_REMOTE_MODEL: &str = "MSFT NVMe Accelerator v1.0";
const AZURE_LOCAL_MODELS: [&str; 2] =
    ["Microsoft NVMe Direct Disk", "Microsoft NVMe Direct Disk v2"];
/// The SCSI controller that Azure puts data disks on. The system's disks have the same LUNs
/// on another controller.
const AZURE_DATA_CONTROLLER: &str = "{f8b3781b-1e82-4818-a1c3-63d806ec15bb}";
/// Namespace 1 is the system's disk.
const AZURE_FIRST_DATA_NAMESPACE: u8 = 2;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Identity {
    Volume(DeviceName),
    /// A blank disk that comes with the machine.
    Local,
    /// Azure's temporary disk, which comes formatted.
    Temporary,
}

/// Every whole disk that can be identified for certain, with its device.
pub(super) fn survey(root: &Path) -> BTreeSet<(Identity, PathBuf)> {
    let linked = |folder: &str, identify: fn(&str) -> Option<Identity>| {
        entries(&root.join("dev/disk").join(folder))
            .filter(|(name, _)| !is_partition_link(name))
            .filter_map(move |(name, link)| Some((identify(&name)?, link.canonicalize().ok()?)))
    };
    let in_sysfs = entries(&root.join("sys/block")).filter_map(|(name, folder)| {
        let identity = on_xen(&name).or_else(|| by_attributes(&folder))?;
        Some((identity, root.join("dev").join(name).canonicalize().ok()?))
    });
    linked("by-id", by_id)
        .chain(linked("azure", |name| (name == "resource").then_some(Identity::Temporary)))
        .chain(linked("azure/scsi1", |name| lun(name.strip_prefix("lun")?)))
        .chain(linked("azure/data/by-lun", lun))
        .chain(in_sysfs)
        .collect()
}

/// A missing folder has no entries. Each cloud's images make only their own folders.
pub(super) fn entries(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
}

fn is_partition_link(name: &str) -> bool {
    name.rsplit_once("-part").is_some_and(|(_, number)| number.parse::<u32>().is_ok())
}

fn by_id(name: &str) -> Option<Identity> {
    if let Some(serial) = name.strip_prefix("nvme-Amazon_Elastic_Block_Store_") {
        // Newer udev adds a link that ends in the namespace, `_1`.
        return ebs(serial.split(['_', '-']).next()?);
    }
    if name.starts_with("nvme-Amazon_EC2_NVMe_Instance_Storage_") {
        return Some(Identity::Local);
    }
    let name = name.strip_prefix("google-")?;
    let number = name.strip_prefix("local-nvme-ssd-").or(name.strip_prefix("local-ssd-"));
    Some(match number.map(str::parse::<u32>) {
        Some(Ok(_)) => Identity::Local,
        _ => Identity::Volume(DeviceName::Google(name.to_owned())),
    })
}

/// Xen's names say where the cloud put a disk, and not in which order the disks arrived.
fn on_xen(name: &str) -> Option<Identity> {
    name.starts_with("xvd").then(|| Identity::Volume(DeviceName::Xen(name.to_owned())))
}

fn by_attributes(disk: &Path) -> Option<Identity> {
    match attribute(disk, "device/model")?.as_str() {
        EBS_MODEL => ebs(&attribute(disk, "device/serial")?),
        INSTANCE_STORE_MODEL => Some(Identity::Local),
        model if AZURE_LOCAL_MODELS.contains(&model) => Some(Identity::Local),
        AZURE_REMOTE_MODEL => {
            let namespace: u8 = attribute(disk, "nsid")?.parse().ok()?;
            let lun = namespace.checked_sub(AZURE_FIRST_DATA_NAMESPACE)?;
            Some(Identity::Volume(DeviceName::AzureLun(lun)))
        }
        _ => on_azure_data_controller(disk),
    }
}

/// A SCSI device's folder is called `host:channel:target:lun`, and lies below its controller's.
fn on_azure_data_controller(disk: &Path) -> Option<Identity> {
    let device = disk.join("device").canonicalize().ok()?;
    let controller = device.ancestors().find_map(|folder| attribute(folder, "device_id"))?;
    let (_, number) = device.file_name()?.to_str()?.rsplit_once(':')?;
    lun(number).filter(|_| controller == AZURE_DATA_CONTROLLER)
}

fn ebs(serial: &str) -> Option<Identity> {
    let digits = serial.strip_prefix("vol")?;
    Some(Identity::Volume(DeviceName::Ebs(format!("vol-{digits}"))))
}

fn lun(number: &str) -> Option<Identity> {
    Some(Identity::Volume(DeviceName::AzureLun(number.parse().ok()?)))
}

/// The value is trimmed, because the kernel pads some attributes with blanks.
pub(super) fn attribute(folder: &Path, name: &str) -> Option<String> {
    Some(fs::read_to_string(folder.join(name)).ok()?.trim().to_owned())
}
