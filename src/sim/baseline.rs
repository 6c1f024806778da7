//! What the same work would cost if it were run in simpler ways.

use std::{collections::BTreeMap, time::Duration};

use rustc_hash::FxHashMap;

use super::scenario::{Scenario, duration};
use crate::{
    model::{NodeId, Summary},
    plan::{Allowance, Group, OfferId, Planner, PolicyError},
    report::{FixedDisk, Simulation},
    task::Request,
    units::{Bytes, Dollars},
};

pub(crate) fn compare(scenario: &Scenario, summary: &Summary) -> Result<Simulation, PolicyError> {
    let mut planner = Planner::new(&scenario.catalog, &scenario.policy)?;
    for offer in (0..planner.offers().len()).map(OfferId) {
        planner.set_usable(offer, scenario.actual(&planner.offer(offer).node_type));
    }
    Ok(Simulation {
        node_per_task: node_per_task(scenario, summary, &planner),
        fixed_disk: fixed_disk(summary, &planner),
    })
}

/// Each task that ran, on the cheapest node that fits it, with no limits, faults or idle time.
fn node_per_task(scenario: &Scenario, summary: &Summary, planner: &Planner) -> Dollars {
    let mut prices = FxHashMap::<Request, Dollars>::default();
    let ran = summary.tasks.iter().filter(|task| !task.attempts.is_empty());
    let bills = ran.map(|task| {
        let row = scenario.tasks.row(task.id);
        let asked = &row.task.request;
        let request = Request {
            disk: asked.disk.max(row.details.disk_used.unwrap_or_default()),
            ..asked.clone()
        };
        let price = prices.entry(request).or_insert_with_key(|request| {
            let alone = |request| planner.cheapest(&[Group::one(request)], &Allowance::default());
            alone(request).or_else(|| alone(asked)).map_or(Dollars::ZERO, |quote| quote.price)
        });
        price.over((scenario.boot_time + duration(row)).max(scenario.catalog.minimum_bill()))
    });
    bills.sum()
}

/// The same nodes, each with the disk that the fullest of them needed.
fn fixed_disk(summary: &Summary, planner: &Planner) -> Option<FixedDisk> {
    // For each node: when the rate of writing changes, by how much, and how much is deleted then.
    let mut changes = BTreeMap::<NodeId, Vec<(Duration, f64, f64)>>::new();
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
