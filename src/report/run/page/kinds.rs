//! The kinds of task in a run: their colours, the legend and their table.

use std::time::Duration;

use indexmap::IndexMap;
use maud::{Markup, html};
use rustc_hash::FxBuildHasher;

use super::lists::left_out;
use crate::{
    report::{
        run::figures::{AttemptSpan, NodeUse, percent, percentile, share},
        text::{LONGEST_NAME, counted, grouped, shortened, without_path},
    },
    units::Elapsed,
};

/// The colours of the kinds that take the most cpu time, in order. All the others share the last.
pub(super) const COLOURS: [&str; 11] = [
    "#3b75c4", "#f08c28", "#3a9e5f", "#d6484b", "#9068c9", "#29b3c2", "#e377b4", "#d9b922",
    "#96603f", "#9ccb4a", "#6b7480",
];
const OTHERS: usize = COLOURS.len() - 1;
const LISTED_KINDS: usize = 100;

pub(super) struct Kinds<'a> {
    /// By the last part of their name, with the most cpu time first.
    kinds: IndexMap<&'a str, Kind, FxBuildHasher>,
}

#[derive(Default)]
struct Kind {
    cpu_seconds: f64,
    /// The run time of every attempt, shortest first.
    lengths: Vec<Duration>,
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
    pub(super) fn of(nodes: &[NodeUse<'a>]) -> Self {
        let mut kinds = IndexMap::<&str, Kind, _>::default();
        for span in nodes.iter().flat_map(|node| &node.spans) {
            let kind = kinds.entry(without_path(&span.task.kind)).or_default();
            kind.cpu_seconds += span.cpu_seconds();
            kind.lengths.push(span.length());
        }
        kinds.values_mut().for_each(|kind| kind.lengths.sort_unstable());
        kinds.sort_by(|_, one, _, other| other.cpu_seconds.total_cmp(&one.cpu_seconds));
        Self { kinds }
    }

    /// A position in [`COLOURS`].
    pub(super) fn colour(&self, span: &AttemptSpan<'_>) -> usize {
        self.kinds
            .get_index_of(without_path(&span.task.kind))
            .map_or(OTHERS, |rank| rank.min(OTHERS))
    }

    /// What a colour stands for.
    pub(super) fn label(&self, colour: usize) -> String {
        match self.kinds.get_index(colour) {
            Some(_) if colour == OTHERS && self.kinds.len() > COLOURS.len() => {
                counted((self.kinds.len() - OTHERS) as u64, "other kind")
            }
            Some((kind, _)) => shortened(kind, LONGEST_NAME),
            None => String::new(),
        }
    }

    pub(super) fn legend(&self) -> Markup {
        html! {
            @for colour in 0..self.kinds.len().min(COLOURS.len()) {
                li class={ "k" (colour) } { i {} (self.label(colour)) }
            }
        }
    }

    pub(super) fn table(&self) -> Markup {
        let all_cpu_seconds = self.kinds.values().map(|kind| kind.cpu_seconds).sum();
        html! {
            div.scroll { table {
                thead { tr {
                    th { "KIND" }
                    @for heading in ["ATTEMPTS", "MEDIAN", "LONGEST", "CPU TIME"] {
                        th.number { (heading) }
                    }
                } }
                tbody {
                    @for (rank, (name, kind)) in self.kinds.iter().take(LISTED_KINDS).enumerate() {
                        tr {
                            td class={ "k" (rank.min(OTHERS)) } {
                                i {} (shortened(name, LONGEST_NAME))
                            }
                            td.number { (grouped(kind.lengths.len() as u64)) }
                            td.number { (Elapsed(percentile(&kind.lengths, 50)).to_string()) }
                            td.number { (Elapsed(percentile(&kind.lengths, 100)).to_string()) }
                            td.number { (percent(share(kind.cpu_seconds, all_cpu_seconds))) }
                        }
                    }
                }
            } }
            (left_out(self.kinds.len(), LISTED_KINDS, "more kind"))
        }
    }
}
