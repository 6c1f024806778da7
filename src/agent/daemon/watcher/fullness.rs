//! Finding the tasks that a scratch has refused room, which an exit status may not show.
//!
//! The kernel counts no refusals. So when a scratch seems to have no room at all, its tasks are
//! paused, lest they delete the evidence, until an [`Inspection::Check`] has judged it.

use std::time::{Duration, SystemTime};

use super::{Watcher, task::WatchedTask};
use crate::{
    agent::daemon::inspection::Inspection,
    growth::Full,
    model::{Attempt, ScratchId},
    protocol::Job,
    units::Bytes,
};

/// A sync that takes longer than this goes on without its tasks' waiting for it.
const LONGEST_CHECK: Duration = Duration::from_secs(60);
/// Tasks run for this long between two checks, or for as long as the last one took.
const SHORTEST_RESPITE: Duration = Duration::from_millis(100);

pub(super) struct Fullness {
    /// With less than this free, no write succeeds.
    pub unusable: Bytes,
    /// By the wall clock, as the times of files are.
    had_room_at: SystemTime,
    check: Check,
}

#[derive(Clone, Copy)]
enum Check {
    NotBefore(Duration),
    RunningSince(Duration),
}

impl Fullness {
    pub(super) fn new(unusable: Bytes) -> Self {
        Self { unusable, had_room_at: SystemTime::now(), check: Check::NotBefore(Duration::ZERO) }
    }

    pub(super) fn is_checking(&self, now: Duration) -> bool {
        matches!(self.check, Check::RunningSince(since) if now < since + LONGEST_CHECK)
    }
}

impl Watcher {
    /// Call it before the holds of this look are applied. A task that was held before the scratch
    /// filled up has at worst had a write cut short, and writes the rest when there is room.
    pub(super) fn check_if_full(&mut self, id: ScratchId, free: Bytes, now: Duration) {
        let Some(scratch) = self.scratches.get_mut(&id) else { return };
        let fullness = &mut scratch.fullness;
        if free >= fullness.unusable {
            fullness.had_room_at = SystemTime::now();
            return;
        }
        let is_suspect = |it: &&WatchedTask| {
            it.uses(id) && it.task.allocation.is_some() && !it.is_held() && !it.is_denied()
        };
        let suspects = self.tasks.values().filter(is_suspect).map(|it| it.task.clone());
        let suspects: Vec<_> = suspects.collect();
        if matches!(fullness.check, Check::NotBefore(due) if due <= now) && !suspects.is_empty() {
            fullness.check = Check::RunningSince(now);
            let had_room_at = fullness.had_room_at;
            self.inspections.push(Inspection::Check { scratch: id, suspects, had_room_at });
        }
    }

    pub(in crate::agent::daemon) fn checked(
        &mut self,
        id: ScratchId,
        writers: &[Attempt],
        now: Duration,
    ) {
        let Some(scratch) = self.scratches.get_mut(&id) else { return };
        if let Check::RunningSince(since) = scratch.fullness.check {
            let respite = now.saturating_sub(since).max(SHORTEST_RESPITE);
            scratch.fullness.check = Check::NotBefore(now + respite);
        }
        let obstacle = scratch.schedule.interrupt().obstacle(&self.settings);
        let full = obstacle.map_or(Full::Outrun, Full::Obstructed);
        for writer in self.tasks.values_mut().filter(|it| writers.contains(&it.task.attempt)) {
            // A runner allows that time itself, and must know before it sends any output.
            let has_runner = writer.task.allocation.as_ref().is_some_and(|it| it.has_runner);
            let end_at = if has_runner { now } else { now + Job::TIME_TO_FAIL };
            writer.deny(full.cause(writer.usage.out_of_disk.clone()), end_at);
            scratch.sharing.protect_others(now);
        }
    }

    pub(in crate::agent::daemon) fn check_before_leaving(
        &mut self,
        attempt: Attempt,
        now: Duration,
    ) {
        let Some(id) = self.scratch_of(attempt) else { return };
        let Some(scratch) = self.scratches.get_mut(&id) else { return };
        if let Check::NotBefore(due) = &mut scratch.fullness.check {
            *due = now;
        }
        if let Ok(reading) = scratch.filesystem.read() {
            self.check_if_full(id, reading.free, now);
        }
    }

    pub(in crate::agent::daemon) fn is_checking(&self, attempt: Attempt, now: Duration) -> bool {
        let scratch = self.scratch_of(attempt).and_then(|id| self.scratches.get(&id));
        scratch.is_some_and(|scratch| scratch.fullness.is_checking(now))
    }

    fn scratch_of(&self, attempt: Attempt) -> Option<ScratchId> {
        self.tasks.get(&attempt)?.task.scratch
    }
}
