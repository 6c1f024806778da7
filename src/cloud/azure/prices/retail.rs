//! The Retail Prices API.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;

use crate::{
    catalog::{HOURS_IN_MONTH, Tariff, VolumeType},
    cloud::azure::arm::Arm,
    model::CloudError,
    rest::Deadline,
    units::Dollars,
};

/// The numbers of the tiers from 4 GiB up: P1, P2 and so on to P80.
const TIER_NUMBERS: [u8; 14] = [1, 2, 3, 4, 6, 10, 15, 20, 30, 40, 50, 60, 70, 80];

pub(super) struct PriceList<'a> {
    pub client: Arm,
    pub region: &'a str,
    pub deadline: Deadline,
}

/// A size's hourly prices with Linux.
#[derive(Clone, Copy, Default)]
pub(super) struct Rates {
    pub on_demand: Option<Dollars>,
    pub spot: Option<Dollars>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Meter {
    product_name: String,
    sku_name: String,
    meter_name: String,
    arm_sku_name: Option<String>,
    retail_price: f64,
    unit_of_measure: String,
    effective_start_date: Timestamp,
    effective_end_date: Option<Timestamp>,
}

impl PriceList<'_> {
    /// The prices of machines, by the size's name in lower case.
    pub(super) fn machines(&self) -> Result<BTreeMap<String, Rates>, CloudError> {
        let mut rates = BTreeMap::<String, Rates>::new();
        for meter in self.meters("serviceName eq 'Virtual Machines'")? {
            // Skip other products that share the size's name. Low priority is sold only through
            // Batch.
            let product = meter.product_name.replace(' ', "");
            let is_other = ["Windows", "CloudServices", "DedicatedHost"]
                .iter()
                .any(|other| product.contains(other));
            if is_other || meter.sku_name.ends_with("Low Priority") {
                continue;
            }
            let (Some(size), "1 Hour") = (&meter.arm_sku_name, &*meter.unit_of_measure) else {
                continue;
            };
            let rates = rates.entry(size.to_lowercase()).or_default();
            let is_spot = meter.sku_name.ends_with(" Spot");
            let rate = if is_spot { &mut rates.spot } else { &mut rates.on_demand };
            *rate = Some(Dollars::from_f64(meter.retail_price));
        }
        Ok(rates)
    }

    /// The volume type `known` at today's prices. `None` if the region does not sell it.
    pub(super) fn disks(&self, known: VolumeType) -> Result<Option<VolumeType>, CloudError> {
        let (product, letter) = match known.name.as_str() {
            "StandardSSD_LRS" => ("Standard SSD Managed Disks", 'E'),
            "Premium_LRS" => ("Premium SSD Managed Disks", 'P'),
            "PremiumV2_LRS" => ("Azure Premium SSD v2", 'P'),
            _ => return Ok(None),
        };
        let meters =
            self.meters(&format!("serviceName eq 'Storage' and productName eq '{product}'"))?;
        // A tier also has meters for operations, bursting and mounts, and a ZRS variant, so match
        // exactly.
        let price = |sku: &str, name: &str, unit: &str| {
            let is_match = |it: &&Meter| {
                (&*it.sku_name, &*it.meter_name, &*it.unit_of_measure) == (sku, name, unit)
            };
            meters.iter().rfind(is_match).map(|meter| meter.retail_price)
        };
        let tariff = match &known.tariff {
            Tariff::Tiers(tiers) => {
                let priced = tiers.iter().zip(TIER_NUMBERS).filter_map(|(&(size, _), number)| {
                    let sku = format!("{letter}{number} LRS");
                    Some((size, Dollars::from_f64(price(&sku, &format!("{sku} Disk"), "1/Month")?)))
                });
                let tiers: Vec<_> = priced.collect();
                (!tiers.is_empty()).then(|| Tariff::Tiers(tiers.into()))
            }
            Tariff::BySize { .. } => price(
                "Premium LRS",
                "Premium LRS Provisioned Capacity",
                "1 GiB/Hour",
            )
            .map(|hourly| Tariff::per_gib(Dollars::from_f64(hourly * HOURS_IN_MONTH as f64).get())),
        };
        Ok(tariff.map(|tariff| VolumeType { tariff, ..known }))
    }

    /// The meters in force, oldest first. The list also has past and future prices, and
    /// placeholders of 0.
    fn meters(&self, filter: &str) -> Result<Vec<Meter>, CloudError> {
        let region = self.region;
        let filter =
            format!("{filter} and armRegionName eq '{region}' and priceType eq 'Consumption'");
        let mut url = self.client.url(&"/api/retail/prices", "2023-01-01-preview");
        url.query_pairs_mut().append_pair("$filter", &filter);
        let (mut meters, now) = (self.client.list::<Meter>(url, self.deadline)?, Timestamp::now());
        meters.retain(|meter| {
            meter.retail_price > 0.0
                && meter.effective_start_date <= now
                && meter.effective_end_date.is_none_or(|end| now < end)
        });
        meters.sort_by_key(|meter| meter.effective_start_date);
        Ok(meters)
    }
}
