//! Keeping what each task on a shared scratch has asked for from the tasks that overdraw.
//!
//! The scratch grows as if the unused part of every request were full, and a task that overdraws
//! is held before it reaches that part. If no more space is to be had, it is out of disk. Should it
//! get there first, the others are paused until the room is back.

use std::time::Duration;

use super::{Watcher, task::WatchedTask};
use crate::{
    agent::daemon::inspection::Inspection,
    growth::{Reading, Shares},
    model::{Attempt, ScratchId},
    protocol::Job,
    units::Bytes,
};

/// Between two measurements of a scratch that is changing slowly.
const MEASURE_EVERY: Duration = Duration::from_secs(1);
/// Measuring visits every file, so it rests for these multiples of the time that it took.
const REST: u32 = 20;
const REST_WHEN_STALE: u32 = 3;
/// Tasks with small requests would otherwise keep the watcher awake.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
/// How long tasks are paused while one that has run out of disk ends and its files are removed.
const LONGEST_RECOVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Sharing {
    /// What the scratch held when its tasks were last measured.
    measured_use: Bytes,
    measured_at: Duration,
    took: Duration,
    /// Since when a measurement has been under way, and what the scratch held then.
    measuring: Option<(Duration, Bytes)>,
    /// The task that has others' room and can get no more, and since when.
    overdrawer: Option<(Attempt, Duration)>,
    /// Until then the other tasks are paused, unless their room comes back sooner.
    recovery_ends: Option<Duration>,
    /// What was free at the last look.
    free: Bytes,
}

impl Sharing {
    pub(super) fn protect_others(&mut self, now: Duration) {
        self.recovery_ends = Some(now + LONGEST_RECOVERY);
    }

    /// Whether `watched` could be refused room that it has asked for, if it ran now.
    pub(super) fn must_wait(&self, watched: &WatchedTask, now: Duration) -> bool {
        let is_overdrawer = self.overdrawer.is_some_and(|(it, _)| it == watched.task.attempt);
        let lacks_room = watched.share().is_some_and(|share| self.free < share.asked);
        !is_overdrawer && self.recovery_ends.is_some_and(|end| now < end)
            || watched.awaits_measurement && lacks_room
    }
}

impl Watcher {
    /// The shares of a scratch. It has them measured again when that is due.
    pub(super) fn shares(&mut self, id: ScratchId, reading: &Reading, now: Duration) -> Shares {
        let Some(scratch) = self.scratches.get_mut(&id) else { return Shares::default() };
        let sharing = &mut scratch.sharing;
        let users = self.tasks.values().filter(|it| it.uses(id));
        let shares =
            Shares::new(users.clone().map(WatchedTask::share), reading.used - sharing.measured_use);
        let rested = now.saturating_sub(sharing.measured_at);
        let is_urgent = shares.is_stale() || users.clone().any(|it| it.awaits_measurement);
        let is_due = is_urgent && rested >= sharing.took * REST_WHEN_STALE
            || reading.used != sharing.measured_use
                && rested >= MEASURE_EVERY.max(sharing.took * REST);
        if is_due && sharing.measuring.is_none() && users.clone().count() > 1 {
            sharing.measuring = Some((now, reading.used));
            let tasks = users.map(|it| it.task.clone()).collect();
            self.inspections.push(Inspection::Measure(id, tasks));
        } else if users.count() <= 1 {
            self.tasks
                .values_mut()
                .filter(|it| it.uses(id))
                .for_each(|it| it.awaits_measurement = false);
        }
        sharing.free = reading.free;
        shares
    }

    pub(in crate::agent::daemon) fn measured(
        &mut self,
        id: ScratchId,
        sizes: &[(Attempt, Bytes)],
        now: Duration,
    ) {
        let Some(scratch) = self.scratches.get_mut(&id) else { return };
        let sharing = &mut scratch.sharing;
        let Some((since, used)) = sharing.measuring.take() else { return };
        (sharing.measured_use, sharing.measured_at, sharing.took) =
            (used, now, now.saturating_sub(since));
        for &(attempt, size) in sizes {
            self.tasks.entry(attempt).and_modify(|watched| watched.measured(size));
        }
        scratch.schedule.interrupt();
    }

    /// A scratch with much room is looked at too seldom to stop a task at the others' room.
    pub(super) fn look_again_in_time(&mut self, id: ScratchId, shares: &Shares, now: Duration) {
        let is_shared = self.tasks.values().filter(|it| it.uses(id)).nth(1).is_some();
        if let Some(scratch) = self.scratches.get_mut(&id).filter(|_| is_shared) {
            let pause = shares.time_to_encroach(scratch.sharing.free).max(SHORTEST_PAUSE);
            scratch.schedule.look_within(pause, now);
        }
    }

    /// Ends the task that overdraws most, once it has had others' room for a while and the scratch
    /// cannot grow. Until then it may finish, or fail by itself.
    pub(super) fn recover_room(&mut self, id: ScratchId, shares: &Shares, now: Duration) {
        let Some(scratch) = self.scratches.get_mut(&id) else { return };
        let sharing = &mut scratch.sharing;
        let users = self.tasks.values_mut().filter(|it| it.uses(id));
        let (denied, others): (Vec<_>, Vec<_>) = users.partition(|it| it.is_denied());
        if denied.is_empty() && sharing.free >= shares.owed().max(scratch.fullness.unusable) {
            sharing.recovery_ends = None;
        }
        let obstacle = scratch.schedule.watch.obstacle(&self.settings);
        let obstacle = obstacle.filter(|_| denied.is_empty() && sharing.free < shares.owed());
        let overdrafts = others.into_iter().filter_map(|it| Some((it.share()?.overdraft()?, it)));
        let worst = overdrafts.max_by_key(|&(overdraft, _)| overdraft);
        let (Some(obstacle), Some((_, worst))) = (obstacle, worst) else {
            sharing.overdrawer = None;
            return;
        };
        match sharing.overdrawer.filter(|&(attempt, _)| attempt == worst.task.attempt) {
            None => sharing.overdrawer = Some((worst.task.attempt, now)),
            Some((_, since)) if now < since + Job::TIME_TO_FAIL => return,
            Some(_) => {
                worst.deny(format!("{obstacle}, and other tasks have asked for the rest"), now)
            }
        }
        sharing.protect_others(now);
    }
}
