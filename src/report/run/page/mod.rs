//! A run as one page that needs no network.

mod axis;
mod charts;
mod kinds;
mod lists;
mod stack;
mod tasks;
mod timeline;

use base64::{Engine, prelude::BASE64_STANDARD};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sha2::{Digest, Sha256};

use self::{
    axis::TimeAxis,
    kinds::Kinds,
    lists::{left_out, table},
    tasks::TaskList,
};
use super::{
    RunReport,
    costs::Costs,
    figures::{Figures, compared},
    repeats::Repeats,
    table::{INCOMPLETE_STATES, NodeRow, empty_nodes},
    usage::{Amounts, Usage},
    word,
};
use crate::{
    model::Event,
    report::text::{Column, counted, grouped, printable_lines},
    units::{Dollars, Elapsed, printable},
};

/// Lists end here, so that the page of a very large run still opens.
const LISTED_EVENTS: usize = 1000;
const LISTED_REASONS: usize = 50;

/// The page loads nothing, and runs no script but its own.
fn policy() -> String {
    let script = BASE64_STANDARD.encode(Sha256::digest(tasks::SCRIPT));
    format!("default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{script}'")
}

impl RunReport<'_> {
    pub(crate) fn html(&self) -> String {
        let figures = Figures::of(self.summary, self.catalog);
        let costs = Costs::of(&self.summary.tasks, &figures.nodes);
        let (kinds, tasks) = (Kinds::of(&costs), TaskList::of(self, &costs));
        let axis = TimeAxis::covering(&figures.nodes);
        let is_priced = figures.bill.total() > Dollars::ZERO;
        let title = printable(self.title);
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content=(policy());
                    title { (title) " · snugfit" }
                    style { (PreEscaped(include_str!("style.css"))) (PreEscaped(kinds::style())) }
                }
                body {
                    header {
                        h1 { (title) }
                        p.quiet { (self.subtitle(is_priced)) }
                        @if let Some(repeats) = Repeats::of(&self.summary.tasks).describe() {
                            p.quiet { "Run again: " (repeats) "." }
                        }
                        @for (label, line) in self.simulation.iter().flat_map(|it| it.lines(figures.run_time())) {
                            p.quiet { (label) ": " (line) "." }
                        }
                    }
                    (self.headline_figures(&figures))
                    (self.incomplete_tasks())
                    @if !figures.nodes.is_empty() {
                        (kinds.section(figures.bill.total()))
                        @if let Some(note) = empty_nodes(costs.empty_nodes) { p.quiet { (note) "." } }
                        (timeline::section(self, &figures.nodes, &kinds, &tasks, &axis))
                    }
                    (tasks.section(is_priced))
                    @if !figures.nodes.is_empty() {
                        div.pair {
                            (charts::cpus(&figures.nodes, &kinds, &axis))
                            @if is_priced { (charts::cost(&figures.nodes, &axis)) }
                        }
                        section {
                            h2 { "Node types" }
                            (table(&NodeRow::columns(&NodeRow::by_type(&figures.nodes), is_priced)))
                        }
                    }
                    (self.event_lists())
                    script type="module" { (PreEscaped(tasks::SCRIPT)) }
                }
            }
        };
        page.into_string()
    }

    fn subtitle(&self, is_priced: bool) -> String {
        let mut text = match self.simulation {
            Some(_) => "Simulated by snugfit.".to_owned(),
            None => "Run by snugfit.".to_owned(),
        };
        if is_priced {
            text += &format!(" Catalog: {}.", printable(&self.catalog.origin()));
        }
        text
    }

    fn headline_figures(&self, figures: &Figures<'_>) -> Markup {
        let (bill, Usage { cpus, memory }) = (figures.bill, Usage::of_fleet(&figures.nodes));
        let [compute, disk, idle] = bill.parts();
        let card = |label: &str, figure: String, detail: String| {
            // Lines break only after commas, so that a figure stays with its name.
            let detail = detail.replace(' ', "\u{a0}").replace(",\u{a0}", ", ");
            html! { div { dt { (label) } dd.figure { (figure) } dd.quiet { (detail) } } }
        };
        let utilisation = |resource: &str, shares: Amounts| {
            let mut parts = shares.percentages().into_iter();
            let (figure, word) = parts.next().unwrap_or_default();
            let rest = parts.map(|(share, word)| format!("{share} {word}"));
            let rest = rest.chain(shares.used.is_none().then(|| "use is not known".to_owned()));
            card(&format!("{resource} {word}"), figure, rest.collect::<Vec<_>>().join(", "))
        };
        html! {
            dl.cards {
                @if bill.total() > Dollars::ZERO {
                    (card("Bill", bill.total().to_string(), format!("compute {compute}, disk {disk}, idle {idle}")))
                    @if let Some(simulation) = self.simulation {
                        @let other = simulation.node_per_task;
                        (card("A node per task", other.to_string(), format!("this bill is {}", compared(bill.total(), other))))
                        @if let Some(fixed) = simulation.fixed_disk {
                            @let change = compared(bill.disk, fixed.disk_cost);
                            (card(&format!("Fixed disks of {}", fixed.size), fixed.disk_cost.to_string(), format!("this disk is {change}")))
                        }
                    }
                }
                (card("Makespan", Elapsed(figures.makespan).to_string(), figures.outcome()))
                (card("Nodes", grouped(figures.nodes.len() as u64), format!("at most {} at once", grouped(figures.peak_nodes()))))
                @if let Some(waits) = figures.waits {
                    @let detail = format!("95% within {}, longest {}", Elapsed(waits.p95), Elapsed(waits.longest));
                    (card("Median wait", Elapsed(waits.median).to_string(), detail))
                    (utilisation("Cpus", cpus))
                    (utilisation("Memory", memory))
                }
            }
        }
    }

    fn incomplete_tasks(&self) -> Markup {
        html! {
            @for (state, verbs) in INCOMPLETE_STATES {
                @let reasons = self.reasons(state);
                @for (headline, (reason, affected)) in reasons.iter().take(LISTED_REASONS) {
                    details.setback {
                        summary {
                            b { (counted(affected.count, "task")) " " (verbs[usize::from(affected.count != 1)]) }
                            @if !headline.is_empty() { ": " (printable(headline)) }
                        }
                        p { (affected.names()) }
                        @if reason != headline { pre { (printable_lines(reason)) } }
                    }
                }
                (left_out(reasons.len(), LISTED_REASONS, "more reason"))
            }
        }
    }

    fn event_lists(&self) -> Markup {
        let (routine, notable): (Vec<&Event>, Vec<&Event>) =
            self.events.iter().partition(|event| event.kind.is_routine());
        html! {
            section {
                h2 { "Events" }
                p.quiet { (self.event_counts(|kind| !kind.is_routine()).unwrap_or("Nothing but nodes coming and going".into())) "." }
                (self.event_list(&notable))
                @if !routine.is_empty() {
                    details {
                        summary { (counted(routine.len() as u64, "routine event")) }
                        (self.event_list(&routine))
                    }
                }
            }
        }
    }

    /// The rest of a long message is an explanation, which the top of the page gives.
    fn first_line(&self, event: &Event) -> String {
        printable(self.describe(event).lines().next().unwrap_or_default()).into_owned()
    }

    fn event_list(&self, events: &[&Event]) -> Markup {
        let cells = |cell: &dyn Fn(&Event) -> String| {
            events
                .iter()
                .take(LISTED_EVENTS)
                .map(|event| cell(event))
                .collect::<Vec<_>>()
                .into_iter()
        };
        let columns = [
            Column::right("AT", cells(&|event| Elapsed(event.at).to_string())),
            Column::left("EVENT", cells(&|event| word(event.kind))),
            Column::left(
                "NODE",
                cells(&|event| event.node.map(|node| node.to_string()).unwrap_or_default()),
            ),
            Column::left("MESSAGE", cells(&|event| self.first_line(event))),
        ];
        html! {
            @if !events.is_empty() { div.events { (table(&columns)) } }
            (left_out(events.len(), LISTED_EVENTS, "more event"))
        }
    }
}
