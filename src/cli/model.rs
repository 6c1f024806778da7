//! What `simulate` and `compare` share: the options of the model, and notes on what it assumes.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail, ensure};

use super::output;
use crate::{
    catalog::{Catalog, Provider},
    config::Settings,
    control::ControlSettings,
    model::Observation,
    plan, report,
    sim::{ASSUMED_DURATION, Faults, Scenario},
    units::{Elapsed, ParseError, Speed, excerpt, parse_duration},
    workload,
    workload::{Details, Numbered, TaskDefaults, Workload},
};

#[derive(Debug, clap::Args)]
pub(super) struct ModelOptions {
    /// The time from a node's launch until it is ready
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = boot_time)]
    boot_time: Duration,

    /// Where the file's run times were measured: a node type of any cloud, or a speed [default: a
    /// speed of 1, as AWS's m5 has]
    #[arg(long, value_name = "TYPE")]
    measured_on: Option<String>,

    /// The share of spot nodes that are interrupted each hour [default: 5%, but 10% among faults]
    #[arg(long, value_name = "PERCENT", value_parser = interruption_rate)]
    #[arg(allow_hyphen_values = true)]
    interruption_rate: Option<f64>,

    /// Decides which interruptions and faults strike. The same seed gives the same run
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

fn boot_time(text: &str) -> Result<Duration, ParseError> {
    parse_duration(text, None)
}

/// A bare number is refused, because 0.5 could be a share or a percentage.
fn interruption_rate(text: &str) -> anyhow::Result<f64> {
    let percent = text.trim().strip_suffix('%').or(Some(text).filter(|&text| text == "0"));
    let percent = percent.and_then(|number| number.trim().parse::<f64>().ok());
    let percent = percent.filter(|percent| (0.0..=100.0).contains(percent));
    Ok(percent.context("write a percentage from 0% to 100%, such as 5%")?.abs() / 100.0)
}

/// Reads a file's tasks as the engine would grant them, and tells the user how it was read.
pub(super) fn read(files: &[PathBuf], settings: &Settings) -> anyhow::Result<Workload> {
    let mut workload = workload::read_all(files, &settings.task_defaults)?;
    workload.tasks.iter_mut().for_each(|task| settings.policy.round(&mut task.request));
    workload.notices.iter().chain(&workload.assumptions).for_each(|it| output::notice(it));
    Ok(workload)
}

/// The tasks of a file that a history can learn from.
pub(super) fn earlier_run(
    file: &Path,
    defaults: &TaskDefaults,
    measured_on: Speed,
) -> anyhow::Result<Vec<Observation>> {
    let name = file.display();
    let workload = workload::read_measurements(&[file.to_owned()], defaults)?;
    workload.notices.iter().for_each(|notice| output::notice(notice));
    let tasks = Numbered::new(workload).with_context(|| name.to_string())?;
    let observations: Vec<_> = tasks.observations(measured_on).collect();
    ensure!(
        !observations.is_empty(),
        "{name} gives no task's duration, so there is nothing to learn; give a trace, or a table with `duration`"
    );
    if !tasks.has_figures_of_use() {
        output::notice(&format!(
            "{name} gives no use of cpus or memory, so only run times are learned"
        ));
    }
    Ok(observations)
}

/// The speed at which a file's run times were measured. A type is looked for in `catalogs`,
/// of which there is at least one, and then in the built-in ones.
pub(super) fn speed_of(measured_on: Option<&str>, catalogs: &[&Catalog]) -> anyhow::Result<Speed> {
    let Some(name) = measured_on.map(str::trim) else {
        let mut types = catalogs.iter().flat_map(|catalog| catalog.node_types());
        if types.any(|it| it.assumed_speed() != Speed::ONE) {
            output::notice(
                "run times are assumed to be those of a speed of 1, as AWS's m5 has; \
                     --measured-on TYPE says where they were measured",
            );
        }
        return Ok(Speed::ONE);
    };
    let find = |catalog: &Catalog| {
        let mut types = catalog.node_types().iter();
        let found = types.find(|it| it.name.eq_ignore_ascii_case(name))?;
        Some(found.speed.map(|_| found.assumed_speed()))
    };
    let built_in = || Provider::ALL.into_iter().find_map(|it| find(&Catalog::built_in(it)));
    match catalogs.iter().copied().find_map(find).or_else(built_in) {
        Some(Some(speed)) => Ok(speed),
        Some(None) => {
            output::notice(&format!("the speed of {name} is not known, so 1 is assumed"));
            Ok(Speed::ONE)
        }
        None if name.parse::<f64>().is_ok() => name.parse().context("--measured-on"),
        None => {
            plan::types_matching(name, catalogs[0]).context("--measured-on")?;
            bail!("--measured-on: `{}` is a pattern; name one type", excerpt(name))
        }
    }
}

impl ModelOptions {
    pub(super) fn measured_on(&self, catalogs: &[&Catalog]) -> anyhow::Result<Speed> {
        speed_of(self.measured_on.as_deref(), catalogs)
    }

    /// Numbers the tasks, and tells the user what else is assumed of them and of their nodes.
    pub(super) fn tasks(
        &self,
        file: &Path,
        workload: Workload,
        settings: &Settings,
    ) -> anyhow::Result<Numbered> {
        let tasks = Numbered::new(workload).with_context(|| file.display().to_string())?;
        missing_figures(&tasks, settings.control.sizing.lowers())
            .iter()
            .for_each(|note| output::notice(note));
        let deadline = settings.control.boot_deadline;
        if self.boot_deadline(deadline) != deadline {
            output::notice(&format!(
                "nodes would miss scale.boot_deadline ({}), so it is taken as twice --boot-time; raise it for a real run",
                Elapsed(deadline)
            ));
        }
        Ok(tasks)
    }

    /// `day` gives the faults for a seed.
    pub(super) fn faults(&self, day: fn(u64) -> Faults) -> Faults {
        let faults = day(self.seed);
        let interruption_rate = self.interruption_rate.unwrap_or(faults.interruption_rate);
        Faults { interruption_rate, ..faults }
    }

    pub(super) fn scenario(
        &self,
        settings: &Settings,
        tasks: Numbered,
        measured_on: Speed,
        faults: Faults,
    ) -> Scenario {
        let mut control = settings.control.clone();
        // Where the file has no figure at all, sizing would only be caught out by the model.
        control.sizing.lowers_cpus &= tasks.has_figure(|used| used.cpus);
        control.sizing.lowers_memory &= tasks.has_figure(|used| used.memory);
        let boot_deadline = self.boot_deadline(control.boot_deadline);
        Scenario {
            catalog: settings.catalog.clone(),
            policy: settings.policy.clone(),
            settings: ControlSettings { boot_deadline, ..control },
            tasks,
            history: Vec::new(),
            measured_on,
            boot_time: self.boot_time,
            actual_memory: BTreeMap::new(),
            faults,
        }
    }

    /// A rate that the user has given needs no note.
    pub(super) fn note_interruptions(&self, rate: f64) {
        if self.interruption_rate.is_none() {
            let assumption = report::interruptions(rate);
            output::notice(&format!("{assumption}; --interruption-rate sets that"));
        }
    }

    fn boot_deadline(&self, set: Duration) -> Duration {
        if self.boot_time >= set { self.boot_time.saturating_mul(2) } else { set }
    }
}

/// A note on each figure that the model needs and some tasks lack.
fn missing_figures(tasks: &Numbered, is_sizing: bool) -> Vec<String> {
    let all = tasks.len() as u64;
    let note = |figure: &str, lacks: fn(&Details) -> bool, consequence: &str| {
        let rows = tasks.rows().iter().filter(|row| lacks(&row.details));
        let count: u64 = rows.map(|row| row.task.count).sum();
        (count > 0)
            .then(|| format!("no {figure} is given for {count} of {all} tasks, so {consequence}"))
    };
    let duration =
        format!("{} is assumed; a task table takes a `duration` column", Elapsed(ASSUMED_DURATION));
    let all_of = |has_any: bool, column: &str, field: &str| {
        let run = if has_any { "" } else { "run as requested and " };
        format!("they {run}use all that they ask for; give `{column}`, or `{field}` in a trace")
    };
    let cpus = all_of(tasks.has_figure(|used| used.cpus), "cpus_used", "%cpu");
    let memory = all_of(tasks.has_figure(|used| used.memory), "memory_used", "peak_rss");
    let notes = [
        note("duration", |task| task.duration.is_none(), &duration),
        note("use of cpus", |task| task.used.cpus.is_none(), &cpus),
        note("use of memory", |task| task.used.memory.is_none(), &memory).filter(|_| is_sizing),
        note(
            "I/O",
            |task| task.used.disk_traffic().is_none(),
            "no disk slows them; give `bytes_read` and `bytes_written`, or `read_bytes` and \
             `write_bytes` in a trace",
        ),
    ];
    notes.into_iter().flatten().collect()
}
