//! The timeline: each node is a bar as long as its life, which holds its tasks. Nodes reuse lanes.

use std::{cmp::Reverse, time::Duration};

use maud::{Markup, html};
use rustc_hash::FxHashMap;

use super::{
    axis::TimeAxis,
    kinds::Kinds,
    stack::{Block, stack},
    tasks::TaskList,
};
use crate::{
    model::{Event, NodeId, TaskState},
    report::{
        run::{
            RunReport,
            figures::{AttemptSpan, NodeUse},
            usage::Usage,
            word,
        },
        text::{LONGEST_NAME, counted, grouped, shortened, without_path},
    },
    units::{Dollars, Elapsed, printable},
};

/// A browser stays quick with this many nodes and tasks, and with this many marks.
const MAX_SHAPES: usize = 25_000;
const MAX_MARKS: usize = 500;
/// In pixels: the height aimed at, the most that is allowed, and the bounds on a lane's.
const HEIGHT: f64 = 560.0;
const MAX_HEIGHT: f64 = 1500.0;
const LANE_HEIGHT: std::ops::RangeInclusive<f64> = 3.0..=120.0;
/// A task taller than this is set off from the one above.
const OUTLINED_FROM: f64 = 5.0;
/// A task this tall, which lasts this share of the run, is labelled with its name.
const LABELLED_FROM: f64 = 12.0;
const LABELLED_SHARE: f64 = 0.03;
const ZOOMS: [u64; 3] = [1, 4, 16];
const TICKS: u64 = 12;
const LONGEST_HOVER: usize = 160;

struct Drawing<'a> {
    report: &'a RunReport<'a>,
    kinds: &'a Kinds<'a>,
    tasks: &'a TaskList<'a>,
    axis: &'a TimeAxis,
}

/// A stretch of the vertical, in pixels from the top.
#[derive(Clone, Copy)]
struct Band {
    top: f64,
    height: f64,
}

impl Band {
    /// The part from `offset` to `offset + size`, counted from the bottom, of `whole`.
    fn part(self, offset: u64, size: u64, whole: u64) -> Self {
        let scale = self.height / whole.max(1) as f64;
        let height = size as f64 * scale;
        Self { top: self.top + self.height - offset as f64 * scale - height, height }
    }

    /// Leaves a gap above the band, which is thinner where there is little room.
    fn spaced(self, pixels: f64) -> Self {
        let line = pixels.min(self.height / 3.0);
        Self { top: self.top + line, height: self.height - line }
    }
}

pub(super) fn section<'a>(
    report: &'a RunReport<'a>,
    all: &[NodeUse<'_>],
    kinds: &'a Kinds<'a>,
    tasks: &'a TaskList<'a>,
    axis: &'a TimeAxis,
) -> Markup {
    let nodes = drawn(all);
    let (bands, height) = lay_out(&nodes);
    let drawing = Drawing { report, kinds, tasks, axis };
    let marks = drawing.marks(&nodes, &bands);
    html! {
        section.timeline {
            div.heading {
                h2 { "Timeline" }
                div.zoom role="radiogroup" aria-label="Zoom" {
                    @for zoom in ZOOMS {
                        label { input type="radio" name="zoom" value=(zoom) checked[zoom == 1]; (zoom) "×" }
                    }
                }
            }
            p.quiet {
                "Each bar is a node from launch to end, filled by the cpus that were reserved for its tasks. "
                "Point at one for details."
                @if nodes.len() < all.len() {
                    b { " Only the " (grouped(nodes.len() as u64)) " dearest of " (counted(all.len() as u64, "node")) " are drawn." }
                }
                @if nodes.iter().any(|node| node.spans.len() > MAX_SHAPES) {
                    b { " Only the first " (grouped(MAX_SHAPES as u64)) " tasks are drawn." }
                }
            }
            ul.legend {
                (kinds.legend())
                li.boot { i {} "booting" }
                li.node { i {} "not reserved" }
                @if nodes.iter().flat_map(|node| &node.spans).any(is_incomplete) { li.setback { i {} "did not complete" } }
                @if !marks.0.is_empty() { li.mark { i {} "event" } }
            }
            div.scroll {
                svg height=(height + 22.0) role="img" aria-label="Nodes and their tasks over time" {
                    @for zoom in ZOOMS { g class={ "ticks zoom" (zoom) } { (axis.grid(TICKS * zoom, height)) } }
                    @for (node, &band) in nodes.iter().zip(&bands) { (drawing.node(node, band)) }
                    (marks)
                }
            }
        }
    }
}

/// The most expensive nodes, as many as can be drawn, in order of launch.
fn drawn<'a>(all: &'a [NodeUse<'a>]) -> Vec<&'a NodeUse<'a>> {
    let mut nodes: Vec<&NodeUse<'_>> = all.iter().collect();
    nodes.sort_by_key(|node| Reverse((node.cost(), node.life())));
    let shapes = nodes.iter().scan(0, |shapes, node| {
        *shapes += 1 + node.spans.len();
        Some(*shapes)
    });
    nodes.truncate(shapes.take_while(|&shapes| shapes <= MAX_SHAPES).count().max(1));
    // Of nodes launched together the longest-lived go lowest, so that the others leave one gap.
    nodes.sort_by_key(|node| (node.node.launched_at, Reverse(node.ended_at)));
    nodes
}

/// Where each node goes, and the height of them all. Lanes are equal, since in proportion one burst
/// of large nodes would flatten all the others.
fn lay_out(nodes: &[&NodeUse<'_>]) -> (Vec<Band>, f64) {
    let block =
        |node: &&NodeUse<'_>| Block { start: node.node.launched_at, end: node.ended_at, height: 1 };
    let (lanes, count) = stack(nodes.iter().map(block));
    // Whole pixels keep the edges sharp.
    let lane_height =
        (HEIGHT / count as f64).round().clamp(*LANE_HEIGHT.start(), *LANE_HEIGHT.end());
    let whole = Band { top: 0.0, height: (lane_height * count as f64).min(MAX_HEIGHT) };
    let band = |lane| whole.part(lane, 1, count).spaced((lane_height / 12.0).ceil().min(4.0));
    (lanes.into_iter().map(band).collect(), whole.height)
}

/// Whether the attempt ended without completing its task.
fn is_incomplete(span: &AttemptSpan<'_>) -> bool {
    let is_last = span.task.attempts.last().is_some_and(|last| std::ptr::eq(last, span.attempt));
    !is_last || span.task.state != TaskState::Complete
}

impl Drawing<'_> {
    fn node(&self, used: &NodeUse<'_>, band: Band) -> Markup {
        let node = used.node;
        let spans = &used.spans[..used.spans.len().min(MAX_SHAPES)];
        let block = |span: &AttemptSpan<'_>| Block {
            start: span.attempt.started_at,
            end: span.ended_at,
            height: span.attempt.reservation().cpus.get().max(1),
        };
        // Gaps between tasks can make the pile taller than the node, so the pile is scaled to fit.
        let (offsets, top) = stack(spans.iter().map(block));
        let whole = top.max(node.usable.cpus.get());
        html! {
            g {
                title { (node_details(used)) }
                (self.rectangle("node", node.launched_at, used.ended_at, band, None))
                (self.rectangle("boot", node.launched_at, node.ready_at.unwrap_or(used.ended_at), band, None))
                @for (span, offset) in spans.iter().zip(offsets) {
                    @let modifier = if is_incomplete(span) { " setback" } else { "" };
                    @let class = format!("stay k{}{modifier}", self.kinds.colour(span));
                    @let band = band.part(offset, block(span).height, whole);
                    @let band = if band.height > OUTLINED_FROM { band.spaced(1.0) } else { band };
                    @let task = Some((self.tasks.row_of(span.position), self.span_details(span, used)));
                    (self.rectangle(&class, span.attempt.started_at, span.ended_at, band, task))
                    (self.label(span, band))
                }
            }
        }
    }

    /// `task` has a task's row in the list of tasks, and its details.
    fn rectangle(
        &self,
        class: &str,
        start: Duration,
        end: Duration,
        band: Band,
        task: Option<(usize, String)>,
    ) -> Markup {
        // Even the shortest task is drawn wide enough to see.
        let length = end.saturating_sub(start).max(self.axis.end / 4000);
        let (row, details) = task.unzip();
        html! {
            rect class=(class) data-row=[row] x=(self.axis.percent(start)) width=(self.axis.percent(length))
                y=(format!("{:.2}", band.top)) height=(format!("{:.2}", band.height)) {
                @if let Some(details) = details { title { (details) } }
            }
        }
    }

    /// The task's name, where there is room for it. The inner drawing cuts it off at the task's end.
    fn label(&self, span: &AttemptSpan<'_>, band: Band) -> Markup {
        html! {
            @if band.height >= LABELLED_FROM && self.axis.share(span.length()) >= LABELLED_SHARE {
                svg.label x=(self.axis.percent(span.attempt.started_at)) width=(self.axis.percent(span.length()))
                    y=(format!("{:.2}", band.top)) height=(format!("{:.2}", band.height)) {
                    line y2="100%" {}
                    text x="4" y="50%" dy="4" {
                        (shortened(without_path(&(self.report.task_name)(span.task.id)), LONGEST_NAME))
                    }
                }
            }
        }
    }

    fn span_details(&self, span: &AttemptSpan<'_>, used: &NodeUse<'_>) -> String {
        let name = shortened(&(self.report.task_name)(span.task.id), LONGEST_HOVER);
        let usage = Usage::of(span.attempt);
        let [asked, reserved, in_use] = usage.cells();
        let cost = self.tasks.cost_of(span.position);
        let lines = [
            Some(name),
            Some(format!("asked {asked}, {} of scratch", span.attempt.request.disk)),
            usage.is_sized().then(|| format!("reserved {reserved}")),
            (!in_use.is_empty()).then(|| format!("used {in_use}")),
            Some(format!(
                "{} from {} on {} ({})",
                Elapsed(span.length()),
                Elapsed(span.attempt.started_at),
                used.node.id,
                printable(&used.node.node_type)
            )),
            (cost > Dollars::ZERO).then(|| format!("the task cost {cost}")),
            match span.attempt.preemption {
                Some(cause) => Some(format!("stopped for a restart: {}", word(cause))),
                None => is_incomplete(span).then(|| "did not complete".to_owned()),
            },
        ];
        lines.into_iter().flatten().collect::<Vec<_>>().join("\n")
    }

    /// A dot on its node for each event that is not routine.
    fn marks(&self, nodes: &[&NodeUse<'_>], bands: &[Band]) -> Markup {
        let bands: FxHashMap<NodeId, &Band> =
            nodes.iter().map(|used| used.node.id).zip(bands).collect();
        let notable = self.report.events.iter().filter(|event| !event.kind.is_routine());
        let placed = notable.filter_map(|event| Some((event, *bands.get(&event.node?)?)));
        let details = |event: &Event| {
            let message = shortened(&self.report.first_line(event), 2 * LONGEST_HOVER);
            format!("{} at {}\n{message}", word(event.kind), Elapsed(event.at))
        };
        html! {
            @for (event, band) in placed.take(MAX_MARKS) {
                circle.mark cx=(self.axis.percent(event.at))
                    cy=(format!("{:.2}", band.top + band.height / 2.0)) r="3" {
                    title { (details(event)) }
                }
            }
        }
    }
}

fn node_details(used: &NodeUse<'_>) -> String {
    let node = used.node;
    let cost =
        if used.cost() > Dollars::ZERO { format!(", {}", used.cost()) } else { String::new() };
    format!(
        "{}: {} {}\n{} cpus, {}, {} of scratch\n{} from {}, {}{cost}",
        node.id,
        printable(&node.node_type),
        node.market,
        node.usable.cpus,
        node.usable.memory,
        used.scratch(),
        Elapsed(used.life()),
        Elapsed(node.launched_at),
        counted(used.spans.len() as u64, "task")
    )
}
