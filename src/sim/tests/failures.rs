//! Each way in which a cloud fails, with its cure.

use super::*;
use crate::{
    model::{CloudError, Market, NodeId, TaskId, VolumeId, VolumeSpec},
    sim::event::SimEvent,
};

fn four_cpus() -> Vec<NodeType> {
    vec![node_type("only", 4, 8, 20)]
}

fn with_spot(node_type: NodeType) -> NodeType {
    NodeType { price_spot: Some(Dollars::new(node_type.price_on_demand.get() / 3)), ..node_type }
}

#[test]
fn with_no_spot_capacity_the_next_step_buys_on_demand_and_spot_is_tried_again_later() {
    let rows = [0, 180].map(|at| tasks("call", 1, 4, 4, minutes(10)).at(minutes(at)));
    let mut scenario = scenario(four_cpus().into_iter().map(with_spot).collect(), rows);
    scenario.policy.spot = true;
    scenario.faults = Faults { no_spot_during: minutes(0)..minutes(120), ..scripted() };
    let mut trial = Trial::new(&scenario);
    trial.step();
    trial.step();
    assert_eq!(trial.launches().count(), 2);
    trial.finish();
    let launches: Vec<_> = trial.launches().map(|(at, launch)| (at, launch.market)).collect();
    assert_eq!(
        launches,
        [(seconds(0), Market::Spot), (seconds(0), Market::OnDemand), (minutes(180), Market::Spot)]
    );
}

#[test]
fn a_dry_spot_market_is_not_walked_offer_by_offer() {
    let node_types =
        (0..50).map(|number| with_spot(node_type(&format!("t{number}.size"), 4, 8, 100 + number)));
    let mut scenario = scenario(node_types.collect(), [tasks("call", 1, 4, 4, minutes(10))]);
    scenario.policy.spot = true;
    scenario.faults = Faults { no_spot_during: minutes(0)..minutes(120), ..scripted() };
    let mut trial = Trial::new(&scenario);
    trial.finish();
    assert_eq!(trial.launches().count(), 4);
}

#[test]
fn a_quota_is_shown_as_the_reason_and_a_raise_is_noticed() {
    for states_quota in [true, false] {
        let mut scenario = scenario(four_cpus(), [tasks("call", 20, 4, 4, minutes(180))]);
        let quotas = vec![(minutes(0), Millicores::cpus(32)), (minutes(60), Millicores::cpus(96))];
        scenario.faults = Faults { quotas, states_quota, ..scripted() };
        let mut trial = Trial::new(&scenario);
        trial.run_until(minutes(58));
        assert_eq!(trial.nodes_alive(), 8);
        let (_, reason) = trial.run.state.status(TaskId(20)).unwrap();
        assert_eq!(
            &*reason.unwrap(),
            "the cloud's quota is used up: the account may run 32 on-demand cpus"
        );
        trial.run_until(minutes(66));
        assert_eq!(trial.nodes_alive(), 20);
        assert_eq!(count(&trial.finish(), TaskState::Complete), 20);
        assert_eq!(trial.messages(EventKind::TaskWaiting).len(), 1);
    }
}

#[test]
fn a_node_that_misses_its_deadline_is_deleted_and_its_tasks_are_planned_again() {
    let mut scenario = scenario(four_cpus(), [tasks("call", 1, 4, 4, minutes(10))]);
    scenario.faults = Faults { never_joins: 1.0, until: minutes(1), ..Faults::default() };
    let mut trial = Trial::new(&scenario);
    // The node comes up after all, just as it is being deleted.
    trial.on_checked_actions = Box::new(|actions, now| {
        actions.retain(|action| {
            now != minutes(10) || *action != Action::Call(CloudCall::DeleteNode(NodeId(1)))
        })
    });
    trial.run.world.network.schedule(minutes(10) + seconds(20), SimEvent::Join(NodeId(1)));
    let summary = trial.finish();
    assert_eq!(summary.nodes[0].ended_at, Some(minutes(11)));
    assert_eq!(
        (summary.tasks[0].state, summary.tasks[0].attempts[0].node),
        (TaskState::Complete, NodeId(2).into())
    );
}

#[test]
fn nodes_that_never_join_still_count_against_the_limit_and_buying_slows_down() {
    let mut scenario = scenario(four_cpus(), [tasks("call", 5, 4, 4, minutes(10))]);
    scenario.policy.max_nodes = Some(3);
    scenario.faults = Faults { never_joins: 1.0, until: minutes(600), ..Faults::default() };
    let mut trial = Trial::new(&scenario);
    let mut most_alive = 0;
    while trial.run.now() < minutes(600) {
        trial.step();
        most_alive = most_alive.max(trial.nodes_alive());
    }
    assert_eq!(most_alive, 3);
    assert!(trial.launches().count() <= 3 * 20, "{} launches", trial.launches().count());
    assert_eq!(count(&trial.finish(), TaskState::Complete), 5);
}

#[test]
fn no_volume_is_left_wherever_an_attachment_is_cut_short() {
    for (stages, node_dies) in (1..=3).flat_map(|stages| [(stages, false), (stages, true)]) {
        let mut scenario = scenario(four_cpus(), [tasks("align", 1, 4, 4, minutes(10)).disk(300)]);
        scenario.faults = scripted();
        let mut trial = Trial::new(&scenario);
        let mut is_first = true;
        trial.on_checked_actions = Box::new(move |actions, _| {
            actions.retain(|action| {
                !(matches!(action, Action::Call(CloudCall::Attach { .. }))
                    && std::mem::take(&mut is_first))
            });
        });
        trial.run_until(seconds(60));
        trial.run.world.cloud.make_volume(
            NodeId(1),
            VolumeSpec::new(VolumeId(1), Bytes::gib(313)),
            stages,
        );
        if node_dies {
            trial.run.world.network.schedule(
                seconds(0),
                SimEvent::Disappearance { node: NodeId(1), is_noticed: false },
            );
        } else {
            trial.run.restart(minutes(1)).unwrap();
        }
        assert_eq!(count(&trial.finish(), TaskState::Complete), 1);
        assert!(trial.run.world.cloud.volumes().is_empty());
    }
}

#[test]
fn a_node_that_does_not_answer_stays_until_it_says_that_it_is_empty() {
    let mut scenario = scenario(four_cpus(), [tasks("call", 1, 4, 4, minutes(10))]);
    scenario.faults = Faults { unanswered: 1.0, until: minutes(30), ..Faults::default() };
    let summary = Trial::new(&scenario).finish();
    assert_eq!((summary.nodes.len(), summary.nodes[0].ended_at), (1, Some(minutes(30))));
}

#[test]
fn a_busy_node_outlasts_a_listing_that_drops_it() {
    let scenario = Scenario {
        faults: scripted(),
        ..scenario(four_cpus(), [tasks("call", 1, 4, 4, minutes(30))])
    };
    let mut trial = Trial::new(&scenario);
    trial.on_facts = Box::new(|facts, now| {
        for fact in facts {
            if let Fact::Listed(listing) = fact
                && (minutes(10)..minutes(12)).contains(&now)
            {
                listing.nodes.clear();
            }
        }
    });
    let summary = trial.finish();
    assert_eq!((summary.nodes.len(), summary.tasks[0].attempts.len()), (1, 1));
}

#[test]
fn tagged_things_that_no_record_knows_are_swept() {
    let scenario = Scenario {
        faults: scripted(),
        ..scenario(four_cpus(), [tasks("call", 1, 4, 4, minutes(5)).at(minutes(10))])
    };
    let mut trial = Trial::new(&scenario);
    let launch = Launch {
        node: NodeId(1),
        node_type: "only".into(),
        market: Market::OnDemand,
        max_spot_price: None,
        zone: None,
        scratch: None,
        swap: None,
    };
    trial.run.world.cloud.make_node(&launch, seconds(0));
    trial.run.world.cloud.make_volume(NodeId(1), VolumeSpec::new(VolumeId(1), Bytes::gib(9)), 2);
    trial.checker.orphans.insert(NodeId(1));
    let summary = trial.finish();
    assert_eq!(trial.messages(EventKind::OrphanDeleted).len(), 2);
    assert_eq!(summary.nodes[0].id, NodeId(2));
}

#[test]
fn a_launch_whose_reply_is_lost_is_repeated_with_the_same_token() {
    let mut scenario = scenario(four_cpus(), [tasks("call", 1, 4, 4, minutes(10))]);
    scenario.boot_time = minutes(3);
    let mut trial = Trial::new(&scenario);
    trial.on_facts = Box::new(|facts, now| {
        facts.retain(|fact| !now.is_zero() || !matches!(fact, Fact::Replied { .. }))
    });
    let summary = trial.finish();
    assert_eq!(
        (trial.launches().count(), summary.nodes.len(), summary.nodes[0].launched_at),
        (2, 1, seconds(0))
    );
}

#[test]
fn a_launch_that_the_cloud_calls_invalid_is_never_repeated() {
    let node_types = (0..10).map(|number| node_type(&format!("t{number}.size"), 4, 8, 20 + number));
    let scenario = scenario(node_types.collect(), [tasks("call", 1, 4, 4, minutes(10))]);
    let mut trial = Trial::new(&scenario);
    let mut refused = Vec::new();
    while !trial.run.is_work_done() {
        let (facts, now) = (trial.run.world.network.take_facts(), trial.run.now());
        let facts = if refused.is_empty() { trial.run.observe().unwrap() } else { facts };
        for action in control::step(&mut trial.run.state, facts, now) {
            let Action::Call(CloudCall::Launch(launch)) = action else { continue };
            refused.push(launch.node_type.clone());
            let result = Err(CloudError::Invalid("no such image".to_owned()));
            trial
                .run
                .world
                .network
                .deliver(Fact::Replied { call: CloudCall::Launch(launch), result });
        }
    }
    assert_eq!(refused, ["t0.size", "t1.size", "t2.size"]);
    let (state, reason) = trial.run.state.status(TaskId(1)).unwrap();
    assert!(state == TaskState::Failed && reason.unwrap().ends_with("no such image"));
}

#[test]
fn a_task_that_is_interrupted_twice_moves_to_on_demand() {
    let node_types =
        (0..4).map(|number| with_spot(node_type(&format!("t{number}.size"), 4, 8, 20 + number)));
    let mut scenario = scenario(node_types.collect(), [tasks("call", 1, 4, 4, minutes(300))]);
    scenario.policy.spot = true;
    scenario.faults = Faults { interruption_rate: 3.0, ..scripted() };
    let summary = Trial::new(&scenario).finish();
    let market = |node| summary.nodes.iter().find(|it| it.id == node).unwrap().market;
    let markets: Vec<_> = summary.tasks[0]
        .attempts
        .iter()
        .map(|attempt| market(attempt.node.node().unwrap()))
        .collect();
    assert_eq!(markets, [Market::Spot, Market::Spot, Market::OnDemand]);
}

#[test]
fn a_task_killed_for_memory_is_retried_with_more_a_bounded_number_of_times() {
    for (retries, state, message) in [
        (2, TaskState::Complete, "ran out of memory with 4 GiB requested; retry 1 of 2 gets 8 GiB"),
        (
            0,
            TaskState::Failed,
            "ran out of memory with 4 GiB requested; ask for more, or raise task.retries (now 0)",
        ),
    ] {
        let mut scenario = scenario(four_cpus(), [tasks("call", 1, 4, 4, minutes(10))]);
        scenario.settings.retries = retries;
        scenario.faults = Faults { outgrows_memory: 1.0, ..scripted() };
        let mut trial = Trial::new(&scenario);
        assert_eq!(trial.finish().tasks[0].state, state);
        assert_eq!(
            [trial.messages(EventKind::TaskRetried), trial.messages(EventKind::TaskFailed)]
                .concat(),
            [message]
        );
    }
}

#[test]
fn a_wait_names_the_node_that_never_joined() {
    let mut scenario = scenario(four_cpus(), [tasks("call", 1, 4, 4, minutes(10))]);
    scenario.faults = Faults { never_joins: 1.0, until: minutes(1), ..Faults::default() };
    let mut trial = Trial::new(&scenario);
    trial.run_until(minutes(10));
    trial.run.restart(seconds(1)).unwrap();
    assert_eq!(
        &*trial.run.state.present_reason(TaskId(1)).unwrap(),
        "n1 never joined (scale.boot_deadline), then waiting for n2 to boot"
    );
    let waited_for = trial.finish().tasks[0].attempts[0].waited_for.clone();
    assert_eq!(waited_for.as_deref(), Some("n1 never joined (scale.boot_deadline)"));
}

#[test]
fn a_wait_names_nodes_that_disappeared_or_proved_too_small() {
    let node_types = vec![node_type("small", 4, 8, 20), node_type("large", 4, 16, 30)];
    let mut scenario = scenario(node_types, [tasks("call", 1, 4, 7, minutes(10))]);
    scenario.faults = scripted();
    scenario.actual_memory.insert("small".to_owned(), Bytes::gib(6));
    let mut trial = Trial::new(&scenario);
    let gone = SimEvent::Disappearance { node: NodeId(1), is_noticed: false };
    trial.run.world.network.schedule(seconds(30), gone);
    assert_eq!(
        trial.finish().tasks[0].attempts[0].waited_for.as_deref(),
        Some("n1 disappeared from the cloud and n2 proved too small")
    );
}
