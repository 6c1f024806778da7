//! Amazon EC2 and EBS.

mod checks;
mod cluster;
mod credentials;
mod devices;
mod ebs;
mod failure;
mod guest;
mod images;
pub(crate) mod installation;
mod inventory;
mod nodes;
mod prices;
mod query;
mod rate_limiter;
mod reach;
mod refusal;
mod replies;
mod service;
mod tags;
mod volumes;

use std::{
    net::IpAddr,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use self::{
    cluster::Aws,
    credentials::{CredentialCache, Source},
    ebs::Ebs,
    guest::AwsGuest,
    rate_limiter::RateLimiter,
    service::{CALL_TIMEOUT, EC2, Service},
    tags::Owner,
};
use super::{
    BootScript, Check, Cloud, Fault, Guest, Inventory, Ownership, PaidCloud, Prices, calls,
    settings::aws::AwsSettings,
};
use crate::{
    catalog::Catalog,
    model::{CloudCall, CloudError, NodeId, VolumeId},
    protocol::DeviceName,
    rest::Deadline,
};

pub(super) fn open(
    settings: &AwsSettings,
    catalog: &Catalog,
    ownership: Ownership,
    boot: BootScript,
) -> Result<Box<dyn PaidCloud>, CloudError> {
    let region = settings.region()?;
    let source = settings.profile.clone().map_or(Source::DefaultChain, Source::Profile);
    let credential_cache = CredentialCache::new(source, region, settings);
    let ebs = Ebs {
        ec2: Service::new(EC2, region, settings.endpoint.as_ref(), &credential_cache)?,
        owner: Owner::cluster(ownership),
        volume_type: catalog.volume_type().clone(),
        kms_key: settings.kms_key.clone(),
    };
    Ok(Box::new(Aws {
        settings: settings.clone(),
        region: region.to_owned(),
        catalog: catalog.clone(),
        boot,
        credential_cache,
        ebs,
        rate_limiter: RateLimiter::default(),
        images: Mutex::default(),
        recent_launches: Mutex::default(),
        skips_waits: AtomicBool::new(false),
    }))
}

pub(super) fn guest(
    settings: &AwsSettings,
    catalog: &Catalog,
    ownership: Ownership,
) -> Result<Box<dyn Guest>, CloudError> {
    Ok(Box::new(AwsGuest::new(settings.clone(), catalog.volume_type().clone(), ownership)?))
}

impl Cloud for Aws {
    fn call(&self, call: &CloudCall) -> Result<(), CloudError> {
        calls::dispatch(self, call, Deadline::after(CALL_TIMEOUT))
    }

    fn list(&self) -> Result<Inventory, CloudError> {
        self.inventory(Deadline::after(CALL_TIMEOUT))
    }

    fn skip_waits(&self) {
        self.skips_waits.store(true, Ordering::Relaxed);
    }
}

impl PaidCloud for Aws {
    fn zones(&self) -> Vec<String> {
        self.settings.subnets.clone()
    }

    fn locate(&self, node: NodeId, volume: VolumeId) -> Result<DeviceName, CloudError> {
        self.device_of(node, volume, Deadline::after(CALL_TIMEOUT))
    }

    fn prices(&self) -> Result<Prices, CloudError> {
        prices::fetch(self)
    }

    fn checks(&self) -> Vec<Check> {
        checks::run(self)
    }

    fn check_reach(&self, server: IpAddr) -> Result<(), Fault> {
        reach::check(self, server)
    }
}
