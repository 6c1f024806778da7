//! `snugfit catalog refresh`.

use std::{io::Write, process::ExitCode};

use anyhow::Context;
use serde_json::json;

use crate::{
    catalog::PriceList,
    cli::{fleet::FleetOptions, output},
    config::{PriceCache, Purpose, Settings},
    report::printable_lines,
    service::fetch_prices,
};

/// Fetch a region's current node types and prices, which later commands then use
#[derive(Debug, clap::Args)]
#[command(after_help = "\
It needs the cloud's credentials, and buys nothing.

Examples:
  snugfit catalog refresh --cloud aws --region eu-west-1
  snugfit catalog refresh --config snugfit.toml")]
pub(super) struct Args {
    /// Print one JSON document
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    fleet: FleetOptions,
}

pub(super) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let cache = PriceCache::of_user();
    let cache = cache.context("there is nowhere to keep prices; set HOME or XDG_CACHE_HOME")?;
    // The cache is not read, since a damaged one may be the reason for the refresh.
    let list = fetch(&args.fleet.raw_settings(Purpose::Estimate)?.for_refresh()?)?;
    let file = cache.save(&list).context("cannot keep the prices")?;

    let PriceList { cloud, region, date, node_types, .. } = &list;
    let with_spot = node_types.iter().filter(|it| it.price_spot.is_some()).count();
    let unpriced = list.unpriced_volumes();
    if !unpriced.is_empty() {
        let names = unpriced.join(", ");
        output::notice(&format!("{cloud} gave no price for {names}; the built-in one stays"));
    }
    let (types, file) = (node_types.len(), file.display().to_string());
    output::print(|out| {
        if args.json {
            let document = json!({
                "cloud": cloud.to_string(), "region": region, "date": date, "file": file,
                "node_types": types, "spot_prices": with_spot,
            });
            return writeln!(out, "{document}");
        }
        let text = format!(
            "{cloud} {region}, {date}: {types} node types, {with_spot} with a spot price.\n\
             Kept in {file}, for every command that names this cloud and region."
        );
        writeln!(out, "{}", printable_lines(&text))
    })?;
    Ok(ExitCode::SUCCESS)
}

fn fetch(settings: &Settings) -> anyhow::Result<PriceList> {
    let account = settings.account.as_ref();
    let account = account.context("choose whose prices to fetch: --cloud aws, gcp or azure")?;
    let cloud = account.provider();
    let region = settings.region.clone().unwrap_or_default();
    output::notice(&format!("fetching the prices of {cloud} {region}, which can take minutes"));
    fetch_prices(settings).with_context(|| format!("cannot fetch the prices of {cloud} {region}"))
}
