//! Watching one space: from a series of readings to asking, holding and releasing.

use std::time::Duration;

use super::{
    fill_rate::{FillRate, MAX_WRITE_RATE, scaled, time_to_write},
    moves::Bound,
    reading::Reading,
    settings::GrowthSettings,
    update::SpaceUpdate,
    watermarks::{Watermarks, watermarks},
};
use crate::{
    model::Space,
    units::{Bytes, Elapsed},
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(4);
/// The shortest pause while no hold can begin.
const SHORTEST_RELAXED_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// The pause after a space could not be read.
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// In bytes a second. Unlike writing to a file, swapping waits for the device.
const MAX_SWAP_RATE: Bytes = Bytes::gib(4);
/// An unanswered request is repeated this often, since it may have been lost.
const ASK_AGAIN: Duration = Duration::from_secs(5);
/// With less than this free, a write may have failed since the last look.
const FULL: Bytes = Bytes::mib(16);
const NEARLY_FULL: Bytes = Bytes::mib(64);

/// What to do after a look.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Decision {
    /// Ask for more now.
    pub ask: bool,
    /// Whether the tasks are to be held from now on.
    pub hold: bool,
    /// Whether tasks that are within their requests have their room, and so are not held.
    pub exempts_within_request: bool,
    /// The reason, at the one look at which a hold reaches its time limit.
    pub gave_up: Option<String>,
    pub full: Option<FullCause>,
    pub look_again_in: Duration,
}

impl Decision {
    /// What to report, for a space that would grow to `wanted`.
    pub(crate) fn updates(self, wanted: Bytes) -> impl Iterator<Item = SpaceUpdate> {
        let request = self.ask.then_some(SpaceUpdate::Wanted(wanted));
        request.into_iter().chain(self.gave_up.map(SpaceUpdate::Stuck))
    }
}

/// Why a full space has not grown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum FullCause {
    Blocked(String),
    /// No obstacle is known. A watcher that has just taken over knows of none either.
    FilledTooFast,
}

impl FullCause {
    /// The cause to record for a task, given the one that was recorded earlier.
    pub(crate) fn message(&self, earlier: Option<String>) -> String {
        match self {
            Self::Blocked(obstacle) => obstacle.clone(),
            Self::FilledTooFast => {
                earlier.unwrap_or_else(|| "it filled up before a hold could stop it".to_owned())
            }
        }
    }
}

/// Decides when one space asks for more, when its tasks are held, and when to look at it again.
#[derive(Clone, Debug)]
pub(crate) struct SpaceWatcher {
    space: Space,
    /// How long more space takes to arrive.
    delivery: Duration,
    rate: FillRate,
    /// The time and use of the last look.
    last: Option<(Duration, Bytes)>,
    request: Request,
    hold: Hold,
    /// The outcome of the last look. Unlike `hold`, it is false while the space cannot be read.
    is_holding: bool,
    next_look: Duration,
    /// How much earlier to look if the caller is awake anyway. Waking costs more than a look.
    leeway: Duration,
}

#[derive(Clone, Debug)]
enum Request {
    None,
    /// `capacity` is that of the space when it first asked, plus what was free elsewhere.
    Asked {
        since: Duration,
        repeated_at: Duration,
        capacity: Bytes,
    },
    Refused(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Hold {
    None,
    Since(Duration),
    /// The hold reached its time limit. No other begins until the shortage has ended.
    TimedOut,
}

impl SpaceWatcher {
    pub(crate) fn new(space: Space, delivery: Duration) -> Self {
        Self {
            space,
            delivery,
            rate: FillRate::default(),
            last: None,
            request: Request::None,
            hold: Hold::None,
            is_holding: false,
            next_look: Duration::ZERO,
            leeway: Duration::ZERO,
        }
    }

    pub(crate) fn is_holding(&self) -> bool {
        self.is_holding
    }

    pub(crate) fn next_look(&self) -> Duration {
        self.next_look
    }

    pub(crate) fn is_due(&self, now: Duration) -> bool {
        self.next_look <= now + self.leeway
    }

    /// Makes the next look due at once.
    pub(crate) fn wake(&mut self) {
        self.next_look = Duration::ZERO;
    }

    pub(super) fn look_within(&mut self, pause: Duration, now: Duration) {
        self.next_look = self.next_look.min(now + pause);
        self.leeway = self.leeway.min(pause / 2);
    }

    pub(crate) fn look(
        &mut self,
        reading: &Reading,
        settings: &GrowthSettings,
        now: Duration,
    ) -> Decision {
        self.measure_rate(reading.used, now);
        let Reading { capacity, free, reserved, elsewhere, metadata, .. } = *reading;
        let marks = watermarks(self.space, capacity, self.rate, self.delivery, settings);
        let (is_metadata_low, is_metadata_short) =
            metadata.map_or((false, false), |metadata| metadata.is_short(capacity, settings));
        let is_low = free <= marks.grow || free - reserved <= marks.in_time || is_metadata_low;
        let is_short = free - reserved + elsewhere < marks.hold || is_metadata_short;

        let refusal = self.refusal(settings);
        let ask = refusal.is_none() && self.is_time_to_ask(is_low, capacity + elsewhere, now);
        // New space is visible just before it is reported, and the release must follow the report.
        let is_arriving = matches!(self.hold, Hold::Since(_))
            && matches!(self.request, Request::Asked { capacity: before, .. } if before < capacity + elsewhere);
        let must_hold = (is_short || is_arriving) && refusal.is_none();
        let gave_up = self.update_hold(must_hold, settings.hold_limit, now);
        let hold = matches!(self.hold, Hold::Since(_));
        // A task can fill a scratch and delete the file again between two relaxed looks.
        let may_fill = self.space != Space::Swap && !hold && free < NEARLY_FULL;
        let is_in_race = refusal.is_none() && self.hold == Hold::None || may_fill;
        let look_again_in = pause(self.space, reading, marks, is_in_race);
        self.finish_look(hold, look_again_in, now);
        Decision {
            ask,
            hold,
            exempts_within_request: reserved > Bytes::ZERO
                && free >= reserved.max(marks.hold)
                && !is_metadata_short,
            gave_up: gave_up.then(|| self.obstacle(settings)).flatten(),
            full: self.why_full(reading, settings),
            look_again_in,
        }
    }

    /// Starts from writes that have gone on at `per_second` for this long without being looked at.
    pub(super) fn assume_rate(&mut self, per_second: Bytes, elapsed: Duration) {
        let written = scaled(per_second, elapsed.as_secs_f64());
        self.rate = FillRate::default().after((Bytes::ZERO, written), elapsed, self.delivery);
    }

    /// Takes the place of a look at a space that could not be read. Its tasks are not held.
    pub(crate) fn read_failed(&mut self, now: Duration) {
        self.finish_look(false, RETRY_PAUSE, now);
    }

    /// Takes the place of a look at a space that no task uses. No look is due until it is woken.
    pub(crate) fn idle(&mut self) {
        *self = Self { next_look: Duration::MAX, ..Self::new(self.space, self.delivery) };
    }

    /// More space has become usable.
    pub(crate) fn supplied(&mut self, now: Duration) {
        if let Request::Asked { since, .. } = self.request {
            self.delivery = (self.delivery + now.saturating_sub(since)) / 2;
        }
        self.request = Request::None;
        self.wake();
        // A further growth must be justified by new writes.
        self.rate.sustained = Bytes::ZERO;
        self.hold = match self.hold {
            Hold::Since(_) => Hold::Since(now),
            Hold::None | Hold::TimedOut => Hold::None,
        };
    }

    /// No more will come. Nothing is asked or held until [`Self::forget_refusal`] or a supply.
    pub(crate) fn refused(&mut self, reason: String) {
        self.request = Request::Refused(reason);
        self.wake();
    }

    /// Forgets a refusal, since what caused it may have passed.
    pub(crate) fn forget_refusal(&mut self) {
        if matches!(self.request, Request::Refused(_)) {
            self.request = Request::None;
        }
        self.wake();
    }

    /// Why tasks are left to run out of this space, if they are.
    pub(crate) fn obstacle(&self, settings: &GrowthSettings) -> Option<String> {
        let limit = Elapsed(settings.hold_limit);
        let timeout = || format!("no more arrived within scratch.hold_limit ({limit})");
        self.refusal(settings).or_else(|| (self.hold == Hold::TimedOut).then(timeout))
    }

    /// If `reading` is of a full space, why it has not grown.
    pub(crate) fn why_full(
        &self,
        reading: &Reading,
        settings: &GrowthSettings,
    ) -> Option<FullCause> {
        let Reading { capacity, free, elsewhere, metadata, .. } = *reading;
        let unseen = scaled(self.rate.burst, SHORTEST_RELAXED_PAUSE.as_secs_f64());
        let is_full = free + elsewhere < (FULL + unseen).min(scaled(capacity, 0.125))
            || metadata.is_some_and(|metadata| metadata.is_exhausted(capacity));
        is_full
            .then(|| self.obstacle(settings).map_or(FullCause::FilledTooFast, FullCause::Blocked))
    }

    /// How soon after a look at `reading` another could decide differently, if `free` falls by
    /// `filling` bytes a second and its unreserved part by `encroaching`. It errs early.
    pub(super) fn next_change(
        &self,
        reading: &Reading,
        (filling, encroaching): (f64, f64),
        settings: &GrowthSettings,
        now: Duration,
    ) -> Option<Duration> {
        if self.refusal(settings).is_some() {
            return None;
        }
        let rate = self.rate.bound_under(Bytes::new(filling as u64));
        let marks = watermarks(self.space, reading.capacity, rate, self.delivery, settings);
        let (free, unreserved) = (reading.free, reading.free - reading.reserved);
        // The real watermark rises towards its bound, so a level between the two is polled.
        let to_grow = |level: Bytes, mark, per_second| {
            if level > mark { time_to_write(level - mark, per_second) } else { Some(LONGEST_PAUSE) }
        };
        let to_hold = |level: Bytes, mark, per_second| {
            if level >= mark {
                time_to_write(level - mark + Bytes::new(1), per_second)
            } else {
                Some(SHORTEST_PAUSE)
            }
        };
        let request = match self.request {
            Request::Asked { repeated_at, .. } => {
                [Some((repeated_at + ASK_AGAIN).saturating_sub(now)), None]
            }
            Request::None | Request::Refused(_) => [
                to_grow(free, marks.grow, filling),
                to_grow(unreserved, marks.in_time, encroaching),
            ],
        };
        let hold = match self.hold {
            Hold::None => [to_hold(unreserved + reading.elsewhere, marks.hold, encroaching), None],
            Hold::Since(since) => [
                Some(since.saturating_add(settings.hold_limit).saturating_sub(now)),
                // Tasks that are exempt from the hold lose that exemption at either level.
                [(marks.hold, filling), (reading.reserved, encroaching)]
                    .into_iter()
                    .filter(|&(_, per_second)| per_second > 0.0)
                    .filter_map(|(mark, per_second)| to_hold(free, mark, per_second))
                    .min(),
            ],
            Hold::TimedOut => [None, None],
        };
        request.into_iter().chain(hold).flatten().min()
    }

    fn finish_look(&mut self, is_holding: bool, pause: Duration, now: Duration) {
        (self.is_holding, self.next_look, self.leeway) = (is_holding, now + pause, pause / 2);
    }

    /// Held tasks write nothing, but will resume as fast as before, so their rate is kept.
    pub(super) fn measure_rate(&mut self, used: Bytes, now: Duration) {
        if let Some((then, before)) = self.last.replace((now, used))
            && !matches!(self.hold, Hold::Since(_))
        {
            self.rate = self.rate.after((before, used), now.saturating_sub(then), self.delivery);
        }
    }

    fn refusal(&self, settings: &GrowthSettings) -> Option<String> {
        match &self.request {
            _ if self.space != Space::Swap && !settings.enabled => {
                Some(Bound::SwitchedOff.to_string())
            }
            Request::Refused(reason) => Some(reason.clone()),
            Request::None | Request::Asked { .. } => None,
        }
    }

    fn is_time_to_ask(&mut self, is_low: bool, capacity: Bytes, now: Duration) -> bool {
        match &mut self.request {
            Request::None if is_low => {
                self.request = Request::Asked { since: now, repeated_at: now, capacity }
            }
            Request::Asked { repeated_at, .. } if now >= *repeated_at + ASK_AGAIN => {
                *repeated_at = now
            }
            _ => return false,
        }
        true
    }

    /// Returns whether a hold has just reached its limit.
    fn update_hold(&mut self, is_needed: bool, limit: Duration, now: Duration) -> bool {
        let since = match self.hold {
            _ if !is_needed => {
                self.hold = Hold::None;
                return false;
            }
            Hold::TimedOut => return false,
            Hold::None => now,
            Hold::Since(since) => since,
        };
        let has_timed_out = now.saturating_sub(since) >= limit;
        self.hold = if has_timed_out { Hold::TimedOut } else { Hold::Since(since) };
        has_timed_out
    }
}

/// The time that the fastest writer would need to reach the hold watermark.
fn pause(space: Space, reading: &Reading, marks: Watermarks, is_in_race: bool) -> Duration {
    let spare = reading.free - reading.reserved + reading.elsewhere - marks.hold;
    let fastest = if space == Space::Swap { MAX_SWAP_RATE } else { MAX_WRITE_RATE };
    let for_data = Duration::from_secs_f64(spare.get() as f64 / fastest.get() as f64);
    let for_metadata = reading.metadata.map(|metadata| metadata.time_to_margin(reading.capacity));
    let shortest = if is_in_race { SHORTEST_PAUSE } else { SHORTEST_RELAXED_PAUSE };
    for_data.min(for_metadata.unwrap_or(Duration::MAX)).clamp(shortest, LONGEST_PAUSE)
}

#[cfg(test)]
mod tests;
