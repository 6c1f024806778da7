//! Finding, for one bin, a load that is worth more than it costs at the relaxation's prices.

use super::{
    bins::Bin,
    knapsack::{Item, Knapsack},
    problem::{Load, Problem},
};
use crate::{
    plan::{Allocation, NodeDisk, Offer, Planner},
    units::Bytes,
};

/// A bin with the footprints of the shapes that it can take.
pub(super) struct Pricer {
    pub bin: usize,
    items: Vec<Item>,
    /// For each item, its row in the relaxation and what its scratch adds to the price.
    rows: Vec<(usize, f64)>,
    knapsack: Knapsack,
}

impl Pricer {
    pub(super) fn new(problem: Problem<'_>, position: usize, demand: &[(usize, u64)]) -> Self {
        let bin = problem.bin(position);
        let volume_price = volume_price(problem, bin);
        let (items, rows) = (demand.iter().enumerate())
            .filter_map(|(row, &(shape, count))| {
                let allocation = problem.footprint(bin, shape)?;
                let volume = volume_price(&allocation);
                Some((Item::new(shape, &allocation.takes, &bin.room, count, 0.0), (row, volume)))
            })
            .unzip();
        Self { bin: position, items, rows, knapsack: Knapsack::default() }
    }

    /// For each shape that fits: its row, the most that one node takes, and the price of scratch
    /// for one task.
    pub(super) fn alone(&self) -> impl Iterator<Item = (usize, u64, f64)> {
        self.items.iter().zip(&self.rows).map(|(item, &(row, volume))| (row, item.most(), volume))
    }

    /// A load that is worth more than `cost` when a task is worth its row's dual, and each dollar
    /// of volumes counts as `dollar`.
    pub(super) fn best(
        &mut self,
        duals: &[f64],
        cost: f64,
        dollar: f64,
        steps: usize,
    ) -> Option<Load> {
        for (item, &(row, volume)) in self.items.iter_mut().zip(&self.rows) {
            item.value = duals[row] - volume * dollar;
        }
        self.knapsack.best(&self.items, cost.max(0.0), steps)
    }
}

/// What an allocation adds to the price of `bin`, in dollars, if a shared volume has nothing to spare.
pub(super) fn volume_price<'a>(
    problem: Problem<'_>,
    bin: &Bin<'a>,
) -> impl Fn(&Allocation) -> f64 + use<'a> {
    let (planner, offer) = (problem.bins.planner, bin.offer);
    let rate = if bin.disk == NodeDisk::Sized { scratch_rate(planner, offer) } else { 0.0 };
    move |allocation| {
        offer.volume_price(allocation.own_volume).as_f64()
            + rate * allocation.takes.scratch.get() as f64
    }
}

fn scratch_rate(planner: &Planner, offer: &Offer) -> f64 {
    let size = Bytes::tib(1).min(planner.volume_type().max_size);
    let scratch = planner.policy().engine.scratch_on(size);
    offer.volume_price(Some(size)).as_f64() / scratch.get().max(1) as f64
}
