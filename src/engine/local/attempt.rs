//! One attempt, from making its scratch to removing it.

use std::{
    io::{self, IsTerminal},
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use super::{
    Ended, Outfit, RUN_ID_VARIABLE, Shared, reserve,
    running::{self, Ending, Running},
};
use crate::{
    control::{Fact, Outcome, Start, TaskScratch},
    host::{cgroup::Cgroup, folder, keeper},
    protocol::{CgroupFolders, Tenant, Usage},
    task::{Program, Request},
};

/// Returns once nothing is left of the attempt.
pub(super) fn run(
    shared: &Shared,
    running: &Running,
    start: &Start,
    program: &Program,
    outfit: &Outfit,
) -> Ended {
    let mut temp = None;
    let status = scratch_of(shared, start, outfit).and_then(|scratch| {
        let temp = temp.insert(scratch.join(running::name(start.attempt)));
        folder::make_private(temp)?;
        if let Some(cgroup) = &running.cgroup {
            confine(cgroup, &start.request, outfit.has_swap)?;
        }
        shared.agent.enter(tenant(start, running.cgroup.as_ref())).map_err(io::Error::other)?;
        let mut command = command(shared, running, program, temp)?;
        running.run(&mut command, || (shared.report)(Fact::Started(start.attempt)))
    });
    let ending = running.ending();
    let oom_kills = running.cgroup.as_ref().and_then(|cgroup| cgroup.oom_kills().ok());
    let usage = shared.agent.leave(start.attempt).unwrap_or_default();

    // None of this changes the outcome. What fails here is tried again with the node, and
    // reported if it still fails at the end of the run.
    let _ = running.cgroup.as_ref().map(Cgroup::remove);
    let _ = temp.as_deref().map(folder::remove);
    match (start.scratch, &outfit.scratch) {
        (TaskScratch::Own(scratch), _) => drop(shared.agent.remove_scratch(scratch.id)),
        (TaskScratch::Shared(_), Some(mount)) => drop(reserve::give_back(shared, mount)),
        _ => {}
    }
    let peak_scratch = usage.peak_scratch;
    Ended { outcome: outcome(status, ending, oom_kills.unwrap_or(0), usage), peak_scratch }
}

fn scratch_of(shared: &Shared, start: &Start, outfit: &Outfit) -> io::Result<PathBuf> {
    match start.scratch {
        TaskScratch::None => Ok(shared.place.folder.clone()),
        TaskScratch::Shared(_) => {
            outfit.scratch.clone().ok_or_else(|| io::Error::other("its node has no shared scratch"))
        }
        TaskScratch::Own(scratch) => {
            shared.agent.make_scratch(start.node, scratch).map_err(io::Error::other)
        }
    }
}

fn confine(cgroup: &Cgroup, request: &Request, may_swap: bool) -> io::Result<()> {
    cgroup.create()?;
    cgroup.limit_memory(request.memory, may_swap)?;
    if cgroup.can_limit_cpus() { cgroup.limit_cpus(request.cpus) } else { Ok(()) }
}

fn tenant(start: &Start, cgroup: Option<&Cgroup>) -> Tenant {
    let scratch = match start.scratch {
        TaskScratch::None => None,
        TaskScratch::Shared(id) => Some(id),
        TaskScratch::Own(scratch) => Some(scratch.id),
    };
    let cgroup = cgroup.cloned().map(|cgroup| match cgroup {
        Cgroup::V1 { memory, freezer, .. } => CgroupFolders { freezer, memory },
        Cgroup::V2(folder) => CgroupFolders { freezer: folder.clone(), memory: folder },
    });
    Tenant { attempt: start.attempt, node: start.node, scratch, cgroup }
}

fn command(
    shared: &Shared,
    running: &Running,
    program: &Program,
    temp: &Path,
) -> io::Result<Command> {
    let streams = &shared.streams;
    let stream = |to: &Option<OwnedFd>| {
        to.as_ref().map_or(Ok(Stdio::inherit()), |to| to.try_clone().map(Stdio::from))
    };
    let is_interactive = streams.has_input && io::stdin().is_terminal();
    let mut command = keeper::command(&program.argv, running.cgroup.clone(), is_interactive)?;
    command
        .env("TMPDIR", temp)
        .envs(&program.env)
        .env(RUN_ID_VARIABLE, &shared.place.run_id)
        .stdin(if streams.has_input { Stdio::inherit() } else { Stdio::null() })
        .stdout(stream(&streams.output)?)
        .stderr(stream(&streams.errors)?);
    Ok(command)
}

fn outcome(
    status: io::Result<i32>,
    ending: Option<Ending>,
    oom_kills: u64,
    usage: Usage,
) -> Outcome {
    match (status, ending) {
        (_, Some(Ending::Canceled)) => Outcome::Canceled,
        (Ok(0), _) => Outcome::Exited(0),
        (Ok(status), Some(Ending::HostIsFull(reason))) => Outcome::Evicted { status, reason },
        (Err(error), _) => Outcome::NotStarted(error.to_string()),
        (Ok(status), None) if oom_kills > 0 => {
            Outcome::OutOfMemory { status, cause: usage.out_of_swap }
        }
        (Ok(status), None) => match usage.out_of_disk {
            Some(cause) => Outcome::OutOfDisk { status, cause: Some(cause) },
            None => Outcome::Exited(status),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn full() -> Usage {
        Usage { out_of_disk: Some("growth is off".to_owned()), ..Usage::default() }
    }

    #[test]
    fn a_task_that_succeeds_is_not_blamed_for_what_it_survived() {
        assert_eq!(outcome(Ok(0), None, 1, full()), Outcome::Exited(0));
    }

    #[test]
    fn a_failure_on_a_full_scratch_carries_the_cause() {
        let cause = Some("growth is off".to_owned());
        assert_eq!(outcome(Ok(1), None, 0, full()), Outcome::OutOfDisk { status: 1, cause });
    }

    #[test]
    fn only_the_kernels_count_tells_out_of_memory_from_a_kill() {
        assert_eq!(outcome(Ok(137), None, 0, Usage::default()), Outcome::Exited(137));
        let out_of_memory = Outcome::OutOfMemory { status: 1, cause: None };
        assert_eq!(outcome(Ok(1), None, 1, Usage::default()), out_of_memory);
    }

    #[test]
    fn a_canceled_task_that_tidies_up_and_succeeds_is_still_canceled() {
        assert_eq!(outcome(Ok(0), Some(Ending::Canceled), 0, full()), Outcome::Canceled);
    }
}
