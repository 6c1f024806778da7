//! Filling the free room on nodes that are paid for anyway, so as to save the most.

use super::{
    knapsack::{Item, Knapsack},
    problem::{Load, Problem},
    shape_index::ShapeIndex,
};
use crate::{
    plan::{Allocation, Allowance, GroupAllocation, NodeDisk, OfferId, Room},
    units::Dollars,
};

/// How many of the most valuable shapes compete for a vacancy at a time.
const CANDIDATES: usize = 24;
const SEARCH_STEPS: usize = 200;
/// The least value of an allocation in dollars, so that allocations have a value even where nodes are free.
const LEAST_VALUE: f64 = 1e-6;

/// Free room on a node that is running or starting, and so is paid for anyway.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Vacancy {
    pub offer: OfferId,
    pub disk: NodeDisk,
    pub free: Room,
}

/// Places tasks of `demand`, which lists every shape, until none fits any vacancy.
pub(super) fn fill(
    problem: Problem<'_>,
    vacancies: &[Vacancy],
    demand: &mut Load,
    allowance: &mut Allowance,
    filled: &mut [Vec<GroupAllocation>],
) {
    if vacancies.is_empty() {
        return;
    }
    let values = values(problem);
    let mut by_value: Vec<usize> = (0..values.len()).collect();
    by_value.sort_by(|&one, &other| values[other].total_cmp(&values[one]));
    let shape_index = ShapeIndex::new(problem, by_value.into_iter());
    let mut filler = Filler { problem, values, shape_index, demand, allowance };

    // Small ones first, or small tasks would use up the only room that large tasks fit.
    let mut order: Vec<usize> = (0..vacancies.len()).collect();
    order.sort_by_key(|&vacancy| (vacancies[vacancy].free.cpus, vacancies[vacancy].free.memory));
    for position in order {
        let mut vacancy = vacancies[position];
        while filler.fill_once(&mut vacancy, &mut filled[position]) {}
    }
    demand.retain(|&(_, count)| count > 0);
}

/// What an allocation saves each shape, in dollars: its share of the cheapest node that it fits. A task
/// for which no node can be bought outweighs every task for which one can.
fn values(problem: Problem<'_>) -> Vec<f64> {
    let share = |shape| {
        let (bin, price) = problem.cheapest(&[(shape, 1)], |_, _| true)?;
        let bin = problem.bin(bin);
        let tasks = bin.room.times(&problem.footprint(bin, shape)?.takes);
        let volumes = price - bin.price;
        Some((bin.price.as_f64() + LEAST_VALUE) / tasks as f64 + volumes.as_f64())
    };
    let shares: Vec<Option<f64>> = (0..problem.shapes.len()).map(share).collect();
    let highest_price = shares.iter().flatten().copied().fold(1.0, f64::max);
    shares.into_iter().map(|share| share.unwrap_or(1000.0 * highest_price)).collect()
}

struct Filler<'a> {
    problem: Problem<'a>,
    values: Vec<f64>,
    shape_index: ShapeIndex,
    demand: &'a mut Load,
    allowance: &'a mut Allowance,
}

impl Filler<'_> {
    /// Places the best choice among the leading candidates. Says whether there was a candidate.
    fn fill_once(&mut self, vacancy: &mut Vacancy, placed: &mut Vec<GroupAllocation>) -> bool {
        let candidates = self.candidates(vacancy);
        let Some(&(first, _)) = candidates.first() else { return false };
        let offer = self.problem.bins.planner.offer(vacancy.offer);
        let item = |&(shape, allocation): &(usize, Allocation)| {
            let volume = offer.volume_price(allocation.own_volume);
            let saving = (self.values[shape] - volume.as_f64()).max(LEAST_VALUE / 1e3);
            Item::new(shape, &allocation.takes, &vacancy.free, self.demand[shape].1, saving)
        };
        let items: Vec<Item> = candidates.iter().map(item).collect();
        // The fallback makes sure of progress whatever the search finds.
        let choice = Knapsack::default().best(&items, 0.0, SEARCH_STEPS);
        for (shape, wanted) in choice.unwrap_or_else(|| vec![(first, 1)]) {
            let budget = self.allowance.dollars_left();
            let Some((allocation, most)) = allocate(self.problem, vacancy, shape, budget) else {
                continue;
            };
            let count = wanted.min(most).min(self.demand[shape].1);
            let volume = offer.volume_price(allocation.own_volume);
            self.allowance.take_dollars(volume * count);
            self.demand[shape].1 -= count;
            vacancy.free = vacancy.free.less(&allocation.takes, count);
            placed.push(GroupAllocation {
                group: self.problem.shapes[shape].group,
                count,
                allocation,
            });
        }
        true
    }

    fn candidates(&mut self, vacancy: &Vacancy) -> Vec<(usize, Allocation)> {
        let budget = self.allowance.dollars_left();
        let mut search = self.shape_index.search(vacancy.free.cpus, vacancy.free.memory);
        std::iter::from_fn(|| search.next(|shape| self.demand[shape].1 > 0))
            .filter_map(|shape| Some((shape, allocate(self.problem, vacancy, shape, budget)?.0)))
            .take(CANDIDATES)
            .collect()
    }
}

/// The allocation that `shape` would get, and for how many such tasks there is room and money.
fn allocate(
    problem: Problem<'_>,
    vacancy: &Vacancy,
    shape: usize,
    budget: Dollars,
) -> Option<(Allocation, u64)> {
    let (planner, shape) = (problem.bins.planner, &problem.shapes[shape]);
    let offer = planner.offer(vacancy.offer);
    let allocation = planner.allocate(offer, vacancy.disk, &vacancy.free, &shape.request)?;
    let affordable = budget.get().checked_div(offer.volume_price(allocation.own_volume).get());
    let most = vacancy.free.times(&allocation.takes).min(affordable.unwrap_or(u64::MAX));
    (most > 0 && problem.bins.admits(offer, shape.terms)).then_some((allocation, most))
}
