//! The cheapest plan when nodes may be bought in fractions, by column generation.
//!
//! The linear program's dual prices tell what a task is worth, and so which load to try next.

use super::{
    ledger::Ledger,
    master::Master,
    pricing::Pricer,
    problem::{Node, Problem},
};

/// At first a load must be worth this much more than its node costs, which few bins can offer.
/// The margin halves whenever progress slows.
const FIRST_MARGIN: f64 = 0.16;
const LAST_MARGIN: f64 = 0.001;
/// The knapsack's steps at the first margin. They grow by half as the margin halves.
const FIRST_STEPS: usize = 40;
/// A sweep is slow if it saves less than this share of the margin, or than [`SLOWEST`].
const SLOW: f64 = 0.02;
const SLOWEST: f64 = 1e-4;
const MAX_SWEEPS: usize = 80;
/// How often in a row a bin is searched while it yields.
const REPEATS: usize = 4;
/// For each shape: the most nodes that are tried, and the most that stay in the running.
const TRIED: usize = 24;
const KEPT: usize = 6;

/// The answer, which is as near the lower bound as the search for columns came.
pub(super) struct Relaxation {
    /// The nodes with tasks, and how much of each is bought, most first.
    pub nodes: Vec<(Node, f64)>,
    /// Nodes that came close, for a head start on a similar problem.
    pub promising: Vec<Node>,
    /// What a task of each entry of the demand is worth.
    pub values: Vec<f64>,
    /// In dollars, with the empty nodes.
    pub price: f64,
    pub unplaced: f64,
}

impl Relaxation {
    /// How many nodes with tasks it buys.
    pub(super) fn total(&self) -> f64 {
        self.nodes.iter().map(|(_, amount)| amount).sum()
    }
}

/// How much less care a part of a plan deserves than the whole, going by their prices.
pub(super) fn looseness(price: f64, whole_price: f64) -> f64 {
    (whole_price / price).clamp(1.0, 16.0)
}

/// Relaxes the problem of placing `demand`, with the `known` nodes to start from. It is part of a
/// plan that costs about `whole_price`, or zero if that is not known yet.
pub(super) fn relax(
    problem: Problem<'_>,
    demand: &[(usize, u64)],
    ledger: &Ledger,
    known: Vec<Node>,
    whole_price: f64,
) -> Relaxation {
    let bins = problem.bins.all().iter().enumerate();
    let open = bins.filter(|(_, bin)| ledger.allows(bin, bin.price));
    let mut pricers: Vec<Pricer> = open.map(|(bin, _)| Pricer::new(problem, bin, demand)).collect();
    let mut master = Master::new(problem, demand, ledger, &pricers, known);
    let pivots = demand.len() / 5 + 16;
    let most_tried = master.tried() + TRIED * demand.len() + 100;
    master.simplex.optimise(8 * pivots);

    // Duals swing from pivot to pivot. Their running mean leads to loads that stay useful.
    let mut duals = master.simplex.duals().to_vec();
    let (mut margin, mut steps) = (FIRST_MARGIN, FIRST_STEPS);
    for _ in 0..MAX_SWEEPS {
        let (objective, tried) = (master.simplex.objective(), master.tried());
        for pricer in &mut pricers {
            for _ in 0..REPEATS {
                if master.tried() > most_tried || !master.extend(pricer, &duals, margin, steps) {
                    break;
                }
                blend(&mut duals, master.simplex.duals(), 0.4);
            }
        }
        master.simplex.optimise(pivots);
        master.retire(KEPT * demand.len() + 64);
        let saved = (objective - master.simplex.objective()) / master.price();
        let is_stale = master.tried() == tried || saved > 1.0;
        blend(&mut duals, master.simplex.duals(), if is_stale { 1.0 } else { 0.5 });

        let looseness = looseness(master.price(), whole_price);
        if saved < (SLOW * margin).max(SLOWEST * looseness) {
            if margin <= LAST_MARGIN * looseness {
                break;
            }
            (margin, steps) = (margin / 2.0, steps + steps / 2);
        }
    }
    master.simplex.optimise(8 * pivots);
    master.finish()
}

fn blend(mean: &mut [f64], newest: &[f64], weight: f64) {
    mean.iter_mut().zip(newest).for_each(|(mean, newest)| *mean += weight * (newest - *mean));
}
