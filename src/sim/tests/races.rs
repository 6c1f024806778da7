//! Rare combinations of faults that random scenarios found. Each is scripted here, because a seed
//! changes its meaning with the generator.

use super::*;
use crate::{
    model::{Buying, Market, NodeId},
    plan::NodeCount,
};

fn minimum(types: &str, nodes: u64) -> Vec<NodeCount> {
    vec![NodeCount::new(types.parse().unwrap(), nodes, None)]
}

/// The fourth send of a launch is the first to arrive. Soon afterwards the node is not wanted, and
/// the cloud does not yet know it when it is asked to delete it.
fn delete_a_node_that_was_made_late(scenario: &Scenario) {
    let mut trial = Trial::new(scenario);
    trial.on_checked_actions = Box::new(|actions, now| {
        actions.retain(|it| now >= minutes(3) || !matches!(it, Action::Call(CloudCall::Launch(_))));
    });
    trial.cancel_at(minutes(3) + seconds(10), 1);
    let summary = trial.finish();
    assert!(summary.nodes[0].ended_at >= Some(minutes(3) + scenario.faults.listing_lag));
    assert_eq!(trial.messages(EventKind::OrphanDeleted), [""; 0]);
}

fn slow_to_list(rows: impl IntoIterator<Item = Tasks>) -> Scenario {
    let faults = Faults { listing_lag: seconds(100), ..scripted() };
    let scenario = scenario(vec![node_type("only", 4, 8, 20)], rows);
    Scenario { faults, boot_time: minutes(5), ..scenario }
}

#[test]
fn a_node_that_a_repeated_launch_made_stays_recorded_until_it_is_deleted() {
    delete_a_node_that_was_made_late(&slow_to_list([tasks("call", 1, 4, 4, minutes(10))]));
}

#[test]
fn a_node_that_a_repeated_launch_made_counts_against_the_limit_until_it_is_deleted() {
    let wide = tasks("wide", 1, 8, 4, minutes(10)).at(minutes(1));
    let mut scenario = slow_to_list([tasks("call", 1, 4, 4, minutes(10)), wide]);
    scenario.catalog = Catalog::new(vec![node_type("a", 4, 8, 20), node_type("b", 8, 16, 40)]);
    scenario.policy.max_nodes = Some(1);
    delete_a_node_that_was_made_late(&scenario);
}

#[test]
fn a_deletion_does_not_overtake_an_attachment_that_was_sent_before_a_restart() {
    let rows =
        [tasks("align", 1, 4, 4, minutes(10)).disk(300), tasks("other", 1, 4, 4, minutes(10))];
    let mut scenario = scenario(vec![node_type("only", 8, 16, 20)], rows);
    scenario.faults = scripted();
    let mut trial = Trial::new(&scenario);
    trial.run_until(seconds(60));
    assert!(trial.calls.iter().any(|(_, call)| matches!(call, CloudCall::Attach { .. })));
    trial.run.restart(seconds(1)).unwrap();
    trial.cancel_at(seconds(61), 1);
    trial.finish();
    assert_eq!(trial.messages(EventKind::OrphanDeleted), [""; 0]);
}

#[test]
fn a_node_that_joins_while_its_deletion_waits_still_shows_that_its_type_is_too_small() {
    let rows = [0, 5].map(|at| tasks("call", 1, 4, 7, minutes(10)).at(minutes(at)));
    let node_types = vec![node_type("small", 4, 8, 20), node_type("large", 4, 16, 30)];
    let mut scenario = Scenario { boot_time: seconds(30), ..scenario(node_types, rows) };
    scenario.actual_memory.insert("small".to_owned(), Bytes::gib(6));
    let mut trial = Trial::new(&scenario);
    // With no reply to the launch, the deletion waits for a minute.
    trial.on_facts = Box::new(|facts, now| {
        facts.retain(|fact| !now.is_zero() || !matches!(fact, Fact::Replied { .. }));
    });
    trial.cancel_at(seconds(10), 1);
    trial.finish();
    assert_eq!((trial.launches_of("small"), trial.launches_of("large")), (1, 1));
}

/// From the tenth minute, two listings in three fail.
fn with_patchy_listings<'a>(scenario: &'a Scenario, lacks: fn(Duration) -> bool) -> Trial<'a> {
    let mut trial = Trial::new(scenario);
    trial.on_facts = Box::new(move |facts, now| {
        facts.retain_mut(|fact| {
            let Fact::Listed(listing) = fact else { return true };
            listing.nodes.retain(|_| !lacks(now));
            now < minutes(10) || now.as_secs().is_multiple_of(180)
        });
    });
    trial
}

#[test]
fn a_busy_node_outlasts_three_listings_that_drop_it_among_failed_ones() {
    let scenario =
        scenario(vec![node_type("only", 4, 8, 20)], [tasks("call", 1, 4, 4, minutes(60))]);
    let scenario = Scenario { faults: scripted(), ..scenario };
    let lacks = |now| (minutes(10)..minutes(20)).contains(&now);
    let summary = with_patchy_listings(&scenario, lacks).finish();
    assert_eq!((summary.nodes.len(), summary.tasks[0].attempts.len()), (1, 1));
}

#[test]
fn a_node_that_has_gone_is_missed_although_most_listings_fail() {
    let scenario =
        scenario(vec![node_type("only", 4, 8, 20)], [tasks("call", 1, 4, 4, minutes(60))]);
    let scenario = Scenario { faults: scripted(), ..scenario };
    let mut trial = with_patchy_listings(&scenario, |_| false);
    let gone = SimEvent::Disappearance { node: NodeId(1), is_noticed: false };
    trial.run.world.network.schedule(minutes(11), gone);
    assert_eq!(trial.finish().tasks[0].attempts.len(), 2);
}

/// The minimum is the whole fleet. A wide task fits a type that counts towards it, and also a much
/// cheaper one that does not.
fn minimum_fills_the_fleet(rows: impl IntoIterator<Item = Tasks>) -> Scenario {
    let node_types = vec![
        node_type("kept.small", 2, 8, 10),
        node_type("kept.large", 16, 64, 200),
        node_type("other", 16, 64, 60),
    ];
    let policy = Policy { counts: minimum("kept*", 2), max_nodes: Some(2), ..Policy::default() };
    Scenario { policy, ..scenario(node_types, rows) }
}

#[test]
fn a_minimum_is_not_bought_again_and_again_while_an_overtaken_task_waits() {
    let small = tasks("small", 12, 2, 2, minutes(10)).disk(0).at(minutes(2));
    let wide = tasks("wide", 1, 16, 16, minutes(10)).at(minutes(3));
    let summary = Trial::new(&minimum_fills_the_fleet([small, wide])).finish();
    assert_eq!(count(&summary, TaskState::Complete), 13);
    assert!(summary.nodes.len() <= 4, "{} nodes", summary.nodes.len());
}

#[test]
fn room_that_was_made_for_a_task_is_used_although_other_work_has_come() {
    let wide = tasks("wide", 1, 16, 16, minutes(10)).at(minutes(5));
    let small = tasks("small", 1, 2, 2, minutes(60)).disk(0).at(minutes(5) + seconds(45));
    let scenario = minimum_fills_the_fleet([wide, small]);
    let mut trial = Trial::new(&scenario);
    // The deletion takes a minute, in which the small task takes the other node.
    trial.on_checked_actions = Box::new(|actions, now| {
        let is_deletion = |it: &Action| matches!(it, Action::Call(CloudCall::DeleteNode(_)));
        actions.retain(|action| now >= minutes(6) || !is_deletion(action));
    });
    assert!(trial.finish().tasks[0].attempts[0].started_at < minutes(10));
}

#[test]
fn a_dear_node_does_not_keep_the_rest_of_its_minimum_from_being_bought() {
    let only = NodeType { price_spot: Some(Dollars::new(500_000)), ..node_type("only", 4, 8, 160) };
    let mut scenario = scenario(vec![only], [tasks("call", 1, 4, 4, minutes(10)).disk(0)]);
    scenario.policy = Policy {
        counts: minimum("only", 2),
        max_hourly_cost: Some(Dollars::new(2_000_000)),
        spot: true,
        ..Policy::default()
    };
    scenario.faults = Faults { no_spot_during: minutes(0)..minutes(5), ..scripted() };
    let mut trial = Trial::new(&scenario);
    trial.finish();
    assert!(trial.launches().any(|(_, launch)| launch.market == Market::OnDemand));
}

#[test]
fn grown_scratches_do_not_keep_the_rest_of_a_minimum_from_being_bought() {
    // Each of the two scratches alone leaves too little of the limit for the third node.
    let rows = [tasks("sort", 2, 4, 4, minutes(60)).writing(300)];
    let mut scenario = scenario(vec![node_type("only", 4, 8, 100)], rows);
    scenario.policy.counts = minimum("only", 3);
    scenario.policy.max_hourly_cost = Some(Dollars::new(3_010_000));
    // While the third node is refused, its share of the limit goes to growth.
    let quotas = vec![(minutes(0), Millicores::cpus(8)), (minutes(70), Millicores::cpus(64))];
    scenario.faults = Faults { quotas, states_quota: true, ..scripted() };
    let mut trial = Trial::new(&scenario);
    let summary = trial.finish();
    assert_eq!(count(&summary, TaskState::Complete), 2);
    assert!(!trial.messages(EventKind::DiskGrown).is_empty());
}

#[test]
fn a_retry_whose_larger_disk_passes_the_hourly_limit_rightly_waits() {
    let rows = [
        tasks("long", 1, 4, 4, minutes(300)).disk(0),
        tasks("sort", 1, 4, 4, minutes(30)).disk(1).writing(60),
    ];
    let mut scenario = scenario(vec![node_type("only", 4, 8, 100)], rows);
    scenario.policy.max_hourly_cost = Some(Dollars::new(2_005_000));
    let summary = Trial::new(&scenario).finish();
    assert!(summary.tasks[1].attempts[1].started_at > minutes(300));
}

/// The checker does not model a pause, so this test steps without it. The end of a shortage has
/// the same effect as `On`.
#[test]
fn an_overtaken_task_takes_the_room_that_is_kept_for_it_once_buying_resumes() {
    let node_types = [("a", 2, 10), ("b", 8, 50), ("c", 16, 80)]
        .map(|(it, cpus, cents)| node_type(it, cpus, 64, cents));
    let rows = [
        tasks("medium", 1, 8, 8, minutes(40)),
        tasks("wide", 2, 16, 16, minutes(10)).at(minutes(1)),
        tasks("small", 1, 2, 2, minutes(300)).at(minutes(33)),
    ];
    let mut scenario = scenario(node_types.into(), rows);
    scenario.policy.max_hourly_cost = Some(Dollars::new(1_000_000));
    let mut trial = Trial::new(&scenario);
    trial.schedule_at(minutes(36), SimEvent::Report(Fact::Buying(Buying::Paused)));
    trial.schedule_at(minutes(50), SimEvent::Report(Fact::Buying(Buying::On)));
    while trial.run.now() < minutes(55) {
        trial.run.step().unwrap();
    }
    assert_eq!(trial.run.state.status(TaskId(2)).unwrap().0, TaskState::Running);
}
