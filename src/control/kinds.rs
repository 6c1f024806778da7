//! What is learned by kind of task: run time and peak scratch.

use std::{collections::BTreeSet, fmt, num::ParseIntError, str::FromStr, time::Duration};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    run_time::{RunTime, Sample},
    tracked::Touched,
};
use crate::{model::TaskId, task::Kind, units::Bytes};

/// So many running tasks stand for all of a kind's.
const SAMPLED_AGES: usize = 16;
/// Fewer peaks than this say too little about the next task.
const PEAKS_NEEDED: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct KindId(usize);

impl fmt::Display for KindId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for KindId {
    type Err = ParseIntError;
    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        text.parse().map(Self)
    }
}

#[derive(Debug, Default)]
pub(super) struct Kinds {
    ids: FxHashMap<Kind, KindId>,
    histories: Vec<History>,
    pub touched: Touched<KindId>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct History {
    name: Kind,
    ended: Sample,
    completions: u32,
    #[serde(skip)]
    running: BTreeSet<(Duration, TaskId)>,
    /// The latest estimate, and until when it will do.
    #[serde(skip)]
    run_time: Option<(Box<RunTime>, Duration)>,
    peaks: u32,
    highest_peak: Bytes,
}

impl Kinds {
    pub(super) fn id(&mut self, kind: Kind) -> KindId {
        *self.ids.entry(kind).or_insert_with_key(|name| {
            let id = KindId(self.histories.len());
            self.histories.push(History { name: name.clone(), ..History::default() });
            self.touched.note(id);
            id
        })
    }

    pub(super) fn get(&self, kind: &KindId) -> Option<&History> {
        self.histories.get(kind.0)
    }

    /// Kinds may be restored in any order.
    pub(super) fn restore(&mut self, kind: KindId, history: History) {
        self.ids.insert(history.name.clone(), kind);
        self.histories.resize_with(self.histories.len().max(kind.0 + 1), History::default);
        self.histories[kind.0] = history;
    }

    pub(super) fn name(&self, kind: KindId) -> Kind {
        self.histories[kind.0].name.clone()
    }

    pub(super) fn started(&mut self, kind: KindId, task: TaskId, at: Duration) {
        self.histories[kind.0].running.insert((at, task));
    }

    pub(super) fn stopped(&mut self, kind: KindId, task: TaskId, started_at: Duration) {
        self.histories[kind.0].running.remove(&(started_at, task));
    }

    pub(super) fn completed(
        &mut self,
        kind: KindId,
        ran_for: Duration,
        peak_scratch: Option<Bytes>,
    ) {
        self.touched.note(kind);
        let history = &mut self.histories[kind.0];
        history.ended.record(ran_for.as_secs_f64());
        history.completions += 1;
        // Each of the first few changes the picture; later ones can wait for the next refit.
        if history.completions < 8 || history.completions.is_power_of_two() {
            history.run_time = None;
        }
        if let Some(peak) = peak_scratch {
            history.peaks += 1;
            history.highest_peak = history.highest_peak.max(peak);
        }
    }

    /// The most scratch that a task of this kind has used, once a few have been seen.
    pub(super) fn peak_scratch(&self, kind: KindId) -> Option<Bytes> {
        let history = &self.histories[kind.0];
        (history.peaks >= PEAKS_NEEDED).then_some(history.highest_peak)
    }

    pub(super) fn run_time(&mut self, kind: KindId, now: Duration) -> &RunTime {
        let History { ended, running, run_time, .. } = &mut self.histories[kind.0];
        run_time.take_if(|(_, good_until)| *good_until < now);
        let (run_time, _) = run_time.get_or_insert_with(|| {
            let stride = running.len().div_ceil(SAMPLED_AGES).max(1);
            let age = |&(since, _): &(Duration, TaskId)| (now - since).as_secs_f64();
            let ages: Vec<f64> = running.iter().step_by(stride).map(age).collect();
            let fitted = RunTime::fit(*ended, &ages, stride as f64);
            let good_for = Duration::from_secs_f64((fitted.whole.mean() / 20.0).clamp(5.0, 300.0));
            (Box::new(fitted), now + good_for)
        });
        run_time
    }
}
