//! `snugfit run`.

mod args;
mod interrupts;
mod local;
mod outcome;
mod price;
mod progress;
mod remote;

pub(super) use args::{Args, RemoteOptions};
pub(super) use outcome::RunOutcome;

use std::{collections::BTreeMap, io, process::ExitCode};

use anyhow::{Context, ensure};

use super::{TASK_FAILED, memory::MemoryGuard, output, output::Page};
use crate::{
    config::{Assignment, Purpose, Settings},
    model::TaskState,
    report::RunReport,
    service::{Location, TaskList, check_pair},
    task::Program,
    units::{Bytes, Millicores},
    workload,
};

/// The image of a command that runs on another machine, unless one is given.
pub(super) const USUAL_IMAGE: &str = "debian:13";

pub(super) fn main(args: Args) -> anyhow::Result<ExitCode> {
    crate::host::system::require_linux("`snugfit run`")?;
    let raw_settings = args.runtime.added_to(args.fleet.raw_settings(Purpose::Run)?);
    let settings = raw_settings.assemble(&BTreeMap::new())?;
    settings.notices.iter().for_each(|notice| output::notice(notice));
    check_pair(&settings)?;
    let location = if settings.policy.engine.capabilities().runs_on_this_machine() {
        Location::Local
    } else {
        Location::Remote
    };
    let tasks = args.task_list(&settings, location)?;
    let page = args.html.as_deref().map(Page::create).transpose()?;
    let outcome = match location {
        Location::Local => local::run(&args, &tasks, &settings)?,
        Location::Remote => remote::run(&args, &tasks, raw_settings, &settings)?,
    };
    let report = RunReport {
        title: &args.title(),
        summary: &outcome.summary,
        events: &outcome.events,
        task_name: &|task| tasks.name(task),
        catalog: &settings.catalog,
        simulation: None,
    };
    args.print(&report)?;
    page.map(|page| page.write(&report)).transpose()?;
    Ok(ExitCode::from(outcome.interrupt_status.unwrap_or_else(|| args.status(&outcome))))
}

/// Runs one command on other machines, with one further `default`, and prints no report.
pub(super) fn remotely(args: &Args, default: Option<Assignment>) -> anyhow::Result<RunOutcome> {
    let raw_settings = args.runtime.added_to(args.fleet.raw_settings(Purpose::Run)?);
    let raw_settings = raw_settings.with_default(default);
    let settings = raw_settings.assemble(&BTreeMap::new())?;
    check_pair(&settings)?;
    remote::run(args, &args.lone_command(&settings, Location::Remote)?, raw_settings, &settings)
}

impl Args {
    fn task_list(&self, settings: &Settings, location: Location) -> anyhow::Result<TaskList> {
        let Some(file) = &self.file else { return self.lone_command(settings, location) };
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
        let workload = workload::read_to_run(file, &settings.task_defaults)?;
        memory.lift_cap();
        let notices = workload.notices.clone();
        let tasks = TaskList::new(workload, settings.runner.clone(), location);
        let tasks = tasks.with_context(|| file.display().to_string())?;
        memory.check(tasks.len())?;
        notices.iter().chain(tasks.warnings()).for_each(|notice| output::notice(notice));
        Ok(tasks)
    }

    fn lone_command(&self, settings: &Settings, location: Location) -> anyhow::Result<TaskList> {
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
        let usual = (location == Location::Remote).then(|| USUAL_IMAGE.to_owned());
        let image = self.image.clone().or(usual);
        let request = if image.is_some() { defaults.with_image(request) } else { request };
        let program = Program { argv: self.command.clone(), image, ..Program::default() };
        Ok(TaskList::of_command(
            program,
            request,
            self.disk.is_some(),
            settings.runner.clone(),
            location,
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

    fn status(&self, outcome: &RunOutcome) -> u8 {
        let Some(failed) =
            outcome.summary.tasks.iter().find(|task| task.state != TaskState::Complete)
        else {
            return if outcome.is_fleet_left { TASK_FAILED } else { 0 };
        };
        let own = failed.exit_status.filter(|&status| self.file.is_none() && status != 0);
        own.and_then(|status| u8::try_from(status).ok()).unwrap_or(TASK_FAILED)
    }
}
