//! What every form of the advice is written from.

use std::collections::BTreeSet;

use crate::{advise::Advice, catalog::Catalog, plan::Prefer};

pub(crate) struct AdviceReport<'a> {
    pub advice: &'a Advice,
    pub catalog: &'a Catalog,
    pub prefer: Prefer,
    /// Kinds from the names of Nextflow's batch jobs, which have `_` for each `:` of the process.
    pub flattened: BTreeSet<&'a str>,
}

impl AdviceReport<'_> {
    /// How the costs were worked out.
    pub(super) fn method(&self) -> String {
        let price = match self.prefer {
            Prefer::Work => "at its price over its speed",
            Prefer::HourlyPrice => "at its hourly price",
        };
        format!(
            "each task pays for its run time its share of the cheapest node that tasks like it \
             fill, {price}, with no boots or idle time"
        )
    }
}
