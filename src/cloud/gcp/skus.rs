//! Cloud Billing's list of what Compute Engine charges for. Only a SKU's description says what it is.

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_with::{DisplayFromStr, serde_as};

use crate::{catalog::HOURS_IN_MONTH, model::Market};

const GB_IN_GIB: f64 = 1.073_741_824;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Sku {
    description: String,
    category: Category,
    pub service_regions: Vec<String>,
    pricing_info: Vec<PricingInfo>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Category {
    usage_type: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PricingInfo {
    pricing_expression: Expression,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Expression {
    usage_unit: String,
    tiered_rates: Vec<Tier>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Tier {
    unit_price: Money,
}

#[serde_as]
#[derive(Default, Deserialize)]
#[serde(default)]
struct Money {
    #[serde_as(as = "DisplayFromStr")]
    units: i64,
    nanos: i32,
}

impl Sku {
    /// What the SKU is for, and its market. The subject is the description without the place, the
    /// market and the word "Instance", which only some descriptions have.
    fn subject(&self) -> Option<(String, Market)> {
        if !matches!(self.category.usage_type.as_str(), "OnDemand" | "Preemptible") {
            return None;
        }
        let text = self.description.split(" in ").next()?.trim_end_matches(" running");
        let subject = text
            .trim_start_matches("Spot Preemptible ")
            .trim_end_matches(" attached to Spot Preemptible VMs");
        let market = if subject == text { Market::OnDemand } else { Market::Spot };
        Some((subject.replace(" Instance", ""), market))
    }

    /// Dollars an hour, for one unit or one GiB. The last tier is used, since the first can be a
    /// free allowance.
    fn hourly(&self) -> Option<f64> {
        let expression = &self.pricing_info.last()?.pricing_expression;
        let Money { units, nanos } = expression.tiered_rates.last()?.unit_price;
        let scale = match expression.usage_unit.as_str() {
            "h" | "GiBy.h" => 1.0,
            "GBy.h" => GB_IN_GIB,
            "GiBy.mo" => 1.0 / HOURS_IN_MONTH as f64,
            "GBy.mo" => GB_IN_GIB / HOURS_IN_MONTH as f64,
            _ => return None,
        };
        Some((units as f64 + f64::from(nanos) / 1e9) * scale).filter(|&rate| rate > 0.0)
    }
}

/// One region's hourly rates. Subjects must match exactly, so custom, sole-tenant, reserved and
/// regional variants are never taken for the plain one.
pub(super) struct Rates(FxHashMap<(String, Market), f64>);

impl Rates {
    /// Where two SKUs have the same subject, the higher rate is used.
    pub(super) fn new(skus: &[Sku]) -> Self {
        let mut rates = FxHashMap::<_, f64>::default();
        for (subject, rate) in skus.iter().filter_map(|sku| sku.subject().zip(sku.hourly())) {
            let known = rates.entry(subject).or_default();
            *known = known.max(rate);
        }
        Self(rates)
    }

    pub(super) fn of(&self, subject: &str, market: Market) -> Option<f64> {
        self.0.get(&(subject.to_owned(), market)).copied()
    }
}
