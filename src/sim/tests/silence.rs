//! Agents that stop answering.

use super::*;
use crate::{model::NodeId, sim::silence::AGENT_DEADLINE};

fn one_node_at_a_time(rows: impl IntoIterator<Item = Tasks>) -> Scenario {
    let mut scenario = scenario(vec![node_type("only", 4, 8, 20)], rows);
    (scenario.policy.max_nodes, scenario.faults) = (Some(1), scripted());
    scenario
}

fn silenced(scenario: &Scenario, from: Duration, lasts: Option<Duration>) -> Trial<'_> {
    let mut trial = Trial::new(scenario);
    trial.schedule_at(from, SimEvent::Silence { node: NodeId(1), lasts });
    trial
}

#[test]
fn a_short_silence_costs_no_attempt_and_leaves_the_run_time_true() {
    let scenario = one_node_at_a_time([tasks("call", 1, 4, 4, minutes(3))]);
    let summary = silenced(&scenario, minutes(2), Some(minutes(4))).finish();
    let [attempt] = &summary.tasks[0].attempts[..] else { panic!("{summary:?}") };
    assert_eq!((attempt.started_at, attempt.ended_at), (minutes(1), Some(minutes(4))));
}

#[test]
fn a_node_that_never_answers_again_is_deleted_and_its_task_runs_elsewhere() {
    let scenario = one_node_at_a_time([tasks("call", 1, 4, 4, minutes(60))]);
    let mut trial = silenced(&scenario, minutes(2), None);
    let summary = trial.finish();
    let closed_at = minutes(2) + AGENT_DEADLINE;
    let deleted_after = summary.nodes[0].ended_at.unwrap() - closed_at;
    assert!((minutes(30)..=minutes(31)).contains(&deleted_after), "{deleted_after:?}");
    assert_eq!((summary.tasks[0].state, summary.tasks[0].attempts.len()), (TaskState::Complete, 2));
    assert!(trial.messages(EventKind::NodeLost)[0].contains("n1 (only) has not answered"));
}

#[test]
fn time_without_a_server_is_not_counted_as_silence() {
    let scenario = one_node_at_a_time([tasks("call", 1, 4, 4, minutes(60))]);
    let mut trial = silenced(&scenario, minutes(2), None);
    trial.run_until(minutes(27));
    trial.run.restart(minutes(100)).unwrap();
    let deleted_at = trial.finish().nodes[0].ended_at.unwrap();
    assert!((minutes(137)..=minutes(138)).contains(&deleted_at), "{deleted_at:?}");
}

#[test]
fn a_node_that_says_that_it_is_not_empty_stays() {
    let scenario = one_node_at_a_time([tasks("call", 1, 4, 4, minutes(10))]);
    let mut trial = Trial::new(&scenario);
    trial.on_facts = Box::new(|facts, now| {
        for fact in facts {
            if let Fact::Closed { is_empty, .. } = fact {
                *is_empty = now >= minutes(120);
            }
        }
    });
    trial.run_until(minutes(119));
    assert_eq!(trial.nodes_alive(), 1);
    trial.finish();
}

#[test]
fn a_cancel_that_cannot_be_delivered_still_ends_the_task() {
    let scenario = one_node_at_a_time([tasks("call", 1, 4, 4, minutes(60))]);
    let mut trial = silenced(&scenario, minutes(2), None);
    trial.cancel_at(minutes(3), 1);
    trial.run_until(minutes(2) + AGENT_DEADLINE + seconds(1));
    assert_eq!(trial.run.state.status(TaskId(1)).unwrap().0, TaskState::Canceled);
    assert_eq!(trial.finish().nodes.len(), 1);
}
