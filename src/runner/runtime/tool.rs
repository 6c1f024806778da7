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

/// For calls that fetch and run nothing.
pub(super) const CALL_LIMIT: Duration = Duration::from_secs(120);
/// For a call that starts a container, which a stop ends.
const LOOK_LIMIT: Duration = Duration::from_mins(10);
const MAX_COMPLAINT_CHARACTERS: usize = 600;
/// For a program that is given up to remove its temporary files.
const GRACE: Duration = Duration::from_secs(2);

pub(super) enum Finished {
    /// With what it printed.
    Success(String),
    /// With its complaint.
    Failure(String),
    GivenUp,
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

    /// It keeps the environment, in which a registry's credential helper may need cloud keys.
    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.file);
        command.env_remove(TOKEN_VARIABLE);
        command
    }

    /// What `command` prints, or the last line of its complaint. A stop does not end it, since it
    /// may be the call that tidies up after one.
    pub(super) fn ask(&self, command: &mut Command, limit: Duration) -> Result<String, String> {
        self.ask_unless(command, limit, || false)
    }

    /// Like [`Self::ask`], for a short command in an image.
    pub(super) fn look(&self, command: &mut Command) -> Result<String, String> {
        self.ask_unless(command, LOOK_LIMIT, || stop::status().is_some())
    }

    fn ask_unless(
        &self,
        command: &mut Command,
        limit: Duration,
        is_stopped: impl Fn() -> bool,
    ) -> Result<String, String> {
        let began = Instant::now();
        match self.run_unless(command, |_| began.elapsed() >= limit || is_stopped())? {
            Finished::Success(answer) => Ok(answer.trim().to_owned()),
            Finished::Failure(complaint) => Err(last_words(&complaint)),
            Finished::GivenUp => {
                Err(self.cannot_run(format!("no answer in {} s", limit.as_secs())))
            }
        }
    }

    /// `give_up` is asked again and again, with the program's id.
    pub(super) fn run_unless(
        &self,
        command: &mut Command,
        give_up: impl FnMut(Pid) -> bool,
    ) -> Result<Finished, String> {
        finish(command, give_up).map_err(|error| self.cannot_run(error))
    }

    fn cannot_run(&self, cause: impl std::fmt::Display) -> String {
        format!("cannot run {}: {cause}", self.file.display())
    }
}

/// Its streams go to files, since a helper that it leaves behind would hold a pipe open.
fn finish(command: &mut Command, mut give_up: impl FnMut(Pid) -> bool) -> io::Result<Finished> {
    let (output, errors) = (memory_file()?, memory_file()?);
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(errors.try_clone()?);
    let mut child = command.spawn()?;
    let id = Pid::from_child(&child);
    wait_until(Duration::MAX, || !matches!(child.try_wait(), Ok(None)) || give_up(id));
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
    child.wait().map(|_| Finished::GivenUp)
}

pub(super) fn read_back(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The line in which a program says why it failed.
pub(super) fn last_words(complaint: &str) -> String {
    // Docker's client sometimes adds that it has stopped waiting, after the cause.
    let afterwords = ["--help'", "error waiting for container: context canceled"];
    let is_advice = |line: &&str| line.is_empty() || afterwords.iter().any(|it| line.contains(it));
    let line = complaint.lines().map(str::trim).rfind(|line| !is_advice(line));
    line.unwrap_or("it failed without a word").chars().take(MAX_COMPLAINT_CHARACTERS).collect()
}

#[cfg(test)]
mod tests {
    use super::last_words;

    #[test]
    fn what_docker_adds_after_the_cause_is_passed_over() {
        let complaint = "docker: executable file not found\nSee 'docker run --help'.\n\
                         level=error msg=\"error waiting for container: context canceled\"\n";
        assert_eq!(last_words(complaint), "docker: executable file not found");
    }
}
