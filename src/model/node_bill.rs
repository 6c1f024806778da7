//! Dividing a node's bill among the attempts that ran on it, to the millionth of a dollar.

use std::{ops::Range, time::Duration};

use super::NodeSummary;
use crate::units::{Bytes, Dollars, Millicores};

/// A share of a node is counted in this many parts.
const WHOLE_NODE: u128 = 1 << 20;

/// What an attempt reserved of a node, and for how long.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stay {
    pub cpus: Millicores,
    pub memory: Bytes,
    pub disk: Bytes,
    pub started_at: Duration,
    pub ended_at: Option<Duration>,
}

/// The part of a node's bill that falls within a period.
pub(crate) struct NodeBill<'a> {
    node: &'a NodeSummary,
    /// In milliseconds, and never empty.
    time: Range<u128>,
    pub machine: Dollars,
    pub disk: Dollars,
}

impl<'a> NodeBill<'a> {
    /// A node that has not ended is billed up to the end of the period.
    pub(crate) fn within(node: &'a NodeSummary, period: &Range<Duration>) -> Option<Self> {
        let life = millis(node.launched_at, node.ended_at.unwrap_or(period.end));
        let time = life.start.max(period.start.as_millis())..life.end;
        let part = |cost| share(cost, length(&time), length(&life));
        let (machine, disk) = (part(node.machine_cost), part(node.disk_cost));
        (!time.is_empty()).then_some(Self { node, time, machine, disk })
    }

    pub(crate) fn covers(&self, stay: &Stay) -> bool {
        self.millis_of(stay) > 0
    }

    fn time_of(&self, stay: &Stay) -> Range<u128> {
        let time = millis(stay.started_at, stay.ended_at.unwrap_or(Duration::MAX));
        time.start.max(self.time.start)..time.end.min(self.time.end)
    }

    fn millis_of(&self, stay: &Stay) -> u128 {
        length(&self.time_of(stay))
    }

    /// The larger of the attempt's shares of the cpus and of the memory: either keeps others out.
    fn parts_of(&self, stay: &Stay) -> u128 {
        let parts =
            |part: u64, whole: u64| WHOLE_NODE * u128::from(part) / u128::from(whole.max(1));
        let cpus = parts(stay.cpus.get(), self.node.usable.cpus.get());
        cpus.max(parts(stay.memory.get(), self.node.usable.memory.get())).clamp(1, WHOLE_NODE)
    }

    /// Each stay's weights in the cost of the machine, and in that of the disks.
    fn weights(&self, on_node: &[Stay]) -> (Vec<u128>, Vec<u128>) {
        let weights = |stay: &Stay| {
            let (time, mib) = (self.millis_of(stay), stay.disk.get() / Bytes::mib(1).get());
            (self.parts_of(stay) * time, u128::from(mib.max(1)) * time)
        };
        on_node.iter().map(weights).unzip()
    }

    /// The reserved parts of the node, summed over time. A stay has only its first reservation, which
    /// may have been lowered since, so at times they sum to more than the node. The excess is left
    /// out, or it would hide idle time.
    fn reserved_over_time(&self, on_node: &[Stay]) -> u128 {
        let changes = |stay: &Stay| {
            let (time, parts) = (self.time_of(stay), self.parts_of(stay).cast_signed());
            [(time.start, parts), (time.end, -parts)]
        };
        let mut changes: Vec<(u128, i128)> = on_node.iter().flat_map(changes).collect();
        changes.sort_unstable();
        let (mut sum, mut level, mut since) = (0, 0_i128, 0);
        for (at, change) in changes {
            sum += level.unsigned_abs().min(WHOLE_NODE) * (at - since);
            (level, since) = (level + change, at);
        }
        sum
    }

    /// Each stay's compute, disk and idle cost. The bill must cover every stay.
    pub(crate) fn divide(&self, on_node: &[Stay]) -> Vec<[Dollars; 3]> {
        let (machine_use, disk_use) = self.weights(on_node);
        let whole = WHOLE_NODE * length(&self.time);
        let busy = share(self.machine, self.reserved_over_time(on_node), whole);
        let compute = apportion(busy, &machine_use);
        let idle = apportion(self.machine - busy, &machine_use);
        let parts = compute.zip(apportion(self.disk, &disk_use)).zip(idle);
        parts.map(|((compute, disk), idle)| [compute, disk, idle]).collect()
    }
}

/// Whatever happened took at least a millisecond.
fn millis(start: Duration, end: Duration) -> Range<u128> {
    start.as_millis()..end.as_millis().max(start.as_millis() + 1)
}

fn length(time: &Range<u128>) -> u128 {
    time.end.saturating_sub(time.start)
}

/// `part` of `whole`, rounded down, and never more than all of it.
fn share(amount: Dollars, part: u128, whole: u128) -> Dollars {
    if part >= whole {
        return amount;
    }
    // `part` and `whole` lose their low bits if the product would not fit otherwise.
    let excess = u64::BITS.saturating_sub(whole.leading_zeros());
    Dollars::new((u128::from(amount.get()) * (part >> excess) / (whole >> excess)) as u64)
}

/// Rounds the running sum instead of each part, so that the parts sum to `amount`, unless every
/// weight is zero.
pub(crate) fn apportion(amount: Dollars, weights: &[u128]) -> impl Iterator<Item = Dollars> {
    let whole = weights.iter().sum();
    weights.iter().scan(0, move |so_far, weight| {
        let before = share(amount, *so_far, whole);
        *so_far += weight;
        Some(share(amount, *so_far, whole) - before)
    })
}
