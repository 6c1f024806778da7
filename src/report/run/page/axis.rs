//! The time axis that all the drawings share.

use std::time::Duration;

use maud::{Markup, html};

use crate::report::run::figures::NodeUse;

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
                text x=(x) y=(bottom + 17.0) text-anchor=(anchor) { (label(tick)) }
            }
        }
    }
}

/// A time to the second, as `1d 2h 30m`. Its two largest units alone would repeat at a high zoom.
fn label(time: Duration) -> String {
    let seconds = time.as_secs();
    let (days, hours, minutes) = (seconds / DAY, seconds / 3600 % 24, seconds / 60 % 60);
    let parts = [(days, 'd'), (hours, 'h'), (minutes, 'm'), (seconds % 60, 's')];
    let parts = parts.into_iter().filter(|&(count, _)| count > 0);
    let parts: Vec<_> = parts.map(|(count, unit)| format!("{count}{unit}")).collect();
    if parts.is_empty() { "0s".to_owned() } else { parts.join(" ") }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn no_label_repeats_at_any_length_or_zoom() {
        assert_eq!(label(Duration::from_secs(DAY + 600)), "1d 10m");
        let ends = std::iter::successors(Some(1), |end| Some(end + end / 10 + 1));
        for end in ends.take_while(|&end| end < 4000 * DAY) {
            let axis = TimeAxis { end: Duration::from_secs(end) };
            for count in [7, 12, 48, 192] {
                let labels: BTreeSet<String> = axis.ticks(count).map(label).collect();
                assert_eq!(labels.len(), axis.ticks(count).count(), "{end} s in {count}");
            }
        }
    }
}
