//! Finding the cluster's nodes and volumes by their tags.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use super::{
    Aws, devices,
    replies::{Instance, Volume},
    tags::{device_key, volume_id},
};
use crate::{
    cloud::{Inventory, Ownership},
    host::Locked,
    model::{CloudError, NodeId, VolumeId},
    protocol::DeviceName,
    rest::Deadline,
};

/// How long a new instance can be missing from EC2's listings.
const MAX_LISTING_LAG: Duration = Duration::from_mins(5);

impl Aws {
    pub(super) fn inventory(&self, deadline: Deadline) -> Result<Inventory, CloudError> {
        let (ebs, billed) = (&self.ebs, ["pending", "running", "stopping", "stopped"]);
        let query = ebs.owner.all("DescribeInstances").filter("instance-state-name", billed);
        let node_id = |instance: &Instance| instance.tag_set.get(Ownership::ID_TAG)?.parse().ok();
        let mut instances = ebs.instances(&query, deadline)?;
        let mut volumes = ebs.volumes(&ebs.owner.all("DescribeVolumes"), deadline)?;
        let foreign = instances.extract_if(.., |it| ebs.owner.is_foreign(&it.tag_set)).count()
            + volumes.extract_if(.., |it| ebs.owner.is_foreign(&it.tag_set)).count();
        let nodes: BTreeSet<_> = instances.iter().filter_map(node_id).collect();
        let volumes: BTreeSet<_> = volumes.iter().filter_map(volume_id).collect();
        Ok(Inventory { nodes: Vec::from_iter(nodes), volumes: Vec::from_iter(volumes), foreign })
    }

    /// The instances tagged with `node`, including terminated ones, which EC2 lists for about an
    /// hour.
    pub(super) fn instances_of(
        &self,
        node: NodeId,
        deadline: Deadline,
    ) -> Result<Vec<Instance>, CloudError> {
        self.ebs.instances(&self.ebs.owner.with_id("DescribeInstances", node), deadline)
    }

    pub(super) fn note_launch(&self, node: NodeId) {
        let mut launches = self.recent_launches.locked();
        launches.retain(|_, at| at.elapsed() < MAX_LISTING_LAG);
        launches.insert(node, Instant::now());
    }

    /// Like [`Self::instances_of`], but fails with `OutcomeUnknown` if a recent launch is not
    /// listed yet.
    pub(super) fn known_instances(
        &self,
        node: NodeId,
        deadline: Deadline,
    ) -> Result<Vec<Instance>, CloudError> {
        let found = self.instances_of(node, deadline)?;
        let launches = self.recent_launches.locked();
        let is_fresh = launches.get(&node).is_some_and(|at| at.elapsed() < MAX_LISTING_LAG);
        if is_fresh && !found.iter().any(|one| self.ebs.owner.has_issued(&one.tag_set)) {
            return Err(CloudError::OutcomeUnknown(format!("EC2 does not show {node} yet")));
        }
        Ok(found)
    }

    pub(super) fn live_instance(
        &self,
        node: NodeId,
        deadline: Deadline,
    ) -> Result<Instance, CloudError> {
        let found =
            self.ebs.owner.prefer_own(self.known_instances(node, deadline)?, |one| &one.tag_set);
        found.into_iter().find(|instance| !instance.has_ended()).ok_or(CloudError::NotFound)
    }

    pub(super) fn volumes_of(
        &self,
        id: VolumeId,
        deadline: Deadline,
    ) -> Result<Vec<Volume>, CloudError> {
        let (ebs, owner) = (&self.ebs, &self.ebs.owner);
        let mut found = ebs.volumes(&owner.with_id("DescribeVolumes", id), deadline)?;
        if !found.iter().any(|volume| owner.has_issued(&volume.tag_set)) {
            let query = owner.all("DescribeVolumes").filter("tag-key", [device_key(id)]);
            let siblings = ebs.volumes(&query, deadline)?.into_iter();
            found.extend(siblings.filter(|volume| volume_id(volume) == Some(id)));
        }
        Ok(owner.prefer_own(found, |volume| &volume.tag_set))
    }

    pub(super) fn device_of(
        &self,
        node: NodeId,
        id: VolumeId,
        deadline: Deadline,
    ) -> Result<DeviceName, CloudError> {
        let instance = self.live_instance(node, deadline)?;
        let device = self.volumes_of(id, deadline)?.iter().find_map(|volume| {
            let here = volume.attachment().filter(|it| it.instance_id == instance.instance_id)?;
            Some(devices::in_guest(&instance.instance_type, &volume.volume_id, &here.device))
        });
        device.ok_or(CloudError::NotFound)
    }
}
