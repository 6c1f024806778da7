//! Branch and bound over whole tasks, for a fixed number of steps.

use super::item::{Item, RESOURCES, Shares, WHOLE, dot, less};

/// An item, with the bounds that follow from the resources' dual prices.
struct Entry {
    item: Item,
    /// How many the fractional answer holds, rounded down.
    suggested: u64,
    /// The item's value divided by the worth of what it takes.
    ratio: f64,
    /// What this and all later entries could gain over the worth of what they take.
    later_gain: f64,
    /// The least that this or any later entry takes of each resource.
    later_least: Shares,
    /// The most value that this or any later entry gets out of cpus, and out of memory.
    later_yield: [f64; 2],
    /// How many are in the load before the search starts, and how many it has added.
    kept: u64,
    added: u64,
}

pub(super) struct Search {
    /// Best ratio first.
    entries: Vec<Entry>,
    worth: Shares,
    to_beat: f64,
    best: Option<Vec<(usize, u64)>>,
    steps: usize,
}

impl Search {
    /// Takes items, best ratio first, with their counts in the fractional answer.
    pub(super) fn new<'a>(
        items: impl Iterator<Item = (&'a Item, f64)>,
        worth: Shares,
        floor: f64,
    ) -> Self {
        let entry = |(&item, count): (&Item, f64)| Entry {
            item,
            suggested: ((count + 1e-9) as u64).min(item.most),
            ratio: item.value / dot(&worth, &item.takes),
            later_gain: 0.0,
            later_least: item.takes,
            later_yield: std::array::from_fn(|i| item.value / item.takes[i]),
            kept: 0,
            added: 0,
        };
        let mut entries: Vec<Entry> = items.map(entry).collect();
        for index in (1..entries.len()).rev() {
            let Entry { later_least, later_yield, .. } = entries[index];
            let entry = &mut entries[index - 1];
            entry.later_least = std::array::from_fn(|i| entry.later_least[i].min(later_least[i]));
            entry.later_yield = std::array::from_fn(|i| entry.later_yield[i].max(later_yield[i]));
        }
        Self { entries, worth, to_beat: floor, best: None, steps: 0 }
    }

    /// Starts from the fractional answer less `released` tasks, and searches for the best way to
    /// fill the rest. Says whether it started from nothing.
    pub(super) fn complete(&mut self, released: u64, turn: usize, steps: usize) -> bool {
        let is_from_nothing = self.keep_all_but(released, turn);
        let (mut free, mut value) = ([WHOLE; RESOURCES], 0.0);
        let mut gain = 0.0;
        for entry in self.entries.iter_mut().rev() {
            let Item { takes, most, .. } = &entry.item;
            free = less(&free, takes, entry.kept as f64);
            value += entry.item.value * entry.kept as f64;
            gain +=
                (entry.item.value - dot(&self.worth, takes)).max(0.0) * (most - entry.kept) as f64;
            entry.later_gain = gain;
        }
        self.steps = steps + self.entries.len();
        if fits(&[0.0; RESOURCES], &free) {
            self.descend(0, &free, value);
        }
        is_from_nothing
    }

    pub(super) fn into_best(self) -> Option<Vec<(usize, u64)>> {
        self.best
    }

    /// Releases one task of each entry after another. Says whether none is kept.
    fn keep_all_but(&mut self, released: u64, turn: usize) -> bool {
        let total =
            self.entries.iter().fold(0u64, |sum, entry| sum.saturating_add(entry.suggested));
        let is_all = released >= total;
        self.entries.iter_mut().for_each(|e| e.kept = if is_all { 0 } else { e.suggested });
        let kept = |entry: &&mut Entry| entry.kept > 0;
        for next in (turn..).take(if is_all { 0 } else { released as usize }) {
            let choices = self.entries.iter_mut().filter(kept).count();
            self.entries
                .iter_mut()
                .rev()
                .filter(kept)
                .nth(next % choices)
                .into_iter()
                .for_each(|entry| entry.kept -= 1);
        }
        is_all
    }

    fn descend(&mut self, first: usize, free: &Shares, value: f64) {
        if value > self.to_beat {
            // Another load has to be better by more than noise, or ties would use up the steps.
            self.to_beat = value * (1.0 + 1e-7);
            let chosen = self.entries.iter().filter(|entry| entry.kept + entry.added > 0);
            let best = self.best.get_or_insert_default();
            best.clear();
            best.extend(chosen.map(|entry| (entry.item.shape, entry.kept + entry.added)));
        }
        let free_worth = dot(&self.worth, free);
        for index in first..self.entries.len() {
            let entry = &self.entries[index];
            let bound = value + entry.later_gain + entry.ratio.min(1.0) * free_worth;
            // What is left of one resource is no use without the other.
            let yields = (free[0] * entry.later_yield[0]).min(free[1] * entry.later_yield[1]);
            if self.steps == 0
                || bound.min(value + yields) <= self.to_beat
                || !fits(&entry.later_least, free)
            {
                return;
            }
            self.steps -= 1;
            if !fits(&entry.item.takes, free) {
                continue;
            }
            let Item { takes, value: each, most, .. } = entry.item;
            for count in (1..=times(&takes, free).min(most - entry.kept)).rev() {
                self.entries[index].added = count;
                let count = count as f64;
                self.descend(index + 1, &less(free, &takes, count), value + each * count);
                self.steps = self.steps.saturating_sub(1);
                if self.steps == 0 {
                    break;
                }
            }
            self.entries[index].added = 0;
        }
    }
}

/// How many times `takes` fits, given that it does. Mostly that is once, which needs no division.
fn times(takes: &Shares, free: &Shares) -> u64 {
    if !fits(takes, &less(free, takes, 1.0)) {
        return 1;
    }
    free.iter().zip(takes).map(|(free, taken)| free / taken).fold(f64::INFINITY, f64::min) as u64
}

fn fits(takes: &Shares, free: &Shares) -> bool {
    takes.iter().zip(free).fold(true, |fits, (taken, free)| fits & (taken <= free))
}
