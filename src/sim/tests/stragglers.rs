//! Tasks that far outlive their kind, and the large nodes that they would keep alive.

use super::*;
use crate::{model::Preemption, plan::NodeCount};

/// Forty short tasks teach the run time. A minute after their end come 15 more, and `straggler`.
fn with_straggler(straggler: impl Fn(Tasks) -> Tasks) -> Scenario {
    let row = |count, duration| tasks("call", count, 1, 4, duration).at(minutes(7));
    let rows =
        [straggler(row(1, minutes(480))), row(15, minutes(5)), row(40, minutes(5)).at(minutes(0))];
    let mut scenario = sized(vec![node_type("m1", 1, 4, 5), node_type("m16", 16, 64, 40)], rows);
    scenario.settings.sizing =
        SizingSettings { moves_stragglers: true, ..SizingSettings::default() };
    scenario
}

#[test]
fn a_straggler_starts_again_on_a_node_of_its_own_size() {
    let mut scenario = with_straggler(|row| row);
    let summary = Trial::new(&scenario).finish();
    let [first, second] = &summary.tasks[0].attempts[..] else { panic!("{:?}", summary.tasks[0]) };
    assert_eq!((first.preemption, second.preemption), (Some(Preemption::Straggler), None));
    assert_eq!(
        summary.nodes.iter().find(|it| Some(it.id) == second.node.node()).unwrap().node_type,
        "m1"
    );
    scenario.settings.sizing.moves_stragglers = false;
    assert!(bill(&summary) < 0.4 * bill(&Trial::new(&scenario).finish()));
}

#[test]
fn a_straggler_that_must_not_be_restarted_stays() {
    let summary = Trial::new(&with_straggler(Tasks::never_restarted)).finish();
    assert_eq!(summary.tasks[0].attempts.len(), 1);
}

#[test]
fn a_straggler_stays_if_no_other_node_would_be_much_cheaper() {
    let scenario = with_straggler(|row| row);
    let catalog = Catalog::new(vec![node_type("small", 4, 16, 30), node_type("large", 8, 32, 40)]);
    assert_eq!(Trial::new(&Scenario { catalog, ..scenario }).finish().tasks[0].attempts.len(), 1);
}

#[test]
fn a_straggler_stays_if_the_limits_forbid_a_small_node() {
    let mut scenario = with_straggler(|row| row);
    scenario.policy.counts = vec![NodeCount::new("m1".parse().unwrap(), 0, Some(0))];
    assert_eq!(Trial::new(&scenario).finish().tasks[0].attempts.len(), 1);
}

#[test]
fn a_cancel_during_a_move_ends_the_task() {
    let scenario = with_straggler(|row| row);
    let mut trial = Trial::new(&scenario);
    trial.on_facts = Box::new(|facts, _| {
        let is_move = |fact: &Fact| {
            matches!(fact, Fact::Ended { outcome: crate::model::Outcome::Canceled, .. })
        };
        if facts.iter().any(is_move) {
            facts.insert(0, Fact::Canceled(TaskId(1)));
        }
    });
    let summary = trial.finish();
    assert_eq!((summary.tasks[0].state, summary.tasks[0].attempts.len()), (TaskState::Canceled, 1));
}
