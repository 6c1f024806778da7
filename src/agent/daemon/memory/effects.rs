//! The daemon's thread for the monitor, and what it does on the monitor's word.

use std::{
    os::unix::fs::MetadataExt,
    path::Path,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use rustix::process::Pid;

use super::monitor::Effect;
use crate::{
    agent::{
        daemon::{state::Daemon, watcher::SavedUsage},
        freezer::cgroup_of,
        record::Record,
        wire::{Notice, Observation},
    },
    host::{process, system},
    model::Attempt,
    protocol::{RunningTask, Usage, UseReport, slurm},
};

/// The pause before another try to start a thread.
const RETRY_PAUSE: Duration = Duration::from_millis(20);

fn is_unprivileged_docker(process: Pid) -> bool {
    let is_docker = matches!(&process::command_line(process)[..],
        [program, ..] if Path::new(program).ends_with("docker"));
    is_docker && process::folder(process).metadata().is_ok_and(|it| it.uid() != 0)
}

impl Daemon {
    pub(in crate::agent::daemon) fn inherit_memory(&self, record: &Record, saved: &[SavedUsage]) {
        let now = system::uptime();
        for task in &record.tasks {
            let saved = saved.iter().find(|it| it.attempt == task.attempt).map(|it| &it.usage);
            let entry = record.entry(task.attempt);
            let was_preempted =
                entry.is_some_and(|it| it.is_preempted) || saved.is_some_and(|it| it.was_preempted);
            let (entered_at, peak) =
                (entry.map_or(now, |it| it.uptime), saved.and_then(Usage::peak_need));
            self.memory().inherit(task.clone(), (entered_at, now), peak, was_preempted);
        }
    }

    /// Runs until the process ends. It sleeps while there is no task.
    pub(in crate::agent::daemon) fn monitor_memory(
        self: &Arc<Self>,
        notices: &mpsc::Sender<Notice>,
    ) -> ! {
        // A late look costs most on a busy machine.
        let _ = system::raise_thread_priority();
        let (mut monitor, mut unstarted) = (self.memory(), Vec::new());
        loop {
            let due = monitor.look(system::uptime(), |node| self.watcher().can_swap_grow(node));
            unstarted.extend(monitor.take_effects());
            unstarted.retain(|effect| {
                let (daemon, effect, notices) = (Arc::clone(self), effect.clone(), notices.clone());
                let carry_out = move || match effect {
                    Effect::Kill(task) => daemon.kill_preempted(&task),
                    Effect::Report(attempt) => daemon.report_use(attempt, &notices),
                };
                thread::Builder::new().spawn(carry_out).is_err()
            });
            let pause = due.map(|due| due.saturating_sub(system::uptime()));
            let retry = Some(RETRY_PAUSE).filter(|_| !unstarted.is_empty());
            monitor = self.await_memory_change(monitor, pause.into_iter().chain(retry).min());
        }
    }

    /// The record comes first, or a successor would take the kill for the task's own failure.
    fn kill_preempted(&self, task: &RunningTask) {
        // A full disk must not keep the node short of memory.
        let _ = self.change_record(|record| record.note_preemption(task.attempt));
        // Slurm's batch job removes what the killed runner had stored, and records its end.
        let is_spared = |process| {
            process::is_named(process, "snugfit")
                && process::command_line(process).get(1).is_some_and(|it| it == slurm::SUBCOMMAND)
        };
        // This fails only for a cgroup that has gone.
        let _ = cgroup_of(task).map(|cgroup| cgroup.kill_at_once(is_spared));
    }

    fn report_use(&self, attempt: Attempt, notices: &mpsc::Sender<Notice>) {
        // The server knows nothing by the number under which a direct job's step is watched.
        if attempt.number == slurm::DIRECT_STEP {
            return;
        }
        let usage = self.usage(attempt);
        let Some(ran_for) = self.memory().age(attempt, system::uptime()) else { return };
        let cgroup = self.task(attempt).as_ref().and_then(cgroup_of);
        // A task that has no process left is about to be reported as ended.
        let Some(cgroup) = cgroup.filter(|it| it.is_populated()) else { return };
        // Without root, a runner cannot move Docker's container into its cgroup. The figures here
        // would then be the client's alone.
        if cgroup.all_processes().into_iter().any(is_unprivileged_docker) {
            return;
        }
        let report = UseReport {
            attempt,
            ran_for,
            held_for: usage.held_for,
            cpu_time: cgroup.cpu_time().max(usage.activity.map(|it| it.cpu)),
            peak_memory: usage.peak_memory,
            peak_scratch: usage.peak_scratch,
            moved: usage.activity.map(|it| it.io),
        };
        // If nothing receives it, the daemon is about to end.
        let _ = notices.send(Notice::Observed(Observation::Use(report)));
    }
}
