//! Watching one space: from a series of readings to asking, holding and releasing.

use std::time::Duration;

use super::{
    Bound, FilesystemMetadata, GrowthSettings, Marks, Pace,
    marks::{marks, scaled},
    pace::FASTEST,
};
use crate::{
    model::Space,
    units::{Bytes, Elapsed},
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(4);
/// When there is no hold to be in time for.
const SHORTEST_EASY_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// In a second. Unlike writing to a file, swapping waits for the device.
const FASTEST_SWAPPING: Bytes = Bytes::gib(4);
/// An unanswered wish may have been lost.
const ASK_AGAIN: Duration = Duration::from_secs(5);
/// With less than this free, a write may have failed since the last look.
const FULL: Bytes = Bytes::mib(16);
const NEARLY_FULL: Bytes = Bytes::mib(64);

/// One look at a space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reading {
    pub capacity: Bytes,
    pub used: Bytes,
    pub free: Bytes,
    /// The part of what is free that is kept from tasks that are beyond their requests.
    pub reserved: Bytes,
    /// What tasks can fall back on when nothing is free: swap that is not the agent's.
    pub elsewhere: Bytes,
    pub metadata: Option<FilesystemMetadata>,
}

/// What to do after a look.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Verdict {
    /// Ask for more now.
    pub ask: bool,
    /// Whether the tasks are to be held from now on.
    pub hold: bool,
    /// Whether tasks that are within their requests have their room, and so go on through a hold.
    pub spares_modest: bool,
    /// Said once, when a hold reaches its time limit.
    pub gave_up: Option<String>,
    pub full: Option<Full>,
    pub look_again_in: Duration,
}

/// Why a full space has not grown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Full {
    Obstructed(String),
    /// No obstacle is known, which is also how it looks to a watch that has just taken over.
    Outrun,
}

impl Full {
    /// The cause to tell a task, given the one that it was told before.
    pub(crate) fn cause(&self, earlier: Option<String>) -> String {
        match self {
            Self::Obstructed(obstacle) => obstacle.clone(),
            Self::Outrun => {
                earlier.unwrap_or_else(|| "it filled up before a hold could stop it".to_owned())
            }
        }
    }
}

/// All that is remembered of a space between looks.
#[derive(Clone, Debug)]
pub(crate) struct Watch {
    space: Space,
    /// How long more space takes to arrive.
    delivery: Duration,
    pace: Pace,
    /// The time and use of the last look.
    last: Option<(Duration, Bytes)>,
    wish: Wish,
    hold: Hold,
}

#[derive(Clone, Debug)]
enum Wish {
    None,
    /// `capacity` is what the space held then, with what was free elsewhere.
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
    /// It reached its time limit. There is no other until the shortage ends.
    Spent,
}

impl Watch {
    pub(crate) fn new(space: Space, delivery: Duration) -> Self {
        let (wish, hold) = (Wish::None, Hold::None);
        Self { space, delivery, pace: Pace::default(), last: None, wish, hold }
    }

    pub(crate) fn look(
        &mut self,
        reading: &Reading,
        settings: &GrowthSettings,
        now: Duration,
    ) -> Verdict {
        self.measure_pace(reading.used, now);
        let Reading { capacity, free, reserved, elsewhere, metadata, .. } = *reading;
        let marks = marks(self.space, capacity, self.pace, self.delivery, settings);
        let (books_low, books_short) =
            metadata.map_or((false, false), |books| books.is_short(capacity, settings));
        let is_low = free <= marks.grow || free - reserved <= marks.in_time || books_low;
        let is_short = free - reserved + elsewhere < marks.hold || books_short;

        let refusal = self.refusal(settings);
        let ask = refusal.is_none() && self.is_time_to_ask(is_low, capacity + elsewhere, now);
        // Space shows a moment before it is reported as supplied, and the release should follow that.
        let is_arriving = matches!(self.hold, Hold::Since(_))
            && matches!(self.wish, Wish::Asked { capacity: before, .. } if before < capacity + elsewhere);
        let must_hold = (is_short || is_arriving) && refusal.is_none();
        let gave_up = self.update_hold(must_hold, settings.hold_limit, now);
        let hold = matches!(self.hold, Hold::Since(_));
        // A task can fill a scratch and delete the file again between two easy looks.
        let may_fill = self.space != Space::Swap && !hold && free < NEARLY_FULL;
        let is_in_race = refusal.is_none() && self.hold == Hold::None || may_fill;
        Verdict {
            ask,
            hold,
            spares_modest: reserved > Bytes::ZERO
                && free >= reserved.max(marks.hold)
                && !books_short,
            gave_up: gave_up.then(|| self.obstacle(settings)).flatten(),
            full: self.why_full(reading, settings),
            look_again_in: pause(self.space, reading, marks, is_in_race),
        }
    }

    /// More space has become usable.
    pub(crate) fn supplied(&mut self, now: Duration) {
        if let Wish::Asked { since, .. } = self.wish {
            self.delivery = (self.delivery + now.saturating_sub(since)) / 2;
        }
        self.wish = Wish::None;
        // A further step needs fresh evidence.
        self.pace.sustained = Bytes::ZERO;
        self.hold = match self.hold {
            Hold::Since(_) => Hold::Since(now),
            Hold::None | Hold::Spent => Hold::None,
        };
    }

    /// No more will come. Nothing is asked or held until [`Self::reconsider`] or a supply.
    pub(crate) fn refused(&mut self, reason: String) {
        self.wish = Wish::Refused(reason);
    }

    /// Forgets a refusal, since what caused it may have passed.
    pub(crate) fn reconsider(&mut self) {
        if matches!(self.wish, Wish::Refused(_)) {
            self.wish = Wish::None;
        }
    }

    /// The last task has gone, and with it the need for more.
    pub(crate) fn vacated(&mut self) {
        *self = Self::new(self.space, self.delivery);
    }

    /// Why tasks are left to run out of this space, if they are.
    pub(crate) fn obstacle(&self, settings: &GrowthSettings) -> Option<String> {
        let limit = Elapsed(settings.hold_limit);
        let timeout = || format!("no more arrived within scratch.hold_limit ({limit})");
        self.refusal(settings).or_else(|| (self.hold == Hold::Spent).then(timeout))
    }

    /// If `reading` is of a full space, why it has not grown.
    pub(crate) fn why_full(&self, reading: &Reading, settings: &GrowthSettings) -> Option<Full> {
        let Reading { capacity, free, elsewhere, metadata, .. } = *reading;
        let unseen = scaled(self.pace.burst, SHORTEST_EASY_PAUSE.as_secs_f64());
        let is_full = free + elsewhere < (FULL + unseen).min(scaled(capacity, 0.125))
            || metadata.is_some_and(|books| books.is_spent(capacity));
        is_full.then(|| self.obstacle(settings).map_or(Full::Outrun, Full::Obstructed))
    }

    /// Held tasks write nothing, but will go on as fast as before, so their pace is kept.
    fn measure_pace(&mut self, used: Bytes, now: Duration) {
        if let Some((then, before)) = self.last.replace((now, used))
            && !matches!(self.hold, Hold::Since(_))
        {
            self.pace = self.pace.after((before, used), now.saturating_sub(then), self.delivery);
        }
    }

    fn refusal(&self, settings: &GrowthSettings) -> Option<String> {
        match &self.wish {
            _ if self.space != Space::Swap && !settings.enabled => {
                Some(Bound::SwitchedOff.to_string())
            }
            Wish::Refused(reason) => Some(reason.clone()),
            Wish::None | Wish::Asked { .. } => None,
        }
    }

    fn is_time_to_ask(&mut self, is_low: bool, capacity: Bytes, now: Duration) -> bool {
        match &mut self.wish {
            Wish::None if is_low => {
                self.wish = Wish::Asked { since: now, repeated_at: now, capacity }
            }
            Wish::Asked { repeated_at, .. } if now >= *repeated_at + ASK_AGAIN => {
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
            Hold::Spent => return false,
            Hold::None => now,
            Hold::Since(since) => since,
        };
        let is_spent = now.saturating_sub(since) >= limit;
        self.hold = if is_spent { Hold::Spent } else { Hold::Since(since) };
        is_spent
    }
}

/// As long as the fastest writer would need to reach the hold mark.
fn pause(space: Space, reading: &Reading, marks: Marks, is_in_race: bool) -> Duration {
    let spare = reading.free - reading.reserved + reading.elsewhere - marks.hold;
    let fastest = if space == Space::Swap { FASTEST_SWAPPING } else { FASTEST };
    let for_data = Duration::from_secs_f64(spare.get() as f64 / fastest.get() as f64);
    let for_books = reading.metadata.map(|books| books.time_to_margin(reading.capacity));
    let shortest = if is_in_race { SHORTEST_PAUSE } else { SHORTEST_EASY_PAUSE };
    for_data.min(for_books.unwrap_or(Duration::MAX)).clamp(shortest, LONGEST_PAUSE)
}

#[cfg(test)]
mod tests;
