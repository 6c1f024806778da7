//! Compute Engine as one of its machines sees it.

use std::time::Duration;

use reqwest::Method;
use url::Url;

use super::{
    api::{Api, CALL_TIMEOUT},
    auth::Source,
    change::{Change, Step},
    disks::{Disks, NewDisk},
    owner::device_name,
    resources::{Instance, Labels, Zone, name_in},
};
use crate::{
    catalog::{Catalog, VolumeTypes},
    cloud::{Guest, Ownership, settings::gcp::GcpSettings},
    model::{CloudError, VolumeSpec},
    protocol::DeviceName,
    rest::{Client, Deadline, Reply, Request},
    units::Bytes,
};

const NOTICE_TIMEOUT: Duration = Duration::from_secs(5);

struct GcpGuest {
    metadata: Client,
    metadata_url: Url,
    api: Api,
    volume_types: VolumeTypes,
    tags: Labels,
}

pub(in crate::cloud) fn guest(
    settings: &GcpSettings,
    catalog: &Catalog,
    ownership: Ownership,
) -> Result<Box<dyn Guest>, CloudError> {
    let metadata_url = settings.metadata_endpoint.clone().unwrap_or_default().0;
    Ok(Box::new(GcpGuest {
        metadata: Client::for_metadata()?,
        api: Api::new(Source::Machine(metadata_url.clone()), settings.endpoint.clone())?,
        metadata_url,
        volume_types: catalog.volume_types(),
        tags: ownership.tags,
    }))
}

impl GcpGuest {
    fn read(&self, key: &str, deadline: Deadline) -> Result<String, CloudError> {
        let url = self.metadata_url.join(&format!("/computeMetadata/v1/{key}")).expect("a path");
        let request = Request::new(Method::GET, url).header("metadata-flavor", "Google");
        let reply = self.metadata.send(&request, deadline, Reply::is_transient)?;
        if reply.header("metadata-flavor") != Some("Google") {
            let problem = "the metadata service is not Compute Engine's; check --cloud";
            return Err(CloudError::Denied(problem.to_owned()));
        }
        if !reply.status.is_success() {
            return Err(CloudError::OutcomeUnknown(format!("metadata {key}: {}", reply.status)));
        }
        Ok(String::from_utf8_lossy(&reply.body).trim().to_owned())
    }

    /// This machine's zone and name.
    fn locate(&self, deadline: Deadline) -> Result<(Zone, String), CloudError> {
        let zone = Zone {
            project: self.read("project/project-id", deadline)?,
            name: name_in(&self.read("instance/zone", deadline)?).to_owned(),
        };
        Ok((zone, self.read("instance/name", deadline)?))
    }

    /// The same, and its instance resource.
    fn identify(&self, deadline: Deadline) -> Result<(Zone, String, Instance), CloudError> {
        let (zone, name) = self.locate(deadline)?;
        let instance = self.api.get(&zone.instance(&name), deadline)?;
        Ok((zone, name, instance))
    }
}

impl Guest for GcpGuest {
    /// This reads no instance, since tasks could use that permission to read other nodes' join tokens.
    fn delete_machine(&self) -> Result<(), CloudError> {
        let deadline = Deadline::after(CALL_TIMEOUT);
        let (zone, name) = self.locate(deadline)?;
        let change = Change::delete(&zone, zone.instance(&name));
        let operation = self.api.begin_new(&change, deadline)?;
        Ok(self.api.finish(&change, &operation, deadline)?)
    }

    fn is_interrupted(&self) -> Result<bool, CloudError> {
        Ok(self.read("instance/preempted", Deadline::after(NOTICE_TIMEOUT))? == "TRUE")
    }

    /// Neither a local SSD nor a regional disk is enlarged.
    fn enlarge(&self, device: &DeviceName, size: Bytes) -> Result<(), CloudError> {
        let DeviceName::Google(device) = device else { return Err(CloudError::NotFound) };
        let deadline = Deadline::after(CALL_TIMEOUT);
        let (zone, _, instance) = self.identify(deadline)?;
        let attachment = instance.disks.iter().find(|disk| disk.device_name == *device);
        let disk = attachment.ok_or(CloudError::NotFound)?.zonal_disk();
        let disks = Disks { api: &self.api, zone: &zone, deadline };
        disks.enlarge(disk.ok_or(CloudError::Unsupported)?, size)
    }

    fn attach(&self, volume: VolumeSpec) -> Result<DeviceName, CloudError> {
        let deadline = Deadline::after(CALL_TIMEOUT);
        let (zone, name, instance) = self.identify(deadline)?;
        let mut labels = self.tags.clone();
        // The standalone label replaces the cluster's, or a server's sweep would delete the disk.
        labels.insert(Ownership::STANDALONE_TAG.to_owned(), instance.id.clone());
        labels.insert(Ownership::ID_TAG.to_owned(), volume.id.to_string());
        let disk = NewDisk {
            name: format!("snugfit-{}-{}", instance.id, volume.id),
            size: volume.size,
            throughput: volume.throughput,
            volume_type: self.volume_types.for_node(name_in(&instance.machine_type)),
            labels,
        };
        let is_ours = |labels: &Labels| labels.get(Ownership::STANDALONE_TAG) == Some(&instance.id);
        let disks = Disks { api: &self.api, zone: &zone, deadline };
        let device = device_name(volume.id);
        let attached = disks.attach(&name, &disk, &device, is_ours);
        if !matches!(attached, Ok(()) | Err(CloudError::OutcomeUnknown(_))) {
            // Delete the unused disk, since no server's sweep will. The attach error is the one to
            // report.
            let _ = self.api.converge(deadline, || {
                Ok(match disks.get(&disk.name)? {
                    Some(made) if is_ours(&made.labels) && made.users.is_empty() => {
                        Step::Make(Change::delete(&zone, zone.disk(&disk.name)))
                    }
                    _ => Step::Nothing,
                })
            });
        }
        attached.map(|()| DeviceName::Google(device))
    }
}
