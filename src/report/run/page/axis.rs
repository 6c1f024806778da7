//! The time axis that all the drawings share.

use std::time::Duration;

use maud::{Markup, html};

use crate::{report::run::figures::NodeUse, units::Elapsed};

/// Round steps, in seconds. Beyond a day they double.
const STEPS: [u64; 16] =
    [1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14_400, 21_600, 43_200];
const DAY: u64 = 86_400;

/// From the start of the run to the end of its last node.
pub(super) struct TimeAxis {
    pub end: Duration,
}

impl TimeAxis {
    pub(super) fn covering(nodes: &[NodeUse<'_>]) -> Self {
        let end = nodes.iter().map(|node| node.ended_at).max().unwrap_or_default();
        Self { end: end.max(Duration::from_secs(1)) }
    }

    /// `time` as a share of the axis.
    pub(super) fn share(&self, time: Duration) -> f64 {
        time.div_duration_f64(self.end)
    }

    /// A position or a length in a drawing, which holds at any width.
    pub(super) fn percent(&self, time: Duration) -> String {
        format!("{:.3}%", self.share(time) * 100.0)
    }

    /// At most `count` round times, from zero on.
    fn ticks(&self, count: u64) -> impl Iterator<Item = Duration> {
        let days = std::iter::successors(Some(DAY), |step| step.checked_mul(2));
        let mut steps = STEPS.into_iter().chain(days);
        let step = steps.find(|step| self.end.as_secs() / step < count).unwrap_or(u64::MAX);
        (0..=self.end.as_secs() / step).map(move |tick| Duration::from_secs(tick * step))
    }

    /// Lines from the top of a drawing down to `bottom`, with their times below them.
    pub(super) fn grid(&self, count: u64, bottom: f64) -> Markup {
        html! {
            @for tick in self.ticks(count) {
                @let x = self.percent(tick);
                line.grid x1=(x) x2=(x) y1="0" y2=(bottom + 4.0) {}
                @let anchor = match self.share(tick) * count as f64 {
                    0.0 => "start",
                    ticks if count as f64 - ticks < 0.3 => "end",
                    _ => "middle",
                };
                text x=(x) y=(bottom + 17.0) text-anchor=(anchor) { (Elapsed(tick).to_string()) }
            }
        }
    }
}
