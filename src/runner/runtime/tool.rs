//! A runtime's own program, and short calls to it.

use std::{
    fs::File,
    io,
    io::{Read, Seek},
    path::PathBuf,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};

use super::streams::wait_until;
use crate::{
    host,
    host::{process::ProcessTable, system::memory_file},
    protocol::{Runtime, state_folder::TOKEN_VARIABLE},
    runner::stop,
};

/// The timeout for calls that pull no image and run no container.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// The timeout for a call that starts a container to inspect an image. A stop signal ends it
/// sooner.
const IMAGE_CALL_TIMEOUT: Duration = Duration::from_mins(10);
const MAX_ERROR_CHARACTERS: usize = 600;
/// The time that an aborted program gets to remove its temporary files.
const GRACE: Duration = Duration::from_secs(2);

pub(super) enum Finished {
    /// Holds the program's standard output.
    Success(String),
    /// Holds the program's standard error.
    Failure(String),
    Aborted,
}

#[derive(Clone)]
pub(super) struct Tool {
    name: &'static str,
    file: PathBuf,
}

impl Tool {
    pub(super) fn find(runtime: Runtime) -> Result<Self, String> {
        let name = if runtime == Runtime::Host { "bwrap" } else { runtime.name() };
        let file = host::tool::find(name).map_err(|error| match runtime {
            Runtime::Host => "bubblewrap (bwrap) is not installed".to_owned(),
            _ => error.to_string(),
        })?;
        Ok(Self { name, file })
    }

    pub(super) fn name(&self) -> &'static str {
        self.name
    }

    /// A command for the program. It inherits the environment, in which a registry's credential
    /// helper may need cloud keys, except for snugfit's token.
    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.file);
        command.env_remove(TOKEN_VARIABLE);
        command
    }

    /// Runs `command`, and returns its standard output or else its error line. A stop signal does
    /// not end the call, since it may be part of the clean-up after that signal.
    pub(super) fn output(&self, command: &mut Command, limit: Duration) -> Result<String, String> {
        self.output_unless(command, limit, || false)
    }

    /// Like [`Self::output`], for a short command in an image. A stop signal ends the call.
    pub(super) fn output_in_image(&self, command: &mut Command) -> Result<String, String> {
        self.output_unless(command, IMAGE_CALL_TIMEOUT, || stop::status().is_some())
    }

    fn output_unless(
        &self,
        command: &mut Command,
        limit: Duration,
        is_stopped: impl Fn() -> bool,
    ) -> Result<String, String> {
        let began = Instant::now();
        match self.run_unless(command, |_| began.elapsed() >= limit || is_stopped())? {
            Finished::Success(answer) => Ok(answer.trim().to_owned()),
            Finished::Failure(stderr) => Err(error_line(&stderr)),
            Finished::Aborted => {
                Err(self.cannot_run(format!("no answer in {} s", limit.as_secs())))
            }
        }
    }

    /// Runs `command` until it ends or `should_abort`, which is polled with its process id, returns
    /// true.
    pub(super) fn run_unless(
        &self,
        command: &mut Command,
        should_abort: impl FnMut(Pid) -> bool,
    ) -> Result<Finished, String> {
        finish(command, should_abort).map_err(|error| self.cannot_run(error))
    }

    fn cannot_run(&self, cause: impl std::fmt::Display) -> String {
        format!("cannot run {}: {cause}", self.file.display())
    }
}

/// The program's streams go to files, since a helper that it leaves running would hold a pipe open.
fn finish(
    command: &mut Command,
    mut should_abort: impl FnMut(Pid) -> bool,
) -> io::Result<Finished> {
    let (output, errors) = (memory_file()?, memory_file()?);
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(errors.try_clone()?);
    let mut child = command.spawn()?;
    let id = Pid::from_child(&child);
    wait_until(Duration::MAX, || !matches!(child.try_wait(), Ok(None)) || should_abort(id));
    match child.try_wait()? {
        Some(status) if status.success() => return read_back(output).map(Finished::Success),
        Some(_) => return read_back(errors).map(Finished::Failure),
        None => {}
    }
    // Without root, podman does its work in a child.
    for process in ProcessTable::snapshot().tree(id) {
        let _ = kill_process(process, Signal::TERM);
    }
    wait_until(GRACE, || !matches!(child.try_wait(), Ok(None)));
    child.kill()?;
    child.wait().map(|_| Finished::Aborted)
}

pub(super) fn read_back(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The line in which a program says why it failed.
pub(super) fn error_line(stderr: &str) -> String {
    // Docker's client sometimes adds that it has stopped waiting, after the cause.
    let trailers = ["--help'", "error waiting for container: context canceled"];
    let is_advice = |line: &&str| line.is_empty() || trailers.iter().any(|it| line.contains(it));
    let line = stderr.lines().map(str::trim).rfind(|line| !is_advice(line));
    line.unwrap_or("it failed without a word").chars().take(MAX_ERROR_CHARACTERS).collect()
}

#[cfg(test)]
mod tests {
    use super::error_line;

    #[test]
    fn what_docker_adds_after_the_cause_is_skipped() {
        let stderr = "docker: executable file not found\nSee 'docker run --help'.\n\
                         level=error msg=\"error waiting for container: context canceled\"\n";
        assert_eq!(error_line(stderr), "docker: executable file not found");
    }
}
