//! The volumes of a running node.

use super::Aws;
use crate::{
    cloud::calls::VolumeCalls,
    model::{CloudError, NodeId, VolumeId, VolumeSpec},
    rest::Deadline,
};

impl VolumeCalls for Aws {
    fn attach(
        &self,
        node: NodeId,
        volume: VolumeSpec,
        deadline: Deadline,
    ) -> Result<(), CloudError> {
        let instance = self.live_instance(node, deadline)?;
        let id = self.ebs.create(volume, 0, &instance, deadline)?;
        self.ebs.attach(&id, volume.id, &instance, deadline).map(drop)
    }

    fn enlarge(&self, volume: VolumeSpec, deadline: Deadline) -> Result<(), CloudError> {
        let found = self.volumes_of(volume.id, deadline)?;
        let attached = found.iter().find(|volume| volume.attachment().is_some());
        self.ebs.enlarge(attached.ok_or(CloudError::NotFound)?, volume.size, deadline)
    }

    fn delete_volume(&self, id: VolumeId, deadline: Deadline) -> Result<(), CloudError> {
        let found = self.volumes_of(id, deadline)?;
        if found.is_empty() {
            return Err(CloudError::NotFound);
        }
        for volume in found {
            // Someone may have attached the volume to a machine of their own, to rescue its data.
            if let Some(host) = volume.attachment().map(|attachment| &attachment.instance_id) {
                let query = self.ebs.owner.all("DescribeInstances").filter("instance-id", [host]);
                if self.ebs.instances(&query, deadline)?.is_empty() {
                    return Err(CloudError::Invalid(format!(
                        "{} is attached to {host}, which is not this cluster's; detach it",
                        volume.volume_id
                    )));
                }
            }
            self.ebs.delete(&volume, id, deadline)?;
        }
        Ok(())
    }
}
