//! `snugfit catalog`.

use std::process::ExitCode;

use super::{fleet::FleetOptions, output};
use crate::{config::Purpose, report::CatalogReport};

/// List node types with their advertised and usable size, and their price
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  snugfit catalog --catalog azure
  snugfit catalog --node-types 'm7*,r7*' --engine kubernetes
  snugfit catalog --catalog my-types.csv --json")]
pub(super) struct Args {
    /// Print one JSON document
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    fleet: FleetOptions,
}

pub(super) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let settings = args.fleet.settings(Purpose::Estimate)?;
    let report = CatalogReport::new(&settings.catalog, &settings.policy)?;
    output::print(|out| if args.json { report.write_json(out) } else { report.write_text(out) })?;
    Ok(ExitCode::SUCCESS)
}
