//! The modelled agent: tasks fill a scratch at a steady rate, and the real growth decisions apply.

use std::time::Duration;

use super::world::{Happening, VOLUME_TIME, World};
use crate::{
    growth,
    growth::{Bound, Marks, Pace},
    model::{Attempt, Backing, Fact, NodeId, Outcome, ScratchId, Space, Supply},
    units::Bytes,
};

/// How often an agent repeats a request that has had no answer.
const ASK_AGAIN: Duration = Duration::from_secs(30);

/// A node, and a scratch on it. Tasks on a node with no scratch share the place `None`.
pub(super) type Place = (NodeId, Option<ScratchId>);

/// A running attempt.
#[derive(Debug)]
pub(super) struct Writer {
    pub attempt: Attempt,
    duration: Duration,
    left: Duration,
    writes: Option<Bytes>,
    outcome: Outcome,
}

impl Writer {
    pub(super) fn new(
        attempt: Attempt,
        duration: Duration,
        writes: Option<Bytes>,
        outcome: Outcome,
    ) -> Self {
        Self { attempt, duration, left: duration, writes, outcome }
    }

    /// In bytes a second.
    fn rate(&self) -> f64 {
        self.writes
            .map_or(0.0, |writes| writes.get() as f64 / self.duration.as_secs_f64().max(1e-3))
    }

    fn written(&self) -> Option<Bytes> {
        let unwritten = Bytes::new((self.rate() * self.left.as_secs_f64()) as u64);
        self.writes.map(|writes| writes - unwritten)
    }
}

#[derive(Debug, Default)]
pub(super) struct Scratch {
    pub writers: Vec<Writer>,
    local_disk: Bytes,
    volumes: Bytes,
    is_shared: bool,
    /// Up to when its writers' progress has been counted.
    counted_to: Duration,
    /// The size that was asked for, and when to ask again.
    asked: Option<(Bytes, Duration)>,
    held_since: Option<Duration>,
    refusal: Option<String>,
    /// Tells the latest scheduled look from earlier ones.
    version: u64,
}

impl Scratch {
    pub(super) fn new(backing: Option<Backing>, is_shared: bool) -> Self {
        let (local_disk, volumes) = match backing {
            Some(Backing::LocalDisk(size)) => (size, Bytes::ZERO),
            Some(Backing::Volume(volume)) => (Bytes::ZERO, volume.size),
            None => (Bytes::ZERO, Bytes::ZERO),
        };
        Self { local_disk, volumes, is_shared, ..Self::default() }
    }

    fn count_progress(&mut self, now: Duration) {
        let elapsed = now - std::mem::replace(&mut self.counted_to, now);
        if self.held_since.is_none() {
            self.writers
                .iter_mut()
                .for_each(|writer| writer.left = writer.left.saturating_sub(elapsed));
        }
    }

    fn size(&self) -> Bytes {
        self.local_disk + self.volumes
    }
}

/// How full a scratch is, and how fast it is filling.
struct Level {
    free: Bytes,
    rate: f64,
    marks: Marks,
}

impl Level {
    /// When no more than `mark` will be free, to the next millisecond.
    fn time_to(&self, mark: Bytes) -> Option<Duration> {
        let millis = (self.free - mark).get() as f64 / self.rate * 1e3;
        (self.rate > 0.0 && self.free > mark)
            .then(|| Duration::from_millis(millis.ceil().max(1.0) as u64))
    }
}

impl World<'_> {
    /// A scratch, brought up to the present.
    fn scratch(&mut self, (node, id): Place) -> Option<&mut Scratch> {
        let scratch = self.engine.nodes.get_mut(&node)?.get_mut(&id)?;
        scratch.count_progress(self.agenda.now());
        Some(scratch)
    }

    pub(super) fn add_writer(&mut self, place: Place, writer: Writer) {
        if let Some(scratch) = self.scratch(place) {
            scratch.writers.push(writer);
            scratch.refusal = None;
            self.tend(place);
        }
    }

    pub(super) fn cut_short(&mut self, place: Place, attempt: Attempt) {
        self.end_writers(place, |writer| (writer.attempt == attempt).then_some(Outcome::Canceled));
        self.tend(place);
    }

    pub(super) fn supply(&mut self, place: Place, supply: Supply) {
        let (Some(scratch), (node, Some(id))) = (self.scratch(place), place) else { return };
        scratch.asked = None;
        match supply {
            Supply::Volumes(volumes) => {
                (scratch.volumes, scratch.refusal) =
                    (volumes.iter().map(|volume| volume.size).sum(), None);
                let supplied = scratch.size();
                let usable = Fact::SpaceUsable { node, space: Space::Scratch(id), supplied };
                self.report_from(node, usable);
            }
            Supply::Refused(reason) => scratch.refusal = Some(reason),
        }
        self.tend(place);
    }

    pub(super) fn tend_if_current(&mut self, place: Place, version: u64) {
        if self.scratch(place).is_some_and(|scratch| scratch.version == version) {
            self.tend(place);
        }
    }

    /// Ends what has finished, grows or holds as the agent would, and schedules the next look.
    fn tend(&mut self, place: Place) {
        self.end_writers(place, |writer| writer.left.is_zero().then(|| writer.outcome.clone()));
        let space_due = self.watch(place);
        let Some(scratch) = self.scratch(place) else { return };
        scratch.version += 1;
        let (version, is_held) = (scratch.version, scratch.held_since.is_some());
        let ends = scratch.writers.iter().map(|writer| writer.left).filter(|_| !is_held);
        if let Some(delay) = ends.chain(space_due).min() {
            self.agenda.after(delay, Happening::Scratch { place, version });
        } else if !scratch.is_shared {
            self.engine
                .nodes
                .entry(place.0)
                .and_modify(|scratches| drop(scratches.remove(&place.1)));
        }
    }

    fn end_writers(&mut self, place: Place, outcome: impl Fn(&Writer) -> Option<Outcome>) {
        let Some(scratch) = self.scratch(place) else { return };
        let ended: Vec<Writer> =
            scratch.writers.extract_if(.., |writer| outcome(writer).is_some()).collect();
        if scratch.writers.is_empty() {
            (scratch.refusal, scratch.asked) = (None, None);
        }
        for writer in ended {
            if let Some(outcome) = outcome(&writer) {
                self.end(writer.attempt, outcome, writer.written());
            }
        }
    }

    fn level(&mut self, place: Place, space: Space) -> Option<Level> {
        let scenario = self.scenario;
        let scratch = self.scratch(place)?;
        let capacity = scratch.local_disk + scenario.policy.engine.scratch_on(scratch.volumes);
        let rate: f64 = scratch.writers.iter().map(Writer::rate).sum();
        let pace = Pace { sustained: Bytes::new(rate as u64), burst: Bytes::new(rate as u64) };
        let marks = growth::marks(space, capacity, pace, VOLUME_TIME, &scenario.settings.growth);
        Some(Level {
            free: capacity - scratch.writers.iter().filter_map(Writer::written).sum(),
            rate,
            marks,
        })
    }

    /// Asks, holds, releases or lets writers fail. Returns how soon any of that can next be due.
    fn watch(&mut self, place: Place) -> Option<Duration> {
        let (node, space) = (place.0, Space::Scratch(place.1?));
        let (now, settings, engine) =
            (self.agenda.now(), &self.scenario.settings.growth, self.scenario.policy.engine);
        let scratch = self.scratch(place)?;
        if scratch.held_since.is_none()
            && scratch.writers.iter().all(|writer| writer.writes.is_none())
        {
            return None;
        }
        let level = self.level(place, space)?;
        let scratch = self.scratch(place)?;
        let mut facts = Vec::new();
        if !engine.capabilities().has_agent {
            scratch.refusal =
                Some(format!("scratch cannot grow on {}", engine.capabilities().title));
        } else if !settings.enabled {
            scratch.refusal = Some(Bound::SwitchedOff.to_string());
        } else if scratch.held_since.is_some_and(|since| now >= since + settings.hold_limit) {
            let reason = "no space arrived within scratch.hold_limit".to_owned();
            (scratch.refusal, scratch.asked) = (Some(reason.clone()), None);
            facts.push(Fact::SpaceStuck { node, space, reason });
        }
        let is_wanted =
            scratch.refusal.is_none() && level.rate > 0.0 && level.free <= level.marks.grow;
        if is_wanted && scratch.asked.is_none_or(|(_, again)| again <= now) {
            let larger = || growth::size_to_ask(space, scratch.size(), scratch.size(), settings);
            let size = scratch.asked.map_or_else(larger, |(size, _)| size);
            scratch.asked = Some((size, now + ASK_AGAIN));
            facts.push(Fact::SpaceWanted { node, space, size });
        }
        let is_held = is_wanted && level.free <= level.marks.hold;
        if is_held != scratch.held_since.is_some() {
            scratch.held_since = is_held.then_some(now);
            facts.push(Fact::Held { node, space, is_held });
        }
        let ask_again = scratch.asked.filter(|_| is_wanted).map(|(_, again)| again - now);
        let hold_ends =
            scratch.held_since.map(|since| (since + settings.hold_limit).saturating_sub(now));
        let cause = scratch.refusal.clone();
        facts.into_iter().for_each(|fact| self.report_from(node, fact));
        if level.free == Bytes::ZERO && level.rate > 0.0 && !is_held {
            let outcome = Outcome::OutOfDisk { status: 1, cause };
            self.end_writers(place, |writer| (writer.rate() > 0.0).then(|| outcome.clone()));
            return None;
        }
        let marks =
            [level.marks.grow, level.marks.hold, Bytes::ZERO].into_iter().filter(|_| !is_held);
        marks.filter_map(|mark| level.time_to(mark)).chain(ask_again).chain(hold_ends).min()
    }
}
