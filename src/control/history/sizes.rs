//! The sizes of request that one kind has been seen with, and the estimate for any size.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::size::{Reading, Shares, SizeRecord};
use crate::{
    control::keys::Class,
    units::{Bytes, Millicores},
};

/// A kind keeps this many sizes. The one that was least recently added to makes way for another.
const MOST_SIZES: usize = 16;
/// Requests for the same cpus are of one size if their memory differs by less than this factor.
const SAME_MEMORY: f64 = 1.2;
/// What a kind uses at another size is a poorer guide, so headroom reaches this much further.
const OTHER_SIZE_MARGIN: f64 = 1.3;
/// A request that was not recorded is taken to differ from any other by this factor.
const UNRECORDED_APART: f64 = 2.0;
/// Cpus that are up to this factor above a whole number are rounded down to it.
const NEAR_WHOLE: f64 = 1.07;
/// Estimates are rounded to this many steps for each doubling, so that quotes can be reused.
const STEPS_PER_DOUBLING: f64 = 16.0;

/// What a task is expected to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::control) struct Estimate {
    pub cpus: Millicores,
    /// The expected peak, and the highest that is allowed for.
    pub memory: Bytes,
    pub highest: Bytes,
}

impl Estimate {
    /// Even a task that only waits needs some of both to start and to stage its files.
    pub(in crate::control) const LEAST_CPUS: Millicores = Millicores::new(50);
    const LEAST_MEMORY: Bytes = Bytes::mib(32);
}

/// The most recently added to comes last. Its JSON is part of the store's format.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Sizes(Vec<SizeRecord>);

/// The factor between two amounts, which is at least 1.
fn factor(one: u64, other: u64) -> f64 {
    one.max(other).max(1) as f64 / one.min(other).max(1) as f64
}

fn rounded(whole: u64, share: f64) -> u64 {
    let steps = ((whole as f64 * share).max(1.0).log2() * STEPS_PER_DOUBLING - 1e-9).ceil();
    (steps / STEPS_PER_DOUBLING).exp2() as u64
}

/// Nodes have whole cpus, so a figure that is just above a whole number would waste most of one.
fn rounded_cpus(cpus: f64) -> Millicores {
    let steps = (cpus.max(1e-3).log2() * STEPS_PER_DOUBLING).round();
    let stepped = (steps / STEPS_PER_DOUBLING).exp2();
    let is_near_whole = |it: f64| it.floor() > 0.0 && it <= it.floor() * NEAR_WHOLE;
    let whole = [cpus, stepped].into_iter().find(|&it| is_near_whole(it)).map(f64::floor);
    Millicores::nearest(whole.unwrap_or(stepped))
}

impl Sizes {
    pub(super) fn iter(&self) -> impl Iterator<Item = &SizeRecord> {
        self.0.iter()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut SizeRecord> {
        self.0.iter_mut()
    }

    fn position(&self, class: Class) -> Option<usize> {
        self.0.iter().rposition(|size| {
            size.cpus == class.cpus && factor(size.memory.get(), class.memory.get()) < SAME_MEMORY
        })
    }

    pub(super) fn get(&self, class: Class) -> Option<&SizeRecord> {
        self.position(class).map(|position| &self.0[position])
    }

    /// Until a task of the class completes, a run that recorded only the memory request stands in.
    pub(super) fn raise(&self, class: Class) -> Option<f64> {
        let own = self.get(class).filter(|own| own.has_taught());
        own.or_else(|| self.get(Class { cpus: Millicores::ZERO, ..class }))?.raise()
    }

    /// The class's record, which is made if there is none, and is now the most recent.
    pub(super) fn touch(&mut self, class: Class) -> &mut SizeRecord {
        match self.position(class) {
            Some(position) => self.0[position..].rotate_left(1),
            None => {
                self.0.drain(..(self.0.len() + 1).saturating_sub(MOST_SIZES));
                self.0.push(SizeRecord::new(class));
            }
        }
        let last = self.0.len() - 1;
        &mut self.0[last]
    }

    /// Whether some size has had a completion, and `holds` is true of each that has.
    pub(super) fn all_known(&self, holds: impl Fn(&SizeRecord) -> bool) -> bool {
        let mut known = self.0.iter().filter(|size| size.tasks() > 0).peekable();
        known.peek().is_some() && known.all(holds)
    }

    pub(super) fn has_completed_since(&self, time: Duration) -> bool {
        self.0.iter().any(|size| size.has_completed_since(time))
    }

    /// Another size's memory says too little, so only the time counts.
    pub(super) fn are_all_contradicted_by(&self, reading: Reading) -> bool {
        self.all_known(|size| size.is_contradicted_by(Reading { peak: None, ..reading }))
    }

    pub(super) fn shares(&self, class: Class, now: Duration) -> Shares {
        let own = self.get(class);
        let is_known = own.is_some_and(|own| own.figures().1.is_some());
        let fallback = (!is_known).then(|| self.by_other_size(class, now)).flatten();
        let fallback = fallback.unwrap_or_else(|| Shares::prior(class.cpus));
        own.map_or(fallback, |own| own.shares(fallback, now))
    }

    /// A tool may use what it is given or what its input needs, so the higher of the two is taken.
    /// Where the other size's request was not recorded, only the amount that was used is known.
    fn by_other_size(&self, class: Class, now: Duration) -> Option<Shares> {
        let apart =
            |theirs, ours| if theirs == 0 { UNRECORDED_APART } else { factor(theirs, ours) };
        let distance = |size: &SizeRecord| {
            apart(size.cpus.get(), class.cpus.get()) * apart(size.memory.get(), class.memory.get())
        };
        let known = self.0.iter().filter(|size| size.figures().1.is_some());
        let nearest = known.min_by(|one, other| distance(one).total_cmp(&distance(other)))?;
        let Shares { cpus, memory, highest } = nearest.shares(Shares::prior(nearest.cpus), now);
        let scale = |theirs: u64, ours: u64| match theirs {
            0 => 1.0 / ours.max(1) as f64,
            _ => (theirs as f64 / ours.max(1) as f64).max(1.0),
        };
        let more_memory = scale(nearest.memory.get(), class.memory.get());
        let cpus = match nearest.cpus == Millicores::ZERO && nearest.figures().0.is_none() {
            true => Shares::prior(class.cpus).cpus,
            false => cpus * scale(nearest.cpus.get(), class.cpus.get()),
        };
        let (memory, highest) = (memory * more_memory, highest * more_memory * OTHER_SIZE_MARGIN);
        Some(nearest.with_distrust(Shares { cpus, memory, highest }, now))
    }

    pub(super) fn estimate(&self, class: Class, now: Duration) -> Estimate {
        let Shares { cpus, memory, highest } = self.shares(class, now);
        let bytes =
            |share| Bytes::new(rounded(class.memory.get(), share)).max(Estimate::LEAST_MEMORY);
        Estimate {
            cpus: rounded_cpus(class.cpus.as_cpus() * cpus).max(Estimate::LEAST_CPUS),
            memory: bytes(memory),
            highest: bytes(highest),
        }
    }
}
