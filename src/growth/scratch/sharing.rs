//! Keeping each task's request on a shared scratch from the tasks that exceed theirs.
//!
//! The scratch grows as if the unused part of every request were full. A task that exceeds its
//! request is held before it reaches that part, and is out of disk if no more space can be had. If
//! it gets there before the hold, the other tasks are paused until their room is back.

use std::time::Duration;

use super::{
    shares::{Shares, TOLERANCE},
    user::{ScratchUser, TIME_TO_FAIL},
};
use crate::{model::Attempt, units::Bytes};

/// The time between two measurements of a scratch that is changing slowly.
const MEASURE_EVERY: Duration = Duration::from_secs(1);
/// Measuring visits every file, so the next one waits for these multiples of the time it took.
const WAIT_FACTOR: u32 = 20;
const WAIT_FACTOR_WHEN_URGENT: u32 = 3;
/// How long tasks are paused while one that has run out of disk ends and its files are removed.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(60);

/// When the files of the tasks are measured.
#[derive(Debug, Default)]
pub(super) struct Measuring {
    /// What the scratch held when its tasks were last measured.
    used: Bytes,
    finished_at: Duration,
    took: Duration,
    /// When the running measurement began, and what the scratch held then.
    running: Option<(Duration, Bytes)>,
}

impl Measuring {
    /// How much more than at the last measurement a scratch that holds `used` has in it.
    pub(super) fn added(&self, used: Bytes) -> Bytes {
        used - self.used
    }

    /// Returns false if a measurement is running or is not due.
    pub(super) fn try_start(&mut self, used: Bytes, is_urgent: bool, now: Duration) -> bool {
        let waited = now.saturating_sub(self.finished_at);
        // A task may soon delete what it has added, which would hide its peak.
        let least_wait = if self.added(used) > TOLERANCE { Duration::ZERO } else { MEASURE_EVERY };
        let is_due = is_urgent && waited >= self.took * WAIT_FACTOR_WHEN_URGENT
            || used != self.used && waited >= least_wait.max(self.took * WAIT_FACTOR);
        let may_start = is_due && self.running.is_none();
        if may_start {
            self.start(used, now);
        }
        may_start
    }

    pub(super) fn start(&mut self, used: Bytes, now: Duration) {
        self.running = Some((now, used));
    }

    /// Returns false if no measurement was running.
    pub(super) fn finish(&mut self, now: Duration) -> bool {
        let Some((since, used)) = self.running.take() else { return false };
        (self.used, self.finished_at, self.took) = (used, now, now.saturating_sub(since));
        true
    }
}

/// Getting back room that one task has taken from the others.
#[derive(Debug, Default)]
pub(super) struct Recovery {
    /// The task that has other tasks' room while the scratch cannot grow, and since when.
    offender: Option<(Attempt, Duration)>,
    /// The other tasks are paused until this time, unless their room comes back sooner.
    paused_until: Option<Duration>,
}

impl Recovery {
    pub(super) fn pause_others(&mut self, now: Duration) {
        self.paused_until = Some(now + RECOVERY_TIMEOUT);
    }

    pub(super) fn pauses(&self, attempt: Attempt, now: Duration) -> bool {
        self.paused_until.is_some_and(|end| now < end)
            && self.offender.is_none_or(|(offender, _)| offender != attempt)
    }

    /// The time until the offender is ended or the pause times out, whichever is sooner.
    pub(super) fn next_deadline(&self, now: Duration) -> Option<Duration> {
        let deadlines = [self.offender.map(|(_, since)| since + TIME_TO_FAIL), self.paused_until];
        deadlines.into_iter().flatten().filter(|&at| at > now).min().map(|at| at - now)
    }

    /// Ends the task that is furthest beyond its request, once it has had other tasks' room for a
    /// while and an `obstacle` stops growth. Until then it may finish, or fail by itself.
    pub(super) fn update(
        &mut self,
        users: &mut [ScratchUser],
        shares: &Shares,
        (free, unusable): (Bytes, Bytes),
        obstacle: Option<String>,
        now: Duration,
    ) {
        let is_one_ending = users.iter().any(ScratchUser::is_denied);
        if !is_one_ending && free >= shares.owed().max(unusable) {
            self.paused_until = None;
        }
        let offence = obstacle.filter(|_| !is_one_ending && free < shares.owed()).and_then(|it| {
            let excesses =
                users.iter_mut().filter_map(|user| Some((user.share()?.excess()?, user)));
            excesses.max_by_key(|&(excess, _)| excess).map(|(_, worst)| (it, worst))
        });
        let Some((obstacle, worst)) = offence else {
            self.offender = None;
            return;
        };
        match self.offender.filter(|&(attempt, _)| attempt == worst.attempt()) {
            None => self.offender = Some((worst.attempt(), now)),
            Some((_, since)) if now < since + TIME_TO_FAIL => return,
            Some(_) => {
                worst.deny(format!("{obstacle}, and other tasks have asked for the rest"), now)
            }
        }
        self.pause_others(now);
    }
}
