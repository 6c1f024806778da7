//! `snugfit plan`.

use std::process::ExitCode;

use super::{
    TASK_FAILED, fleet::FleetOptions, hints, memory::MemoryGuard, output, task_files::TaskFiles,
};
use crate::{config::Purpose, plan, report::PlanReport, workload, workload::Requests};

/// Show the nodes that would run all of a file's tasks at once for the lowest price
///
/// Nothing is launched. Nodes are chosen by the price of the work, which is the hourly price over
/// their speed. It includes the volumes under each task's scratch, boot disks and addresses.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  snugfit plan tasks.csv
  snugfit plan trace.txt --catalog gcp --spot --max-hourly-cost 20
  snugfit plan tasks.csv --node-types m4.4xlarge,m4.2xlarge --max-nodes 10,3

A task table is like this. Every column is optional:
  name,count,cpus,memory,disk
  align,8,16,49GiB,389GiB")]
pub(super) struct Args {
    #[command(flatten)]
    files: TaskFiles,

    /// Print one JSON document
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    fleet: FleetOptions,
}

pub(super) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let settings = args.fleet.settings(Purpose::Estimate)?;
    let _memory = MemoryGuard::for_file(&args.files.name())?;
    let Requests { tasks, kinds, has_durations, notices } =
        workload::read_requests(&args.files.paths, &settings.task_defaults)?;
    notices.iter().for_each(|notice| output::notice(notice));
    hints::give(&settings.catalog, &settings.policy, &tasks);
    // A million kinds are large, and only the table shows them.
    let kinds = Some(kinds).filter(|_| !args.json).unwrap_or_default();

    let plan = plan::plan(&settings.catalog, &settings.policy, &tasks)?;
    let report = PlanReport { plan: &plan, tasks: &tasks, catalog: &settings.catalog };
    output::print(|out| match args.json {
        true => report.write_json(out),
        false => report.write_text(out, &kinds, has_durations, output::width()),
    })?;
    let status = if plan.unfit.is_empty() { ExitCode::SUCCESS } else { TASK_FAILED.into() };
    // The process is about to end, and freeing a million tasks one by one is slow.
    std::mem::forget((plan, tasks, kinds));
    Ok(status)
}
