//! Fetching a region's current prices.

use jiff::{Timestamp, tz::TimeZone};

use crate::{catalog::PriceList, cloud, cloud::Prices, config::Settings, model::CloudError};

/// The settings come from `RawSettings::for_refresh`. This can take minutes.
pub(crate) fn fetch_prices(settings: &Settings) -> Result<PriceList, CloudError> {
    let invalid = |problem: String| CloudError::Invalid(problem);
    let account = settings.account.as_ref();
    let account = account.ok_or_else(|| invalid("only a paid cloud has prices".to_owned()))?;
    let (cloud, region) = (account.provider(), settings.region.clone().unwrap_or_default());
    let Prices { node_types, volume_types } =
        cloud::open_without_boot_script(account, &settings.catalog, settings.ownership(""))?
            .prices()?;
    if node_types.is_empty() {
        return Err(invalid(format!(
            "{cloud} lists no node type with a price in {region}, so nothing is changed; check \
             --region"
        )));
    }
    let today = TimeZone::UTC.to_datetime(Timestamp::now()).date();
    Ok(PriceList::new(cloud, region, today, node_types, volume_types))
}
