//! `snugfit run`.

mod here;
mod interrupts;
mod price;
mod progress;
mod remote;

use std::{collections::BTreeMap, io, path::PathBuf, process::ExitCode};

use anyhow::{Context, ensure};
use clap::builder::NonEmptyStringValueParser;
use remote::RemoteOptions;

use super::{
    TASK_FAILED, fleet::FleetOptions, memory::MemoryGuard, output, output::Page,
    runtime::RuntimeOptions,
};
use crate::{
    config::{Purpose, Settings},
    model::{Event, Summary, TaskState},
    report::RunReport,
    service::{TaskList, Venue, check_pair},
    task::Program,
    units::{Bytes, Millicores},
    workload,
};

/// Run a file's tasks, or one command, on this machine or in a cloud
///
/// Here, each task runs in the current folder, with TMPDIR set to its scratch. As root, it is held to its
/// cpus and memory, and its scratch is a filesystem that grows. A task with an image runs in a
/// container. In a cloud every task needs an image, and the price is put to you first. Everything
/// is removed at the end.
#[derive(Debug, clap::Args)]
#[command(
    override_usage = "snugfit run [OPTIONS] FILE\n       snugfit run [OPTIONS] -- CMD...",
    after_help = "\
Examples:
  snugfit run tasks.csv
  snugfit run tasks.csv --catalog nodes.csv --html report.html
  snugfit run --cpus 2 --memory 4GiB --disk 10GiB -- sort -o sorted.txt big.txt
  snugfit run --image ubuntu:24.04 -- sort -o sorted.txt big.txt
  snugfit run tasks.json --config batch.toml --yes"
)]
pub(super) struct Args {
    /// A task table (CSV or TSV) with a `command` column, or TES JSON; `-` reads standard input
    file: Option<PathBuf>,

    /// Caught only to say that a command goes after `--`
    #[arg(hide = true)]
    stray: Vec<String>,

    /// One program and its arguments. It reads standard input, and its status is returned
    #[arg(last = true, value_name = "CMD")]
    command: Vec<String>,

    /// CMD's cpus [default: 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    cpus: Option<Millicores>,

    /// CMD's memory [default: 2GiB, or all that a smaller machine has]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Bytes>,

    /// CMD's scratch, before it grows [default: 20GiB]
    #[arg(long, value_name = "SIZE")]
    disk: Option<Bytes>,

    /// Run CMD in a container of this image, with the current folder mounted
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    image: Option<String>,

    #[command(flatten)]
    runtime: RuntimeOptions,

    /// Print one JSON document; tasks' output then goes to standard error
    #[arg(long)]
    json: bool,

    /// Also write a self-contained report with a timeline
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    #[command(flatten)]
    fleet: FleetOptions,

    #[command(flatten)]
    remote: RemoteOptions,
}

/// What came of a run.
struct Ran {
    summary: Summary,
    events: Vec<Event>,
    interrupt_status: Option<u8>,
    /// Some nodes or volumes could not be deleted, which the user has been told.
    is_fleet_left: bool,
}

pub(super) fn main(args: Args) -> anyhow::Result<ExitCode> {
    crate::host::system::require_linux("`snugfit run`")?;
    let recipe = args.runtime.added_to(args.fleet.recipe(Purpose::Run)?);
    let settings = recipe.assemble(&BTreeMap::new())?;
    settings.notices.iter().for_each(|notice| output::notice(notice));
    check_pair(&settings)?;
    let venue = if settings.policy.engine.capabilities().runs_on_this_machine() {
        Venue::Here
    } else {
        Venue::Remote
    };
    let batch = args.batch(&settings, venue)?;
    let page = args.html.as_deref().map(Page::create).transpose()?;
    let ran = match venue {
        Venue::Here => here::run(&args, &batch, &settings)?,
        Venue::Remote => remote::run(&args, &batch, recipe, &settings)?,
    };
    let report = RunReport {
        title: &args.title(),
        summary: &ran.summary,
        events: &ran.events,
        task_name: &|task| batch.name(task),
        catalog: &settings.catalog,
        simulation: None,
    };
    args.print(&report)?;
    page.map(|page| page.write(&report)).transpose()?;
    Ok(ExitCode::from(ran.interrupt_status.unwrap_or_else(|| args.status(&ran))))
}

impl Args {
    fn batch(&self, settings: &Settings, venue: Venue) -> anyhow::Result<TaskList> {
        let Some(file) = &self.file else { return self.lone_command(settings, venue) };
        ensure!(
            self.stray.is_empty(),
            "`run` takes one file of tasks; to run a command, put `--` before it: \
             snugfit run -- {} {}",
            file.display(),
            self.stray.join(" ")
        );
        ensure!(
            self.command.is_empty(),
            "give either a file of tasks or a command after `--`, not both"
        );
        ensure!(
            self.cpus.is_none() && self.memory.is_none() && self.disk.is_none(),
            "--cpus, --memory and --disk are for a command, which goes after `--`; for a file's \
             tasks, use its columns or --set task.default.memory=SIZE and the like"
        );
        ensure!(
            self.image.is_none(),
            "--image is for a command, which goes after `--`; for a file's tasks, use an `image` column"
        );
        let is_program = !file.exists() && which::which(file).is_ok();
        ensure!(
            !is_program,
            "there is no file `{0}` here; to run the command, put `--` before it: snugfit run -- {0}",
            file.display()
        );
        let mut memory = MemoryGuard::for_file(file)?;
        let workload = workload::read(file, &settings.task_defaults)?;
        memory.lift_cap();
        let notices = workload.notices.clone();
        let batch = TaskList::new(workload, settings.runner.clone(), venue);
        let batch = batch.with_context(|| file.display().to_string())?;
        memory.check(batch.len())?;
        notices.iter().chain(batch.warnings()).for_each(|notice| output::notice(notice));
        Ok(batch)
    }

    fn lone_command(&self, settings: &Settings, venue: Venue) -> anyhow::Result<TaskList> {
        ensure!(
            !self.command.is_empty(),
            "there is nothing to run; give a file of tasks, or a command after `--`"
        );
        let defaults = &settings.task_defaults;
        let mut request = defaults.request_for(TaskList::name_of_command(&self.command));
        request.cpus = self.cpus.unwrap_or(request.cpus);
        request.memory = self.memory.unwrap_or(request.memory);
        request.disk = self.disk.unwrap_or(request.disk);
        ensure!(request.cpus > Millicores::ZERO, "--cpus must be above zero");
        ensure!(request.memory > Bytes::ZERO, "--memory must be above zero");
        let request = if self.image.is_some() { defaults.with_image(request) } else { request };
        let (argv, image) = (self.command.clone(), self.image.clone());
        let program = Program { argv, image, ..Program::default() };
        Ok(TaskList::of_command(
            program,
            request,
            self.disk.is_some(),
            settings.runner.clone(),
            venue,
        )?)
    }

    fn title(&self) -> String {
        self.file.as_ref().map_or_else(|| self.command.join(" "), |file| file.display().to_string())
    }

    fn print(&self, report: &RunReport<'_>) -> anyhow::Result<()> {
        if self.json {
            output::print(|out| report.write_json(out))
        } else if self.file.is_some() {
            output::print(|out| report.write_text(out, output::width()))
        } else {
            // Standard output is the command's own. With standard error closed, nobody is reading.
            let _ = report.write_text(&mut io::stderr().lock(), output::width());
            Ok(())
        }
    }

    fn status(&self, ran: &Ran) -> u8 {
        let Some(failed) = ran.summary.tasks.iter().find(|task| task.state != TaskState::Complete)
        else {
            return if ran.is_fleet_left { TASK_FAILED } else { 0 };
        };
        let own = failed.exit_status.filter(|&status| self.file.is_none() && status != 0);
        own.and_then(|status| u8::try_from(status).ok()).unwrap_or(TASK_FAILED)
    }
}
