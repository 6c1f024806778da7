//! Cpus and cost over time. They are drawn from a fixed number of slices, however large the run.

use std::time::Duration;

use maud::{Markup, html};

use super::{
    axis::TimeAxis,
    kinds::{COLOURS, Kinds},
};
use crate::{
    model::NodeSummary,
    report::{run::figures::NodeUse, text::grouped},
    units::Dollars,
};

const SLICES: usize = 300;
/// In pixels.
const HEIGHT: f64 = 170.0;
const TICKS: u64 = 7;

/// An amount for each slice of time.
#[derive(Clone)]
struct Series(Vec<f64>);

/// One band of a chart, which lies on top of those before it.
struct Layer {
    class: String,
    label: String,
    series: Series,
}

impl Series {
    fn new() -> Self {
        Self(vec![0.0; SLICES])
    }

    /// Shares `amount` among the slices from `start` to `end`, by the time spent in each.
    fn spread(&mut self, axis: &TimeAxis, start: Duration, end: Duration, amount: f64) {
        let [from, to] = [start, end].map(|time| axis.share(time) * SLICES as f64);
        let [first, last] = [from, to].map(|position| (position as usize).min(SLICES - 1));
        if first >= last {
            self.0[first] += amount;
            return;
        }
        for slice in first..=last {
            let overlap = to.min(slice as f64 + 1.0) - from.max(slice as f64);
            self.0[slice] += amount * overlap / (to - from);
        }
    }

    fn running_total(mut self) -> Self {
        (1..SLICES).for_each(|slice| self.0[slice] += self.0[slice - 1]);
        self
    }
}

pub(super) fn cpus(nodes: &[NodeUse<'_>], kinds: &Kinds<'_>, axis: &TimeAxis) -> Markup {
    let slice_seconds = axis.end.as_secs_f64() / SLICES as f64;
    let (mut by_colour, mut unused) = (vec![Series::new(); COLOURS.len()], Series::new());
    let mut busy = Series::new();
    for used in nodes {
        let offered = used.node.usable.cpus.as_cpus() * used.life().as_secs_f64();
        unused.spread(axis, used.node.launched_at, used.ended_at, offered / slice_seconds);
        for span in &used.spans {
            let (start, reserved) =
                (span.attempt.started_at, span.reserved_cpu_seconds() / slice_seconds);
            by_colour[kinds.colour(span)].spread(axis, start, span.ended_at, reserved);
            unused.spread(axis, start, span.ended_at, -reserved);
            let cpu_time = span.attempt.consumption.as_ref().and_then(|it| it.cpu_time);
            let seconds = cpu_time.unwrap_or_default().as_secs_f64();
            busy.spread(axis, start, span.ended_at, seconds / slice_seconds);
        }
    }
    let layers = by_colour.into_iter().enumerate().map(|(colour, series)| Layer {
        class: format!("k{colour}"),
        label: kinds.label(colour),
        series,
    });
    let unused = Layer { class: "node".into(), label: "not reserved".into(), series: unused };
    let label =
        |cpus: f64| if cpus < 1000.0 { format!("{}", cpus as f32) } else { grouped(cpus as u64) };
    let busy = Some(&busy).filter(|busy| busy.0.iter().any(|&cpus| cpus > 0.0));
    html! {
        section {
            div.heading {
                h2 { "Cpus in the fleet" }
                span.quiet { "reserved, in the colours of the kinds" @if busy.is_some() { "; the line is use" } }
            }
            (chart(&layers.chain([unused]).collect::<Vec<_>>(), busy, axis, "Cpus over time", label))
        }
    }
}

/// Each node's costs are spread evenly over its life.
pub(super) fn cost(nodes: &[NodeUse<'_>], axis: &TimeAxis) -> Markup {
    let layer = |name: &str, cost: fn(&NodeSummary) -> Dollars| {
        let mut series = Series::new();
        for used in nodes {
            series.spread(axis, used.node.launched_at, used.ended_at, cost(used.node).as_f64());
        }
        Layer { class: name.into(), label: name.into(), series: series.running_total() }
    };
    let layers =
        [layer("machines", |node| node.machine_cost), layer("disks", |node| node.disk_cost)];
    html! {
        section {
            div.heading {
                h2 { "Cost so far" }
                ul.legend { @for layer in &layers { li class=(layer.class) { i {} (layer.label) } } }
            }
            (chart(&layers, None, axis, "Cost over time", |dollars| format!("${}", dollars as f32)))
        }
    }
}

/// `line` is drawn over the layers.
fn chart(
    layers: &[Layer],
    line: Option<&Series>,
    axis: &TimeAxis,
    name: &str,
    label: fn(f64) -> String,
) -> Markup {
    let tops = layers.iter().scan(Series::new(), |top, layer| {
        top.0.iter_mut().zip(&layer.series.0).for_each(|(top, amount)| *top += amount.max(0.0));
        Some(top.clone())
    });
    let tops: Vec<Series> = tops.collect();
    let highest = tops.iter().chain(line).flat_map(|top| &top.0).copied().fold(1e-6, f64::max);
    let step = round_step(highest);
    // The margin keeps a level of exactly 2, summed inexactly, from adding a step.
    let steps = (highest / step - 1e-6).ceil();
    let y = |amount: f64| HEIGHT * (1.0 - amount / (steps * step));
    let outline = |top: &Series| {
        let corner = |(slice, &amount)| format!("V{:.1}H{}", y(amount), slice + 1);
        format!("M0 {HEIGHT}{}V{HEIGHT}Z", top.0.iter().enumerate().map(corner).collect::<String>())
    };
    html! {
        svg.chart height=(HEIGHT + 22.0) role="img" aria-label=(name) {
            (axis.grid(TICKS, HEIGHT))
            @for level in (0..=steps as u32).map(|tick| f64::from(tick) * step) {
                @let y = format!("{:.1}", y(level));
                line.grid x1="0" x2="100%" y1=(y) y2=(y) {}
                text x="-6" y=(y) dy="4" text-anchor="end" { (label(level)) }
            }
            svg height=(HEIGHT) viewBox=(format!("0 0 {SLICES} {HEIGHT}")) preserveAspectRatio="none" {
                // Each layer reaches the floor, so the highest is painted first.
                @for (layer, top) in layers.iter().zip(&tops).rev() {
                    @if layer.series.0.iter().any(|&amount| amount > 0.0) {
                        path class=(layer.class) d=(outline(top)) { title { (layer.label) } }
                    }
                }
                @if let Some(line) = line { path.line d=(outline(line)) {} }
            }
        }
    }
}

/// 1, 2 or 5 times a power of ten, such that five steps or fewer reach `highest`.
fn round_step(highest: f64) -> f64 {
    let power = 10_f64.powf((highest / 5.0).log10().floor());
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power);
    steps.find(|step| step * 5.0 >= highest).unwrap_or(10.0 * power)
}
