//! What each kind of task should ask for, given what it used, and what that would save.

mod price;
mod size;
#[cfg(test)]
mod tests;

pub(crate) use size::{Change, Sizing};

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use crate::{
    plan::Planner,
    task::{Ending, Kind, Request},
    units::{Bytes, Dollars, Millicores},
};
use price::Prices;
use size::Trial;

/// One or more identical tasks of a past run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample<'a> {
    pub kind: &'a Kind,
    pub count: u64,
    pub request: &'a Request,
    /// False where the request's cpus stand in for some that were not recorded.
    pub declares_cpus: bool,
    pub declares_memory: bool,
    pub duration: Duration,
    pub ending: Ending,
    /// The mean.
    pub cpus_used: Option<Millicores>,
    /// The peak.
    pub memory_used: Option<Bytes>,
}

#[derive(Debug)]
pub(crate) struct Advice {
    /// The dearest first.
    pub kinds: Vec<KindAdvice>,
}

#[derive(Debug)]
pub(crate) struct KindAdvice {
    pub kind: Kind,
    /// Those that ran, and not those taken from a cache.
    pub tasks: u64,
    pub killed_for_memory: u64,
    /// Tasks that no node type fits, as asked or as advised. They are in neither cost.
    pub unpriced: u64,
    pub run_time: Duration,
    /// Weighted by run time.
    pub mean_cpus: Option<Millicores>,
    pub cpus: Sizing<Millicores>,
    pub memory: Sizing<Bytes>,
    pub cost: Dollars,
    pub advised_cost: Dollars,
}

impl Advice {
    pub(crate) fn cost(&self) -> Dollars {
        self.kinds.iter().map(|kind| kind.cost).sum()
    }

    pub(crate) fn advised_cost(&self) -> Dollars {
        self.kinds.iter().map(|kind| kind.advised_cost).sum()
    }
}

impl KindAdvice {
    pub(crate) fn changes(&self) -> [Change; 2] {
        [self.cpus.change, self.memory.change]
    }
}

/// Tasks that have not ended are left out.
pub(crate) fn advise<'a>(samples: impl Iterator<Item = Sample<'a>>, planner: &Planner) -> Advice {
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    for sample in samples.filter(|sample| sample.ending != Ending::Unfinished) {
        by_kind.entry(sample.kind).or_default().push(sample);
    }
    let mut prices = Prices::new(planner);
    let mut kinds: Vec<_> =
        by_kind.into_iter().map(|(kind, samples)| for_kind(kind, &samples, &mut prices)).collect();
    kinds.sort_by_key(|kind| Reverse((kind.cost, kind.run_time)));
    Advice { kinds }
}

fn for_kind(kind: &Kind, samples: &[Sample<'_>], prices: &mut Prices<'_>) -> KindAdvice {
    let of_cpus: Vec<_> = samples.iter().map(Sample::cpu_trial).collect();
    let of_memory: Vec<_> = samples.iter().map(Sample::memory_trial).collect();
    let mut advice = KindAdvice {
        kind: kind.clone(),
        tasks: 0,
        killed_for_memory: 0,
        unpriced: 0,
        run_time: Duration::ZERO,
        mean_cpus: size::mean_use(&of_cpus).map(Millicores::new),
        cpus: size::cpus(&of_cpus).map(Millicores::new),
        memory: size::memory(&of_memory).map(Bytes::new),
        cost: Dollars::ZERO,
        advised_cost: Dollars::ZERO,
    };
    let (cpus, memory) = (advice.cpus.setting(), advice.memory.setting());
    // Sums are rounded once, because a short task costs less than the least amount.
    let mut costs = [0.0; 2];
    for sample in samples.iter().filter(|sample| sample.ending != Ending::Cached) {
        let Sample { count, request, duration, .. } = *sample;
        advice.tasks += count;
        advice.killed_for_memory += if sample.ending == Ending::OutOfMemory { count } else { 0 };
        let run_time = duration.saturating_mul(count.try_into().unwrap_or(u32::MAX));
        advice.run_time = advice.run_time.saturating_add(run_time);

        let (cpus, memory) = (cpus.unwrap_or(request.cpus), memory.unwrap_or(request.memory));
        // No saving is claimed against a request that was not recorded.
        let asked = Request {
            cpus: if sample.declares_cpus { request.cpus } else { cpus },
            memory: if sample.declares_memory { request.memory } else { memory },
            ..request.clone()
        };
        let advised = Request { cpus, memory, ..request.clone() };
        match prices.hourly(asked).zip(prices.hourly(advised)) {
            Some((asked, advised)) => {
                let hours = run_time.as_secs_f64() / 3600.0;
                costs = [costs[0] + asked * hours, costs[1] + advised * hours];
            }
            None => advice.unpriced += count,
        }
    }
    [advice.cost, advice.advised_cost] = costs.map(Dollars::from_f64);
    advice
}

impl Sample<'_> {
    fn trial(&self, request: u64, is_declared: bool, used: Option<u64>) -> Trial {
        let Self { count, duration, ending, .. } = *self;
        Trial { count, duration, ending, request, is_declared, used }
    }

    fn cpu_trial(&self) -> Trial {
        self.trial(self.request.cpus.get(), self.declares_cpus, self.cpus_used.map(Millicores::get))
    }

    fn memory_trial(&self) -> Trial {
        let peak = self.memory_used.map(Bytes::get).filter(|&peak| peak > 0);
        self.trial(self.request.memory.get(), self.declares_memory, peak)
    }
}
