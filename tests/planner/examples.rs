//! Plans whose right answer can be worked out on paper.

use snugfit::{
    catalog::{Catalog, NodeType},
    plan::{NodeCount, Plan, Policy, plan},
    task::{Request, Task},
    units::{Bytes, Dollars, Millicores},
};

/// Types given as name, cpus, GiB and cents an hour, all of which tasks can use.
fn catalog(types: &[(&str, u64, u64, u64)]) -> Catalog {
    let node_type = |&(name, cpus, gib, cents): &(&str, u64, u64, u64)| {
        let price = Dollars::new(cents * 10_000);
        let mut node_type = NodeType::new(name, Millicores::cpus(cpus), Bytes::gib(gib), price);
        node_type.usable_memory = Some(node_type.memory);
        node_type
    };
    Catalog::new(types.iter().map(node_type).collect())
}

fn tasks(count: u64, cpus: u64, gib: u64) -> Task {
    Task::new("task", count, Request::new(Millicores::cpus(cpus), Bytes::gib(gib), Bytes::ZERO))
}

fn with_counts(counts: &[(&str, u64, Option<u64>)]) -> Policy {
    let mut policy = Policy::default();
    let count =
        |&(types, min, max): &(&str, _, _)| NodeCount::new(types.parse().unwrap(), min, max);
    policy.counts = counts.iter().map(count).collect();
    policy
}

fn count_of(plan: &Plan, name: &str) -> u64 {
    plan.nodes.iter().filter(|nodes| nodes.node_type.name == name).map(|nodes| nodes.count).sum()
}

#[test]
fn tasks_that_need_cpus_share_nodes_with_tasks_that_need_memory() {
    let catalog = catalog(&[("compute", 8, 8, 30), ("memory", 2, 32, 30), ("general", 8, 32, 35)]);
    let plan = plan(&catalog, &Policy::default(), &[tasks(500, 7, 2), tasks(500, 1, 30)]).unwrap();
    assert_eq!((plan.nodes.len(), count_of(&plan, "general")), (1, 500));
}

#[test]
fn a_trillion_tasks_in_a_row_are_a_few_entries() {
    let rows = [tasks(1_000_000_000_001, 1, 1), tasks(1_000_000_000_000, 3, 1)];
    let plan = plan(&catalog(&[("four", 4, 8, 10)]), &Policy::default(), &rows).unwrap();
    assert_eq!(count_of(&plan, "four"), 1_000_000_000_001);
    assert!(plan.nodes.len() <= 4 && plan.waiting.is_empty());
}

#[test]
fn absurd_counts_and_empty_requests_are_planned() {
    let rows = [tasks(u64::MAX, 1, 1), tasks(u64::MAX, 0, 0), tasks(0, 2, 2)];
    let plan = plan(&catalog(&[("four", 4, 8, 10)]), &Policy::default(), &rows).unwrap();
    assert!(count_of(&plan, "four") >= 1 << 62 && plan.waiting.is_empty());
}

#[test]
fn equal_rows_fill_nodes_in_their_order() {
    let rows = [tasks(5, 1, 1), tasks(3, 1, 1)];
    let plan = plan(&catalog(&[("two", 2, 8, 10)]), &Policy::default(), &rows).unwrap();
    let entries: Vec<(u64, Vec<_>)> = (plan.nodes.iter())
        .map(|nodes| (nodes.count, nodes.tasks.iter().map(|t| (t.task, t.count)).collect()))
        .collect();
    assert_eq!(entries, [(2, vec![(0, 2)]), (1, vec![(0, 1), (1, 1)]), (1, vec![(1, 2)])]);
}

#[test]
fn free_nodes_are_as_few_as_can_be() {
    let catalog = catalog(&[("small", 2, 8, 0), ("large", 10, 64, 0)]);
    let plan = plan(&catalog, &Policy::default(), &[tasks(300, 1, 1), tasks(100, 7, 1)]).unwrap();
    assert_eq!((count_of(&plan, "small"), count_of(&plan, "large")), (0, 100));
}

#[test]
fn a_node_limit_makes_costlier_and_larger_nodes_worth_buying() {
    let catalog = catalog(&[("small", 4, 8, 10), ("large", 96, 192, 400)]);
    let mut policy = Policy::default();
    policy.max_nodes = Some(10);
    let plan = plan(&catalog, &policy, &[tasks(684, 1, 1)]).unwrap();
    assert_eq!((count_of(&plan, "small"), count_of(&plan, "large")), (3, 7));
    assert!(plan.waiting.is_empty());
}

#[test]
fn a_dollar_limit_places_as_many_tasks_as_it_can() {
    let mut policy = Policy::default();
    policy.max_hourly_cost = Some(Dollars::new(10_000_000));
    let rows = [tasks(100, 4, 1), tasks(360, 1, 1)];
    let plan = plan(&catalog(&[("four", 4, 8, 10)]), &policy, &rows).unwrap();
    let waiting: Vec<_> = plan.waiting.iter().map(|w| (w.task, w.count, w.reason.code())).collect();
    assert_eq!(waiting, [(0, 90, "hourly-cost")]);
}

#[test]
fn nodes_for_a_minimum_are_filled_before_cheaper_ones_are_bought() {
    let catalog = catalog(&[("cheap", 8, 8, 10), ("dear", 8, 8, 50)]);
    for (count, cheap) in [(1, 0), (800, 0), (801, 1), (1600, 100)] {
        let policy = with_counts(&[("dear", 100, None)]);
        let plan = plan(&catalog, &policy, &[tasks(count, 1, 1)]).unwrap();
        assert_eq!((count_of(&plan, "dear"), count_of(&plan, "cheap")), (100, cheap));
    }
}

#[test]
fn one_node_serves_two_minimums_that_overlap() {
    let catalog = catalog(&[("a", 2, 8, 10), ("b", 2, 8, 50), ("c", 2, 8, 10)]);
    let mut policy = with_counts(&[("a/b", 2, None), ("b/c", 2, None)]);
    assert_eq!(count_of(&plan(&catalog, &policy, &[]).unwrap(), "b"), 0);
    policy.max_nodes = Some(2);
    assert_eq!(count_of(&plan(&catalog, &policy, &[]).unwrap(), "b"), 2);
}

#[test]
fn minimums_that_cannot_be_met_are_refused_with_the_cure() {
    let catalog = catalog(&[("a", 2, 8, 10), ("b", 2, 8, 50)]);
    let refusal = |change: fn(&mut Policy)| {
        let mut policy = with_counts(&[("a", 3, None), ("b", 2, None)]);
        change(&mut policy);
        plan(&catalog, &policy, &[]).unwrap_err().to_string()
    };
    assert!(refusal(|p| p.max_nodes = Some(4)).contains("--max-nodes allows only 4 in all"));
    assert!(refusal(|p| p.counts[0].max = Some(2)).contains("--max-nodes allows only 2 of `a`"));
    let dollars = refusal(|p| p.max_hourly_cost = Some(Dollars::new(1_000_000)));
    assert!(dollars.contains("--max-hourly-cost"));
    let excluded = refusal(|p| p.exclude_node_types = vec!["b".to_owned()]);
    assert!(excluded.contains("2 of `b`") && excluded.contains("excluded"));
}
