//! What is on sale in the region today, joined from EC2 and the Price List.

mod hardware;
mod price_list;

pub(super) use price_list::PriceList;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, SystemTime},
};

use serde::Deserialize;

use self::hardware::Hardware;
use super::{Aws, query::Query};
use crate::{
    catalog::{Catalog, NodeType, Provider, Tariff, VolumeType},
    cloud::Prices,
    model::CloudError,
    rest::Deadline,
    units::Dollars,
};

const FETCH_TIMEOUT: Duration = Duration::from_mins(10);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Offering {
    instance_type: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SpotPrice {
    instance_type: String,
    availability_zone: String,
    spot_price: String,
    timestamp: String,
}

pub(super) fn fetch(aws: &Aws) -> Result<Prices, CloudError> {
    let (deadline, ec2) = (Deadline::after(FETCH_TIMEOUT), &aws.ebs.ec2);
    let price_list = PriceList::new(aws)?;
    let subnets = aws.subnets(deadline)?.into_iter();
    let zones: BTreeSet<String> = subnets.map(|subnet| subnet.availability_zone).collect();
    let in_zones = |query: Query, filter| match zones.is_empty() {
        true => query.with("MaxResults", 1000),
        false => query.with("MaxResults", 1000).filter(filter, &zones),
    };

    let query =
        Query::new("DescribeInstanceTypeOfferings").with("LocationType", "availability-zone");
    let offerings: Vec<Offering> = ec2.describe(&in_zones(query, "location"), deadline)?;
    let offered: BTreeSet<String> = offerings.into_iter().map(|it| it.instance_type).collect();
    // With the current time as the start, only the prices in force are returned.
    let query = Query::new("DescribeSpotPriceHistory")
        .with("StartTime", humantime::format_rfc3339_seconds(SystemTime::now()))
        .list("ProductDescription", ["Linux/UNIX"]);
    let spot = highest_current(ec2.describe(&in_zones(query, "availability-zone"), deadline)?);
    let on_demand = price_list.instances(deadline)?;
    let query = Query::new("DescribeInstanceTypes").with("MaxResults", 100);
    let hardware: Vec<Hardware> = ec2.describe(&query, deadline)?;

    let built_in = Catalog::built_in(Provider::Aws);
    let on_offer = hardware.iter().filter(|it| offered.contains(&it.instance_type));
    let priced = on_offer.filter_map(|it| {
        let name = &it.instance_type;
        it.node_type(*on_demand.get(name)?, spot.get(name).copied(), &built_in)
    });
    let mut node_types: Vec<NodeType> = priced.collect();
    node_types.sort_by(|a, b| a.name.cmp(&b.name));
    let per_gib = price_list.volumes(deadline)?;
    let volume_types = Provider::Aws.volume_types().into_iter().filter_map(|known| {
        let tariff = Tariff::per_gib(per_gib.get(&known.name)?.get());
        Some(VolumeType { tariff, ..known })
    });
    let volume_types: Vec<VolumeType> = volume_types.collect();
    if node_types.is_empty() || volume_types.is_empty() {
        let region = &aws.region;
        return Err(CloudError::Invalid(format!("the Price List has no prices for {region}")));
    }
    Ok(Prices { node_types, volume_types })
}

/// The highest current spot price of each type over the zones. A node may be launched in any of
/// them, so the hourly spending limit holds only if the highest is assumed.
fn highest_current(mut history: Vec<SpotPrice>) -> BTreeMap<String, Dollars> {
    history.sort_by(|a, b| a.timestamp.cmp(&b.timestamp));
    let by_zone =
        history.into_iter().map(|it| ((it.instance_type, it.availability_zone), it.spot_price));
    let latest: BTreeMap<_, _> = by_zone.collect();
    let mut highest = BTreeMap::new();
    for ((name, _), price) in latest {
        let Ok(price) = price.parse::<Dollars>() else { continue };
        let known = highest.entry(name).or_insert(price);
        *known = price.max(*known);
    }
    highest
}
