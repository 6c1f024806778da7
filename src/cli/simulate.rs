//! `snugfit simulate`.

use std::{collections::BTreeMap, path::PathBuf, process::ExitCode};

use anyhow::{Context, ensure};

use super::{
    TASK_FAILED, fleet::FleetOptions, hints, memory::MemoryGuard, model, model::ModelOptions,
    output, output::Page, task_files::TaskFiles,
};
use crate::{
    config::{Purpose, Settings},
    model::{TaskState, Totals},
    plan,
    report::RunReport,
    sim,
    sim::{Faults, Scenario},
    units::{Bytes, Rounding},
};

/// Replay a file's tasks through the real autoscaler, under virtual time, and show the bill
///
/// Tasks arrive at their submit times and after their dependencies. Nothing is launched, and
/// the result is a model.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  snugfit simulate trace.txt --html report.html
  snugfit simulate trace.txt --history last-week.txt
  snugfit simulate trace.txt --catalog gcp --spot --faults --seed 7
  snugfit simulate tasks.csv --boot-time 3m --actual-memory m5.large=6GiB")]
pub(super) struct Args {
    #[command(flatten)]
    files: TaskFiles,

    #[command(flatten)]
    model: ModelOptions,

    /// An earlier run to learn from first, in any format that FILE takes. It can be repeated
    #[arg(long, value_name = "FILE")]
    history: Vec<PathBuf>,

    /// The usable memory that a type really turns out to have
    #[arg(long, value_name = "TYPE=SIZE", value_delimiter = ',', value_parser = actual_memory)]
    actual_memory: Vec<(String, Bytes)>,

    /// Inject faults: no capacity, quotas, throttling, lost replies, lost nodes and restarts
    #[arg(long)]
    faults: bool,

    /// Print one JSON document
    #[arg(long)]
    json: bool,

    /// Also write a self-contained report with a timeline
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Say how long the slowest control step took. For benchmarks; it may change
    #[arg(long, hide = true)]
    time_steps: bool,

    #[command(flatten)]
    fleet: FleetOptions,
}

fn actual_memory(text: &str) -> anyhow::Result<(String, Bytes)> {
    let (name, size) = text.split_once('=').context("write it like t2.medium=2.7GiB")?;
    Ok((name.trim().to_owned(), Bytes::parse(size, None, Rounding::Down)?))
}

pub(super) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let settings = args.fleet.settings(Purpose::Estimate)?;
    let memory = MemoryGuard::for_file(&args.files.name())?;
    let scenario = args.scenario(settings)?;
    memory.check(scenario.tasks.len())?;
    let page = args.html.as_deref().map(Page::create).transpose()?;
    let replay = sim::simulate(&scenario)?;
    let simulation = replay.simulation(&scenario)?;
    simulation.interruption_rate.into_iter().for_each(|rate| args.model.note_interruptions(rate));
    if args.time_steps {
        let (took, totals) = replay.slowest_step;
        let (millis, Totals { waiting, nodes, .. }) = (took.as_secs_f64() * 1e3, totals);
        output::notice(&format!("slowest step: {millis:.1} ms, {waiting} waiting, {nodes} nodes"));
    }
    let report = RunReport {
        title: &args.files.title(),
        summary: &replay.summary,
        events: &replay.events,
        task_name: &|task| scenario.tasks.name(task),
        catalog: &scenario.catalog,
        simulation: Some(simulation),
    };
    output::print(|out| match args.json {
        true => report.write_json(out),
        false => report.write_text(out, output::width()),
    })?;
    page.map(|page| page.write(&report)).transpose()?;
    let is_complete = replay.summary.tasks.iter().all(|task| task.state == TaskState::Complete);
    Ok(if is_complete { ExitCode::SUCCESS } else { ExitCode::from(TASK_FAILED) })
}

impl Args {
    fn scenario(&self, settings: Settings) -> anyhow::Result<Scenario> {
        let catalog = &settings.catalog;
        let mut actual_memory = BTreeMap::new();
        for (pattern, size) in &self.actual_memory {
            for node_type in plan::types_matching(pattern, catalog).context("--actual-memory")? {
                let (name, advertised) = (&node_type.name, node_type.memory);
                ensure!(
                    *size <= advertised,
                    "--actual-memory: {name} has only {advertised}, so give no more than that"
                );
                actual_memory.insert(name.clone(), *size);
            }
        }
        let measured_on = self.model.measured_on(&[catalog])?;
        let workload = model::read(&self.files.paths, &settings)?;
        hints::give(catalog, &settings.policy, &workload.tasks);
        let tasks = self.model.tasks(&self.files.name(), workload, &settings)?;
        let faults =
            self.model.faults(if self.faults { Faults::bad_day } else { Faults::ordinary_day });
        let mut history = Vec::new();
        for file in &self.history {
            let run = model::earlier_run(file, &settings.task_defaults, measured_on);
            history.extend(run.context("--history")?);
        }
        Ok(Scenario {
            actual_memory,
            history,
            ..self.model.scenario(&settings, tasks, measured_on, faults)
        })
    }
}
