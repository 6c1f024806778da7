//! `snugfit simulate`.

use std::{collections::BTreeMap, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, ensure};

use super::{TASK_FAILED, advice, fleet::FleetOptions, memory::MemoryGuard, output, output::Page};
use crate::{
    config::{Purpose, Settings},
    model::{TaskState, Totals},
    plan,
    report::RunReport,
    sim,
    sim::{ASSUMED_DURATION, Faults, Replay, Scenario},
    units::{Bytes, Elapsed, ParseError, Rounding, parse_duration},
    workload,
    workload::Numbered,
};

/// Replay a file's tasks through the real autoscaler, under virtual time, and show the bill
///
/// Tasks arrive at their submit times and after their dependencies. Nothing is launched.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  snugfit simulate trace.txt --html report.html
  snugfit simulate trace.txt --catalog gcp --spot --faults --seed 7
  snugfit simulate tasks.csv --boot-time 3m --actual-memory m5.large=6GiB")]
pub(super) struct Args {
    /// A task table (CSV or TSV), Nextflow trace, WfFormat instance or TES task JSON; `-` reads
    /// standard input
    file: PathBuf,

    /// The time from a node's launch until it is ready
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = boot_time)]
    boot_time: Duration,

    /// The usable memory that a type really turns out to have
    #[arg(long, value_name = "TYPE=SIZE", value_delimiter = ',', value_parser = actual_memory)]
    actual_memory: Vec<(String, Bytes)>,

    /// Inject faults: no capacity, quotas, throttling, lost replies, lost nodes and restarts
    #[arg(long)]
    faults: bool,

    /// Decides which faults strike. The same seed gives the same run
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,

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

fn boot_time(text: &str) -> Result<Duration, ParseError> {
    parse_duration(text, None)
}

fn actual_memory(text: &str) -> anyhow::Result<(String, Bytes)> {
    let (name, size) = text.split_once('=').context("write it like t2.medium=2.7GiB")?;
    Ok((name.trim().to_owned(), Bytes::parse(size, None, Rounding::Down)?))
}

pub(super) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let settings = args.fleet.settings(Purpose::Estimate)?;
    let memory = MemoryGuard::for_file(&args.file)?;
    let scenario = args.scenario(settings)?;
    memory.check(scenario.tasks.len())?;
    let page = args.html.as_deref().map(Page::create).transpose()?;
    let Replay { summary, events, slowest_step: (took, totals) } = sim::simulate(&scenario)?;
    if args.time_steps {
        let (millis, Totals { waiting, nodes, .. }) = (took.as_secs_f64() * 1e3, totals);
        output::notice(&format!("slowest step: {millis:.1} ms, {waiting} waiting, {nodes} nodes"));
    }
    let report = RunReport {
        title: &args.file.file_name().unwrap_or_default().to_string_lossy(),
        summary: &summary,
        events: &events,
        task_name: &|task| scenario.tasks.name(task),
        catalog: &scenario.catalog,
        simulation: Some(sim::compare(&scenario, &summary)?),
    };
    output::print(|out| match args.json {
        true => report.write_json(out),
        false => report.write_text(out, output::width()),
    })?;
    page.map(|page| page.write(&report)).transpose()?;
    let is_complete = summary.tasks.iter().all(|task| task.state == TaskState::Complete);
    Ok(if is_complete { ExitCode::SUCCESS } else { ExitCode::from(TASK_FAILED) })
}

impl Args {
    fn scenario(&self, settings: Settings) -> anyhow::Result<Scenario> {
        let Settings { catalog, policy, mut control, task_defaults, .. } = settings;
        let mut actual_memory = BTreeMap::new();
        for (pattern, size) in &self.actual_memory {
            for node_type in plan::types_matching(pattern, &catalog).context("--actual-memory")? {
                let (name, advertised) = (&node_type.name, node_type.memory);
                ensure!(
                    *size <= advertised,
                    "--actual-memory: {name} has only {advertised}, so give no more than that"
                );
                actual_memory.insert(name.clone(), *size);
            }
        }
        if self.boot_time >= control.boot_deadline {
            output::notice(&format!(
                "nodes would miss scale.boot_deadline ({}), so it is taken as twice --boot-time; raise it for a real run",
                Elapsed(control.boot_deadline)
            ));
            control.boot_deadline = self.boot_time.saturating_mul(2);
        }
        let mut workload = workload::read(&self.file, &task_defaults)?;
        workload.tasks.iter_mut().for_each(|task| policy.round(&mut task.request));
        workload.notices.iter().for_each(|notice| output::notice(notice));
        advice::give(&catalog, &policy, &workload.tasks);
        Ok(Scenario {
            tasks: self.tasks(workload)?,
            catalog,
            policy,
            settings: control,
            boot_time: self.boot_time,
            actual_memory,
            faults: if self.faults { Faults::bad_day(self.seed) } else { Faults::default() },
        })
    }

    fn tasks(&self, workload: workload::Workload) -> anyhow::Result<Numbered> {
        let tasks = Numbered::new(workload).with_context(|| self.file.display().to_string())?;
        let untimed = tasks.rows().iter().filter(|row| row.details.duration.is_none());
        let untimed: u64 = untimed.map(|row| row.task.count).sum();
        if untimed > 0 {
            output::notice(&format!(
                "no duration is given for {untimed} of {} tasks, so {} is assumed; a task table takes a `duration` column",
                tasks.len(),
                Elapsed(ASSUMED_DURATION)
            ));
        }
        Ok(tasks)
    }
}
