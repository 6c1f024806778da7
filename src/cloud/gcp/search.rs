//! Finding what the cluster has, in every zone of its region.

use serde::de::DeserializeOwned;

use super::{
    Gcp,
    api::Service,
    resources::{Instance, Listed, Region, Zone, name_in},
};
use crate::{
    cloud::Inventory,
    host::Locked,
    model::{CloudError, NodeId, VolumeId},
    rest::Deadline,
};

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Instance,
    Disk,
}

impl Kind {
    fn collection(self) -> &'static str {
        match self {
            Self::Instance => "instances",
            Self::Disk => "disks",
        }
    }

    /// The fields to ask for in a listing. A whole instance would include its boot script.
    fn fields(self) -> &'static str {
        match self {
            Self::Instance => "nextPageToken,items(name,labels)",
            Self::Disk => "nextPageToken,items(name,labels,users)",
        }
    }
}

impl Gcp {
    pub(super) fn read_region(&self, deadline: Deadline) -> Result<Region, CloudError> {
        Ok(self.api.get(&format!("projects/{}/regions/{}", self.project, self.region), deadline)?)
    }

    /// All of the region's zones, since the configured ones may have been different when a node was
    /// launched. This is read before any listing, so a wrong project is an error and not an empty
    /// list.
    pub(super) fn region_zones(&self, deadline: Deadline) -> Result<&[Zone], CloudError> {
        if let Some(zones) = self.region_zones.get() {
            return Ok(zones);
        }
        let mut links = self.read_region(deadline)?.zones;
        links.sort();
        let zone =
            |link: &String| Zone { project: self.project.clone(), name: name_in(link).into() };
        Ok(self.region_zones.get_or_init(|| links.iter().map(zone).collect()))
    }

    pub(super) fn launch_zones(&self, deadline: Deadline) -> Result<Vec<String>, CloudError> {
        Ok(match &self.settings.zones[..] {
            [] => self.region_zones(deadline)?.iter().map(|zone| zone.name.clone()).collect(),
            zones => zones.iter().map(ToString::to_string).collect(),
        })
    }

    pub(super) fn remember(&self, name: &str, zone: &Zone) {
        let mut last_seen = self.last_seen.locked();
        last_seen.insert(name.to_owned(), zone.name.clone());
    }

    /// Finds a resource by name, which unlike a listing does not lag. If one zone does not answer,
    /// the others are still searched.
    pub(super) fn find<T: DeserializeOwned>(
        &self,
        kind: Kind,
        name: &str,
        deadline: Deadline,
    ) -> Result<Option<(Zone, T)>, CloudError> {
        let mut zones = self.region_zones(deadline)?.to_vec();
        let last_seen = self.last_seen.locked();
        zones.sort_by_key(|zone| last_seen.get(name) != Some(&zone.name));
        drop(last_seen);
        let mut outcome = Ok(None);
        for zone in zones {
            let path = zone.path(&format!("{}/{name}", kind.collection()));
            match self.api.get_if_there(&path, deadline) {
                Ok(Some(found)) => return Ok(Some((zone, found))),
                Ok(None) => {}
                Err(error @ CloudError::OutcomeUnknown(_)) => outcome = Err(error),
                Err(error) => return Err(error),
            }
        }
        outcome
    }

    pub(super) fn node(
        &self,
        node: NodeId,
        deadline: Deadline,
    ) -> Result<(Zone, Instance), CloudError> {
        let found = self.find::<Instance>(Kind::Instance, &self.owner.name(node), deadline)?;
        found.filter(|(_, it)| self.owner.owns(&it.labels)).ok_or(CloudError::NotFound)
    }

    /// The zone and name of the resource labelled with `id`: this state folder's, or else
    /// another's.
    pub(super) fn find_labelled(
        &self,
        kind: Kind,
        id: &str,
        deadline: Deadline,
    ) -> Result<Option<(Zone, String)>, CloudError> {
        let has_id = |it: &Listed| {
            self.owner.id_in(&it.labels) == Some(id) && !self.owner.is_foreign(&it.name)
        };
        let own = self.find::<Listed>(kind, &self.owner.name(id), deadline)?;
        let found = match own.filter(|(_, it)| has_id(it)) {
            None => self.owned(kind, deadline)?.into_iter().find(|(_, it)| has_id(it)),
            own => own,
        };
        Ok(found.map(|(zone, it)| (zone, it.name)))
    }

    /// Lists the cluster's resources zone by zone. An aggregated list fails whenever any zone in
    /// the world does.
    pub(super) fn owned(
        &self,
        kind: Kind,
        deadline: Deadline,
    ) -> Result<Vec<(Zone, Listed)>, CloudError> {
        let filter = self.owner.filter();
        let query = [("filter", filter.as_str()), ("fields", kind.fields())];
        let mut owned = Vec::new();
        for zone in self.region_zones(deadline)? {
            let url = self.api.url(Service::Compute, &zone.path(kind.collection()), &query);
            let listed =
                self.api.list(&url, deadline, |it: &Listed| self.owner.owns(&it.labels))?;
            owned.extend(listed.into_iter().map(|it| (zone.clone(), it)));
        }
        Ok(owned)
    }

    /// A stopped instance is listed, since its disks are billed. A boot disk that has lost its
    /// instance is listed as that node.
    pub(super) fn inventory(&self, deadline: Deadline) -> Result<Inventory, CloudError> {
        let mut owned = self.owned(Kind::Instance, deadline)?;
        owned.extend(self.owned(Kind::Disk, deadline)?);
        let foreign = owned.extract_if(.., |(_, it)| self.owner.is_foreign(&it.name)).count();
        let mut inventory = Inventory { foreign, ..Inventory::default() };
        for (_, it) in &owned {
            let id = self.owner.id_in(&it.labels).unwrap_or_default();
            inventory.nodes.extend(id.parse::<NodeId>().ok().filter(|_| it.users.is_empty()));
            inventory.volumes.extend(id.parse::<VolumeId>().ok());
        }
        inventory.nodes.sort_unstable();
        inventory.nodes.dedup();
        inventory.volumes.sort_unstable();
        inventory.volumes.dedup();
        let seen = owned.into_iter().map(|(zone, it)| (it.name, zone.name)).collect();
        *self.last_seen.locked() = seen;
        Ok(inventory)
    }
}
