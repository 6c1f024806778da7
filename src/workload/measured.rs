//! Requests made from what tasks were seen to use, for traces that record no requests.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::{
    Use,
    builder::{Builder, Entry, Refusal, counted},
};
use crate::{
    task::kind_of,
    units::{Bytes, Millicores},
};

/// Measured memory is rounded up to this, so that siblings come out the same size.
const MEMORY_STEP: Bytes = Bytes::mib(256);
/// More than a task's shell takes before it has started anything.
const SHELL_MEMORY: Bytes = Bytes::mib(16);

/// Fills in missing requests: from the task's own use, else from the largest of its kind.
#[derive(Debug, Default)]
pub(super) struct Estimator {
    /// The time between the samples of memory that the file's writer took.
    sampling_interval: Duration,
    kinds: FxHashMap<String, KindUse>,
    cpus: Sources,
    memory: Sources,
}

#[derive(Debug, Default)]
struct KindUse {
    largest: Use,
    /// Positions in the workload of the tasks with neither a request nor a measurement.
    without_cpus: Vec<usize>,
    without_memory: Vec<usize>,
}

/// How many tasks got one resource's request in each way.
#[derive(Debug, Default)]
struct Sources {
    measured: usize,
    siblings: usize,
    defaults: usize,
}

impl Estimator {
    pub(super) fn sampled_every(sampling_interval: Duration) -> Self {
        Self { sampling_interval, ..Self::default() }
    }

    /// A task that ends before its second sample reports no memory, or only its shell's.
    fn is_true_peak(&self, peak: Bytes, duration: Option<Duration>) -> bool {
        let is_short = duration.is_some_and(|duration| duration < self.sampling_interval);
        peak > Bytes::ZERO && !(is_short && peak < SHELL_MEMORY)
    }

    pub(super) fn push(
        &mut self,
        builder: &mut Builder<'_>,
        mut entry: Entry<'_>,
    ) -> Result<(), Refusal> {
        let used = entry.used;
        entry.used.memory = used.memory.filter(|&peak| self.is_true_peak(peak, entry.duration));
        if entry.cpus.is_some() && entry.memory.is_some() {
            return builder.push(entry);
        }
        self.cpus.measured += usize::from(entry.cpus.is_none() && used.cpus.is_some());
        self.memory.measured += usize::from(entry.memory.is_none() && used.memory.is_some());
        let whole = |cpus: Millicores| Millicores::cpus(cpus.get().div_ceil(1000).max(1));
        let stepped = |memory: Bytes| memory.round_up_to(MEMORY_STEP).max(MEMORY_STEP);
        let cpus = entry.cpus.or(used.cpus.map(whole));
        let memory = entry.memory.or(used.memory.map(stepped));
        entry.estimates_cpus = entry.cpus.is_none();
        entry.estimates_memory = entry.memory.is_none();
        (entry.cpus, entry.memory) = (cpus, memory);

        let kind = entry.label.map_or_else(|| kind_of(entry.name).into_owned(), str::to_owned);
        let position = builder.requests.tasks.len();
        builder.push(entry)?;
        let kind = self.kinds.entry(kind).or_default();
        kind.largest.cpus = kind.largest.cpus.max(cpus);
        kind.largest.memory = kind.largest.memory.max(memory);
        kind.without_cpus.extend(cpus.is_none().then_some(position));
        kind.without_memory.extend(memory.is_none().then_some(position));
        Ok(())
    }

    /// Sizes the unmeasured tasks like their siblings, and says what was done.
    pub(super) fn finish(mut self, builder: &mut Builder<'_>) {
        let tasks = &mut builder.requests.tasks;
        for KindUse { largest, without_cpus, without_memory } in self.kinds.values() {
            self.cpus.fill(without_cpus, largest.cpus, |at, cpus| tasks[at].request.cpus = cpus);
            self.memory.fill(without_memory, largest.memory, |at, memory| {
                tasks[at].request.memory = memory;
            });
        }
        if builder.is_for_measurements {
            return;
        }
        builder.notice(self.cpus.notice("cpus", "the measured use, rounded up to whole cpus"));
        let peak = format!("the measured peak, rounded up to {MEMORY_STEP}");
        builder.notice(self.memory.notice("memory", &peak));
    }
}

impl Sources {
    fn fill<T: Copy>(
        &mut self,
        tasks: &[usize],
        largest: Option<T>,
        mut set: impl FnMut(usize, T),
    ) {
        match largest {
            Some(largest) => {
                tasks.iter().for_each(|&position| set(position, largest));
                self.siblings += tasks.len();
            }
            None => self.defaults += tasks.len(),
        }
    }

    fn notice(&self, resource: &str, measurement: &str) -> Option<String> {
        let sources: Vec<_> = [
            (self.measured, measurement),
            (self.siblings, "the largest of the same kind"),
            (self.defaults, "the default"),
        ]
        .into_iter()
        .filter(|&(count, _)| count > 0)
        .map(|(count, source)| format!("{source}, for {}", counted(count, "task")))
        .collect();
        (!sources.is_empty())
            .then(|| format!("no {resource} request recorded: using {}", sources.join("; ")))
    }
}
