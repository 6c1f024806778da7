//! The table of kinds, which the text and the page share.

use super::{
    costs::{Costs, KindCost},
    figures::{percent, share},
    usage,
};
use crate::{
    report::text::{Column, grouped},
    units::{Dollars, Elapsed},
};

/// The columns for the first `count` kinds. One that would say nothing has only empty cells.
pub(super) fn columns(costs: &Costs<'_>, count: usize, bill: Dollars) -> Vec<Column> {
    let kinds = || costs.kinds.values().take(count);
    let priced = |cell: &dyn Fn(&KindCost) -> String| -> Vec<String> {
        kinds().map(|kind| if bill > Dollars::ZERO { cell(kind) } else { String::new() }).collect()
    };
    let means: Vec<_> = kinds().map(|kind| kind.usage.mean()).collect();
    let [asked, reserved, used] = usage::columns(&means);
    let part = |kind: &KindCost| percent(share(kind.cost.as_f64(), bill.as_f64()));
    vec![
        Column::left("KIND", costs.kind_labels(count).into_iter()),
        Column::right("TASKS", kinds().map(|kind| grouped(kind.tasks))).optional(4),
        Column::right("TIME", kinds().map(|kind| Elapsed(kind.run_time()).to_string())).optional(2),
        Column::right("COST", priced(&|kind| kind.cost.to_string()).into_iter()),
        Column::right("SHARE", priced(&part).into_iter()).optional(1),
        asked.optional(6),
        reserved.optional(3),
        used.optional(5),
    ]
}
