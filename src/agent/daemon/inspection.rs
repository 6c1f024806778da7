//! The slow work that the watcher asks for, each piece of which runs on a thread of its own.

use std::{
    io,
    path::{Path, PathBuf},
    thread,
    time::{Duration, SystemTime},
};

use super::Daemon;
use crate::{
    agent::{freezer, mount_point},
    host::{Locked, filesystem::Filesystem, footprint::Footprint, process, system},
    model::{Attempt, ScratchId},
    protocol::{Job, RunningTask},
};

/// Files get their times from a clock that lags by up to a tick.
const CLOCK_TICK: Duration = Duration::from_millis(10);
/// The room of a file that was deleted while it was being written comes back at the second.
const SYNCS: usize = 2;
const CHECK_POLL: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub(super) enum Inspection {
    /// Finds how much of the scratch each of these tasks uses.
    Measure(ScratchId, Vec<RunningTask>),
    /// Finds whether the scratch is really full, and which of these have written since it had room.
    Check { scratch: ScratchId, suspects: Vec<RunningTask>, had_room_at: SystemTime },
    /// Ends a task that has run out of disk.
    End(RunningTask),
}

impl Daemon {
    pub(super) fn inspect(&self, inspection: Inspection) {
        match inspection {
            Inspection::Measure(scratch, tasks) => {
                let mount = mount_point(&self.settings.folder, scratch);
                let size = |task: &RunningTask| (task.attempt, footprint(&mount, task).size);
                let sizes: Vec<_> = tasks.iter().map(size).collect();
                self.change_watcher(|watcher| watcher.measured(scratch, &sizes, self.now()));
            }
            Inspection::Check { scratch, suspects, had_room_at } => {
                let mount = mount_point(&self.settings.folder, scratch);
                // If it cannot be read, a task that was refused room must fail by itself.
                let writers = denied_writers(&mount, &suspects, had_room_at).unwrap_or_default();
                self.change_watcher(|watcher| watcher.checked(scratch, &writers, self.now()));
            }
            Inspection::End(task) => end(&task),
        }
    }

    /// What a task wrote last may have been refused, and its files are about to be removed.
    pub(super) fn await_last_check(&self, attempt: Attempt) {
        self.change_watcher(|watcher| watcher.check_before_leaving(attempt, self.now()));
        while self.watcher.locked().is_checking(attempt, self.now()) {
            thread::sleep(CHECK_POLL);
        }
    }
}

/// Btrfs also looks full while it has room: it counts deleted files until they are committed, and
/// data that overwrites a file until it is written. A sync settles both.
fn denied_writers(
    mount: &Path,
    suspects: &[RunningTask],
    had_room_at: SystemTime,
) -> io::Result<Vec<Attempt>> {
    let filesystem = Filesystem::at(mount)?;
    let mut used = Default::default();
    for _ in 0..SYNCS {
        system::sync_filesystem(mount)?;
        let reading = filesystem.read()?;
        if reading.free >= filesystem.unusable()? {
            return Ok(Vec::new());
        }
        used = reading.used;
    }
    let has_written = |task: &&RunningTask| {
        let Footprint { size, written_at } = footprint(mount, task);
        // One long write changes its file's time only when it begins.
        let has_filled_it = suspects.len() == 1 && size * 2 > used;
        has_filled_it || written_at.is_some_and(|at| at + CLOCK_TICK >= had_room_at)
    };
    Ok(suspects.iter().filter(has_written).map(|task| task.attempt).collect())
}

fn footprint(mount: &Path, task: &RunningTask) -> Footprint {
    let folder: Option<PathBuf> = task.allocation.as_ref().map(|it| mount.join(&it.folder));
    let processes = freezer(task).map(|cgroup| cgroup.all_processes()).unwrap_or_default();
    folder.map(|folder| Footprint::of(&folder, &processes)).unwrap_or_default()
}

/// A runner ends its executor itself, so that it can still send the task's logs.
fn end(task: &RunningTask) {
    let (Some(cgroup), Some(allocation)) = (freezer(task), &task.allocation) else { return };
    if !allocation.has_runner {
        // Whatever it cannot kill, the engine tries again when the task ends.
        return drop(cgroup.kill_all());
    }
    let is_runner = |words: &[String]| matches!(words, [program, word, ..] if program.ends_with("snugfit") && word == Job::SUBCOMMAND);
    for one in cgroup.all_processes() {
        if is_runner(&process::command_line(one)) {
            // It may have ended by itself.
            let _ = rustix::process::kill_process(one, Job::OUT_OF_DISK);
        }
    }
}
