//! The local engine's own files in an attempt's folder: the job, its report, errors and GPUs.

use std::{
    fs::File,
    io,
    io::Write,
    path::Path,
    process::{Command, Stdio},
};

use serde::Serialize;

use super::gpus::Assignment;
use crate::{
    host::{at, attempt_folder::AttemptFolder, file::read_json, keeper, keeper::DurablePaths},
    protocol::{Job, JobReport},
};

const GPUS_FILE: &str = "gpus.json";
const ERRORS_FILE: &str = "errors.log";
const MOST_ERROR_BYTES: usize = 2000;

pub(super) fn write_job(folder: &AttemptFolder, job: &Job) -> io::Result<()> {
    folder.create()?;
    write_json(folder, &Job::file(Path::new("")), job)
}

/// Records the attempt's GPUs for the next server, which must not give them to another task.
pub(super) fn write_gpus(folder: &AttemptFolder, assignment: &Assignment) -> io::Result<()> {
    write_json(folder, Path::new(GPUS_FILE), assignment)
}

/// The attempt's GPUs, unless it has exited and so freed them.
pub(super) fn gpus(folder: &AttemptFolder) -> Option<Assignment> {
    let has_exited = matches!(folder.exit::<keeper::Exit>(), Ok(Some(_)));
    read_json(&folder.path().join(GPUS_FILE)).filter(|_| !has_exited)
}

/// The report is empty until the runner first writes it.
pub(super) fn report(folder: &AttemptFolder) -> JobReport {
    read_json(&JobReport::file(folder.path())).unwrap_or_default()
}

/// Makes the file that takes the standard error of a durable keeper and its runner.
pub(super) fn create_errors(folder: &AttemptFolder) -> io::Result<File> {
    folder.create_file(ERRORS_FILE)
}

pub(super) fn errors(folder: &AttemptFolder) -> String {
    folder.read_text(ERRORS_FILE, MOST_ERROR_BYTES)
}

pub(super) fn durable_paths(folder: &AttemptFolder) -> DurablePaths {
    let path = folder.path();
    DurablePaths { folder: path.to_owned(), secret: Job::file(path), report: JobReport::file(path) }
}

/// Removes what a killed runner leaves: a part of its outputs, or its container, which under Docker
/// even keeps running.
pub(super) fn clean_up_after_runner(folder: &AttemptFolder) {
    let path = folder.path();
    if Job::container_file(path).exists() || Job::stage_out_file(path).exists() {
        let mut command = Command::new(keeper::THIS_PROGRAM);
        command.args([Job::SUBCOMMAND, "--stage", "clean-up"]).arg(path);
        // The command prints its own errors.
        let _ = command.stdin(Stdio::null()).status();
    }
}

/// Removes the folder, after killing the task if it is still running.
pub(super) fn discard(folder: &AttemptFolder) {
    folder.live_keeper().inspect(|keeper| keeper.signal(keeper::KILL));
    clean_up_after_runner(folder);
    // A failed removal is tried again at the next start, and when the local host closes.
    let _ = folder.remove();
}

fn write_json(folder: &AttemptFolder, name: &Path, value: &impl Serialize) -> io::Result<()> {
    let text = serde_json::to_vec(value)?;
    folder.create_file(name)?.write_all(&text).map_err(at(folder.path()))
}
