//! `snugfit compare`.

use std::process::ExitCode;

use anyhow::ensure;

use super::{
    TASK_FAILED, fleet::FleetOptions, hints, memory::MemoryGuard, model, model::ModelOptions,
    output, task_files::TaskFiles,
};
use crate::{
    config::Purpose,
    model::Market,
    report::{Comparison, ComparisonRow},
    sim,
    sim::Faults,
    units::Arch,
};

/// Show what a file's tasks would cost on each cloud: on demand and spot, x86 and ARM
///
/// Each bill is a simulation, so it is a model. A cell with no known price stays empty. Options
/// that name one cloud's region, types or volumes apply only to that cloud.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  snugfit compare trace.txt
  snugfit compare trace.txt --measured-on r6i.4xlarge --max-hourly-cost 20
  snugfit compare tasks.csv --cloud aws --region eu-west-1 --json")]
pub(super) struct Args {
    #[command(flatten)]
    files: TaskFiles,

    #[command(flatten)]
    model: ModelOptions,

    /// Print one JSON document
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    fleet: FleetOptions,
}

pub(super) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let (chosen, others) = args.fleet.raw_settings(Purpose::Estimate)?.for_each_cloud()?;
    ensure!(
        !chosen.catalog.is_this_machine(),
        "this machine has no prices to compare; leave out --cloud local or --catalog local"
    );
    chosen.notices.iter().for_each(|notice| output::notice(notice));
    let mut fleets: Vec<_> = [&chosen].into_iter().chain(&others).collect();
    let catalogs: Vec<_> = fleets.iter().map(|settings| &settings.catalog).collect();
    let measured_on = args.model.measured_on(&catalogs)?;
    fleets.sort_by_key(|settings| settings.catalog.seller());

    let memory = MemoryGuard::for_file(&args.files.name())?;
    let workload = model::read(&args.files.paths, &chosen)?;
    hints::on_units(&workload.tasks);
    let tasks = args.model.tasks(&args.files.name(), workload, &chosen)?;
    memory.check(tasks.len())?;

    let faults = args.model.faults(Faults::ordinary_day);
    let mut comparison =
        Comparison { rows: Vec::new(), interruption_rate: faults.interruption_rate };
    for settings in fleets {
        let scenario = args.model.scenario(settings, tasks.clone(), measured_on, faults.clone());
        comparison.rows.extend([Arch::X86_64, Arch::Arm64].map(|arch| ComparisonRow {
            catalog: &settings.catalog,
            arch,
            on_demand: sim::estimate(&scenario, arch, Market::OnDemand),
            spot: sim::estimate(&scenario, arch, Market::Spot),
        }));
    }
    if comparison.has_spot_nodes() {
        args.model.note_interruptions(comparison.interruption_rate);
    }
    output::print(|out| match args.json {
        true => comparison.write_json(out),
        false => comparison.write_text(out, output::width()),
    })?;
    Ok(if comparison.has_bill() { ExitCode::SUCCESS } else { ExitCode::from(TASK_FAILED) })
}
