//! What to buy and where tasks go, with a reason for every task that goes nowhere.

mod allowance;
mod explain;
mod fit;
mod group_queues;
mod minimum;
mod offer;
mod pack;
mod planner;
mod policy;
mod profile;
mod quote;
mod result;
mod throughput;

pub use crate::model::Market;
pub use explain::{Unfit, Wait};
pub use policy::{NodeCount, OptIn, Policy, PolicyError, Prefer, Selector};
pub use result::{Nodes, Placed, Plan, Unplaced};

pub(crate) use allowance::{Allowance, FamilyLimit, Limit};
pub(crate) use fit::{Allocation, NodeDisk, Room, own_batch_slots, pooled_memory};
pub(crate) use offer::{Barrier, Offer, OfferId, types_matching};
pub(crate) use pack::{Packing, Vacancy};
pub(crate) use planner::Planner;
pub(crate) use profile::{Figures, Profile, slowdown};
pub(crate) use quote::{Forecast, Group, GroupAllocation, Quote};

use std::{borrow::Cow, sync::Arc};

use self::group_queues::GroupQueues;
use crate::{catalog::Catalog, task::Task, units::Dollars};

/// Plans the nodes that run all of `tasks` at once for the lowest price, volumes included. That is
/// the hourly price over the speed, unless the policy prefers the hourly price.
///
/// The same input always gives the same plan. The work does not grow with a task's `count`.
pub fn plan(catalog: &Catalog, policy: &Policy, tasks: &[Task]) -> Result<Plan, PolicyError> {
    let planner = Planner::new(catalog, policy)?;
    planner.check_minimums()?;
    let mut tasks = Cow::from(tasks);
    // There may be a million tasks, so they are copied only if rounding can change them.
    if policy.engine.capabilities().rounds_requests {
        tasks.to_mut().iter_mut().for_each(|task| policy.round(&mut task.request));
    }
    let (mut groups, mut queues) = GroupQueues::new(&tasks);
    let mut plan = Plan { nodes: Vec::new(), waiting: Vec::new(), unfit: Vec::new() };

    for (position, group) in groups.iter_mut().enumerate() {
        if let Some(unfit) = planner.why_unfit(group.request) {
            plan.unfit.extend(queues.take_rest(position, Arc::new(unfit)));
            group.count = 0;
        }
    }

    let mut allowance = Allowance::new(policy);
    let packing = planner.pack(&groups, &[], &mut allowance);
    // Throughput gets what the nodes leave of the hourly limit.
    let mut spare = policy.max_hourly_cost.map(|_| allowance.dollars_left());
    for (quote, count) in packing.bought {
        let share = Dollars::new(spare.map_or(u64::MAX, |spare| spare.get() / count));
        let faster = quote.provisioned(&planner, &groups, quote.price + share);
        spare = spare.map(|spare| spare - (faster.price - quote.price) * count);
        queues.assign(&planner, &faster, count, &mut plan.nodes);
    }

    for (position, group) in groups.iter().enumerate() {
        if !queues.is_done(position) {
            let wait = planner.why_waiting(group.request, &allowance);
            plan.waiting.extend(queues.take_rest(position, Arc::new(wait)));
        }
    }
    plan.unfit.sort_unstable_by_key(|unfit| unfit.task);
    plan.waiting.sort_unstable_by_key(|waiting| waiting.task);
    Ok(plan)
}
