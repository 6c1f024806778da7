//! The state machine of one scratch: readings and answers go in, and effects come out.

use std::{mem, time::Duration};

use super::{
    full_check::FullCheck,
    shares::{Shares, TOLERANCE},
    sharing::{Measuring, Recovery},
    stall::Stall,
    user::{DiskUsage, ScratchUser},
};
use crate::{
    growth::{
        fill_rate::{FillRate, time_to_write},
        pool::{reserved_from_shared, shared_limit},
        reading::Reading,
        settings::GrowthSettings,
        space::{FullCause, SpaceWatcher},
        update::SpaceUpdate,
        watermarks::{size_to_ask, watermarks},
    },
    model::{Attempt, ScratchId, Space},
    units::Bytes,
};

/// Without this bound, tasks with small requests would keep the watcher of a shared scratch busy.
const SHORTEST_SHARED_PAUSE: Duration = Duration::from_millis(20);

/// Something that the caller of a [`ScratchWatcher`] must do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Report(SpaceUpdate),
    /// Measure the files of these tasks, and call [`ScratchWatcher::measured`].
    Measure(Vec<Attempt>),
    /// Find whether the scratch is really full, and which of these tasks have written since it had
    /// room. Then call [`ScratchWatcher::checked`].
    CheckFull(Vec<Attempt>),
    /// End a task that has run out of disk.
    End(Attempt),
    /// Make all I/O on a thin pool fail, since it waits for space that will not come.
    Fail,
}

/// Decides when a scratch asks for space, which of its tasks are stopped, and what is reported.
///
/// The caller works in rounds. It calls [`Self::look`] if that is due, freezes or thaws each task
/// as [`Self::must_stop`] says, calls [`Self::finish_round`], and carries out the effects.
#[derive(Debug)]
pub(crate) struct ScratchWatcher {
    id: ScratchId,
    space: SpaceWatcher,
    /// The total size of the devices.
    size: Bytes,
    /// With less than this free, no write succeeds.
    unusable: Bytes,
    /// Whether it is a thin pool, on which writes wait and each task has a volume.
    is_pool: bool,
    /// What a pool's shared volume takes of it.
    shared_size: Bytes,
    /// Sorted by attempt.
    users: Vec<ScratchUser>,
    /// The reading and the shares of the last look.
    reading: Reading,
    shares: Shares,
    exempts_within_request: bool,
    measuring: Measuring,
    recovery: Recovery,
    full_check: FullCheck,
    stall: Stall,
    has_failed: bool,
    /// There is none while it is unknown what an earlier watcher reported.
    reported_hold: Option<bool>,
    is_closed: bool,
    effects: Vec<Effect>,
}

impl ScratchWatcher {
    /// `delivery` is how long the first growth is expected to take.
    pub(crate) fn new(id: ScratchId, size: Bytes, unusable: Bytes, delivery: Duration) -> Self {
        Self {
            id,
            space: SpaceWatcher::new(Space::Scratch(id), delivery),
            size,
            unusable,
            is_pool: false,
            shared_size: Bytes::ZERO,
            users: Vec::new(),
            reading: Reading::default(),
            shares: Shares::default(),
            exempts_within_request: false,
            measuring: Measuring::default(),
            recovery: Recovery::default(),
            full_check: FullCheck::NotBefore(Duration::ZERO),
            stall: Stall::default(),
            has_failed: false,
            reported_hold: Some(false),
            is_closed: false,
            effects: Vec::new(),
        }
    }

    /// The watcher of a thin pool. Call [`Self::set_sizes`] before each look.
    pub(crate) fn of_pool(id: ScratchId, size: Bytes, delivery: Duration) -> Self {
        Self { is_pool: true, ..Self::new(id, size, Bytes::ZERO, delivery) }
    }

    /// Whether a new watcher could have any effect on a scratch of `capacity`, whose tasks stay
    /// within their requests and write `total` between them, at up to `rate` bytes a second.
    pub(crate) fn could_act(
        id: ScratchId,
        capacity: Bytes,
        (total, rate): (Bytes, f64),
        delivery: Duration,
        settings: &GrowthSettings,
    ) -> bool {
        let rate = FillRate::default().bound_under(Bytes::new(rate as u64));
        capacity - total <= watermarks(Space::Scratch(id), capacity, rate, delivery, settings).grow
    }

    /// Adds a task, unless it is known already. Either way, an earlier refusal is forgotten.
    pub(crate) fn enter(&mut self, user: ScratchUser) {
        if let Err(position) = self.position(user.attempt()) {
            self.users.insert(position, if self.is_pool { user.with_own_volume() } else { user });
        }
        self.space.forget_refusal();
    }

    /// Removes a task. `last` shows what it wrote since the last look, which comes too late for a
    /// request or a hold.
    pub(crate) fn leave(
        &mut self,
        attempt: Attempt,
        last: Option<&Reading>,
        settings: &GrowthSettings,
        now: Duration,
    ) -> Option<DiskUsage> {
        let position = self.position(attempt).ok()?;
        let user = self.users.remove(position);
        self.users.iter_mut().for_each(|neighbour| neighbour.neighbour_left(now));
        self.space.wake();
        let last = last.map(|reading| (reading.used, self.space.why_full(reading, settings)));
        Some(user.into_final_usage(last, now))
    }

    pub(crate) fn usage(&self, attempt: Attempt) -> Option<&DiskUsage> {
        self.user(attempt).map(ScratchUser::usage)
    }

    pub(crate) fn is_due(&self, now: Duration) -> bool {
        self.space.is_due(now)
    }

    pub(crate) fn next_look(&self) -> Duration {
        self.space.next_look()
    }

    /// The kubelet's filesystem is watched even with no tasks, since other pods fill it too. So is
    /// a pool, on which any writer would otherwise wait for ever.
    pub(crate) fn needs_reading(&self, settings: &GrowthSettings) -> bool {
        !self.users.is_empty() || self.is_pool || settings.eviction_share != 0.0
    }

    pub(crate) fn has_room(&self, reading: &Reading) -> bool {
        reading.free >= self.unusable
    }

    /// There is no `reading` if none is needed, or if the scratch could not be read.
    pub(crate) fn look(
        &mut self,
        reading: Option<&Reading>,
        settings: &GrowthSettings,
        now: Duration,
    ) {
        if !self.needs_reading(settings) {
            return self.space.idle();
        }
        let Some(reading) = reading else { return self.space.read_failed(now) };
        self.check_if_full(reading, now);
        self.update_shares(reading.used, now);
        let reserved =
            self.shares.reserved(reading.free).max(self.kept_from_shared(reading, settings));
        self.reading = Reading { reserved, ..*reading };

        let decision = self.space.look(&self.reading, settings, now);
        self.exempts_within_request = decision.exempts_within_request;
        let is_shared = self.users.len() > 1;
        for user in &mut self.users {
            user.observe(reading.used, is_shared, decision.full.as_ref(), now);
        }
        let wanted = size_to_ask(Space::Scratch(self.id), self.size, self.size, settings);
        self.effects.extend(decision.updates(wanted).map(Effect::Report));

        let (room, obstacle) = ((reading.free, self.unusable), self.space.obstacle(settings));
        let stalled_by = obstacle.clone().filter(|_| reading.is_blocked);
        self.recovery.update(&mut self.users, &self.shares, room, obstacle, now);
        if self.stall.update(&mut self.users, stalled_by.as_deref(), settings.hold_limit, now) {
            self.fail(stalled_by.unwrap_or_default(), now);
        }
        if is_shared {
            // A scratch with much free is looked at too seldom to stop a task at the others' room.
            let pause = self.shares.time_to_reach_others(reading.free);
            self.space.look_within(pause.max(SHORTEST_SHARED_PAUSE), now);
        }
    }

    /// Gives up a pool, with its tasks and all that it holds.
    pub(crate) fn fail(&mut self, cause: String, now: Duration) {
        for user in self.users.iter_mut().filter(|user| !user.is_denied()) {
            user.deny(cause.clone(), now);
        }
        self.space.refused(cause);
        if !mem::replace(&mut self.has_failed, true) {
            self.effects.extend([Effect::Report(SpaceUpdate::Failed), Effect::Fail]);
        }
    }

    /// How much more a pool's shared volume may take as of the last look, if it is to be limited.
    pub(crate) fn shared_limit(&self, settings: &GrowthSettings) -> Option<Bytes> {
        // A limit that waited for a refusal would race the writers.
        let is_bounded = self.size >= settings.max_size || self.space.obstacle(settings).is_some();
        shared_limit(&self.reading, self.owed_to_volumes(settings), settings).filter(|_| is_bounded)
    }

    pub(crate) fn set_shared_size(&mut self, size: Bytes) {
        self.shared_size = size;
    }

    fn kept_from_shared(&self, reading: &Reading, settings: &GrowthSettings) -> Bytes {
        let beyond = self.shared_size - settings.image_allowance * self.users.len() as u64;
        reserved_from_shared(reading, beyond, self.owed_to_volumes(settings))
    }

    /// Images are on the shared volume, so their part of each request is not kept from it.
    fn owed_to_volumes(&self, settings: &GrowthSettings) -> Bytes {
        let shares = self.users.iter().filter_map(ScratchUser::share);
        shares.map(|share| share.unused() - settings.image_allowance).sum()
    }

    /// Whether a task must be frozen, for a hold or for a pause.
    pub(crate) fn must_stop(&self, attempt: Attempt, now: Duration) -> bool {
        self.user(attempt).is_some_and(|user| self.holds(user) || self.pauses(user, now))
    }

    /// Records whether a task really is frozen, for this scratch or for any other reason.
    pub(crate) fn set_frozen(&mut self, attempt: Attempt, is_frozen: bool) {
        if let Ok(position) = self.position(attempt) {
            self.users[position].set_frozen(is_frozen);
        }
    }

    /// Reports a hold that has begun or ended, and ends the tasks whose time to fail is over.
    pub(crate) fn finish_round(&mut self, now: Duration) {
        let is_frozen = |user: &ScratchUser| user.can_be_held() && self.holds(user);
        let is_held = self.space.is_holding()
            && (self.reading.is_blocked || self.users.iter().any(is_frozen));
        if self.reported_hold.replace(is_held) != Some(is_held) {
            self.effects.push(Effect::Report(SpaceUpdate::Held(is_held)));
        }
        for user in &mut self.users {
            if user.take_end(now) {
                self.effects.push(Effect::End(user.attempt()));
            }
        }
    }

    pub(crate) fn take_effects(&mut self) -> Vec<Effect> {
        mem::take(&mut self.effects)
    }

    /// The devices now total `size`. A repeated or late supply is only acknowledged.
    pub(crate) fn supplied(&mut self, size: Bytes, unusable: Option<Bytes>, now: Duration) {
        if size > self.size {
            (self.size, self.unusable) = (size, unusable.unwrap_or(self.unusable));
            self.space.supplied(now);
        }
        self.effects.push(Effect::Report(SpaceUpdate::Usable(size)));
    }

    pub(crate) fn refused(&mut self, reason: String) {
        self.space.refused(reason);
    }

    pub(crate) fn forget_refusal(&mut self) {
        self.space.forget_refusal();
    }

    /// Answers [`Effect::Measure`].
    pub(crate) fn measured(
        &mut self,
        sizes: impl IntoIterator<Item = (Attempt, Bytes)>,
        now: Duration,
    ) {
        if self.measuring.finish(now) {
            for (attempt, size) in sizes {
                if let Ok(position) = self.position(attempt) {
                    self.users[position].set_used(size);
                }
            }
            self.space.wake();
        }
    }

    /// Records the size of the files of a task that is about to leave.
    pub(crate) fn note_last_size(&mut self, attempt: Attempt, size: Bytes) {
        if let Ok(position) = self.position(attempt) {
            self.users[position].note_last_size(size);
        }
    }

    /// Answers [`Effect::CheckFull`] with the tasks whose writes were refused.
    pub(crate) fn checked(
        &mut self,
        writers: &[Attempt],
        settings: &GrowthSettings,
        now: Duration,
    ) {
        self.full_check.finish(now);
        self.space.wake();
        let obstacle = self.space.obstacle(settings);
        let full = obstacle.map_or(FullCause::FilledTooFast, FullCause::Blocked);
        for writer in self.users.iter_mut().filter(|user| writers.contains(&user.attempt())) {
            writer.write_refused(&full, now);
            self.recovery.pause_others(now);
        }
    }

    /// Checks a full scratch at once, because a task's files are about to be removed.
    pub(crate) fn check_now(&mut self, reading: Option<&Reading>, now: Duration) {
        self.full_check.skip_gap(now);
        if let Some(reading) = reading {
            self.check_if_full(reading, now);
        }
    }

    pub(crate) fn is_checking(&self, now: Duration) -> bool {
        self.full_check.pauses_tasks(now)
    }

    /// The next round reports whether tasks are held, even if that has not changed.
    pub(crate) fn forget_reported_hold(&mut self) {
        self.reported_hold = None;
    }

    /// Releases every task for good.
    pub(crate) fn close(&mut self) {
        self.is_closed = true;
    }

    /// Stops watching. Returns the tasks, and the end of any hold that was reported.
    pub(crate) fn into_users(self) -> (Vec<ScratchUser>, Option<SpaceUpdate>) {
        (self.users, (self.reported_hold == Some(true)).then_some(SpaceUpdate::Held(false)))
    }

    /// For a caller that knows the size of each task's files without measuring them. Called before
    /// each look, it leaves no need for [`Effect::Measure`].
    pub(crate) fn set_sizes(
        &mut self,
        sizes: impl IntoIterator<Item = (Attempt, Bytes)>,
        total: Bytes,
        now: Duration,
    ) {
        self.measuring.start(total, now);
        self.measured(sizes, now);
    }

    /// Keeps the fill rate right for a caller that skips rounds, before files are deleted.
    pub(crate) fn note_use(&mut self, used: Bytes, now: Duration) {
        self.space.measure_rate(used, now);
    }

    /// Gives the fill rate to a watcher that was made after the writing began.
    pub(crate) fn assume_rate(&mut self, per_second: Bytes, elapsed: Duration) {
        self.space.assume_rate(per_second, elapsed);
    }

    /// How soon after a round another could have any effect, if nothing is supplied or refused, no
    /// task enters or leaves, and the tasks that are not stopped write at these `rates`, in bytes a
    /// second. A caller that knows the rates, and calls [`Self::set_sizes`], can skip the rounds in
    /// between.
    pub(crate) fn next_change(
        &self,
        rates: impl IntoIterator<Item = (Attempt, f64)>,
        settings: &GrowthSettings,
        now: Duration,
    ) -> Option<Duration> {
        if !self.needs_reading(settings) {
            return None;
        }
        let (mut filling, mut beyond_requests, mut to_excess) = (0.0, 0.0, None);
        let is_shared = self.users.len() > 1;
        for (attempt, rate) in rates {
            filling += rate;
            let share = if is_shared { self.user(attempt).and_then(|it| it.share()) } else { None };
            let Some(share) = share else { continue };
            if share.used >= share.asked {
                beyond_requests += rate;
            }
            if share.excess().is_none() {
                // A task begins to use unreserved room at its request, before it counts as beyond.
                let allowed = match share.unused() {
                    Bytes::ZERO => share.asked + TOLERANCE + Bytes::new(1) - share.used,
                    unused => unused,
                };
                to_excess = to_excess.into_iter().chain(time_to_write(allowed, rate)).min();
            }
        }
        // While requests are reserved, a write within a request lowers the reserve as much as the
        // free space.
        let Reading { free, reserved, .. } = self.reading;
        let is_reserving = is_shared && self.shares.has_excess();
        let encroaching = if is_reserving { beyond_requests } else { filling };
        let to_others_room = (reserved > Bytes::ZERO && free >= reserved)
            .then(|| time_to_write(free - reserved + Bytes::new(1), encroaching))
            .flatten();
        let of_space = self.space.next_change(&self.reading, (filling, encroaching), settings, now);
        [of_space, to_excess, to_others_room, self.recovery.next_deadline(now)]
            .into_iter()
            .flatten()
            .min()
    }

    fn position(&self, attempt: Attempt) -> Result<usize, usize> {
        self.users.binary_search_by_key(&attempt, ScratchUser::attempt)
    }

    fn user(&self, attempt: Attempt) -> Option<&ScratchUser> {
        self.position(attempt).ok().map(|position| &self.users[position])
    }

    /// A task that has run out of disk is not held, so that it can end.
    fn holds(&self, user: &ScratchUser) -> bool {
        let is_exempt = user.is_denied() || self.exempts_within_request && user.is_within_request();
        self.space.is_holding() && !self.is_closed && !is_exempt
    }

    /// Unlike a hold, a pause is brief and does not wait for growth, so it is not reported.
    fn pauses(&self, user: &ScratchUser, now: Duration) -> bool {
        let lacks_room = || user.share().is_some_and(|share| self.reading.free < share.asked);
        let has_cause = self.full_check.pauses_tasks(now)
            || self.recovery.pauses(user.attempt(), now)
            || user.awaits_measurement() && lacks_room();
        has_cause && !self.is_closed && !user.is_denied()
    }

    /// This must come before the round's holds, which would hide the tasks that were running.
    fn check_if_full(&mut self, reading: &Reading, now: Duration) {
        if self.has_room(reading) {
            return;
        }
        let suspects = self.users.iter().filter(|user| user.may_have_been_refused());
        let suspects: Vec<_> = suspects.map(ScratchUser::attempt).collect();
        if !suspects.is_empty() && self.full_check.try_start(now) {
            self.effects.push(Effect::CheckFull(suspects));
        }
    }

    /// Also has the tasks measured again, if that is due. A task that has always been alone is
    /// never measured.
    fn update_shares(&mut self, used: Bytes, now: Duration) {
        let shares = self.users.iter().map(ScratchUser::share);
        self.shares = Shares::new(shares, self.measuring.added(used));
        let is_shared = self.users.len() > 1;
        if !is_shared {
            self.users.iter_mut().for_each(ScratchUser::skip_measurement);
            if !self.users.iter().any(ScratchUser::has_had_neighbour) {
                return;
            }
        }
        let is_urgent = is_shared
            && (self.shares.is_stale() || self.users.iter().any(ScratchUser::awaits_measurement));
        if self.measuring.try_start(used, is_urgent, now) {
            let attempts = self.users.iter().map(ScratchUser::attempt).collect();
            self.effects.push(Effect::Measure(attempts));
        }
    }
}
