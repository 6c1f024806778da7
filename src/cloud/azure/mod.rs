//! Azure virtual machines and managed disks.

mod arm;
mod checks;
mod credential;
mod delete;
mod disks;
mod error;
mod guest;
mod locks;
mod machine_body;
mod model;
mod nodes;
mod prices;
mod required;
mod settings;
mod volumes;

pub(crate) use settings::AzureSettings;

use std::{
    collections::BTreeSet,
    fmt::Display,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use self::{
    arm::Arm,
    disks::Disks,
    locks::ResourceLocks,
    model::{Disk, Machine, Resource, ResourceId},
    required::Required,
};
use super::{BootScript, Check, Cloud, Guest, Inventory, Ownership, PaidCloud, Prices, calls};
use crate::{
    catalog::{Catalog, VolumeTypes},
    model::{CloudCall, CloudError, NodeId, VolumeId},
    protocol::DeviceName,
    rest::Deadline,
};

/// Together with [`CLEAN_UP_TIMEOUT`], this stays within the 50 s that [`PaidCloud`] promises.
const CALL_TIMEOUT: Duration = Duration::from_secs(42);
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(7);

struct Azure {
    settings: AzureSettings,
    catalog: Catalog,
    volume_types: VolumeTypes,
    ownership: Ownership,
    boot: BootScript,
    arm: Arm,
    locks: ResourceLocks,
    skips_waits: AtomicBool,
}

pub(super) fn open(
    settings: &AzureSettings,
    catalog: &Catalog,
    ownership: Ownership,
    boot: BootScript,
) -> Result<Box<dyn PaidCloud>, CloudError> {
    Ok(Box::new(Azure {
        arm: Arm::new(settings, settings.credential)?,
        settings: settings.clone(),
        catalog: catalog.clone(),
        volume_types: catalog.volume_types(),
        ownership,
        boot,
        locks: ResourceLocks::default(),
        skips_waits: AtomicBool::new(false),
    }))
}

pub(super) fn guest(
    settings: &AzureSettings,
    catalog: &Catalog,
    ownership: Ownership,
) -> Result<Box<dyn Guest>, CloudError> {
    Ok(Box::new(guest::AzureGuest::new(settings, catalog.volume_type(), ownership)?))
}

impl Cloud for Azure {
    fn call(&self, call: &CloudCall) -> Result<(), CloudError> {
        calls::dispatch(self, call, Deadline::after(CALL_TIMEOUT))
    }

    /// Stopped and failed machines are listed too, since they are billed until they are deleted.
    fn list(&self) -> Result<Inventory, CloudError> {
        let deadline = Deadline::after(CALL_TIMEOUT);
        let (mut machines, mut disks) =
            (self.owned::<Machine>(deadline)?, self.owned::<Disk>(deadline)?);
        let foreign = machines.extract_if(.., |it| self.is_foreign(it)).count()
            + disks.extract_if(.., |it| self.is_foreign(it)).count();
        // A boot disk has its machine's tags, so one that was left behind is listed as that node.
        let tags = machines.iter().map(Resource::tags).chain(disks.iter().map(Resource::tags));
        let ids: Vec<&String> = tags.filter_map(|tags| tags.get(Ownership::ID_TAG)).collect();
        let nodes: BTreeSet<NodeId> = ids.iter().filter_map(|id| id.parse().ok()).collect();
        let volumes: BTreeSet<VolumeId> = ids.iter().filter_map(|id| id.parse().ok()).collect();
        Ok(Inventory { nodes: Vec::from_iter(nodes), volumes: Vec::from_iter(volumes), foreign })
    }

    fn skip_waits(&self) {
        self.skips_waits.store(true, Ordering::Relaxed);
    }
}

impl PaidCloud for Azure {
    fn zones(&self) -> Vec<String> {
        self.settings.zones.iter().map(ToString::to_string).collect()
    }

    fn locate(&self, node: NodeId, volume: VolumeId) -> Result<DeviceName, CloudError> {
        let machine: Machine = self.own(node, Deadline::after(CALL_TIMEOUT))?;
        let attached = machine.attachment(&self.id_for::<Disk>(volume)?);
        attached.map(|disk| DeviceName::AzureLun(disk.lun)).ok_or(CloudError::NotFound)
    }

    fn prices(&self) -> Result<Prices, CloudError> {
        prices::fetch(&self.arm, &self.settings)
    }

    fn checks(&self) -> Vec<Check> {
        checks::run(&self.arm, &self.settings, self.catalog.volume_type())
    }
}

impl Azure {
    /// A name is unique in its resource group whatever the zone, so it is the idempotency token.
    fn id_for<T: Resource>(&self, id: impl Display) -> Result<ResourceId, CloudError> {
        Ok(self.settings.group()?.compute(T::KIND).child(&self.name_for(id)))
    }

    fn name_for(&self, id: impl Display) -> String {
        format!("snugfit-{}-{id}", self.ownership.store_id)
    }

    /// Whether a resource with the cluster's tag is left alone, as another state folder's or
    /// another region's. A resource group can span regions, and what this state folder made is its
    /// own in any.
    fn is_foreign(&self, resource: &impl Resource) -> bool {
        let is_own = resource.id().name().to_ascii_lowercase().starts_with(&self.name_for(""));
        // Azure takes `East US`, and answers with `eastus`.
        let differs =
            |region: &String| !region.replace(' ', "").eq_ignore_ascii_case(resource.location());
        let is_elsewhere = self.settings.region.as_ref().is_some_and(differs);
        !is_own && (self.ownership.ignores_foreign || is_elsewhere)
    }

    fn owns(&self, resource: &impl Resource) -> bool {
        let tags = resource.tags();
        tags.get(Ownership::CLUSTER_TAG) == Some(&self.ownership.cluster)
            && !tags.contains_key(Ownership::STANDALONE_TAG)
    }

    /// The resource that this state folder created for `id`, provided that it still has the
    /// ownership tag.
    fn own<T: Resource>(&self, id: impl Display, deadline: Deadline) -> Result<T, CloudError> {
        let found = self.arm.get::<T>(&self.id_for::<T>(id)?, deadline)?;
        found.filter(|found| self.owns(found)).ok_or(CloudError::NotFound)
    }

    /// Resource Manager's search by tag lags by minutes, so the whole resource group is read.
    fn owned<T: Resource>(&self, deadline: Deadline) -> Result<Vec<T>, CloudError> {
        let url = self.arm.url(&self.settings.group()?.compute(T::KIND), T::API_VERSION);
        let mut all: Vec<T> = self.arm.list(url, deadline)?;
        all.retain(|resource| self.owns(resource));
        Ok(all)
    }

    /// The resources with this id: this state folder's own, or else those that other state folders
    /// left.
    fn find<T: Resource>(
        &self,
        id: &impl Display,
        deadline: Deadline,
    ) -> Result<Vec<T>, CloudError> {
        match self.own(id, deadline) {
            Err(CloudError::NotFound) => {
                let (mut all, id) = (self.owned::<T>(deadline)?, id.to_string());
                all.retain(|it| {
                    it.tags().get(Ownership::ID_TAG) == Some(&id) && !self.is_foreign(it)
                });
                Ok(all)
            }
            own => own.map(|own| vec![own]),
        }
    }

    fn region(&self) -> Result<&str, CloudError> {
        Ok(self.settings.region.required(required::REGION)?)
    }

    fn disks(&self) -> Disks<'_> {
        Disks { arm: &self.arm, volume_type: self.catalog.volume_type() }
    }

    /// The disk operations for a machine of this size, which decides the volume type.
    fn disks_for(&self, size: &str) -> Disks<'_> {
        Disks { arm: &self.arm, volume_type: self.volume_types.for_node(size) }
    }
}
