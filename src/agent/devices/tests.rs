use std::{fs::File, os::unix::fs::symlink};

use tempfile::TempDir;

use super::*;
use crate::catalog::Provider;

/// A machine's `dev` and `sys`, where a device is a sparse file.
struct Tree(TempDir);

impl Tree {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        let path = self.0.path().canonicalize().unwrap().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn disk(&self, name: &str, gib: u64) -> PathBuf {
        let device = self.path(&format!("dev/{name}"));
        File::create(&device).unwrap().set_len(Bytes::gib(gib).get()).unwrap();
        device
    }

    fn link(&self, link: &str, device: &Path) {
        symlink(device, self.path(&format!("dev/disk/{link}"))).unwrap();
    }

    fn nvme(&self, name: &str, model: &str, serial: &str) -> PathBuf {
        self.write(&format!("sys/block/{name}/device/model"), &format!("{model:40}\n"));
        self.write(&format!("sys/block/{name}/device/serial"), &format!("{serial:20}\n"));
        self.write(&format!("sys/block/{name}/nsid"), name.rsplit('n').next().unwrap());
        self.disk(name, 10)
    }

    fn scsi(&self, name: &str, controller: &str, lun: u8) -> PathBuf {
        let bus = format!("sys/devices/{controller}");
        let device = format!("{bus}/host1/target1:0:0/1:0:0:{lun}");
        self.write(&format!("{bus}/device_id"), &format!("{{{controller}}}\n"));
        self.write(&format!("{device}/model"), "Virtual Disk    \n");
        self.write(&format!("{device}/rescan"), "");
        symlink(self.path(&device), self.path(&format!("sys/block/{name}/device"))).unwrap();
        self.disk(name, 10)
    }

    fn devices(&self) -> CloudDevices {
        CloudDevices { root: self.0.path().to_owned(), waits: true }
    }

    fn without_waiting(&self) -> CloudDevices {
        CloudDevices { waits: false, ..self.devices() }
    }

    #[track_caller]
    fn assert_knows(&self, name: DeviceName, device: &Path) {
        assert_eq!(self.devices().find(&name).as_deref(), Some(device));
        assert_eq!(self.devices().name_of(device), Some(name));
    }
}

const AZURE_SYSTEM: &str = "f8b3781a-1e82-4818-a1c3-63d806ec15bb";
const AZURE_DATA: &str = "f8b3781b-1e82-4818-a1c3-63d806ec15bb";

fn ebs(id: &str) -> DeviceName {
    DeviceName::Ebs(id.to_owned())
}

#[test]
fn an_ebs_volume_is_known_by_its_whole_serial_with_or_without_udev() {
    let tree = Tree::new();
    let linked = tree.nvme("nvme2n1", "Amazon Elastic Block Store", "vol0abc");
    let bare = tree.nvme("nvme1n1", "Amazon Elastic Block Store", "vol0abcd");
    tree.nvme("nvme3n1", "Another Maker", "vol0ab");
    for (suffix, device) in [("", &linked), ("_1", &linked), ("-part1", &tree.disk("part", 1))] {
        tree.link(&format!("by-id/nvme-Amazon_Elastic_Block_Store_vol0abc{suffix}"), device);
    }
    tree.assert_knows(ebs("vol-0abc"), &linked);
    tree.assert_knows(ebs("vol-0abcd"), &bare);
    assert_eq!(tree.devices().find(&ebs("vol-0ab")), None);
    assert_eq!(tree.devices().name_of(&tree.path("dev/part")), None);
}

#[test]
fn on_xen_an_ebs_volume_is_known_by_its_place() {
    let tree = Tree::new();
    tree.write("sys/block/xvdba/size", "");
    tree.assert_knows(DeviceName::Xen("xvdba".into()), &tree.disk("xvdba", 10));
    assert_eq!(tree.devices().name_of(&tree.disk("xvdba1", 1)), None);
}

#[test]
fn a_google_disk_is_known_by_its_link_and_no_name_leads_elsewhere() {
    let tree = Tree::new();
    let device = tree.disk("sdb", 10);
    tree.link("by-id/google-v7", &device);
    tree.assert_knows(DeviceName::Google("v7".into()), &device);
    assert_eq!(tree.devices().find(&DeviceName::Google("v7/../../../sdb".into())), None);
}

#[test]
fn an_azure_lun_is_never_the_systems_disk_on_either_bus() {
    let scsi = Tree::new();
    scsi.scsi("sda", AZURE_SYSTEM, 0);
    scsi.scsi("sdb", AZURE_SYSTEM, 1);
    scsi.assert_knows(DeviceName::AzureLun(0), &scsi.scsi("sdc", AZURE_DATA, 0));
    assert_eq!(scsi.devices().find(&DeviceName::AzureLun(1)), None);

    let nvme = Tree::new();
    let system = nvme.nvme("nvme0n1", "MSFT NVMe Accelerator v1.0", "x");
    let data = nvme.nvme("nvme0n5", "MSFT NVMe Accelerator v1.0", "x");
    nvme.link("azure/data/by-lun/3", &data);
    nvme.assert_knows(DeviceName::AzureLun(3), &data);
    assert_eq!(nvme.devices().name_of(&system), None);
}

#[test]
fn a_name_that_two_devices_answer_to_is_not_trusted() {
    let tree = Tree::new();
    tree.scsi("sdc", AZURE_DATA, 2);
    tree.link("azure/scsi1/lun2", &tree.disk("sdd", 10));
    assert_eq!(tree.devices().find(&DeviceName::AzureLun(2)), None);
}

#[test]
fn azure_is_asked_to_look_again_for_a_disk_and_for_its_size() {
    let (tree, name) = (Tree::new(), DeviceName::AzureLun(4));
    let read = |file| fs::read_to_string(tree.path(file)).unwrap_or_default();
    tree.write("sys/class/scsi_host/host1/scan", "");
    let problem =
        || tree.without_waiting().await_volume(&name, Bytes::gib(20), || true).unwrap_err();
    assert!(problem().to_string().starts_with("no device is the disk at LUN 4"));
    assert_eq!(read("sys/class/scsi_host/host1/scan"), "- - 4");

    let device = tree.scsi("sdc", AZURE_DATA, 4);
    assert!(problem().to_string().ends_with("should have 20 GiB but has 10 GiB"));
    assert_eq!(read("sys/block/sdc/device/rescan"), "1");

    let arrives_during_the_wait = || tree.disk("sdc", 20).exists();
    let found = tree.devices().await_volume(&name, Bytes::gib(20), arrives_during_the_wait);
    assert_eq!(found.unwrap(), device);
}

#[test]
fn local_disks_are_all_that_come_with_the_machine_and_no_volume() {
    for model in ["Amazon EC2 NVMe Instance Storage", "Microsoft NVMe Direct Disk v2"] {
        let tree = Tree::new();
        tree.nvme("nvme0n1", "Amazon Elastic Block Store", "vol0abc");
        let local = ["nvme1n1", "nvme2n1"].map(|name| tree.nvme(name, model, name));
        assert_eq!(tree.without_waiting().await_local_disks(Bytes::gib(19)).unwrap(), local);
        let problem =
            tree.without_waiting().await_local_disks(Bytes::gib(21)).unwrap_err().to_string();
        assert!(problem.contains("21 GiB of disk, but 20 GiB was found"), "{problem}");
    }
    let tree = Tree::new();
    let local = tree.disk("nvme0n1", 375);
    tree.link("by-id/google-local-nvme-ssd-0", &local);
    tree.link("by-id/google-persistent-disk-0", &tree.disk("sda", 400));
    assert_eq!(tree.without_waiting().await_local_disks(Bytes::gib(300)).unwrap(), [local]);
}

#[test]
fn azures_temporary_disk_is_taken_only_when_it_is_needed() {
    let tree = Tree::new();
    let (local, temporary) =
        (tree.nvme("nvme0n1", "Microsoft NVMe Direct Disk", "x"), tree.disk("sdb", 80));
    tree.link("azure/resource", &temporary);
    let found = |gib| tree.without_waiting().await_local_disks(Bytes::gib(gib)).unwrap();
    assert_eq!(found(9), std::slice::from_ref(&local));
    assert_eq!(found(85), [local, temporary]);
}

#[test]
fn the_cloud_is_told_from_the_firmware_and_plain_hyper_v_is_none() {
    for (file, text, cloud) in [
        ("sys_vendor", "Amazon EC2\n", Some(Provider::Aws)),
        ("product_name", "Google Compute Engine\n", Some(Provider::Gcp)),
        ("chassis_asset_tag", "7783-7084-3265-9085-8269-3286-77\n", Some(Provider::Azure)),
        ("sys_vendor", "Microsoft Corporation\n", None),
    ] {
        let tree = Tree::new();
        tree.write(&format!("sys/class/dmi/id/{file}"), text);
        assert_eq!(detect_provider(tree.0.path()), cloud, "{text}");
    }
}
