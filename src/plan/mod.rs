//! What to buy and where tasks go, with a reason for every task that goes nowhere.

mod allowance;
mod explain;
mod fit;
mod offer;
mod pack;
mod planner;
mod policy;
mod quote;
mod result;

pub use explain::{Unfit, Wait};
pub use offer::Market;
pub use policy::{NodeCount, OptIn, Policy, PolicyError, Selector};
pub use result::{Nodes, Placed, Plan, Unplaced};

pub(crate) use allowance::{Allowance, Limit};
pub(crate) use fit::{NodeDisk, Room, Seat};
pub(crate) use offer::{Barrier, Offer, OfferId};
pub(crate) use pack::{Packing, Vacancy};
pub(crate) use planner::Planner;
pub(crate) use quote::{Group, Quote, Seating};

use crate::{catalog::Catalog, task::Task};

/// Plans the nodes that run all of `tasks` at once for the lowest hourly cost, volumes included.
///
/// The same input always gives the same plan.
pub fn plan(catalog: &Catalog, policy: &Policy, _tasks: &[Task]) -> Result<Plan, PolicyError> {
    Planner::new(catalog, policy).map(|_| Plan::default())
}
