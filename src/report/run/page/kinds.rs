//! The kinds of task in a run: their colours, the legend and their table.

use maud::{Markup, html};

use super::lists::{left_out, table_with_colours};
use crate::{
    report::{
        run::{
            costs::{Costs, KindCost},
            figures::{AttemptSpan, percentile},
            kind_table,
        },
        text::{Column, counted, or_blank},
    },
    units::{Dollars, Elapsed},
};

/// The colours of the dearest kinds, in order. All the others share the last.
pub(super) const COLOURS: [&str; 11] = [
    "#3b75c4", "#f08c28", "#3a9e5f", "#d6484b", "#9068c9", "#29b3c2", "#e377b4", "#d9b922",
    "#96603f", "#9ccb4a", "#6b7480",
];
const OTHERS: usize = COLOURS.len() - 1;
const LISTED_KINDS: usize = 100;

pub(super) struct Kinds<'a> {
    costs: &'a Costs<'a>,
    labels: Vec<String>,
}

/// Gives each colour a class, and fades the others while its name in the legend is pointed at.
pub(super) fn style() -> String {
    let rules = COLOURS.iter().enumerate().map(|(rank, colour)| {
        format!(
            ".k{rank}{{fill:{colour};--kind:{colour}}}\
             .timeline:has(li.k{rank}:hover) .stay:not(.k{rank}){{fill-opacity:.12}}\n"
        )
    });
    rules.collect()
}

impl<'a> Kinds<'a> {
    pub(super) fn of(costs: &'a Costs<'a>) -> Self {
        Self { costs, labels: costs.kind_labels(LISTED_KINDS) }
    }

    fn count(&self) -> usize {
        self.costs.kinds.len()
    }

    /// A position in [`COLOURS`].
    pub(super) fn colour(&self, span: &AttemptSpan<'_>) -> usize {
        self.costs.kinds.get_index_of(&*span.task.kind).map_or(OTHERS, |rank| rank.min(OTHERS))
    }

    /// What a colour stands for.
    pub(super) fn label(&self, colour: usize) -> String {
        match colour == OTHERS && self.count() > COLOURS.len() {
            true => counted((self.count() - OTHERS) as u64, "other kind"),
            false => self.labels.get(colour).cloned().unwrap_or_default(),
        }
    }

    pub(super) fn legend(&self) -> Markup {
        html! {
            @for colour in 0..self.count().min(COLOURS.len()) {
                li class={ "k" (colour) } { i {} (self.label(colour)) }
            }
        }
    }

    pub(super) fn section(&self, bill: Dollars) -> Markup {
        let kinds = || self.costs.kinds.values().take(LISTED_KINDS);
        let sorted = |kind: &KindCost| {
            let mut lengths = kind.lengths.clone();
            lengths.sort_unstable();
            lengths
        };
        let lengths: Vec<_> = kinds().map(sorted).collect();
        let length = |percent| lengths.iter().map(move |all| Elapsed(percentile(all, percent)));
        let mut columns = kind_table::columns(self.costs, LISTED_KINDS, bill);
        columns.extend([
            Column::right("HIGHEST MEMORY", kinds().map(|kind| or_blank(kind.highest_memory))),
            Column::right("MEDIAN TIME", length(50).map(|time| time.to_string())),
            Column::right("LONGEST", length(100).map(|time| time.to_string())),
        ]);
        columns.retain(|column| column.width() > 0);
        html! {
            section #kinds {
                div.heading {
                    h2 { @if bill > Dollars::ZERO { "Cost by kind" } @else { "Kinds of task" } }
                    span.quiet { "Asked, reserved and used are the means for one task, by run time." }
                }
                (table_with_colours(&columns, |row| Some(row.min(OTHERS))))
                (left_out(self.count(), LISTED_KINDS, "more kind"))
            }
        }
    }
}
