//! What has been seen of one pod or job.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use super::cgroups::Work;
use crate::{
    growth::MemoryPeak,
    host::{accounting, machine_memory::MemoryEvents},
    protocol::Usage,
    task::Consumption,
    units::Bytes,
};

/// Readings that span less than this may have missed most of the work.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);

/// Times are the machine's uptime.
#[derive(Serialize, Deserialize)]
pub(super) struct Readings {
    first_at: Duration,
    pub last_at: Duration,
    /// The highest counts of the processes in each container or step.
    parts: BTreeMap<String, Consumption>,
    cgroup_time: Option<Duration>,
    huge_faults_at_first: u64,
    peak_memory: Option<Bytes>,
    /// The readings behind `peak_memory`, as far as this process has taken them.
    #[serde(skip)]
    peak: Option<MemoryPeak>,
}

impl Readings {
    pub(super) fn new(now: Duration) -> Self {
        let (parts, cgroup_time, peak_memory, peak) = Default::default();
        let huge_faults_at_first = MemoryEvents::read().huge_faults;
        Self {
            first_at: now,
            last_at: now,
            parts,
            cgroup_time,
            huge_faults_at_first,
            peak_memory,
            peak,
        }
    }

    pub(super) fn due_at(&self) -> Duration {
        self.last_at + MemoryPeak::pause(self.span())
    }

    fn span(&self) -> Duration {
        self.last_at.saturating_sub(self.first_at)
    }

    /// Returns false if the cgroup has gone.
    pub(super) fn read(&mut self, work: &Work, now: Duration) -> bool {
        let parts = work.parts();
        for (name, cgroup) in &parts {
            let highest = self.parts.entry(name.clone()).or_default();
            *highest = highest.max(accounting::of_tree(&cgroup.all_processes()));
        }
        self.cgroup_time = self.cgroup_time.max(work.whole.cpu_time());
        self.read_memory(work, now.saturating_sub(self.first_at));
        let exists = work.exists();
        if exists {
            self.last_at = now;
        }
        exists
    }

    fn read_memory(&mut self, work: &Work, age: Duration) {
        let huge_faults =
            MemoryEvents::read().huge_faults.saturating_sub(self.huge_faults_at_first);
        let Some(reading) = work.whole.memory().read(huge_faults) else { return };
        let resumed = self.peak_memory.map(|peak| MemoryPeak::resumed(peak, age));
        let peak = self.peak.get_or_insert(resumed.unwrap_or_default());
        peak.observe(Some(reading), age);
        self.peak_memory = peak.get();
    }

    pub(super) fn usage(&self) -> Usage {
        if self.span() < SHORTEST_WATCH {
            return Usage::default();
        }
        let known = self.parts.values().copied().filter(|it| !it.is_unknown());
        let consumption = known.reduce(|sum, part| sum + part).unwrap_or_default();
        Usage {
            consumption: consumption.with_cgroup_time(self.cgroup_time),
            peak_memory: self.peak_memory,
            excludes_cache: true,
            ..Usage::default()
        }
    }
}
