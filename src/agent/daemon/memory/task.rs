//! A running task's memory: what it needs, whether it may be preempted, and whether it was.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    agent::freezer::cgroup_of,
    growth::{MemoryPeak, MemoryReading, MemoryUser, OomEvidence},
    host::{
        cgroup::{Cgroup, MemoryCgroup, OomNotices},
        machine_memory::MemoryEvents,
        oom_score,
    },
    model::Attempt,
    protocol::{MemoryAllocation, RunningTask},
    task::ReportSchedule,
    units::Bytes,
};

/// Slurm sets a job's limit on the cgroup with this prefix, which is above those of its steps.
const SLURM_JOB: &str = "job_";
/// A pod that is still pulling its images holds less than this, and cannot survive a kill.
const LEAST_WORTH_FREEING: Bytes = Bytes::mib(8);

pub(super) type Tasks = BTreeMap<Attempt, MonitoredTask>;

pub(super) struct MonitoredTask {
    task: RunningTask,
    cgroup: Cgroup,
    /// The highest cgroup that holds nothing but this task.
    top: MemoryCgroup,
    /// The cgroups above `top` that have a limit.
    bounds: Vec<MemoryCgroup>,
    limit: Option<Bytes>,
    /// The machine's uptime when the task entered.
    entered_at: Duration,
    huge_faults_at_entry: u64,
    next_reading: Duration,
    reading: MemoryReading,
    peak: MemoryPeak,
    reports: ReportSchedule,
    /// Those of `top` and of its parent, for a preemptible task under cgroup v1.
    oom_notices: Option<(OomNotices, OomNotices)>,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Running,
    OutOfMemory,
    Preempted,
}

impl MonitoredTask {
    /// `None` for a task with no cgroup.
    pub(super) fn new(task: RunningTask, entered_at: Duration, peak: MemoryPeak) -> Option<Self> {
        let cgroup = cgroup_of(&task)?;
        let is_job = |it: &MemoryCgroup| {
            it.folder().file_name().is_some_and(|it| it.to_string_lossy().starts_with(SLURM_JOB))
        };
        let own = cgroup.memory();
        // A step's processes are at most two levels below its job.
        let top = own.ancestors().take(3).find(is_job).unwrap_or_else(|| own.clone());
        let bounds = top.ancestors().skip(1).filter(|it| it.limit().is_some()).collect();
        let mut monitored = Self {
            limit: task.memory.map(|it| it.limit).or_else(|| own.limit()).or_else(|| top.limit()),
            task,
            cgroup,
            top,
            bounds,
            entered_at,
            huge_faults_at_entry: MemoryEvents::read().huge_faults,
            next_reading: Duration::ZERO,
            reading: MemoryReading::default(),
            peak,
            reports: ReportSchedule::default(),
            oom_notices: None,
            state: State::Running,
        };
        if monitored.is_preemptible() && !monitored.cgroup.has_oom_kills() {
            monitored.oom_notices = monitored.listen_for_ooms();
        }
        Some(monitored)
    }

    /// The parent comes first, so that the task has no notice from above that its parent lacks.
    fn listen_for_ooms(&self) -> Option<(OomNotices, OomNotices)> {
        let of_parent = self.top.ancestors().nth(1)?.listen_for_ooms().ok()?;
        Some((self.top.listen_for_ooms().ok()?, of_parent))
    }

    pub(super) fn task(&self) -> &RunningTask {
        &self.task
    }

    pub(super) fn bounds(&self) -> &[MemoryCgroup] {
        &self.bounds
    }

    pub(super) fn age(&self, now: Duration) -> Duration {
        now.saturating_sub(self.entered_at)
    }

    pub(super) fn peak(&self) -> Option<Bytes> {
        self.peak.get()
    }

    pub(super) fn is_preemptible(&self) -> bool {
        self.task.memory.is_some_and(MemoryAllocation::is_preemptible)
    }

    pub(super) fn was_preempted(&self) -> bool {
        self.state == State::Preempted
    }

    pub(super) fn next_reading(&self) -> Duration {
        self.next_reading
    }

    /// A reading is taken early if the monitor is awake anyway, since waking costs more.
    pub(super) fn is_reading_due(&self, now: Duration) -> bool {
        self.next_reading <= now + MemoryPeak::pause(self.age(now)) / 2
    }

    pub(super) fn read(&mut self, events: MemoryEvents, now: Duration) {
        let huge_faults = events.huge_faults.saturating_sub(self.huge_faults_at_entry);
        let (reading, age) = (self.cgroup.memory().read(huge_faults), self.age(now));
        self.peak.observe(reading, age);
        self.reading = reading.unwrap_or_default();
        self.next_reading = now + MemoryPeak::pause(age);
    }

    /// Returns true once for each report that is due.
    pub(super) fn take_report(&mut self, now: Duration) -> bool {
        let (age, peak) = (self.age(now), self.peak().unwrap_or_default());
        let is_due = self.state == State::Running
            && self.reports.is_due(age, peak, self.task.memory.map(|it| it.reserved));
        if is_due {
            self.reports.note_report(age, peak);
        }
        is_due
    }

    /// What the task may still allocate of a memory of `capacity`.
    pub(super) fn promised(&self, capacity: Bytes) -> Bytes {
        match self.state {
            State::Running => self.limit.unwrap_or(capacity) - self.reading.resident,
            State::OutOfMemory | State::Preempted => Bytes::ZERO,
        }
    }

    /// What the task holds and is about to give back, because its processes are being killed.
    pub(super) fn being_freed(&self) -> Bytes {
        let is_ending = self.was_preempted() && self.cgroup.is_populated();
        if is_ending { self.reading.need() } else { Bytes::ZERO }
    }

    pub(super) fn may_swap(&self) -> bool {
        self.cgroup.memory().may_swap()
    }

    /// `None` unless ending the task could free memory.
    pub(super) fn as_candidate(&self, now: Duration) -> Option<MemoryUser> {
        let MemoryAllocation { reserved, limit } = self.task.memory?;
        let (attempt, age, used) = (self.task.attempt, self.age(now), self.reading.need());
        let is_running = self.state == State::Running && self.cgroup.is_populated();
        (is_running && used >= LEAST_WORTH_FREEING).then_some(MemoryUser {
            attempt,
            age,
            used,
            reserved,
            limit,
        })
    }

    /// Stops the task from allocating more. The caller then has it killed.
    pub(super) fn preempt(&mut self) {
        self.state = State::Preempted;
        // This fails only for a cgroup that has gone.
        let _ = self.cgroup.freeze();
    }

    pub(super) fn restore_preemption(&mut self) {
        self.state = State::Preempted;
    }

    /// Returns true once, if the kernel has killed a process of the task's for its node's sake.
    pub(super) fn take_kill_by_node(&mut self) -> bool {
        if self.state != State::Running || !self.is_preemptible() || !self.cgroup.has_oom_kills() {
            return false;
        }
        let is_to_blame = self.oom_evidence().blames_task();
        self.state = if is_to_blame { State::OutOfMemory } else { State::Preempted };
        !is_to_blame
    }

    fn oom_evidence(&mut self) -> OomEvidence {
        if let Some(own) = self.top.ooms() {
            return OomEvidence::Counted { own };
        }
        let mark = self.top.read(0).and_then(|it| it.high_water);
        // A container's limit can be a little below its task's.
        let nearly = |limit: Bytes| limit - Bytes::new(limit.get() / 16);
        OomEvidence::Notified {
            notices: self.oom_notices.as_mut().map(|(own, parent)| (own.count(), parent.count())),
            has_limit_below: self.cgroup.memory().has_limit_below(),
            has_reached_limit: mark >= self.limit.map(nearly),
        }
    }

    /// Makes the kernel choose a preemptible task, if a memory of `capacity` runs out all the same.
    pub(super) fn set_oom_scores(&self, capacity: Bytes) {
        for process in self.cgroup.all_processes() {
            if self.is_preemptible() {
                oom_score::put_first(process);
            } else {
                oom_score::put_behind(process, self.limit.unwrap_or(capacity), capacity);
            }
        }
    }
}
