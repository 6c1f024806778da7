//! The modelled scratch: tasks fill it at a steady rate, and the agent's own watcher looks at it.
//!
//! The rates are known, so a look is scheduled only for when the watcher could next decide
//! differently.

use std::{mem, time::Duration};

use super::{
    event::{Place, SimEvent},
    network::Network,
    scenario::{Scenario, VOLUME_TIME},
};
use crate::{
    growth::{Effect, Reading, ScratchUser, ScratchWatcher, time_to_write},
    model::{Attempt, Backing, Outcome, Space, Supply},
    units::Bytes,
};

/// A running attempt.
#[derive(Debug)]
pub(super) struct Writer {
    attempt: Attempt,
    /// The disk that the attempt has asked for.
    asked: Bytes,
    left: Duration,
    /// What it writes in all, if its row says.
    writes: Option<Bytes>,
    /// In bytes a second.
    rate: f64,
    outcome: Outcome,
    is_frozen: bool,
}

/// An attempt that has ended, with its outcome and what it had written.
pub(super) type Ended = (Attempt, Outcome, Option<Bytes>);

impl Writer {
    pub(super) fn new(
        attempt: Attempt,
        asked: Bytes,
        duration: Duration,
        writes: Option<Bytes>,
        outcome: Outcome,
    ) -> Self {
        let rate = writes.map_or(0.0, |all| all.get() as f64 / duration.as_secs_f64().max(1e-3));
        Self { attempt, asked, left: duration, writes, rate, outcome, is_frozen: false }
    }

    fn is_writing(&self) -> bool {
        self.rate > 0.0 && !self.is_frozen
    }

    fn written(&self) -> Option<Bytes> {
        self.writes.map(|writes| writes - Bytes::new((self.rate * self.left.as_secs_f64()) as u64))
    }

    fn as_user(&self) -> ScratchUser {
        ScratchUser::new(self.attempt, Some(self.asked), true, true)
    }
}

#[derive(Debug)]
pub(super) struct Scratch<'a> {
    scenario: &'a Scenario,
    place: Place,
    writers: Vec<Writer>,
    local_disk: Bytes,
    volumes: Bytes,
    is_shared: bool,
    /// Looks cost time, so they begin only once space could run short or is supplied.
    is_watched: bool,
    /// There is none until the scratch is watched, and none under an engine that has no agent.
    watcher: Option<Box<ScratchWatcher>>,
    /// The time up to which the writers' progress has been counted.
    counted_to: Duration,
    /// Only the latest [`SimEvent::TaskEnd`] and [`SimEvent::Look`] count. These identify them.
    version: u64,
    look_at: Option<Duration>,
    /// When the next writer finishes, unless something changes before.
    end_at: Option<Duration>,
}

impl<'a> Scratch<'a> {
    pub(super) fn new(
        scenario: &'a Scenario,
        place: Place,
        backing: Option<Backing>,
        is_shared: bool,
    ) -> Self {
        let (local_disk, volumes) = match backing {
            Some(Backing::LocalDisk(size)) => (size, Bytes::ZERO),
            Some(Backing::Volume(volume)) => (Bytes::ZERO, volume.size),
            None => (Bytes::ZERO, Bytes::ZERO),
        };
        Self {
            scenario,
            place,
            writers: Vec::new(),
            local_disk,
            volumes,
            is_shared,
            is_watched: false,
            watcher: None,
            counted_to: Duration::ZERO,
            version: 0,
            look_at: None,
            end_at: None,
        }
    }

    pub(super) fn attempts(&self) -> impl Iterator<Item = Attempt> {
        self.writers.iter().map(|writer| writer.attempt)
    }

    pub(super) fn version(&self) -> u64 {
        self.version
    }

    /// A task's own scratch goes with the task, after a last look has ended any hold.
    pub(super) fn is_obsolete(&self) -> bool {
        !self.is_shared && self.writers.is_empty() && self.look_at.is_none()
    }

    pub(super) fn add(&mut self, writer: Writer, now: Duration) {
        self.count_progress(now);
        if let Some(watcher) = &mut self.watcher {
            watcher.enter(writer.as_user());
        }
        let does_write = writer.writes.is_some();
        self.writers.push(writer);
        if does_write && !self.is_watched && self.could_run_short() {
            self.start_watching();
        }
    }

    pub(super) fn cancel(&mut self, attempt: Attempt, now: Duration) -> Vec<Ended> {
        self.remove(now, |writer| writer.attempt == attempt, |_, _| Outcome::Canceled)
    }

    pub(super) fn take_finished(&mut self, now: Duration) -> Vec<Ended> {
        self.remove(now, |writer| writer.left.is_zero(), |own, _| own)
    }

    pub(super) fn supply(&mut self, supply: Supply, network: &mut Network) {
        self.start_watching();
        let Some(watcher) = &mut self.watcher else { return };
        match supply {
            Supply::Volumes(volumes) => {
                self.volumes = self.volumes.max(volumes.iter().map(|volume| volume.size).sum());
                watcher.supplied(self.local_disk + self.volumes, None, network.now());
            }
            Supply::Refused(reason) => watcher.refused(reason),
        }
        self.carry_out_effects(network);
    }

    /// Schedules what follows a change of tasks or size. Changes at one time share one look.
    pub(super) fn reschedule(&mut self, network: &mut Network) {
        self.schedule_end(network);
        if self.is_watched && self.look_at != Some(network.now()) {
            self.schedule_look(Duration::ZERO, network);
        }
    }

    /// Runs a round of the watcher if one is due. Returns the attempts that have run out of disk.
    pub(super) fn look(&mut self, network: &mut Network) -> Vec<Ended> {
        let now = network.now();
        if self.look_at.take_if(|at| *at == now).is_none() {
            return Vec::new();
        }
        self.count_progress(now);
        let size = |writer: &Writer| (writer.attempt, writer.written().unwrap_or_default());
        let sizes: Vec<_> = self.writers.iter().map(size).collect();
        let (capacity, used) = (self.capacity(), self.used());
        let reading = Reading { capacity, used, free: capacity - used, ..Reading::default() };

        let mut has_hold_changed = false;
        if let Some(watcher) = &mut self.watcher {
            watcher.set_sizes(sizes, used, now);
            watcher.look(Some(&reading), &self.scenario.settings.growth, now);
            for writer in &mut self.writers {
                let must_stop = watcher.must_stop(writer.attempt, now);
                has_hold_changed |= mem::replace(&mut writer.is_frozen, must_stop) != must_stop;
            }
            watcher.finish_round(now);
        }
        let to_end = self.carry_out_effects(network);
        let is_full = reading.free == Bytes::ZERO;
        if is_full || !to_end.is_empty() {
            let has_run_out = |writer: &Writer| {
                to_end.contains(&writer.attempt) || is_full && writer.is_writing()
            };
            let ended =
                self.remove(now, has_run_out, |_, cause| Outcome::OutOfDisk { status: 1, cause });
            if !ended.is_empty() {
                return ended;
            }
        }
        if has_hold_changed {
            self.schedule_end(network);
        }
        if !self.is_obsolete() {
            self.schedule_next_change(reading.free, network);
        }
        Vec::new()
    }

    fn used(&self) -> Bytes {
        self.writers.iter().filter_map(Writer::written).sum()
    }

    fn capacity(&self) -> Bytes {
        self.local_disk + self.scenario.policy.engine.scratch_on(self.volumes)
    }

    fn could_run_short(&self) -> bool {
        let Some(id) = self.place.1 else { return false };
        let (mut total, mut rate) = (Bytes::ZERO, 0.0);
        for writer in &self.writers {
            let writes = writer.writes.unwrap_or_default();
            if writes > writer.asked {
                return true;
            }
            (total, rate) = (total + writes, rate + writer.rate);
        }
        let settings = &self.scenario.settings.growth;
        ScratchWatcher::could_act(id, self.capacity(), (total, rate), VOLUME_TIME, settings)
    }

    fn start_watching(&mut self) {
        let (false, Some(id)) = (self.is_watched, self.place.1) else { return };
        self.is_watched = true;
        if self.scenario.policy.engine.capabilities().has_agent {
            // A modelled task fails at its first refused write, so no byte is unusable and no
            // full scratch needs a check.
            let size = self.local_disk + self.volumes;
            let mut watcher = ScratchWatcher::new(id, size, Bytes::ZERO, VOLUME_TIME);
            self.writers.iter().for_each(|writer| watcher.enter(writer.as_user()));
            let begun = self.writers.iter().filter(|it| it.written() > Some(Bytes::ZERO));
            let rate: f64 = begun.map(|writer| writer.rate).sum();
            if let Some(elapsed) = time_to_write(self.used(), rate) {
                watcher.assume_rate(Bytes::new(rate as u64), elapsed);
            }
            self.watcher = Some(Box::new(watcher));
        }
    }

    fn count_progress(&mut self, now: Duration) {
        let elapsed = now - mem::replace(&mut self.counted_to, now);
        if !elapsed.is_zero() {
            for writer in self.writers.iter_mut().filter(|writer| !writer.is_frozen) {
                writer.left = writer.left.saturating_sub(elapsed);
            }
        }
    }

    /// `outcome` is given each writer's own outcome, and why the scratch could not grow.
    fn remove(
        &mut self,
        now: Duration,
        has_ended: impl Fn(&Writer) -> bool,
        outcome: impl Fn(Outcome, Option<String>) -> Outcome,
    ) -> Vec<Ended> {
        self.count_progress(now);
        // The next look comes after the deletion, which would hide the neighbours' writes.
        let used = self.watcher.is_some().then(|| self.used());
        if let Some((watcher, used)) = self.watcher.as_mut().zip(used) {
            watcher.note_use(used, now);
        }
        let (watcher, settings) = (&mut self.watcher, &self.scenario.settings.growth);
        let end = |writer: Writer| {
            let cause = match watcher.as_mut() {
                Some(watcher) => {
                    watcher.leave(writer.attempt, None, settings, now).and_then(|it| it.out_of_disk)
                }
                None => self.is_watched.then(|| {
                    format!(
                        "scratch cannot grow on {}",
                        self.scenario.policy.engine.capabilities().title
                    )
                }),
            };
            let written = writer.written();
            (writer.attempt, outcome(writer.outcome, cause), written)
        };
        self.writers.extract_if(.., |writer| has_ended(writer)).map(end).collect()
    }

    /// Sends the watcher's reports, and returns the attempts that it wants ended.
    fn carry_out_effects(&mut self, network: &mut Network) -> Vec<Attempt> {
        let mut to_end = Vec::new();
        let (Some(watcher), (node, Some(id))) = (&mut self.watcher, self.place) else {
            return to_end;
        };
        for effect in watcher.take_effects() {
            match effect {
                Effect::Report(update) => {
                    network.report_from(node, update.into_fact(node, Space::Scratch(id)));
                }
                Effect::End(attempt) => to_end.push(attempt),
                // The watcher is told every size, and never finds the scratch without room.
                Effect::Measure(_) | Effect::CheckFull(_) => {}
            }
        }
        to_end
    }

    fn schedule_end(&mut self, network: &mut Network) {
        self.version += 1;
        let delay = self.writers.iter().filter(|it| !it.is_frozen).map(|it| it.left).min();
        self.end_at = delay.map(|delay| network.now() + delay);
        if let Some(delay) = delay {
            network.schedule(delay, SimEvent::TaskEnd { place: self.place, version: self.version });
        }
    }

    /// The end of a task brings a look with it, so none is scheduled for after that.
    fn schedule_next_change(&mut self, free: Bytes, network: &mut Network) {
        let now = network.now();
        let rates =
            self.writers.iter().filter(|it| it.is_writing()).map(|it| (it.attempt, it.rate));
        let to_full = time_to_write(free, rates.clone().map(|(_, rate)| rate).sum());
        let settings = &self.scenario.settings.growth;
        let to_change = self.watcher.as_ref().and_then(|it| it.next_change(rates, settings, now));
        let delay = to_change.into_iter().chain(to_full).min();
        let is_before_end = |delay: &Duration| self.end_at.is_none_or(|end| *delay < end - now);
        if let Some(delay) = delay.filter(is_before_end) {
            self.schedule_look(delay, network);
        }
    }

    fn schedule_look(&mut self, delay: Duration, network: &mut Network) {
        self.look_at = Some(network.now().saturating_add(delay));
        network.schedule(delay, SimEvent::Look(self.place));
    }
}
