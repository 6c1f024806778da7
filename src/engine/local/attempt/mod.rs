//! One attempt, from making its scratch to removing it.

mod attended;
mod lasting;
mod relay;

use std::{
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use super::{
    Ended, Outfit, RUN_ID_VARIABLE, Shared, dossier::Dossier, reserve, running, running::Running,
};
use crate::{
    engine::{
        Work,
        outcome::{outcome, runner_fault},
    },
    host::{
        cgroup::Cgroup,
        folder, keeper,
        keeper::{Exit, Tie},
    },
    model::{Fact, Outcome, Start, TaskScratch},
    protocol::{AttemptLog, CgroupFolders, Job, JobReport, RunningTask, ScratchAllocation},
    task::Request,
};

const CANCEL_POLL: Duration = Duration::from_millis(100);

/// All that the thread of one attempt works with.
pub(super) struct Errand<'a> {
    pub shared: &'a Shared,
    pub running: &'a Running,
    pub start: Start,
    pub work: Work,
    /// There is none if its node is not set up.
    pub outfit: Option<Outfit>,
    /// False if its node takes no more work.
    pub may_start: bool,
}

impl Errand<'_> {
    /// Returns once nothing is left of the attempt but its dossier.
    pub(super) fn run(&self) -> Ended {
        let is_durable = self.shared.place.is_durable;
        let mut complaint = None;
        let exit = if is_durable { self.see_through() } else { self.attend(&mut complaint) };
        // A job's program is snugfit itself, so a keeper's failure to start it is the machine's.
        let may_pass = exit.as_ref().map_or_else(may_pass, |_| matches!(self.work, Work::Job(_)));
        let exit = exit.unwrap_or_else(|error| Some(Exit::of(Err(error.to_string()), None)));
        let ending = self.running.ending();
        let usage =
            self.recorded_usage(|| self.shared.agent.leave(self.start.attempt).unwrap_or_default());
        self.tidy_up();

        let dossier = matches!(self.work, Work::Job(_)).then(|| self.dossier());
        let mut report = dossier.as_ref().map(Dossier::report).unwrap_or_default();
        report.shortage_message = report.shortage_message.or(complaint);
        let fault = |status| runner_fault(status, &report, &dossier.as_ref()?.complaints());
        let outcome = outcome(exit, ending, (&report, &usage), fault);
        if let Some(dossier) = dossier.filter(|_| !is_durable) {
            // A retry needs to know what was stored.
            let kept =
                JobReport { stored: std::mem::take(&mut report.stored), ..JobReport::default() };
            self.show(std::mem::replace(&mut report, kept));
            dossier.discard();
        }
        let outcome = match outcome {
            Outcome::NotStarted(reason) if may_pass => {
                self.back_off();
                Outcome::StartFailed(reason)
            }
            outcome => outcome,
        };
        Ended { outcome, log: AttemptLog { report, usage } }
    }

    /// The next attempt would begin at once, before the fault had time to pass.
    fn back_off(&self) {
        let pause = Duration::from_secs(1 << self.start.attempt.number.saturating_sub(1).min(6));
        let until = Instant::now() + pause;
        while Instant::now() < until && self.running.ending().is_none() {
            thread::sleep(CANCEL_POLL);
        }
    }

    /// Makes the scratch and the cgroup, and gives the command that starts the keeper.
    /// It can follow an earlier try that was cut short.
    fn prepare(&self, tie: Tie) -> io::Result<Command> {
        let Self { shared, running, start, .. } = self;
        let temp = self.temp_in(&self.scratch()?);
        if temp.exists() {
            folder::remove(&temp)?;
        }
        folder::make_private(&temp)?;
        if let Some(cgroup) = &running.cgroup {
            let may_swap = self.outfit.as_ref().is_some_and(|outfit| outfit.has_swap);
            confine(cgroup, &start.request, may_swap)?;
        }
        self.enter()?;
        let mut command = keeper::command(&self.argv()?, running.cgroup.clone(), tie)?;
        command.env("TMPDIR", temp);
        if let Work::Command(program) = &self.work {
            command.envs(&program.env);
        }
        command.env(RUN_ID_VARIABLE, &shared.place.run_id);
        Ok(command)
    }

    fn argv(&self) -> io::Result<Vec<OsString>> {
        match &self.work {
            Work::Command(program) => Ok(program.argv.iter().map(Into::into).collect()),
            Work::Job(job) => {
                let dossier = self.dossier();
                dossier.write_job(job)?;
                Ok(vec![keeper::THIS_PROGRAM.into(), Job::SUBCOMMAND.into(), dossier.path().into()])
            }
        }
    }

    fn scratch(&self) -> io::Result<PathBuf> {
        match self.start.scratch {
            TaskScratch::Own(scratch) => {
                self.shared.agent.make_scratch(self.start.node, scratch).map_err(io::Error::other)
            }
            TaskScratch::None | TaskScratch::Shared(_) => {
                let none = || io::Error::other("its node has no shared scratch");
                self.common_scratch().map(Path::to_owned).ok_or_else(none)
            }
        }
    }

    /// The folder that it shares with other tasks, unless it has a scratch of its own.
    fn common_scratch(&self) -> Option<&Path> {
        match self.start.scratch {
            TaskScratch::None => Some(&self.shared.place.folder),
            TaskScratch::Shared(_) => self.outfit.as_ref()?.scratch.as_deref(),
            TaskScratch::Own(_) => None,
        }
    }

    fn temp_in(&self, scratch: &Path) -> PathBuf {
        scratch.join(running::name(self.start.attempt))
    }

    fn enter(&self) -> io::Result<()> {
        let Start { attempt, node, .. } = self.start;
        let scratch = match self.start.scratch {
            TaskScratch::None => None,
            TaskScratch::Shared(id) => Some(id),
            TaskScratch::Own(scratch) => Some(scratch.id),
        };
        let cgroup = self.running.cgroup.clone().map(|cgroup| match cgroup {
            Cgroup::V1 { memory, freezer, .. } => CgroupFolders { freezer, memory },
            Cgroup::V2(folder) => CgroupFolders { freezer: folder.clone(), memory: folder },
        });
        let allocation = Some(ScratchAllocation {
            disk: self.start.request.disk,
            folder: running::name(attempt).into(),
            has_runner: matches!(self.work, Work::Job(_)),
        });
        let task = RunningTask { attempt, node, scratch, cgroup, allocation };
        self.shared.agent.enter(task).map_err(io::Error::other)
    }

    /// None of this changes the outcome. What fails here is tried again with the node, and
    /// reported if it still fails when the site closes.
    fn tidy_up(&self) {
        let _ = self.running.cgroup.as_ref().map(Cgroup::remove);
        self.dossier().clean_up();
        let common = self.common_scratch();
        let _ = common.map(|scratch| folder::remove(&self.temp_in(scratch)));
        match (self.start.scratch, common) {
            (TaskScratch::Own(scratch), _) => drop(self.shared.agent.remove_scratch(scratch.id)),
            (TaskScratch::Shared(_), Some(mount)) => drop(reserve::give_back(self.shared, mount)),
            _ => {}
        }
    }

    fn dossier(&self) -> Dossier {
        Dossier::of(&self.shared.place, self.start.attempt)
    }

    fn report_start(&self) {
        (self.shared.report)(Fact::Started(self.start.attempt));
    }
}

fn may_pass(error: &io::Error) -> bool {
    use io::ErrorKind::{ArgumentListTooLong, InvalidInput, PermissionDenied, Unsupported};
    !matches!(error.kind(), ArgumentListTooLong | InvalidInput | PermissionDenied | Unsupported)
}

fn confine(cgroup: &Cgroup, request: &Request, may_swap: bool) -> io::Result<()> {
    cgroup.create()?;
    cgroup.limit_memory(request.memory, may_swap)?;
    if cgroup.can_limit_cpus() { cgroup.limit_cpus(request.cpus) } else { Ok(()) }
}
