//! Making, growing and removing a scratch. Each step finds out whether it was done before.

use std::{fs, io, path::PathBuf};

use super::Daemon;
use crate::{
    agent::{devices::CloudDevices, mount_point, record::Scratch},
    host::{Locked, at, device, device::Uuid, filesystem, filesystem::Filesystem, unless_gone},
    model::{Backing, NodeId, ScratchId, ScratchSpec, Space, VolumeSpec},
    protocol::Devices,
    units::Bytes,
};

impl Daemon {
    pub(super) fn make_scratch(&self, node: NodeId, spec: ScratchSpec) -> io::Result<PathBuf> {
        let _turn = self.turn(node, Space::Scratch(spec.id));
        let mount = self.mount_point(spec.id);
        if self.watcher.locked().watches(spec.id) {
            return Ok(mount);
        }
        let devices = match spec.backing {
            Backing::Volume(volume) => vec![self.device_of(volume)?],
            Backing::LocalDisk(size) => self.local_disks(node, size)?,
        };
        let no_disk = || io::Error::other(format!("{node} has no local disk"));
        let (first, others) = devices.split_first().ok_or_else(no_disk)?;
        let new = Scratch::new(node, Uuid::random(), spec.backing);
        let scratch =
            self.change_record(|record| record.scratches.entry(spec.id).or_insert(new).clone())?;
        filesystem::make_btrfs(first, &scratch.uuid, &mount)?;
        for device in others {
            let filesystem = Filesystem::at(&mount)?;
            if !filesystem.devices()?.contains(device) {
                filesystem.add_device(device, &scratch.uuid)?;
            }
        }
        self.watch_scratch(spec.id, &scratch)?;
        Ok(mount)
    }

    pub(super) fn watch_scratch(&self, id: ScratchId, scratch: &Scratch) -> io::Result<()> {
        let filesystem = Filesystem::at(&self.mount_point(id))?;
        let unusable = filesystem.unusable()?;
        self.change_watcher(|watcher| {
            watcher.add_scratch(id, scratch.node, scratch.size(), filesystem, unusable);
        });
        Ok(())
    }

    /// Puts `volumes` to use, which are all that the scratch has. The caller has its turn.
    pub(super) fn grow_scratch(&self, id: ScratchId, volumes: Vec<VolumeSpec>) -> io::Result<()> {
        let Some(before) = self.record.locked().scratches.get(&id).cloned() else { return Ok(()) };
        let mut after = Scratch { volumes, ..before.clone() };
        if after.size() > before.size() {
            let filesystem = Filesystem::at(&self.mount_point(id))?;
            for &volume in after.volumes.iter().filter(|volume| !before.volumes.contains(volume)) {
                let device = self.device_of(volume)?;
                if filesystem.devices()?.contains(&device) {
                    filesystem.fill_devices()?;
                } else {
                    filesystem.add_device(&device, &after.uuid)?;
                }
            }
            self.change_record(|record| record.scratches.insert(id, after.clone()))?;
        } else {
            // An answer that came twice, or late.
            after = before;
        }
        self.change_watcher(|watcher| watcher.scratch_grown(id, after.size(), self.now()));
        Ok(())
    }

    pub(super) fn remove_scratch(&self, id: ScratchId) -> io::Result<()> {
        let Some(node) = self.record.locked().scratches.get(&id).map(|it| it.node) else {
            return Ok(());
        };
        let _turn = self.turn(node, Space::Scratch(id));
        self.change_watcher(|watcher| watcher.remove_scratch(id));
        let mount = self.mount_point(id);
        filesystem::unmount(&mount)?;
        unless_gone(fs::remove_dir(&mount)).map_err(at(&mount))?;
        self.change_record(|record| record.forget_scratch(id))
    }

    /// Found by the volume's identity. Its size only confirms that the cloud's work has arrived.
    pub(super) fn device_of(&self, volume: VolumeSpec) -> io::Result<PathBuf> {
        let VolumeSpec { id, size } = volume;
        let name = self.record.locked().names.get(&id).cloned();
        if let Some(name) = name {
            return CloudDevices::here().await_volume(&name, size, || true);
        }
        let device = self.record.locked().find_volume(id)?;
        let device = device.ok_or_else(|| io::Error::other(format!("{id} is not attached")))?;
        match device::size(&device)? {
            found if found < size => {
                Err(io::Error::other(format!("{id} should have {size} but has {found}")))
            }
            _ => Ok(device),
        }
    }

    fn local_disks(&self, node: NodeId, size: Bytes) -> io::Result<Vec<PathBuf>> {
        if self.settings.devices == Devices::Cloud {
            return CloudDevices::here().await_local_disks(size);
        }
        Ok(self.record.locked().find_local_disk(node)?.into_iter().collect())
    }

    fn mount_point(&self, id: ScratchId) -> PathBuf {
        mount_point(&self.settings.folder, id)
    }
}
