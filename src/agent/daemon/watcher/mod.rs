//! Looks at every space that tasks use, asks for more, and holds and releases the tasks.

mod fullness;
mod pool;
mod sharing;
mod task;

pub(super) use pool::NodeSwap;
pub(super) use task::Notes;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::mpsc,
    time::Duration,
};

use self::{fullness::Fullness, pool::SwapPool, sharing::Sharing, task::WatchedTask};
use super::inspection::Inspection;
use crate::{
    agent::{
        thaw,
        wire::{Notice, SpaceUpdate},
    },
    growth::{GrowthSettings, Reading, Verdict, Watch, size_to_ask},
    host::filesystem::Filesystem,
    model::{Attempt, NodeId, ScratchId, Space},
    protocol::{AgentSettings, RunningTask, Usage},
    units::Bytes,
};

/// After a space could not be read.
const RETRY: Duration = Duration::from_millis(100);
/// Once a neighbour has left, how long after a scratch was last full a failure is put down to that.
const AFTERMATH: Duration = Duration::from_secs(2);

pub(super) struct Watcher {
    settings: GrowthSettings,
    delivery: Duration,
    scratches: BTreeMap<ScratchId, WatchedScratch>,
    swap: SwapPool,
    tasks: BTreeMap<Attempt, WatchedTask>,
    /// The holds that have been reported.
    holds: BTreeSet<(NodeId, Space)>,
    notices: mpsc::Sender<Notice>,
    /// Those that are still to be started.
    inspections: Vec<Inspection>,
    is_closed: bool,
}

struct WatchedScratch {
    node: NodeId,
    /// Of its devices.
    size: Bytes,
    filesystem: Filesystem,
    schedule: Schedule,
    fullness: Fullness,
    sharing: Sharing,
}

impl WatchedScratch {
    /// A task that has run out of disk is left to end.
    fn holds(&self, watched: &WatchedTask) -> bool {
        let is_spared = self.schedule.spares_modest && watched.is_modest();
        self.schedule.is_holding && !is_spared && !watched.is_denied()
    }

    /// Unlike a hold, this is brief and does not wait for growth, so it is not reported.
    fn pauses(&self, watched: &WatchedTask, now: Duration) -> bool {
        !watched.is_denied()
            && (self.fullness.is_checking(now) || self.sharing.must_wait(watched, now))
    }
}

/// A watch, with when it is to look next and whether it holds.
struct Schedule {
    watch: Watch,
    due: Duration,
    /// How much sooner it looks if the watcher is awake anyway. Waking costs more than a look.
    leeway: Duration,
    is_holding: bool,
    spares_modest: bool,
}

impl Schedule {
    fn new(space: Space, delivery: Duration) -> Self {
        let (due, leeway) = (Duration::ZERO, Duration::ZERO);
        Self {
            watch: Watch::new(space, delivery),
            due,
            leeway,
            is_holding: false,
            spares_modest: false,
        }
    }

    fn is_ripe(&self, now: Duration) -> bool {
        self.due <= now + self.leeway
    }

    fn follow(&mut self, verdict: Option<&Verdict>, now: Duration) {
        self.is_holding = verdict.is_some_and(|verdict| verdict.hold);
        self.spares_modest = verdict.is_some_and(|verdict| verdict.spares_modest);
        let pause = verdict.map_or(RETRY, |verdict| verdict.look_again_in);
        (self.due, self.leeway) = (now + pause, pause / 2);
    }

    fn look_within(&mut self, pause: Duration, now: Duration) {
        (self.due, self.leeway) = (self.due.min(now + pause), self.leeway.min(pause / 2));
    }

    /// The watch, for a change that is to be acted on at once.
    fn interrupt(&mut self) -> &mut Watch {
        self.due = Duration::ZERO;
        &mut self.watch
    }

    /// With no tasks there is nothing to look for, and nobody to hold.
    fn rest(&mut self) {
        self.watch.vacated();
        self.is_holding = false;
        self.due = Duration::MAX;
    }
}

impl Watcher {
    pub(super) fn new(settings: &AgentSettings, notices: mpsc::Sender<Notice>) -> Self {
        Self {
            settings: settings.growth.clone(),
            delivery: settings.delivery,
            scratches: BTreeMap::new(),
            swap: SwapPool::new(settings.delivery),
            tasks: BTreeMap::new(),
            holds: BTreeSet::new(),
            notices,
            inspections: Vec::new(),
            is_closed: false,
        }
    }

    /// Looks at the spaces that are due, and returns when the next one is; nothing once closed.
    pub(super) fn look(&mut self, now: Duration) -> Option<Duration> {
        let due = self.scratches.iter().filter(|(_, scratch)| scratch.schedule.is_ripe(now));
        for id in due.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.look_at_scratch(id, now);
        }
        if self.swap.schedule.is_ripe(now) {
            self.look_at_swap(now);
        }
        self.apply_holds(now);
        for watched in self.tasks.values_mut() {
            if watched.end_at.take_if(|at| *at <= now).is_some() {
                self.inspections.push(Inspection::End(watched.task.clone()));
            }
        }
        let times = self.scratches.values().map(|scratch| scratch.schedule.due);
        (!self.is_closed).then(|| times.fold(self.swap.schedule.due, Duration::min))
    }

    /// The caller carries them out, without the watcher's lock.
    pub(super) fn take_inspections(&mut self) -> Vec<Inspection> {
        std::mem::take(&mut self.inspections)
    }

    fn look_at_scratch(&mut self, id: ScratchId, now: Duration) {
        let Some(scratch) = self.scratches.get_mut(&id) else { return };
        let is_used = self.tasks.values().any(|it| it.uses(id));
        // The kubelet's filesystem is also filled by pods that the agent is not told of.
        if !is_used && self.settings.eviction_share == 0.0 {
            return scratch.schedule.rest();
        }
        let Ok(reading) = scratch.filesystem.read() else {
            return scratch.schedule.follow(None, now);
        };
        self.check_if_full(id, reading.free, now);
        let shares = self.shares(id, &reading, now);
        self.judge(id, &Reading { reserved: shares.reserved(reading.free), ..reading }, now);
        self.recover_room(id, &shares, now);
        self.look_again_in_time(id, &shares, now);
    }

    fn judge(&mut self, id: ScratchId, reading: &Reading, now: Duration) {
        let Some(scratch) = self.scratches.get_mut(&id) else { return };
        let users: Vec<_> = self.tasks.values_mut().filter(|it| it.uses(id)).collect();
        let verdict = scratch.schedule.watch.look(reading, &self.settings, now);
        scratch.schedule.follow(Some(&verdict), now);
        let is_shared = users.len() > 1;
        for user in users {
            user.baseline = user.baseline.filter(|_| !is_shared).map(|it| it.min(reading.used));
            let peak = user.usage.peak_scratch.unwrap_or_default();
            user.usage.peak_scratch = user.baseline.map(|least| peak.max(reading.used - least));
            if let Some(full) = &verdict.full {
                user.usage.out_of_disk = Some(full.cause(user.usage.out_of_disk.take()));
                user.blameless_at = user.blameless_at.and(Some(now + AFTERMATH));
            }
        }
        let (node, space, size) = (scratch.node, Space::Scratch(id), scratch.size);
        self.pass_on(verdict, node, space, size_to_ask(space, size, size, &self.settings));
    }

    fn pass_on(&self, verdict: Verdict, node: NodeId, space: Space, wanted: Bytes) {
        if verdict.ask {
            self.tell(node, space, SpaceUpdate::Wanted(wanted));
        }
        if let Some(reason) = verdict.gave_up {
            self.tell(node, space, SpaceUpdate::Stuck(reason));
        }
    }

    /// Freezes the tasks that use a held space, thaws the others, and reports what has changed.
    fn apply_holds(&mut self, now: Duration) {
        let mut holds = BTreeSet::new();
        for watched in self.tasks.values_mut() {
            let RunningTask { node, scratch, .. } = watched.task;
            let used = scratch.and_then(|id| self.scratches.get(&id));
            let spaces = [
                scratch.filter(|_| used.is_some_and(|it| it.holds(watched))).map(Space::Scratch),
                self.swap.is_holding(node).then_some(Space::Swap),
            ];
            let is_paused = used.is_some_and(|it| it.pauses(watched, now));
            let is_held = !self.is_closed && (is_paused || spaces.iter().any(Option::is_some));
            watched.hold(is_held, now);
            if is_held && watched.task.cgroup.is_some() {
                holds.extend(spaces.into_iter().flatten().map(|space| (node, space)));
            }
        }
        for &(node, space) in holds.symmetric_difference(&self.holds) {
            self.tell(node, space, SpaceUpdate::Held(holds.contains(&(node, space))));
        }
        self.holds = holds;
    }

    fn tell(&self, node: NodeId, space: Space, update: SpaceUpdate) {
        // With nobody to tell, the daemon is about to end.
        let _ = self.notices.send(Notice::Update { node, space, update });
    }

    /// Takes over a predecessor's tenants. Whether they were held is not known, so either is reported.
    pub(super) fn inherit(&mut self, tasks: Vec<RunningTask>, notes: Vec<Notes>) {
        for task in tasks {
            let notes = notes.iter().find(|notes| notes.attempt == task.attempt);
            self.tasks.insert(task.attempt, WatchedTask::inherited(task, notes.cloned()));
        }
        self.look(Duration::ZERO);
        let scratches = self.scratches.iter().map(|(&id, it)| (it.node, Space::Scratch(id)));
        let swaps = self.swap.nodes().map(|node| (node, Space::Swap));
        for (node, space) in scratches.chain(swaps).filter(|space| !self.holds.contains(space)) {
            self.tell(node, space, SpaceUpdate::Held(false));
        }
    }

    /// The task is held before this returns, if its scratch is short already.
    pub(super) fn enter(&mut self, task: RunningTask, now: Duration) {
        self.schedules_of(&task).for_each(|schedule| schedule.interrupt().reconsider());
        self.tasks.entry(task.attempt).or_insert_with(|| WatchedTask::new(task));
        self.look(now);
    }

    pub(super) fn leave(&mut self, attempt: Attempt, now: Duration) -> Usage {
        let Some(task) = self.tasks.get(&attempt).map(|it| it.task.clone()) else {
            return Usage::default();
        };
        // What it wrote last has not been seen yet. It is too late to ask for more or to hold.
        let last = task.scratch.and_then(|id| self.scratches.get(&id)).and_then(|scratch| {
            let reading = scratch.filesystem.read().ok()?;
            Some((reading.used, scratch.schedule.watch.why_full(&reading, &self.settings)))
        });
        let Some(mut watched) = self.tasks.remove(&attempt) else { return Usage::default() };
        let mut usage = watched.usage_so_far(now);
        let WatchedTask { baseline, blameless_at, .. } = watched;
        let is_blameless = blameless_at.is_some_and(|at| at <= now) && !usage.was_denied_disk;
        usage.out_of_disk.take_if(|_| is_blameless);
        for neighbour in self.tasks.values_mut().filter(|it| it.task.scratch == task.scratch) {
            neighbour.blameless_at.get_or_insert(now + AFTERMATH);
        }
        if let Some((used, full)) = last {
            usage.peak_scratch = usage.peak_scratch.max(baseline.map(|least| used - least));
            if let Some(full) = full {
                usage.out_of_disk = Some(full.cause(usage.out_of_disk));
            }
        }
        if self.swap.has(task.node) {
            usage.out_of_swap =
                self.swap.schedule.watch.obstacle(&self.settings).or(usage.out_of_swap);
        }
        // It fails only for a cgroup that is on its way out.
        let _ = thaw(&task);
        self.schedules_of(&task).for_each(|schedule| schedule.due = now);
        usage
    }

    pub(super) fn usage(&mut self, attempt: Attempt, now: Duration) -> Usage {
        self.tasks.get_mut(&attempt).map(|it| it.usage_so_far(now)).unwrap_or_default()
    }

    /// What a successor should know of each task.
    pub(super) fn notes(&mut self, now: Duration) -> Vec<Notes> {
        self.tasks.values_mut().map(|watched| watched.notes(now)).collect()
    }

    /// What was refused under the old settings may be granted under the new.
    pub(super) fn set_growth(&mut self, settings: GrowthSettings) {
        self.settings = settings;
        let scratches = self.scratches.values_mut().map(|scratch| &mut scratch.schedule);
        scratches.chain([&mut self.swap.schedule]).for_each(|it| it.interrupt().reconsider());
    }

    fn schedules_of(&mut self, task: &RunningTask) -> impl Iterator<Item = &mut Schedule> {
        let scratch = task.scratch.and_then(|id| self.scratches.get_mut(&id));
        scratch.map(|scratch| &mut scratch.schedule).into_iter().chain([&mut self.swap.schedule])
    }

    pub(super) fn watches(&self, id: ScratchId) -> bool {
        self.scratches.contains_key(&id)
    }

    pub(super) fn add_scratch(
        &mut self,
        id: ScratchId,
        node: NodeId,
        size: Bytes,
        filesystem: Filesystem,
        unusable: Bytes,
    ) {
        let schedule = Schedule::new(Space::Scratch(id), self.delivery);
        let (fullness, sharing) = (Fullness::new(unusable), Sharing::default());
        let scratch = WatchedScratch { node, size, filesystem, schedule, fullness, sharing };
        self.scratches.insert(id, scratch);
    }

    pub(super) fn scratch_grown(&mut self, id: ScratchId, size: Bytes, now: Duration) {
        let Some(scratch) = self.scratches.get_mut(&id) else { return };
        if size > scratch.size {
            scratch.size = size;
            let unusable = &mut scratch.fullness.unusable;
            *unusable = scratch.filesystem.unusable().unwrap_or(*unusable);
            scratch.schedule.interrupt().supplied(now);
        }
        let node = scratch.node;
        self.tell(node, Space::Scratch(id), SpaceUpdate::Usable(size));
    }

    pub(super) fn remove_scratch(&mut self, id: ScratchId) {
        self.scratches.remove(&id);
    }

    pub(super) fn refused(&mut self, space: Space, reason: String) {
        let schedule = match space {
            Space::Scratch(id) => self.scratches.get_mut(&id).map(|it| &mut it.schedule),
            Space::Swap => Some(&mut self.swap.schedule),
        };
        if let Some(schedule) = schedule {
            schedule.interrupt().refused(reason);
        }
    }

    /// Releases every task, for good.
    pub(super) fn close(&mut self) {
        self.is_closed = true;
    }
}
