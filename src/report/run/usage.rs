//! What attempts asked for, had reserved and used, summed over their run times.

use std::time::Duration;

use super::figures::{AttemptSpan, NodeUse, percent, share};
use crate::{
    model::AttemptSummary,
    report::text::{Column, cpus_and_memory, or_blank},
    units::Bytes,
};

/// Even the shortest attempt counts in a mean.
const SHORTEST: Duration = Duration::from_millis(1);

/// Three amounts of one resource: cpus, bytes, or shares of what nodes offered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Amounts {
    pub asked: f64,
    pub reserved: f64,
    /// The mean of cpus, or the peak of memory. There is none if nothing was measured.
    pub used: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Usage {
    pub cpus: Amounts,
    pub memory: Amounts,
}

/// Amounts times the seconds for which they were held.
#[derive(Clone, Copy, Default)]
struct Sum {
    asked: f64,
    reserved: f64,
    used: f64,
    measured_seconds: f64,
    /// The part of `reserved` whose use is not known.
    unmeasured: f64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct UsageSum {
    seconds: f64,
    cpus: Sum,
    memory: Sum,
}

impl Usage {
    pub(super) fn of(attempt: &AttemptSummary) -> Self {
        let (request, reserved) = (&attempt.request, attempt.reservation());
        let bytes = |size: Bytes| size.get() as f64;
        Self {
            cpus: Amounts {
                asked: request.cpus.as_cpus(),
                reserved: reserved.cpus.as_cpus(),
                used: attempt.cpus_used(),
            },
            memory: Amounts {
                asked: bytes(request.memory),
                reserved: bytes(reserved.memory),
                used: attempt.peak_memory.map(bytes),
            },
        }
    }

    /// As shares of what the nodes offered from launch to end.
    pub(super) fn of_fleet(nodes: &[NodeUse<'_>]) -> Self {
        let (mut sum, mut cpus, mut memory) = (UsageSum::default(), 0.0, 0.0);
        for node in nodes {
            let (usable, life) = (node.node.usable, node.life().as_secs_f64());
            cpus += usable.cpus.as_cpus() * life;
            memory += usable.memory.get() as f64 * life;
            node.spans.iter().for_each(|span| sum.add(span));
        }
        Self { cpus: sum.cpus.shares_of(cpus), memory: sum.memory.shares_of(memory) }
    }

    /// Whether less was reserved than was asked for.
    pub(super) fn is_sized(&self) -> bool {
        [self.cpus, self.memory].iter().any(|amounts| amounts.reserved < amounts.asked)
    }

    /// What was asked for, reserved and used, as the cells of a table.
    pub(super) fn cells(&self) -> [String; 3] {
        let Self { cpus, memory } = self;
        let cell = |cpus, memory: Option<f64>| cpus_and_memory(cpus, memory.map(bytes));
        [
            cell(Some(cpus.asked), Some(memory.asked)),
            cell(Some(cpus.reserved), Some(memory.reserved)),
            cell(cpus.used, memory.used),
        ]
    }
}

/// The columns of what was asked for, reserved and used. The second is empty if nothing was sized.
pub(super) fn columns(rows: &[Option<Usage>]) -> [Column; 3] {
    let is_sized = rows.iter().flatten().any(|usage| usage.is_sized());
    let cells: Vec<[String; 3]> =
        rows.iter().map(|row| row.as_ref().map(Usage::cells).unwrap_or_default()).collect();
    [
        Column::right("ASKED", cells.iter().map(|[asked, ..]| asked.clone())),
        Column::right(
            "RESERVED",
            cells.iter().map(|[_, reserved, _]| or_blank(is_sized.then_some(reserved))),
        ),
        Column::right("USED", cells.iter().map(|[.., used]| used.clone())),
    ]
}

pub(super) fn bytes(amount: f64) -> Bytes {
    Bytes::new(amount.round() as u64)
}

impl Amounts {
    /// For shares: `41% used`, `55% reserved`, `120% asked for`. What is unknown is left out, as is
    /// a reservation of all that was asked for.
    pub(super) fn percentages(&self) -> Vec<(String, &'static str)> {
        let reserved = Some(self.reserved).filter(|&reserved| reserved < self.asked);
        let all = [(self.used, "used"), (reserved, "reserved"), (Some(self.asked), "asked for")];
        all.into_iter().filter_map(|(share, word)| Some((percent(share?), word))).collect()
    }
}

impl UsageSum {
    pub(super) fn add(&mut self, span: &AttemptSpan<'_>) {
        let (usage, length) = (Usage::of(span.attempt), span.length().max(SHORTEST));
        let seconds = length.as_secs_f64();
        self.seconds += seconds;
        // A task that is held keeps its memory, but uses no cpu.
        let active = length.saturating_sub(span.attempt.held_for).as_secs_f64();
        self.cpus.add(usage.cpus, seconds, active);
        self.memory.add(usage.memory, seconds, seconds);
    }

    /// Each attempt counts by its run time. Use is the mean of the attempts that were measured.
    pub(super) fn mean(&self) -> Option<Usage> {
        let mean = |sum: Sum| Amounts {
            asked: sum.asked / self.seconds,
            reserved: sum.reserved / self.seconds,
            used: sum.is_measured().then(|| sum.used / sum.measured_seconds),
        };
        (self.seconds > 0.0).then(|| Usage { cpus: mean(self.cpus), memory: mean(self.memory) })
    }
}

impl Sum {
    fn add(&mut self, amounts: Amounts, seconds: f64, seconds_in_use: f64) {
        self.asked += amounts.asked * seconds;
        self.reserved += amounts.reserved * seconds;
        match amounts.used {
            Some(used) => {
                self.used += used * seconds_in_use;
                self.measured_seconds += seconds_in_use;
            }
            None => self.unmeasured += amounts.reserved * seconds,
        }
    }

    fn is_measured(&self) -> bool {
        self.measured_seconds > 0.0
    }

    /// Beside attempts that were measured, one that was not is taken to use all of its reservation.
    fn shares_of(&self, offered: f64) -> Amounts {
        Amounts {
            asked: share(self.asked, offered),
            reserved: share(self.reserved, offered),
            used: self.is_measured().then(|| share(self.used + self.unmeasured, offered)),
        }
    }
}
