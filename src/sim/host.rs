//! The machine that the server runs on: its two clocks, and the time that the step is told.

use std::time::Duration;

use super::faults::FaultInjector;
use crate::control::{Clock, Reading};

/// The true date at which a simulation starts. The step is told the time since then.
const START: Duration = Duration::from_secs(1_800_000_000);
const FIRST_UPTIME: Duration = Duration::from_hours(1);
/// A server starts this long after its machine has.
pub(super) const REBOOT_TIME: Duration = Duration::from_secs(30);
/// What the wall clock may be set to, in seconds ahead of the true time.
const WALL_ERRORS: [i64; 8] = [0, 0, 7, -7, 3600, -3600, 86_400, -86_400];

/// Every `now` here is the true time.
#[derive(Debug)]
pub(super) struct Host {
    clock: Clock,
    pub reboots: u32,
    /// A true time, and the uptime then.
    booted: (Duration, Duration),
    /// How many seconds the wall clock is ahead of the true time.
    pub wall_error: i64,
    next_jump: Option<Duration>,
}

impl Host {
    pub(super) fn new(injector: &mut FaultInjector) -> Self {
        let reading = Reading { boot: "0".to_owned(), uptime: FIRST_UPTIME, wall: START };
        Self {
            clock: Clock::resume(None, Duration::ZERO, &reading),
            reboots: 0,
            booted: (Duration::ZERO, FIRST_UPTIME),
            wall_error: 0,
            next_jump: injector.next_at(injector.faults().clock_jump_rate, Duration::ZERO),
        }
    }

    /// The step's time.
    pub(super) fn time(&self, now: Duration) -> Duration {
        self.clock.time_at(self.uptime(now)) - START
    }

    /// The true time at which the step's will be `time`.
    pub(super) fn when(&self, time: Duration, now: Duration) -> Duration {
        now.saturating_add(time.saturating_sub(self.time(now)))
    }

    /// Compares the two clocks, as a server does before each step.
    pub(super) fn check_clock(&mut self, injector: &mut FaultInjector, now: Duration) {
        let wall = self.wall(injector, now);
        self.clock.compare(self.uptime(now), wall);
    }

    /// `now` is when the next server starts.
    pub(super) fn reboot(&mut self, now: Duration) {
        self.reboots += 1;
        self.booted = (now, REBOOT_TIME);
    }

    /// `latest` is the step's time that was last stored.
    pub(super) fn restart(
        &mut self,
        injector: &mut FaultInjector,
        latest: Duration,
        now: Duration,
    ) {
        let (boot, uptime) = (self.reboots.to_string(), self.uptime(now));
        let reading = Reading { boot, uptime, wall: self.wall(injector, now) };
        self.clock = Clock::resume(Some(self.clock.clone()), START + latest, &reading);
    }

    fn uptime(&self, now: Duration) -> Duration {
        self.booted.1 + now.saturating_sub(self.booted.0)
    }

    fn wall(&mut self, injector: &mut FaultInjector, now: Duration) -> Duration {
        while let Some(at) = self.next_jump.filter(|&at| at <= now) {
            self.wall_error = WALL_ERRORS[injector.below(WALL_ERRORS.len())];
            self.next_jump = injector.next_at(injector.faults().clock_jump_rate, at);
        }
        let error = Duration::from_secs(self.wall_error.unsigned_abs());
        if self.wall_error < 0 { START + now - error } else { START + now + error }
    }
}
