//! On-demand and volume prices, from the Price List's `GetProducts`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    cloud::aws::{
        Aws,
        failure::Failure,
        service::{PRICING, Service, unreadable},
    },
    model::CloudError,
    rest::Deadline,
    units::Dollars,
};

/// The Price List is served from few regions, and each of those has the prices of all regions.
const SERVED_FROM: &str = "us-east-1";

/// Filters that leave one price for each instance type. The product family is not filtered, since
/// bare metal has its own.
const PLAIN_LINUX: &[(&str, &str)] = &[
    ("operatingSystem", "Linux"),
    ("tenancy", "Shared"),
    ("preInstalledSw", "NA"),
    ("capacitystatus", "Used"),
    ("marketoption", "OnDemand"),
];
const STORAGE: &[(&str, &str)] = &[("productFamily", "Storage")];

pub(in crate::cloud::aws) struct PriceList<'a> {
    service: Service,
    region: &'a str,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    /// Each string is itself a JSON document.
    price_list: Vec<String>,
    next_token: Option<String>,
}

#[derive(Deserialize)]
struct Item {
    product: Product,
    #[serde(default)]
    terms: Terms,
}

#[derive(Deserialize)]
struct Product {
    attributes: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
struct Terms {
    #[serde(default, rename = "OnDemand")]
    on_demand: BTreeMap<String, Term>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Term {
    price_dimensions: BTreeMap<String, Dimension>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Dimension {
    unit: String,
    price_per_unit: BTreeMap<String, String>,
}

impl<'a> PriceList<'a> {
    pub(in crate::cloud::aws) fn new(aws: &'a Aws) -> Result<Self, CloudError> {
        let region = aws.region.as_str();
        if ["cn-", "us-gov-", "eusc-"].iter().any(|partition| region.starts_with(partition)) {
            return Err(CloudError::Invalid(format!(
                "credentials for {region} cannot read the Price List in dollars; give the prices \
                 in a file, with --catalog"
            )));
        }
        Ok(Self { service: aws.service(PRICING, SERVED_FROM)?, region })
    }

    /// The hourly price of each instance type.
    pub(super) fn instances(
        &self,
        deadline: Deadline,
    ) -> Result<BTreeMap<String, Dollars>, Failure> {
        self.prices(PLAIN_LINUX, "instanceType", "Hrs", deadline)
    }

    /// The price of a GiB-month of each volume type.
    pub(super) fn volumes(&self, deadline: Deadline) -> Result<BTreeMap<String, Dollars>, Failure> {
        self.prices(STORAGE, "volumeApiName", "GB-Mo", deadline)
    }

    /// Tests the permission by reading one page, since this service has no dry run.
    pub(in crate::cloud::aws) fn probe(&self, deadline: Deadline) -> Result<(), Failure> {
        self.page(STORAGE, None, deadline).map(drop)
    }

    /// The prices by the value of the attribute `name`. Where a value has several, the highest is
    /// used.
    fn prices(
        &self,
        filters: &[(&str, &str)],
        name: &str,
        unit: &str,
        deadline: Deadline,
    ) -> Result<BTreeMap<String, Dollars>, Failure> {
        let (mut prices, mut token) = (BTreeMap::new(), None);
        loop {
            let page = self.page(filters, token, deadline)?;
            for text in page.price_list {
                let item: Item = serde_json::from_str(&text)
                    .map_err(|error| unreadable("GetProducts", error))?;
                if let Some((name, price)) = item.product.attributes.get(name).zip(item.price(unit))
                {
                    let known = prices.entry(name.clone()).or_insert(price);
                    *known = price.max(*known);
                }
            }
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(prices);
            }
        }
    }

    fn page(
        &self,
        filters: &[(&str, &str)],
        token: Option<String>,
        deadline: Deadline,
    ) -> Result<Page, Failure> {
        let filters = filters.iter().copied().chain([("regionCode", self.region)]);
        let filters: Value = filters
            .map(|(field, value)| json!({"Type": "TERM_MATCH", "Field": field, "Value": value}))
            .collect();
        let mut body = json!({"ServiceCode": "AmazonEC2", "Filters": filters, "MaxResults": 100});
        if let Some(token) = token {
            body["NextToken"] = token.into();
        }
        self.service.call_json("GetProducts", &body, deadline)
    }
}

impl Item {
    /// The item's on-demand price. A price of zero is ignored: it marks something that is paid for
    /// in another way.
    fn price(&self, unit: &str) -> Option<Dollars> {
        // Leave out Outposts, which share their region's code.
        self.product.attributes.get("locationType").filter(|kind| *kind == "AWS Region")?;
        let dimensions = self.terms.on_demand.values().flat_map(|it| it.price_dimensions.values());
        let in_unit = dimensions.filter(|it| it.unit.eq_ignore_ascii_case(unit));
        let prices = in_unit.filter_map(|it| it.price_per_unit.get("USD")?.parse().ok());
        prices.max().filter(|&price| price > Dollars::ZERO)
    }
}
