//! What the same work would cost if it were run in simpler ways.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use rustc_hash::FxHashMap;

use super::{
    scenario::Scenario,
    sharing::{Capacity, Disk},
};
use crate::{
    model::{Site, Summary},
    plan::{Group, NodeDisk, Offer, OfferId, Planner, PolicyError, Quote},
    report::FixedDisk,
    task::{Request, TimeLimit},
    units::{Bytes, Dollars},
    workload::Row,
};

/// A node that one task has to itself.
struct OwnNode<'a> {
    offer: &'a Offer,
    /// For an hour, with its volumes.
    price: Dollars,
    disk: Disk,
}

/// A planner that knows each type's true size.
pub(super) fn planner(scenario: &Scenario) -> Result<Planner, PolicyError> {
    let mut planner = Planner::new(&scenario.catalog, &scenario.policy)?;
    for offer in (0..planner.offers().len()).map(OfferId) {
        planner.set_usable(offer, scenario.actual(&planner.offer(offer).node_type));
    }
    Ok(planner)
}

/// Each task that ran, on the node that is cheapest by the hour for it, with no limits, faults or
/// idle time.
pub(super) fn node_per_task(scenario: &Scenario, summary: &Summary, planner: &Planner) -> Dollars {
    let mut offers: Vec<&Offer> = planner.offers().iter().collect();
    offers.sort_by_key(|offer| (offer.price, Reverse(offer.node_type.assumed_speed())));
    let mut nodes = FxHashMap::<Request, Option<OwnNode<'_>>>::default();
    let ran = summary.tasks.iter().filter(|task| !task.attempts.is_empty());
    let bills = ran.filter_map(|task| {
        let row = scenario.tasks.row(task.id);
        let asked = &row.task.request;
        let request = Request {
            disk: asked.disk.max(row.details.disk_used.unwrap_or_default()),
            ..asked.clone()
        };
        let node = nodes.entry(request).or_insert_with_key(|request| {
            let alone = |request| cheapest_by_the_hour(planner, &offers, request);
            alone(request).or_else(|| alone(asked))
        });
        let node = node.as_ref()?;
        let life = scenario.boot_time.saturating_add(node.run_time(scenario, row));
        Some(node.price.over(life.max(scenario.catalog.minimum_bill())))
    });
    bills.sum()
}

/// The baseline is the same whatever the fleet prefers, so the planner is asked only for quotes.
/// `offers` come cheapest first.
fn cheapest_by_the_hour<'a>(
    planner: &Planner,
    offers: &[&'a Offer],
    request: &Request,
) -> Option<OwnNode<'a>> {
    let mut best: Option<OwnNode<'a>> = None;
    for &offer in offers {
        if best.as_ref().is_some_and(|best| offer.price >= best.price) {
            break;
        }
        if offer.usable.cpus >= request.cpus
            && offer.usable.memory >= request.memory
            && planner.admits(offer, request)
            && let Some(quote) = planner.quote(offer, &[Group::one(request)])
            && best.as_ref().is_none_or(|best| quote.price < best.price)
        {
            best = Some(OwnNode::new(offer, &quote));
        }
    }
    best
}

impl<'a> OwnNode<'a> {
    fn new(offer: &'a Offer, quote: &Quote) -> Self {
        let own_volume = quote.placed.iter().find_map(|placed| placed.allocation.own_volume);
        let disk = match own_volume.or(quote.volume) {
            None if quote.disk == NodeDisk::Local => Disk::local(&offer.node_type),
            volume => Disk::of_volumes(&offer.volume_type, volume.map(|size| (size, None))),
        };
        Self { offer, price: quote.price, disk }
    }

    fn run_time(&self, scenario: &Scenario, row: &Row) -> Duration {
        let work = scenario.work(row, &self.offer.node_type);
        let capacity = Capacity::new(&self.offer.node_type, self.offer.usable.cpus);
        let rate = capacity.share([(self.disk, [work.demand])]).next().map_or(1.0, |it| it.rate);
        let time = Duration::try_from_secs_f64(work.time.as_secs_f64() / rate);
        let limit = row.task.request.time_limit.map_or(Duration::MAX, TimeLimit::get);
        time.unwrap_or(Duration::MAX).min(limit)
    }
}

/// The same nodes, each with the disk that the fullest of them needed.
pub(super) fn fixed_disk(summary: &Summary, planner: &Planner) -> Option<FixedDisk> {
    // For each node: when the rate of writing changes, by how much, and how much is deleted then.
    let mut changes = BTreeMap::<Site, Vec<(Duration, f64, f64)>>::new();
    for attempt in summary.tasks.iter().flat_map(|task| &task.attempts) {
        let (Some(peak), Some(ended_at)) = (attempt.peak_scratch, attempt.ended_at) else {
            continue;
        };
        let ended_at = ended_at.max(attempt.started_at + Duration::from_millis(1));
        let (peak, seconds) = (peak.get() as f64, (ended_at - attempt.started_at).as_secs_f64());
        let (start, end) =
            ((attempt.started_at, peak / seconds, 0.0), (ended_at, -peak / seconds, peak));
        changes.entry(attempt.node).or_default().extend([start, end]);
    }
    let fullest = changes.into_values().map(highest_use).max()?;
    let size = planner.volume_for(fullest)?;
    let mut lives = BTreeMap::<Dollars, Duration>::new();
    for node in &summary.nodes {
        let price = planner.volume_types().for_node(&node.node_type).hourly_price(size);
        *lives.entry(price).or_default() +=
            node.ended_at.unwrap_or(summary.until) - node.launched_at;
    }
    let disk_cost = lives.into_iter().map(|(price, life)| price.over(life)).sum();
    Some(FixedDisk { size, disk_cost })
}

fn highest_use(mut changes: Vec<(Duration, f64, f64)>) -> Bytes {
    changes.sort_by_key(|&(at, ..)| at);
    let (mut then, mut rate, mut used, mut highest) = (Duration::ZERO, 0.0, 0.0, 0.0_f64);
    for (at, faster, deleted) in changes {
        used += rate * (at - then).as_secs_f64();
        highest = highest.max(used);
        (then, rate, used) = (at, rate + faster, used - deleted);
    }
    Bytes::new(highest.round() as u64)
}
