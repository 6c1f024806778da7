//! Reading the memory of tasks and of what they share, when each is due.

use std::{collections::BTreeMap, mem, thread, time::Duration};

use super::{
    bound::Bound,
    task::{MonitoredTask, Tasks},
};
use crate::{
    growth::MemoryPeak,
    host::machine_memory::MemoryEvents,
    model::{Attempt, NodeId},
    protocol::{RunningTask, Usage},
    units::Bytes,
};

/// How often the OOM scores of new processes are set: usually, and while memory is low.
const SCORING_INTERVAL: Duration = Duration::from_secs(1);
const HURRIED_SCORING_INTERVAL: Duration = Duration::from_millis(100);

/// Work that is too slow to do under the monitor's lock.
#[derive(Clone)]
pub(super) enum Effect {
    /// Record that the task is preempted, and kill it.
    Kill(RunningTask),
    Report(Attempt),
}

/// Times are the machine's uptime, which a successor shares.
pub(in crate::agent::daemon) struct MemoryMonitor {
    tasks: Tasks,
    /// What preemptible tasks share. Without such tasks there are none.
    bounds: BTreeMap<Bound, Schedule>,
    cpus: u64,
    /// The machine's count at the last look.
    oom_kills: Option<u64>,
    effects: Vec<Effect>,
}

#[derive(Default)]
struct Schedule {
    next_look: Duration,
    scored_at: Duration,
}

impl MemoryMonitor {
    pub(in crate::agent::daemon) fn new() -> Self {
        let cpus = thread::available_parallelism().map_or(1, |cpus| cpus.get() as u64);
        let (tasks, bounds, effects) = Default::default();
        Self { tasks, bounds, cpus, oom_kills: None, effects }
    }

    /// Does nothing for a task that is known already.
    pub(in crate::agent::daemon) fn enter(&mut self, task: RunningTask, entered_at: Duration) {
        if !self.tasks.contains_key(&task.attempt) {
            self.add(task, entered_at, MemoryPeak::default());
        }
    }

    /// Takes over a task from an earlier daemon, which may have died before it had killed it.
    pub(super) fn inherit(
        &mut self,
        task: RunningTask,
        (entered_at, now): (Duration, Duration),
        peak: Option<Bytes>,
        was_preempted: bool,
    ) {
        let resumed = |peak| MemoryPeak::resumed(peak, now.saturating_sub(entered_at));
        self.add(task.clone(), entered_at, peak.map(resumed).unwrap_or_default());
        if let Some(monitored) = self.tasks.get_mut(&task.attempt).filter(|_| was_preempted) {
            monitored.restore_preemption();
            self.effects.push(Effect::Kill(task));
        }
    }

    fn add(&mut self, task: RunningTask, entered_at: Duration, peak: MemoryPeak) {
        let attempt = task.attempt;
        self.tasks.extend(MonitoredTask::new(task, entered_at, peak).map(|it| (attempt, it)));
        self.list_bounds();
    }

    /// Returns `usage` with what is known of the task's memory.
    pub(in crate::agent::daemon) fn complete(
        &mut self,
        attempt: Attempt,
        usage: Usage,
        now: Duration,
    ) -> Usage {
        let Some(task) = self.tasks.get_mut(&attempt) else { return usage };
        task.read(MemoryEvents::read(), now);
        if task.take_kill_by_node() {
            self.effects.push(Effect::Kill(task.task().clone()));
        }
        Usage {
            peak_memory: task.peak(),
            excludes_cache: true,
            was_preempted: task.was_preempted(),
            ..usage
        }
    }

    pub(in crate::agent::daemon) fn leave(&mut self, attempt: Attempt) {
        self.tasks.remove(&attempt);
        self.effects.retain(|it| !matches!(it, Effect::Kill(task) if task.attempt == attempt));
        self.list_bounds();
    }

    pub(super) fn age(&self, attempt: Attempt, now: Duration) -> Option<Duration> {
        self.tasks.get(&attempt).map(|task| task.age(now))
    }

    /// Every bound is then due for a look.
    fn list_bounds(&mut self) {
        let preemptible = self.tasks.values().filter(|task| task.is_preemptible());
        let mut earlier = mem::take(&mut self.bounds);
        for bound in preemptible.flat_map(Bound::all_of) {
            let scored_at = earlier.remove(&bound).unwrap_or_default().scored_at;
            self.bounds.entry(bound).or_insert(Schedule { scored_at, ..Schedule::default() });
        }
    }

    /// Looks at what is due. Returns when to look again, or `None` while there is no task.
    pub(super) fn look(
        &mut self,
        now: Duration,
        can_swap_grow: impl Fn(NodeId) -> bool,
    ) -> Option<Duration> {
        if self.tasks.is_empty() {
            return None;
        }
        let events = MemoryEvents::read();
        let has_new_kills = self.oom_kills.replace(events.oom_kills) != Some(events.oom_kills);
        for (&attempt, task) in &mut self.tasks {
            let is_due = task.is_reading_due(now);
            if is_due {
                task.read(events, now);
            }
            // The kernel counts a kill for the machine just before it does for the cgroup.
            if (has_new_kills || is_due) && task.take_kill_by_node() {
                self.effects.push(Effect::Kill(task.task().clone()));
            }
            if task.take_report(now) {
                self.effects.push(Effect::Report(attempt));
            }
        }
        self.look_at_bounds(now, can_swap_grow);
        let readings = self.tasks.values().map(MonitoredTask::next_reading);
        readings.chain(self.bounds.values().map(|it| it.next_look)).min()
    }

    fn look_at_bounds(&mut self, now: Duration, can_swap_grow: impl Fn(NodeId) -> bool) {
        let Self { tasks, bounds, cpus, effects, .. } = self;
        for (bound, schedule) in bounds.iter_mut().filter(|(_, it)| it.next_look <= now) {
            let Some(room) = bound.room(tasks) else {
                schedule.next_look = Duration::MAX;
                continue;
            };
            schedule.next_look = now + room.pause(*cpus);
            // While swap can grow, a hold stops the tasks before they run out of it.
            let awaits_swap = |it: &MonitoredTask| bound.holds(it) && can_swap_grow(it.task().node);
            if room.is_short()
                && !tasks.values().any(|task| awaits_swap(task) && task.may_swap())
                && let Some(attempt) = bound.choose_victim(tasks, now)
                && let Some(victim) = tasks.get_mut(&attempt)
            {
                victim.preempt();
                effects.push(Effect::Kill(victim.task().clone()));
            }
            let interval =
                if room.is_low(*cpus) { HURRIED_SCORING_INTERVAL } else { SCORING_INTERVAL };
            if room.is_overcommitted() && now >= schedule.scored_at + interval {
                schedule.scored_at = now;
                let members = tasks.values().filter(|task| bound.holds(task));
                members.for_each(|task| task.set_oom_scores(room.capacity));
            }
        }
    }

    pub(super) fn take_effects(&mut self) -> Vec<Effect> {
        mem::take(&mut self.effects)
    }
}
