//! What is bought, when, and for how long.

use super::*;
use crate::{
    catalog::Provider,
    model::TaskId,
    plan::{NodeCount, Selector},
};

/// With tasks that come later, the step cannot know that the list is complete.
fn and_one_much_later(row: Tasks) -> [Tasks; 2] {
    [row, tasks("later", 1, 1, 1, seconds(1)).at(minutes(600))]
}

#[test]
fn ten_whole_node_tasks_get_ten_nodes_in_the_first_step() {
    let mut scenario = scenario(
        vec![node_type("only", 8, 30, 40)],
        and_one_much_later(tasks("align", 10, 8, 30, minutes(20))),
    );
    scenario.policy.max_nodes = Some(10);
    let mut trial = Trial::new(&scenario);
    trial.step();
    assert_eq!((trial.run.now(), trial.launches().count()), (seconds(0), 10));
    assert_eq!(count(&trial.finish(), TaskState::Complete), 11);
}

#[test]
fn counts_go_to_the_types_that_they_name_whatever_their_order_or_shape() {
    let (large, small) = (node_type("m4.4xlarge", 16, 60, 80), node_type("m4.2xlarge", 8, 30, 40));
    let same_shape = NodeType { name: small.name.clone(), ..large.clone() };
    for node_types in
        [vec![large.clone(), small.clone()], vec![small, large.clone()], vec![large, same_shape]]
    {
        let mut scenario = scenario(node_types, [tasks("call", 500, 4, 8, minutes(5))]);
        let named = |name: &str| name.parse::<Selector>().unwrap();
        scenario.policy.node_types = vec![named("m4.4xlarge"), named("m4.2xlarge")];
        scenario.policy.counts = vec![
            NodeCount::new(named("m4.4xlarge"), 10, Some(10)),
            NodeCount::new(named("m4.2xlarge"), 3, Some(3)),
        ];
        scenario.policy.node_storage = Some(Bytes::gib(500));
        let mut trial = Trial::new(&scenario);
        trial.step();
        let bought =
            |trial: &Trial<'_>| (trial.launches_of("m4.4xlarge"), trial.launches_of("m4.2xlarge"));
        assert_eq!(bought(&trial), (10, 3));
        assert_eq!(count(&trial.finish(), TaskState::Complete), 500);
        assert_eq!(bought(&trial), (10, 3));
    }
}

#[test]
fn no_task_is_given_a_type_that_advertises_exactly_its_memory() {
    for provider in [Provider::Aws, Provider::Gcp, Provider::Azure] {
        for gib in [16, 32, 64] {
            let scenario = Scenario {
                catalog: Catalog::built_in(provider),
                ..scenario(vec![], [tasks("sort", 1, 2, gib, minutes(5))])
            };
            let summary = crate::sim::simulate(&scenario).unwrap().summary;
            let [node] = &summary.nodes[..] else { panic!("{:?}", summary.nodes) };
            let node_type =
                scenario.catalog.node_types().iter().find(|it| it.name == node.node_type).unwrap();
            assert!(node_type.memory > Bytes::gib(gib), "{}", node_type.name);
        }
    }
}

#[test]
fn tasks_that_arrive_within_the_window_share_a_cheaper_node() {
    let arrivals = [0, 10, 20].map(|at| tasks("call", 1, 3, 4, minutes(30)).at(seconds(at)));
    let scenario =
        scenario(vec![node_type("single", 4, 8, 40), node_type("quad", 12, 24, 60)], arrivals);
    let summary = Trial::new(&scenario).finish();
    let [node] = &summary.nodes[..] else { panic!("{:?}", summary.nodes) };
    assert_eq!((node.node_type.as_str(), node.launched_at), ("quad", seconds(30)));
}

#[test]
fn a_task_that_no_node_could_share_does_not_wait() {
    let scenario = scenario(
        vec![node_type("only", 4, 8, 40)],
        [tasks("call", 1, 3, 4, minutes(30)).at(seconds(100))],
    );
    assert_eq!(Trial::new(&scenario).finish().nodes[0].launched_at, seconds(100));
}

#[test]
fn a_task_that_waits_for_room_gets_a_node_as_soon_as_the_fleet_is_gone() {
    // These end often enough that room is expected, but their nodes are too dear for the last task.
    let brief =
        [0, 100, 200, 300, 400].map(|at| tasks("sort", 1, 8, 32, seconds(19)).at(seconds(at)));
    let last = and_one_much_later(tasks("call", 1, 8, 1, minutes(30)).at(seconds(470)));
    let scenario = scenario(
        vec![node_type("dear", 8, 32, 32), node_type("cheap", 8, 4, 10)],
        brief.into_iter().chain(last),
    );
    let summary = Trial::new(&scenario).finish();
    let of_type = |name| summary.nodes.iter().filter(move |node| node.node_type == name);
    let emptied_at = of_type("dear").filter_map(|node| node.ended_at).max().unwrap();
    assert!(emptied_at < seconds(470) + scenario.settings.batch_window);
    assert_eq!(of_type("cheap").next().unwrap().launched_at, emptied_at);
}

#[test]
fn an_idle_node_goes_within_seconds_and_a_minimum_stays() {
    let mut scenario = scenario(
        vec![node_type("only", 4, 8, 40)],
        and_one_much_later(tasks("call", 3, 4, 4, minutes(30))),
    );
    scenario.policy.counts = vec![NodeCount::new("only".parse().unwrap(), 1, None)];
    let summary = Trial::new(&scenario).finish();
    let mut ends: Vec<_> = summary.nodes.iter().map(|node| node.ended_at.unwrap()).collect();
    ends.sort();
    assert!(
        ends.len() == 3 && ends[1] <= minutes(31) + seconds(5) && ends[2] > minutes(600),
        "{ends:?}"
    );
}

#[test]
fn under_a_node_limit_a_long_queue_gets_larger_nodes() {
    let mut scenario = scenario(
        vec![node_type("small", 2, 8, 10), node_type("large", 16, 64, 100)],
        [tasks("call", 160, 2, 4, minutes(30))],
    );
    scenario.policy.max_nodes = Some(2);
    let summary = Trial::new(&scenario).finish();
    assert_eq!(summary.nodes.iter().map(|node| &node.node_type).collect::<Vec<_>>(), ["large"; 2]);
}

#[test]
fn a_limit_does_not_multiply_the_bill() {
    let rows = [tasks("call", 1, 2, 4, minutes(600)), tasks("call", 63, 2, 4, minutes(2))];
    let bill = |limit: fn(&mut Policy)| {
        let mut scenario = Scenario {
            catalog: Catalog::built_in(Provider::Aws),
            ..scenario(vec![], rows.clone())
        };
        limit(&mut scenario.policy);
        let nodes = crate::sim::simulate(&scenario).unwrap().summary.nodes;
        nodes.iter().map(|node| node.machine_cost + node.disk_cost).sum::<Dollars>()
    };
    let unlimited = bill(|_| {});
    assert!(bill(|policy| policy.max_nodes = Some(63)) < unlimited * 3);
    assert!(bill(|policy| policy.max_hourly_cost = Some(Dollars::new(5_000_000))) < unlimited * 2);
}

#[test]
fn a_queue_of_small_tasks_does_not_keep_a_vast_node_alive() {
    let trickle =
        (0..50).map(|number| tasks("small", 1, 1, 1, minutes(10)).at(minutes(5 + number * 8)));
    let rows = [tasks("vast", 1, 64, 200, minutes(10))].into_iter().chain(trickle);
    let mut scenario =
        scenario(vec![node_type("small", 2, 8, 10), node_type("vast", 64, 256, 400)], rows);
    scenario.policy.max_nodes = Some(1);
    let summary = Trial::new(&scenario).finish();
    assert!(summary.nodes[0].ended_at < Some(minutes(12)), "{:?}", summary.nodes[0]);
}

#[test]
fn a_stream_of_small_tasks_does_not_starve_a_large_one() {
    let stream = (0..200).map(|number| tasks("small", 1, 1, 1, seconds(170)).at(minutes(number)));
    let large = tasks("large", 1, 16, 32, minutes(5)).at(minutes(10));
    let mut scenario = scenario(
        vec![node_type("small", 2, 8, 10), node_type("large", 16, 64, 100)],
        [large].into_iter().chain(stream),
    );
    scenario.policy.max_nodes = Some(1);
    let summary = Trial::new(&scenario).finish();
    assert!(summary.tasks[0].attempts[0].started_at < minutes(60));
}

#[test]
fn a_minimum_of_types_that_suit_no_task_has_one_node_replaced() {
    let node_types = vec![node_type("m.small", 2, 8, 10), node_type("m.large", 16, 64, 100)];
    let mut scenario =
        scenario(node_types, [tasks("large", 1, 16, 32, minutes(5)).at(minutes(10))]);
    scenario.policy.counts = vec![NodeCount::new("m*".parse().unwrap(), 5, Some(5))];
    let summary = Trial::new(&scenario).finish();
    assert_eq!((count(&summary, TaskState::Complete), summary.nodes.len()), (1, 6));
}

#[test]
fn a_task_that_a_limit_rules_out_for_good_ends_with_that_reason() {
    let mut scenario =
        scenario(vec![node_type("only", 4, 8, 40)], [tasks("call", 1, 3, 4, minutes(30))]);
    scenario.policy.max_hourly_cost = Some(Dollars::new(100_000));
    let summary = Trial::new(&scenario).finish();
    assert!(summary.nodes.is_empty() && summary.tasks[0].state == TaskState::Unfit);
    assert!(summary.tasks[0].reason.as_ref().unwrap().contains("--max-hourly-cost"));
}

#[test]
fn each_distinct_reason_is_told_once_while_other_tasks_run() {
    let overnight = (0..35).map(|number| {
        tasks("huge", 1, 2, if number % 2 == 0 { 500 } else { 900 }, minutes(5))
            .disk(number)
            .at(minutes(number * 15))
    });
    let others = (0..30).map(|number| tasks("fine", 3, 4, 4, minutes(5)).at(minutes(number * 17)));
    let mut scenario = scenario(vec![node_type("only", 4, 8, 40)], overnight.chain(others));
    scenario.policy.max_nodes = Some(2);
    let mut trial = Trial::new(&scenario);
    let summary = trial.finish();
    assert_eq!((count(&summary, TaskState::Unfit), count(&summary, TaskState::Complete)), (35, 90));
    assert_eq!(
        (trial.messages(EventKind::TaskUnfit).len(), trial.messages(EventKind::TaskWaiting).len()),
        (2, 1)
    );
}

#[test]
fn a_canceled_task_gives_up_its_place_at_any_stage() {
    for canceled_at in [seconds(0), seconds(60), minutes(2)] {
        let scenario = scenario(
            vec![node_type("only", 4, 8, 40)],
            [tasks("call", 1, 3, 4, minutes(600)).disk(200)],
        );
        let mut trial = Trial::new(&scenario);
        trial.step();
        trial.run_until(canceled_at);
        trial.run.world.network.deliver(Fact::Canceled(TaskId(1)));
        trial.run_until(canceled_at + minutes(2));
        assert_eq!(trial.run.state.status(TaskId(1)), Some((TaskState::Canceled, None)));
        trial.checker.check_nothing_left(&trial.run).unwrap();
    }
}

#[test]
fn dependents_follow_their_parents_and_are_canceled_with_them() {
    let after = |parent: usize, mut row: Tasks| {
        row.1.parents = [parent].into();
        row
    };
    let rows = [
        tasks("first", 1, 1, 1, minutes(10)),
        after(0, tasks("second", 1, 1, 1, minutes(10))),
        tasks("huge", 1, 99, 1, minutes(10)),
        after(2, tasks("stranded", 1, 1, 1, minutes(10))),
    ];
    let summary =
        crate::sim::simulate(&scenario(vec![node_type("only", 1, 8, 40)], rows)).unwrap().summary;
    let states: Vec<_> = summary.tasks.iter().map(|task| task.state).collect();
    assert_eq!(
        states,
        [TaskState::Complete, TaskState::Complete, TaskState::Unfit, TaskState::Canceled]
    );
    assert_eq!((summary.tasks[1].attempts[0].started_at, summary.nodes.len()), (minutes(11), 1));
}

#[test]
fn a_fleet_that_joins_at_once_is_heard_in_parts_and_no_task_starts_later() {
    let nodes = control::REPORTS_IN_A_STEP + 1;
    let rows = [tasks("wide", nodes as u64, 1, 1, minutes(10))];
    let scenario = scenario(vec![node_type("only", 1, 8, 40)], rows);
    let (mut run, mut most_reports) = (Run::new(&scenario, Ledger::default()).unwrap(), 0);
    run.step().unwrap();
    while !run.is_work_done() {
        let facts = run.observe().unwrap();
        most_reports = most_reports.max(facts.len());
        let now = run.now();
        let actions = control::step(&mut run.state, facts, now);
        run.act(actions).unwrap();
    }
    assert_eq!(most_reports, control::REPORTS_IN_A_STEP);
    let summary = run.state.summary(run.now());
    assert_eq!(count(&summary, TaskState::Complete), nodes);
    assert!(summary.tasks.iter().all(|task| task.attempts[0].started_at == minutes(1)));
}

#[test]
fn a_fleet_that_falls_empty_at_once_is_refilled_in_parts_and_the_oldest_tasks_go_first() {
    let (nodes, freed_at) = (1400, minutes(11));
    let queued = (1..=16).map(|gib| tasks("queued", 100, 1, gib, minutes(5)).at(minutes(2)));
    let rows = [tasks("first", nodes, 1, 20, minutes(10))].into_iter().chain(queued);
    let rows = rows.chain([tasks("latest", 1, 1, 17, minutes(5)).at(freed_at)]);
    let mut scenario = scenario(vec![node_type("only", 1, 32, 40)], rows);
    scenario.policy.max_nodes = Some(nodes);
    let summary = crate::sim::simulate(&scenario).unwrap().summary;
    let starts: Vec<_> = summary.tasks.iter().map(|task| task.attempts[0].started_at).collect();
    assert_eq!(starts.iter().filter(|&&at| at == freed_at).count() as u64, nodes);
    assert!(starts.last() > Some(&freed_at));
    assert_eq!(summary.nodes.len() as u64, nodes);
}
