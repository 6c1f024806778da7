//! The table of kinds, which the text and the page share.

use super::{
    costs::{Costs, KindCost},
    figures::{percent, share},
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
    let is_sized = means.iter().flatten().any(|usage| usage.is_sized());
    let usage = |which: usize, is_shown: bool| {
        let cells = means.iter().map(move |usage| usage.filter(|_| is_shown));
        cells.map(move |usage| usage.map(|it| it.cells()[which].clone()).unwrap_or_default())
    };
    let part = |kind: &KindCost| percent(share(kind.cost.as_f64(), bill.as_f64()));
    vec![
        Column::left("KIND", costs.kind_labels(count).into_iter()),
        Column::right("TASKS", kinds().map(|kind| grouped(kind.tasks))).optional(4),
        Column::right("TIME", kinds().map(|kind| Elapsed(kind.run_time()).to_string())).optional(2),
        Column::right("COST", priced(&|kind| kind.cost.to_string()).into_iter()),
        Column::right("SHARE", priced(&part).into_iter()).optional(1),
        Column::right("ASKED", usage(0, true)).optional(6),
        Column::right("RESERVED", usage(1, is_sized)).optional(3),
        Column::right("USED", usage(2, true)).optional(5),
    ]
}
