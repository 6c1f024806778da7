//! EC2's calls: where a server's machine can go, and what carries an installation's tag.

use std::{collections::BTreeSet, net::Ipv4Addr, time::Duration};

use anyhow::{Context, ensure};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    cloud::aws::{
        ebs,
        failure::{GONE, ignoring},
        images,
        nodes::termination,
        query::Query,
        replies::{Image, Set, Volume, VolumeStatus},
        service::{CALL_TIMEOUT, Service},
    },
    host::distribution::Distribution,
    model::CloudError,
    rest::Deadline,
    units::Arch,
};

/// The tag of the server's machine and disk. Nodes have the cluster's tag instead.
pub(super) const TAG: &str = "snugfit-installation";
const TERMINATION_TIMEOUT: Duration = Duration::from_mins(15);

pub(super) struct Machines {
    pub ec2: Service,
    pub cluster: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Subnet {
    pub subnet_id: String,
    pub vpc_id: String,
    pub availability_zone: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Server {
    pub instance_id: String,
    pub instance_type: String,
    pub ip_address: Option<Ipv4Addr>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reservation {
    instances_set: Set<Server>,
}

#[derive(Deserialize)]
struct Offering {
    location: String,
}

impl Machines {
    /// The subnets with these ids, or with none the default VPC's.
    pub(super) fn subnets(&self, ids: &[String]) -> Result<Vec<Subnet>, CloudError> {
        self.describe(&match ids {
            [] => Query::new("DescribeSubnets").filter("default-for-az", [true]),
            ids => Query::new("DescribeSubnets").list("SubnetId", ids),
        })
    }

    pub(super) fn zones_with(&self, machine_type: &str) -> Result<BTreeSet<String>, CloudError> {
        let query = Query::new("DescribeInstanceTypeOfferings")
            .with("LocationType", "availability-zone")
            .filter("instance-type", [machine_type]);
        Ok(self.describe(&query)?.into_iter().map(|it: Offering| it.location).collect())
    }

    pub(super) fn newest_debian(&self, region: &str, arch: Arch) -> anyhow::Result<String> {
        let query = images::search(Distribution::Debian13, region, arch);
        let images: Vec<Image> = self.describe(&query)?;
        let newest = images.into_iter().max_by(|a, b| a.creation_date.cmp(&b.creation_date));
        Ok(newest.context("Debian has no image of Debian 13 there; give --server-image")?.image_id)
    }

    /// The server's machine, if it runs or is about to.
    pub(super) fn server(&self) -> Result<Option<Server>, CloudError> {
        Ok(self.servers_in(&["pending", "running"])?.pop())
    }

    /// Ends each machine that the server has now, and waits until none of them can act.
    pub(super) fn terminate_servers(&self) -> anyhow::Result<()> {
        let alive = || -> Result<BTreeSet<String>, CloudError> {
            let states = ["pending", "running", "shutting-down", "stopping", "stopped"];
            Ok(self.servers_in(&states)?.into_iter().map(|it| it.instance_id).collect())
        };
        let ending = alive()?;
        ending.iter().try_for_each(|id| self.execute(&termination(id)))?;
        let ended = Deadline::after(TERMINATION_TIMEOUT)
            .poll(|| alive().map(|now| now.is_disjoint(&ending).then_some(())))?;
        ensure!(ended.is_some(), "the server's machine has not shut down yet; try again");
        Ok(())
    }

    pub(super) fn state_disks(&self) -> Result<Vec<Volume>, CloudError> {
        let all: Vec<Volume> = self.describe(&self.tagged("DescribeVolumes"))?;
        Ok(all.into_iter().filter(|volume| !volume.is_gone()).collect())
    }

    /// Deletes the disks that have outlived the stack, as one does that was retained by hand.
    pub(super) fn delete_state_disks(&self) -> Result<(), CloudError> {
        let disks = self.state_disks()?;
        let mut free = disks.iter().filter(|it| it.status == VolumeStatus::Available);
        free.try_for_each(|volume| self.execute(&ebs::deletion(&volume.volume_id)))
    }

    fn servers_in(&self, states: &[&str]) -> Result<Vec<Server>, CloudError> {
        let query = self.tagged("DescribeInstances").filter("instance-state-name", states);
        let reservations: Vec<Reservation> = self.describe(&query)?;
        Ok(reservations.into_iter().flat_map(|it| it.instances_set.item).collect())
    }

    fn tagged(&self, action: &'static str) -> Query {
        Query::new(action).filter(&format!("tag:{TAG}"), [&self.cluster])
    }

    fn describe<T: DeserializeOwned>(&self, query: &Query) -> Result<Vec<T>, CloudError> {
        Ok(self.ec2.describe(query, Deadline::after(CALL_TIMEOUT))?)
    }

    fn execute(&self, query: &Query) -> Result<(), CloudError> {
        Ok(ignoring(GONE, self.ec2.execute(query, Deadline::after(CALL_TIMEOUT))).map(drop)?)
    }
}
