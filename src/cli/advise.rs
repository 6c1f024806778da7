//! `snugfit advise`.

use std::{collections::BTreeSet, path::PathBuf, process::ExitCode};

use anyhow::{Context, ensure};
use serde::Deserialize;

use super::{
    fleet::FleetOptions, hints, memory::MemoryGuard, operate::ClientOptions, output, task_files,
};
use crate::{
    advise::{Sample, advise},
    config::Purpose,
    plan::Planner,
    protocol::admin::{MAX_PAGE_SIZE, TaskQuery},
    report::{AdviceReport, Dialect, counted},
    sim::ASSUMED_DURATION,
    task::{Ending, Task},
    units::{Elapsed, excerpt},
    workload,
    workload::{Details, Listed, Workload},
};

/// Say what each kind of task should ask for, from what it used, and what that would save
///
/// The advice is meant as a limit on any scheduler, so it leaves a margin above the highest use.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  snugfit advise trace.txt
  snugfit advise trace.txt last-week.txt --format nextflow
  snugfit advise benchmarks --format snakemake
  snugfit advise --workflow rnaseq --catalog gcp")]
pub(super) struct Args {
    /// Past runs: a Nextflow trace, `sacct -P` output, Snakemake's benchmarks or their folder, or
    /// any other file that `plan` reads [default: the ended tasks of a server]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Print settings to paste: nextflow, wdl or snakemake
    #[arg(long, value_name = "ENGINE")]
    format: Option<Dialect>,

    /// Only the tasks of this workflow
    #[arg(long)]
    workflow: Option<String>,

    #[command(flatten)]
    client: ClientOptions,

    #[command(flatten)]
    fleet: FleetOptions,
}

pub(super) fn main(args: &Args) -> anyhow::Result<ExitCode> {
    let settings = args.fleet.settings(Purpose::Estimate)?;
    let is_of_files = !args.files.is_empty();
    let guard = || MemoryGuard::for_file(&task_files::name_of(&args.files));
    let _memory = is_of_files.then(guard).transpose()?;
    let workload = match is_of_files {
        true => workload::read_measurements(&args.files, &settings.task_defaults)?,
        false => workload::read_listed(args.ended_tasks()?, &settings.task_defaults)?,
    };
    workload.notices.iter().for_each(|notice| output::notice(notice));
    hints::give(&settings.catalog, &settings.policy, &workload.tasks);

    let rows = args.chosen(&workload)?;
    missing_figures(&rows).iter().for_each(|notice| output::notice(notice));
    let planner = Planner::new(&settings.catalog, &settings.policy)?;
    let advice = advise(rows.iter().copied().map(sample), &planner);
    let of_batch_jobs = rows.iter().filter(|(task, _)| task.name.starts_with("nf-"));
    let report = AdviceReport {
        advice: &advice,
        catalog: &settings.catalog,
        prefer: settings.policy.prefer,
        flattened: of_batch_jobs.map(|(_, details)| &*details.kind).collect::<BTreeSet<_>>(),
    };
    if args.format.is_some() && !args.client.json {
        report.remarks().iter().for_each(|(label, it)| output::notice(&format!("{label}: {it}")));
    }
    output::print(|out| match (args.client.json, args.format) {
        (true, dialect) => report.write_json(out, dialect),
        (false, Some(dialect)) => report.write_settings(out, dialect),
        (false, None) => report.write_text(out, output::width()),
    })?;
    Ok(ExitCode::SUCCESS)
}

type Row<'a> = (&'a Task, &'a Details);

impl Args {
    fn ended_tasks(&self) -> anyhow::Result<Vec<Listed>> {
        #[derive(Deserialize)]
        struct Page {
            tasks: Vec<Listed>,
            next_page_token: Option<String>,
        }

        let client = self.client.connect().context("with no FILE, advice comes from a server")?;
        let mut query = TaskQuery {
            state: Some("complete,failed,canceled".to_owned()),
            workflow: self.workflow.clone(),
            cost: Some(false),
            page_size: Some(MAX_PAGE_SIZE),
            ..TaskQuery::default()
        };
        let mut tasks = Vec::new();
        loop {
            let page: Page = client.get(&["tasks"], &query)?;
            tasks.extend(page.tasks);
            query.page_token = page.next_page_token;
            if query.page_token.is_none() {
                return Ok(tasks);
            }
        }
    }

    fn chosen<'a>(&self, workload: &'a Workload) -> anyhow::Result<Vec<Row<'a>>> {
        let rows = workload.tasks.iter().zip(&workload.details);
        let Some(wanted) = self.workflow.as_deref() else { return Ok(rows.collect()) };
        let rows: Vec<_> = rows.filter(|(_, it)| it.workflow.as_deref() == Some(wanted)).collect();
        ensure!(
            !rows.is_empty(),
            "--workflow: no task that ran is of `{}`; check the name, or leave the option out",
            excerpt(wanted)
        );
        Ok(rows)
    }
}

fn sample((task, details): Row<'_>) -> Sample<'_> {
    Sample {
        kind: &details.kind,
        count: task.count,
        request: &task.request,
        declares_cpus: details.declares_cpus,
        declares_memory: details.declares_memory,
        duration: details.duration.unwrap_or(ASSUMED_DURATION),
        ending: details.ending,
        cpus_used: details.used.cpus,
        memory_used: details.used.memory,
    }
}

fn missing_figures(rows: &[Row<'_>]) -> Vec<String> {
    let note = |is_one: fn(&Details) -> bool, what: &str| {
        let count = rows.iter().filter(|row| is_one(row.1)).map(|row| row.0.count).sum();
        (count > 0).then(|| format!("{} {what}", counted(count, "task")))
    };
    let assumed = format!("with no duration: priced at {} each", Elapsed(ASSUMED_DURATION));
    let notes = [
        note(|task| task.ending == Ending::Unfinished, "left out, having not run to an end"),
        note(|task| task.ending != Ending::Unfinished && task.duration.is_none(), &assumed),
    ];
    notes.into_iter().flatten().collect()
}
