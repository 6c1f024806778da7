//! A machine's volumes, as loop devices with the names that the cloud's images give them.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::fs::symlink,
    path::PathBuf,
    process::Command,
};

use tempfile::NamedTempFile;

use crate::{adapter::GIB, mock::Volume};

/// The machine must have a `/dev` of its own.
pub(super) struct Disks {
    process: u32,
    disks: BTreeMap<String, Disk>,
}

struct Disk {
    file: NamedTempFile,
    device: String,
    /// The kernel detaches the device when this is closed, however the test ends.
    _user: File,
    link: PathBuf,
    size_gib: u64,
}

impl Disks {
    /// `process` is any of the machine's.
    pub(super) fn of(process: u32) -> Self {
        Self { process, disks: BTreeMap::new() }
    }

    fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.process).into()
    }

    /// Adds, enlarges and removes disks until they match `volumes`.
    pub(super) fn plug(&mut self, volumes: &[&Volume]) {
        let is_gone = |name: &String, _: &mut Disk| volumes.iter().all(|it| it.name != *name);
        for (_, disk) in self.disks.extract_if(.., is_gone).collect::<Vec<_>>() {
            fs::remove_file(&disk.link).expect("a link");
            // Another test may be given the device's number next.
            fs::remove_file(self.path(&disk.device)).expect("a device file");
        }
        for volume in volumes {
            match self.disks.get_mut(&volume.name) {
                Some(disk) => disk.enlarge(volume.size_gib),
                None => _ = self.disks.insert(volume.name.clone(), self.add_disk(volume)),
            }
        }
    }

    fn add_disk(&self, volume: &Volume) -> Disk {
        // Unlike /tmp, /var/tmp is never a tmpfs.
        let file = NamedTempFile::new_in("/var/tmp").expect("a file");
        file.as_file().set_len(volume.size_gib * GIB).expect("a sparse file");
        let device = output_of(Command::new("losetup").args(["--find", "--show"]).arg(file.path()));
        let user = File::open(&device).expect("the device");
        output_of(Command::new("losetup").args(["--detach", &device]));
        output_of(Command::new("cp").arg("-a").arg(&device).arg(self.path("/dev")));
        let link = self.path(&link_of(volume));
        fs::create_dir_all(link.parent().expect("a folder")).expect("a folder");
        symlink(&device, &link).expect("a link");
        Disk { file, device, _user: user, link, size_gib: volume.size_gib }
    }
}

impl Disk {
    fn enlarge(&mut self, size_gib: u64) {
        if std::mem::replace(&mut self.size_gib, size_gib) < size_gib {
            self.file.as_file().set_len(size_gib * GIB).expect("a sparse file");
            output_of(Command::new("losetup").args(["--set-capacity", &self.device]));
        }
    }
}

/// The link that udev makes on each cloud's images.
pub(super) fn link_of(Volume { device, .. }: &Volume) -> String {
    match (device["Ebs"].as_str(), device["Google"].as_str(), device["AzureLun"].as_u64()) {
        (Some(id), ..) => {
            format!("/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_{}", id.replace('-', ""))
        }
        (_, Some(name), _) => format!("/dev/disk/by-id/google-{name}"),
        (.., Some(lun)) => format!("/dev/disk/azure/scsi1/lun{lun}"),
        _ => panic!("no guest knows {device}"),
    }
}

#[track_caller]
pub(super) fn output_of(command: &mut Command) -> String {
    let output = command.output().expect("the command starts");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}
