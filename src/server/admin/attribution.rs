//! Dividing the nodes' bills among the tasks that ran on them, to the millionth of a dollar.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range, time::Duration};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    model::{NodeId, NodeSummary, TaskId},
    protocol::admin::{CostRow, Spend},
    store::BilledAttempt,
    units::{Bytes, Dollars},
};

/// A share of a node is counted in this many parts.
const WHOLE_NODE: u128 = 1 << 20;

/// What each group spent within `period`, the most expensive first. Each node is billed up to
/// its end or, if it has none, the end of the period.
pub(super) fn attribute(
    nodes: &[NodeSummary],
    attempts: &[BilledAttempt],
    period: &Range<Duration>,
) -> Vec<CostRow> {
    let mut by_node: FxHashMap<NodeId, Vec<&BilledAttempt>> = FxHashMap::default();
    attempts.iter().for_each(|attempt| by_node.entry(attempt.node).or_default().push(attempt));
    let mut groups: BTreeMap<Option<&str>, (FxHashSet<TaskId>, Spend)> = BTreeMap::new();
    let mut unused = Spend::default();
    for bill in nodes.iter().filter_map(|node| Bill::within(node, period)) {
        let mut on_node = by_node.remove(&bill.node.id).unwrap_or_default();
        on_node.retain(|attempt| bill.millis_of(attempt) > 0);
        if on_node.is_empty() {
            unused = unused + Spend::new(Dollars::ZERO, bill.disk, bill.machine);
        }
        for (attempt, spend) in on_node.iter().zip(bill.divide(&on_node)) {
            let (tasks, sum) = groups.entry(attempt.group.as_deref()).or_default();
            tasks.insert(attempt.task);
            *sum = *sum + spend;
        }
    }
    let row = |name: Option<&str>, tasks: usize, spend| CostRow {
        name: name.map(str::to_owned),
        tasks: tasks as u64,
        spend,
    };
    let mut rows: Vec<_> =
        groups.into_iter().map(|(name, (tasks, spend))| row(name, tasks.len(), spend)).collect();
    rows.extend((unused != Spend::default()).then(|| row(None, 0, unused)));
    rows.sort_by_key(|row| Reverse(row.spend.total.0));
    rows
}

/// The part of a node's bill that falls within a period.
struct Bill<'a> {
    node: &'a NodeSummary,
    /// In milliseconds, and never empty.
    time: Range<u128>,
    machine: Dollars,
    disk: Dollars,
}

impl<'a> Bill<'a> {
    fn within(node: &'a NodeSummary, period: &Range<Duration>) -> Option<Self> {
        let life = millis(node.launched_at, node.ended_at.unwrap_or(period.end));
        let time = life.start.max(period.start.as_millis())..life.end;
        let part = |cost| share(cost, length(&time), length(&life));
        let (machine, disk) = (part(node.machine_cost), part(node.disk_cost));
        (!time.is_empty()).then_some(Self { node, time, machine, disk })
    }

    fn millis_of(&self, attempt: &BilledAttempt) -> u128 {
        let stay = millis(attempt.started_at, attempt.ended_at.unwrap_or(Duration::MAX));
        length(&(stay.start.max(self.time.start)..stay.end.min(self.time.end)))
    }

    /// The larger of the attempt's shares of the cpus and of the memory: either keeps others out.
    fn parts_of(&self, attempt: &BilledAttempt) -> u128 {
        let parts =
            |part: u64, whole: u64| WHOLE_NODE * u128::from(part) / u128::from(whole.max(1));
        let cpus = parts(attempt.cpus.get(), self.node.usable.cpus.get());
        cpus.max(parts(attempt.memory.get(), self.node.usable.memory.get())).clamp(1, WHOLE_NODE)
    }

    fn divide(&self, on_node: &[&BilledAttempt]) -> Vec<Spend> {
        let over_time = |amount: &dyn Fn(&BilledAttempt) -> u128| -> Vec<u128> {
            on_node.iter().map(|attempt| amount(attempt) * self.millis_of(attempt)).collect()
        };
        let machine_use = over_time(&|attempt| self.parts_of(attempt));
        let disk_use =
            over_time(&|attempt| (attempt.disk.get() / Bytes::mib(1).get()).max(1).into());
        let busy = share(self.machine, machine_use.iter().sum(), WHOLE_NODE * length(&self.time));
        let compute = apportion(busy, &machine_use);
        let idle = apportion(self.machine - busy, &machine_use);
        let parts = compute.zip(apportion(self.disk, &disk_use)).zip(idle);
        parts.map(|((compute, disk), idle)| Spend::new(compute, disk, idle)).collect()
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

/// Rounds the running sum instead of each part, so that the parts sum to `amount`.
fn apportion(amount: Dollars, weights: &[u128]) -> impl Iterator<Item = Dollars> {
    let whole = weights.iter().sum();
    weights.iter().scan(0, move |so_far, weight| {
        let before = share(amount, *so_far, whole);
        *so_far += weight;
        Some(share(amount, *so_far, whole) - before)
    })
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::{
        model::{Market, Usable},
        units::Millicores,
    };

    const ALWAYS: Range<Duration> = Duration::ZERO..Duration::from_secs(1000);

    /// Four cpus and 16 GiB.
    fn node(id: u64, start: u64, end: Option<u64>, [machine, disk]: [u64; 2]) -> NodeSummary {
        let (cpus, memory) = (Millicores::cpus(4), Bytes::gib(16));
        NodeSummary {
            id: NodeId(id),
            node_type: "small".to_owned(),
            market: Market::OnDemand,
            usable: Usable { cpus, memory, local_disk: Bytes::ZERO },
            scratch: Bytes::ZERO,
            launched_at: Duration::from_secs(start),
            ready_at: None,
            ended_at: end.map(Duration::from_secs),
            machine_cost: Dollars::new(machine),
            disk_cost: Dollars::new(disk),
        }
    }

    fn attempt(
        group: &str,
        start: u64,
        end: Option<u64>,
        [cpus, memory, disk]: [u64; 3],
    ) -> BilledAttempt {
        BilledAttempt {
            task: TaskId(start),
            node: NodeId(1),
            group: Some(group.into()),
            cpus: Millicores::cpus(cpus),
            memory: Bytes::gib(memory),
            disk: Bytes::gib(disk),
            started_at: Duration::from_secs(start),
            ended_at: end.map(Duration::from_secs),
        }
    }

    fn figures(rows: &[CostRow]) -> Vec<(Option<&str>, [u64; 3])> {
        rows.iter().map(|row| (row.name.as_deref(), row.spend.parts().map(Dollars::get))).collect()
    }

    #[test]
    fn tasks_pay_for_their_larger_share_and_divide_what_stood_idle() {
        let nodes = [node(1, 0, Some(100), [800, 40]), node(2, 0, Some(10), [70, 5])];
        let half_the_cpus = attempt("a", 0, Some(75), [2, 1, 10]);
        let a_quarter_of_the_memory = attempt("b", 50, Some(100), [0, 4, 45]);
        assert_eq!(
            figures(&attribute(&nodes, &[half_the_cpus, a_quarter_of_the_memory], &ALWAYS)),
            [(Some("a"), [300, 10, 300]), (Some("b"), [100, 30, 100]), (None, [0, 5, 70])]
        );
    }

    #[test]
    fn a_live_node_counts_from_the_start_of_the_period_until_now() {
        let attempts =
            [attempt("old", 0, Some(750), [4, 1, 1]), attempt("new", 900, None, [4, 1, 1])];
        let period = Duration::from_secs(750)..ALWAYS.end;
        let rows = attribute(&[node(1, 0, None, [1000, 100])], &attempts, &period);
        assert_eq!(figures(&rows), [(Some("new"), [100, 25, 150])]);
    }

    fn any_fleet() -> impl Strategy<Value = (Vec<NodeSummary>, Vec<BilledAttempt>)> {
        let time = || (0..1000_u64, option::of(0..1000_u64));
        let cost = || prop_oneof![0..10_u64, 0..1_u64 << 58];
        let nodes = vec((time(), [cost(), cost()]), 0..5).prop_map(|nodes| {
            let numbered = nodes.into_iter().zip(0..);
            numbered.map(|(((start, end), costs), id)| node(id, start, end, costs)).collect()
        });
        let billed = (0..6_u64, "[abc]", time(), [0..9_u64, 0..40, 0..1 << 26]);
        let billed = billed.prop_map(|(node, group, (start, end), request)| BilledAttempt {
            node: NodeId(node),
            ..attempt(&group, start, end, request)
        });
        (nodes, vec(billed, 0..20))
    }

    fn sum(rows: &[CostRow]) -> Spend {
        rows.iter().map(|row| row.spend).sum()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_rows_sum_to_the_nodes_bills((nodes, attempts) in any_fleet()) {
            let [compute, disk, idle] = sum(&attribute(&nodes, &attempts, &ALWAYS)).parts();
            prop_assert_eq!(compute + idle, nodes.iter().map(|node| node.machine_cost).sum());
            prop_assert_eq!(disk, nodes.iter().map(|node| node.disk_cost).sum());
        }

        #[test]
        fn grouping_changes_no_total((nodes, attempts) in any_fleet(), since in 0..1000_u64) {
            let period = Duration::from_secs(since)..ALWAYS.end;
            let ungroup = |attempt: &BilledAttempt| BilledAttempt { group: None, ..attempt.clone() };
            let ungrouped: Vec<_> = attempts.iter().map(ungroup).collect();
            let grouped = sum(&attribute(&nodes, &attempts, &period));
            prop_assert_eq!(grouped, sum(&attribute(&nodes, &ungrouped, &period)));
            prop_assert_eq!(grouped.total, sum(&attribute(&nodes, &[], &period)).total);
        }

        #[test]
        fn a_shorter_period_never_costs_more((nodes, attempts) in any_fleet(), since in 0..999_u64) {
            let total = |since| {
                let period = Duration::from_secs(since)..ALWAYS.end;
                sum(&attribute(&nodes, &attempts, &period)).total.0
            };
            prop_assert!(total(since + 1) <= total(since));
        }
    }
}
