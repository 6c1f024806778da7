//! Amazon EC2 and EBS.

mod checks;
mod credentials;
mod devices;
mod ebs;
mod failure;
mod guest;
mod images;
mod inventory;
mod nodes;
mod prices;
mod query;
mod rate_limiter;
mod replies;
mod service;
mod settings;
mod tags;
mod volumes;

pub(crate) use settings::AwsSettings;

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use self::{
    credentials::{CredentialCache, Source},
    ebs::Ebs,
    guest::AwsGuest,
    query::Query,
    rate_limiter::RateLimiter,
    replies::{Image, Subnet},
    service::{Api, EC2, Service},
    tags::Owner,
};
use super::{BootScript, Check, Cloud, Guest, Inventory, Ownership, PaidCloud, Prices, calls};
use crate::{
    catalog::Catalog,
    model::{CloudCall, CloudError, NodeId, VolumeId},
    protocol::DeviceName,
    rest::Deadline,
};

const CALL_TIMEOUT: Duration = Duration::from_secs(45);

/// One cluster in one region.
struct Aws {
    settings: AwsSettings,
    region: String,
    catalog: Catalog,
    boot: BootScript,
    credential_cache: Arc<CredentialCache>,
    ebs: Ebs,
    rate_limiter: RateLimiter,
    /// The images found so far, by the key of the setting that names each.
    images: Mutex<BTreeMap<&'static str, Arc<Image>>>,
    recent_launches: Mutex<BTreeMap<NodeId, Instant>>,
    skips_waits: AtomicBool,
}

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

impl Aws {
    fn service(&self, api: Api, region: &str) -> Result<Service, CloudError> {
        Service::new(api, region, self.settings.endpoint.as_ref(), &self.credential_cache)
    }

    /// The configured subnets, or else the default VPC's.
    fn subnets(&self, deadline: Deadline) -> Result<Vec<Subnet>, CloudError> {
        let query = match self.settings.subnets.as_slice() {
            [] => Query::new("DescribeSubnets").filter("default-for-az", [true]),
            ids => Query::new("DescribeSubnets").filter("subnet-id", ids),
        };
        Ok(self.ebs.ec2.describe(&query, deadline)?)
    }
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
}
