//! Dividing the nodes' bills among groups of the tasks that ran on them.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range, time::Duration};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    model::{NodeBill, NodeId, NodeSummary, Stay, TaskId},
    protocol::admin::{CostRow, Spend},
    store::BilledAttempt,
    units::Dollars,
};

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
    for node in nodes {
        let division = divide(node, by_node.remove(&node.id).unwrap_or_default(), period);
        unused = unused + division.unused;
        for (attempt, spend) in division.shares {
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

/// One node's bill within a period.
#[derive(Default)]
pub(super) struct Division<'a> {
    pub shares: Vec<(&'a BilledAttempt, Spend)>,
    /// All of the bill if no attempt ran, and otherwise none of it.
    unused: Spend,
}

pub(super) fn divide<'a>(
    node: &NodeSummary,
    mut attempts: Vec<&'a BilledAttempt>,
    period: &Range<Duration>,
) -> Division<'a> {
    let Some(bill) = NodeBill::within(node, period) else { return Division::default() };
    attempts.retain(|attempt| bill.covers(&stay(attempt)));
    if attempts.is_empty() {
        let unused = Spend::new(Dollars::ZERO, bill.disk, bill.machine);
        return Division { shares: Vec::new(), unused };
    }
    let stays: Vec<Stay> = attempts.iter().copied().map(stay).collect();
    let spend = |[compute, disk, idle]: [Dollars; 3]| Spend::new(compute, disk, idle);
    let shares = attempts.into_iter().zip(bill.divide(&stays).into_iter().map(spend));
    Division { shares: shares.collect(), unused: Spend::default() }
}

fn stay(attempt: &BilledAttempt) -> Stay {
    let &BilledAttempt { cpus, memory, disk, started_at, ended_at, .. } = attempt;
    Stay { cpus, memory, disk, started_at, ended_at }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::{
        model::{Market, Usable},
        units::{Bytes, Millicores},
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
    fn reservations_that_sum_to_more_than_the_node_hide_no_idle_time() {
        let attempts = ["a", "b", "c", "d"].map(|group| attempt(group, 50, Some(100), [2, 1, 1]));
        let rows = attribute(&[node(1, 0, Some(100), [800, 0])], &attempts, &ALWAYS);
        assert_eq!(figures(&rows), ["a", "b", "c", "d"].map(|it| (Some(it), [100, 0, 100])));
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
