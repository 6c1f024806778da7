//! EC2 as one of its own instances sees it, through the metadata service and the instance's role.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use reqwest::{Method, StatusCode};
use serde::Deserialize;

use super::{
    credentials::{CredentialCache, Source},
    devices,
    ebs::Ebs,
    query::Query,
    replies::Volume,
    service::{CALL_TIMEOUT, EC2, Service, unreadable},
    tags::Owner,
};
use crate::{
    catalog::VolumeType,
    cloud::{
        Guest, Ownership,
        settings::aws::{AwsSettings, checked_region},
    },
    model::{CloudError, VolumeSpec},
    protocol::DeviceName,
    rest::{Client, Deadline, Reply, Request},
    units::Bytes,
};

/// A spot notice gives two minutes, so a slow answer is dropped and asked for again.
const METADATA_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct AwsGuest {
    settings: AwsSettings,
    volume_type: VolumeType,
    ownership: Ownership,
    metadata: Client,
    machine: OnceLock<Machine>,
    /// The first client token to use for a volume. Unlike a server, the agent retries the same
    /// volume id after a refusal, which uses up tokens.
    first_token: AtomicU32,
}

struct Machine {
    instance_id: String,
    instance_type: String,
    ebs: Ebs,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    instance_id: String,
    instance_type: String,
    region: String,
}

impl AwsGuest {
    pub(super) fn new(
        settings: AwsSettings,
        volume_type: VolumeType,
        ownership: Ownership,
    ) -> Result<Self, CloudError> {
        let metadata = Client::for_metadata()?;
        let (machine, first_token) = (OnceLock::new(), AtomicU32::new(0));
        Ok(Self { settings, volume_type, ownership, metadata, machine, first_token })
    }

    /// Reads a metadata path by IMDSv2, with a new token each time. `None` if nothing is at that
    /// path.
    fn read(&self, path: &str) -> Result<Option<Vec<u8>>, CloudError> {
        let deadline = Deadline::after(METADATA_TIMEOUT);
        let request = |method, path| {
            let mut url = self.settings.metadata_endpoint.clone().unwrap_or_default().0;
            url.set_path(path);
            Request::new(method, url)
        };
        let send = |request: &Request| self.metadata.send(request, deadline, Reply::is_transient);
        let for_token = request(Method::PUT, "/latest/api/token");
        let token = send(&for_token.header("x-aws-ec2-metadata-token-ttl-seconds", "60"))?;
        let mut reading = request(Method::GET, path);
        reading
            .set_secret("x-aws-ec2-metadata-token", &String::from_utf8_lossy(&contents(token)?))
            .map_err(CloudError::Denied)?;
        match send(&reading)? {
            reply if reply.status == StatusCode::NOT_FOUND => Ok(None),
            reply => contents(reply).map(Some),
        }
    }

    fn machine(&self) -> Result<&Machine, CloudError> {
        if let Some(machine) = self.machine.get() {
            return Ok(machine);
        }
        let document = self.read("/latest/dynamic/instance-identity/document")?.unwrap_or_default();
        let Identity { instance_id, instance_type, region } = serde_json::from_slice(&document)
            .map_err(|error| unreadable("the request for this instance's identity", error))?;
        let credential_cache =
            CredentialCache::new(Source::MachineRole, checked_region(&region)?, &self.settings);
        let ebs = Ebs {
            ec2: Service::new(EC2, &region, self.settings.endpoint.as_ref(), &credential_cache)?,
            owner: Owner::standalone(self.ownership.clone(), &instance_id),
            volume_type: self.volume_type.clone(),
            kms_key: self.settings.kms_key.clone(),
        };
        Ok(self.machine.get_or_init(|| Machine { instance_id, instance_type, ebs }))
    }
}

fn contents(reply: Reply) -> Result<Vec<u8>, CloudError> {
    let message = || format!("the instance metadata service answered {}", reply.status);
    match reply.status {
        StatusCode::OK => Ok(reply.body),
        _ if reply.is_transient() => Err(CloudError::OutcomeUnknown(message())),
        _ => Err(CloudError::Denied(message())),
    }
}

impl Guest for AwsGuest {
    /// Does nothing: a node is launched to terminate when it shuts down, which needs no role.
    fn delete_machine(&self) -> Result<(), CloudError> {
        Ok(())
    }

    fn is_interrupted(&self) -> Result<bool, CloudError> {
        Ok(self.read("/latest/meta-data/spot/instance-action")?.is_some())
    }

    /// Only a volume that is attached to this instance can be enlarged.
    fn enlarge(&self, device: &DeviceName, size: Bytes) -> Result<(), CloudError> {
        let (deadline, Machine { instance_id, instance_type, ebs }) =
            (Deadline::after(CALL_TIMEOUT), self.machine()?);
        let query = Query::new("DescribeVolumes").filter("attachment.instance-id", [instance_id]);
        let is_target = |volume: &&Volume| {
            let name = |at: &str| devices::in_guest(instance_type, &volume.volume_id, at);
            volume.attachment().is_some_and(|it| name(&it.device) == *device)
        };
        let attached = ebs.volumes(&query, deadline)?;
        ebs.enlarge(attached.iter().find(is_target).ok_or(CloudError::NotFound)?, size, deadline)
    }

    fn attach(&self, volume: VolumeSpec) -> Result<DeviceName, CloudError> {
        let (deadline, Machine { instance_id, ebs, .. }) =
            (Deadline::after(CALL_TIMEOUT), self.machine()?);
        let unseen = || CloudError::OutcomeUnknown(format!("EC2 does not show {instance_id} yet"));
        let instance = ebs.instance(instance_id, deadline)?.ok_or_else(unseen)?;
        let renew_tokens = || self.first_token.store(fastrand::u32(..), Relaxed);
        let made = ebs.create(volume, self.first_token.load(Relaxed).into(), &instance, deadline);
        if made.as_ref().is_err_and(CloudError::is_definite) {
            renew_tokens();
        }
        let id = made?;
        match ebs.attach(&id, volume.id, &instance, deadline) {
            Ok(device) => Ok(devices::in_guest(&instance.instance_type, &id, &device)),
            Err(error @ (CloudError::Throttled | CloudError::OutcomeUnknown(_))) => Err(error),
            Err(error) => {
                renew_tokens();
                // Delete the volume here, because no server's sweep will.
                let left = ebs.volume(&id, deadline).transpose();
                match left.map(|left| ebs.delete(&left?, volume.id, deadline)) {
                    Some(Err(cause)) => Err(CloudError::Denied(format!(
                        "{error}; {id} is left and still billed, so delete it: {cause}"
                    ))),
                    _ => Err(error),
                }
            }
        }
    }
}
