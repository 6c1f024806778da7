//! The most valuable load for one node: a knapsack with several resources and bounded counts.
//!
//! The fractional problem is solved exactly. That rules most bins out at once, and otherwise gives
//! a mix that uses all resources evenly. A search of bounded length then settles the last few tasks.

mod fractional;
mod item;
mod search;

pub(super) use self::item::Item;
use self::{
    fractional::Fractional,
    item::{Shares, dot},
    search::Search,
};
use super::problem::{Load, to_load};

/// The search looks at this many items beside those of the fractional answer.
const CORE: usize = 32;

/// One room's knapsack. It remembers what its resources were worth, which changes only slowly.
#[derive(Clone, Debug, Default)]
pub(super) struct Knapsack {
    worth: Shares,
    /// Counts searches, so that each starts from another part of the fractional answer.
    turn: usize,
}

impl Knapsack {
    /// The best load that `steps` of search find, if it is worth more than `floor`.
    pub(super) fn best(&mut self, items: &[Item], floor: f64, steps: usize) -> Option<Load> {
        if self.bound(items) <= floor {
            return None;
        }
        let fractional = Fractional::solve(items);
        self.worth = fractional.worth;
        let margin = self.bound(items) - floor;
        if margin <= 0.0 {
            return None;
        }
        let mut search =
            Search::new(self.core(items, &fractional.counts, margin), self.worth, floor);
        // Keep less and less of the fractional answer, and search for the rest.
        for released in [0, 2, 4, u64::MAX] {
            if search.complete(released, self.turn, steps) {
                break;
            }
        }
        self.turn += 1;
        search.into_best().map(to_load)
    }

    /// The items worth searching, each with its entry of `counts`, best value for their room first.
    fn core<'a>(
        &self,
        items: &'a [Item],
        counts: &[f64],
        margin: f64,
    ) -> impl Iterator<Item = (&'a Item, f64)> {
        // An item that loses more than the whole margin is in no load that beats the floor.
        let losses = items.iter().map(|item| dot(&self.worth, &item.takes) - item.value).zip(0..);
        let mut core: Vec<(f64, usize)> =
            losses.filter(|&(loss, item)| loss < margin && items[item].value > 0.0).collect();
        let size = CORE + counts.iter().filter(|&&count| count > 0.0).count();
        if core.len() > size {
            core.select_nth_unstable_by(size, |one, other| one.0.total_cmp(&other.0));
            core.truncate(size);
        }
        core.iter_mut().for_each(|(loss, item)| *loss /= items[*item].value);
        core.sort_unstable_by(|one, other| one.0.total_cmp(&other.0).then(one.1.cmp(&other.1)));
        core.into_iter().map(|(_, item)| (&items[item], counts[item]))
    }

    /// No load is worth more than this, whatever worth the resources are given.
    fn bound(&self, items: &[Item]) -> f64 {
        let gain = |item: &Item| (item.value - dot(&self.worth, &item.takes)).max(0.0);
        let gains = items.iter().map(|item| gain(item) * item.bound);
        self.worth.iter().sum::<f64>() + gains.sum::<f64>()
    }
}
