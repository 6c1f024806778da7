//! The settings, clients and caches that the calls for a cluster on EC2 share.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, atomic::AtomicBool},
    time::Instant,
};

use super::{
    credentials::CredentialCache,
    ebs::Ebs,
    query::Query,
    rate_limiter::RateLimiter,
    replies::{Image, Subnet},
    service::{Api, Service},
};
use crate::{
    catalog::Catalog,
    cloud::{BootScript, settings::aws::AwsSettings},
    model::{CloudError, NodeId},
    rest::Deadline,
};

/// One cluster in one region.
pub(super) struct Aws {
    pub settings: AwsSettings,
    pub region: String,
    pub catalog: Catalog,
    pub boot: BootScript,
    pub credential_cache: Arc<CredentialCache>,
    pub ebs: Ebs,
    pub rate_limiter: RateLimiter,
    /// The images found so far, by the key of the setting that names each.
    pub images: Mutex<BTreeMap<&'static str, Arc<Image>>>,
    pub recent_launches: Mutex<BTreeMap<NodeId, Instant>>,
    pub skips_waits: AtomicBool,
}

impl Aws {
    pub(super) fn service(&self, api: Api, region: &str) -> Result<Service, CloudError> {
        Service::new(api, region, self.settings.endpoint.as_ref(), &self.credential_cache)
    }

    /// The configured subnets, or else the default VPC's.
    pub(super) fn subnets(&self, deadline: Deadline) -> Result<Vec<Subnet>, CloudError> {
        let query = match self.settings.subnets.as_slice() {
            [] => Query::new("DescribeSubnets").filter("default-for-az", [true]),
            ids => Query::new("DescribeSubnets").filter("subnet-id", ids),
        };
        Ok(self.ebs.ec2.describe(&query, deadline)?)
    }
}
