//! The price of an hour of one task.

use rustc_hash::FxHashMap;

use crate::{
    plan::{Allowance, Group, Offer, Planner, Prefer},
    task::Request,
};

/// Prices a task as its share of the cheapest node that tasks like it fill. A kind's cost then
/// follows from its own requests alone, and not from what else happened to run beside it.
pub(super) struct Prices<'a> {
    planner: &'a Planner,
    allowance: Allowance,
    known: FxHashMap<Request, Option<f64>>,
}

impl<'a> Prices<'a> {
    pub(super) fn new(planner: &'a Planner) -> Self {
        Self { planner, allowance: Allowance::new(planner.policy()), known: FxHashMap::default() }
    }

    /// In dollars, if any node that may be bought fits the request.
    pub(super) fn hourly(&mut self, mut request: Request) -> Option<f64> {
        self.planner.policy().round(&mut request);
        if let Some(&price) = self.known.get(&request) {
            return price;
        }
        let mut best = f64::INFINITY;
        for offer in self.planner.offers() {
            let usable = &offer.usable;
            let by_cpus = usable.cpus.get() / request.cpus.get().max(1);
            let most = by_cpus.min(usable.memory.get() / request.memory.get().max(1));
            if most > 0 && offer.price.as_f64() / self.speed(offer) / (most as f64) < best {
                best = self.shares(offer, &request).fold(best, f64::min);
            }
        }
        let price = best.is_finite().then_some(best);
        self.known.insert(request, price);
        price
    }

    /// A task's share of a full node of `offer`, for each way in which that can get its scratch.
    fn shares(&self, offer: &Offer, request: &Request) -> impl Iterator<Item = f64> {
        let planner = self.planner;
        let disks = planner.admits(offer, request).then(|| planner.disks(offer));
        disks.into_iter().flatten().filter_map(move |disk| {
            let room = planner.room(offer, disk);
            let count = room.times(&planner.allocate(offer, disk, &room, request)?.takes);
            let price = planner.quote(offer, &[Group { count, ..Group::one(request) }])?.price;
            let may_buy = self.allowance.nodes_left(offer, price) > 0;
            may_buy.then(|| price.as_f64() / self.speed(offer) / count as f64)
        })
    }

    fn speed(&self, offer: &Offer) -> f64 {
        match self.planner.policy().prefer {
            Prefer::Work => offer.speed().as_f64(),
            Prefer::HourlyPrice => 1.0,
        }
    }
}
