//! The volumes of a running node.

use super::{
    Gcp,
    owner::device_name,
    resources::{Disk, name_in},
    search::Kind,
};
use crate::{
    cloud::calls::VolumeCalls,
    model::{CloudError, NodeId, VolumeId, VolumeSpec},
    rest::Deadline,
};

impl VolumeCalls for Gcp {
    fn attach(
        &self,
        node: NodeId,
        volume: VolumeSpec,
        deadline: Deadline,
    ) -> Result<(), CloudError> {
        let (zone, instance) = self.node(node, deadline)?;
        let disk = self.new_disk(volume, name_in(&instance.machine_type));
        self.remember(&disk.name, &zone);
        let (name, device) = (self.owner.name(node), device_name(volume.id));
        self.disks(&zone, deadline).attach(&name, &disk, &device, |labels| self.owner.owns(labels))
    }

    fn enlarge(&self, volume: VolumeSpec, deadline: Deadline) -> Result<(), CloudError> {
        let name = self.owner.name(volume.id);
        let found = self.find::<Disk>(Kind::Disk, &name, deadline)?;
        let owned = found.filter(|(_, disk)| self.owner.owns(&disk.labels));
        let (zone, _) = owned.ok_or(CloudError::NotFound)?;
        self.disks(&zone, deadline).enlarge(&name, volume.size)
    }

    fn delete_volume(&self, volume: VolumeId, deadline: Deadline) -> Result<(), CloudError> {
        let found = self.find_labelled(Kind::Disk, &volume.to_string(), deadline)?;
        let (zone, name) = found.ok_or(CloudError::NotFound)?;
        self.delete_disk(&zone, &name, deadline)
    }
}
