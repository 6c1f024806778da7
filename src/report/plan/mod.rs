//! A plan, as a table or as JSON.

mod document;
mod table;
mod unplaced;

use crate::{catalog::Catalog, plan::Plan, task::Task, units::Dollars};

/// A plan with the tasks and the catalog that it was made from.
pub(crate) struct PlanReport<'a> {
    pub plan: &'a Plan,
    pub tasks: &'a [Task],
    pub catalog: &'a Catalog,
}

impl PlanReport<'_> {
    fn volume_cost(&self) -> Dollars {
        self.plan.nodes.iter().map(|nodes| nodes.volume_cost * nodes.count).sum()
    }
}
