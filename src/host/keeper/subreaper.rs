//! Making a runner's parent the ancestor of all its task's processes, so that they can be measured.
//!
//! Podman and bubblewrap leave the process that waits for an executor without a parent. Its counts
//! of cpu time and I/O go to whichever process adopts it.

use std::{
    env, io,
    os::unix::process::ExitStatusExt,
    process::{Command, ExitStatus},
};

use rustix::process::{Pid, Signal, WaitOptions, getpid, getppid, kill_process, wait};
use signal_hook::{
    consts::{SIGCHLD, SIGTERM},
    iterator::Signals,
};

use crate::host::system;

const SUBREAPER_VARIABLE: &str = "SNUGFIT_SUBREAPER";

/// Tells the runner that `command` starts that this process adopts its orphans, waits for them,
/// and has no other children.
pub(super) fn announce(command: &mut Command) {
    command.env(SUBREAPER_VARIABLE, getpid().as_raw_nonzero().to_string());
}

/// This runner's parent, if it is such a process.
pub(crate) fn of_runner() -> Option<Pid> {
    let announced: i32 = env::var(SUBREAPER_VARIABLE).ok()?.parse().ok()?;
    getppid().filter(|parent| parent.as_raw_nonzero().get() == announced)
}

/// Runs a runner to its end, for an engine that needs no keeper. The caller has no other children.
///
/// SIGTERM is passed on, because Slurm sends it only to a job's first process.
pub(crate) fn run(command: &mut Command) -> io::Result<ExitStatus> {
    system::adopt_orphans()?;
    announce(command);
    let mut signals = Signals::new([SIGTERM, SIGCHLD])?;
    let runner = Pid::from_child(&command.spawn()?);
    loop {
        while let Some((child, status)) = wait(WaitOptions::NOHANG)? {
            if child == runner {
                return Ok(ExitStatus::from_raw(status.as_raw()));
            }
        }
        if signals.wait().any(|signal| signal == SIGTERM) {
            kill_process(runner, Signal::TERM)?;
        }
    }
}
