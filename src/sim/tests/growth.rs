//! The step's side of growth, with the modelled agent.

use super::*;
use crate::{
    catalog::{Enlarging, Provider},
    model::{CloudError, TaskId},
};

/// One task that asks for 100 GiB and writes `gib` in two hours.
fn writing(gib: u64) -> Scenario {
    scenario(
        vec![node_type("only", 4, 8, 20)],
        [tasks("sort", 1, 4, 4, minutes(120)).disk(100).writing(gib)],
    )
}

fn kinds_of_growth(trial: &Trial<'_>) -> Vec<EventKind> {
    let kinds = trial.run.events.iter().map(|event| event.kind);
    kinds.filter(|kind| matches!(kind, EventKind::DiskGrown | EventKind::DiskAttached)).collect()
}

/// Every call for more space is answered with `error`, until `until`.
fn refuse_growth(trial: &mut Trial<'_>, error: CloudError, until: Duration) {
    let refused = std::rc::Rc::new(std::cell::RefCell::new(Vec::new()));
    let replies = refused.clone();
    trial.on_checked_actions = Box::new(move |actions, now| {
        let is_growth = |action: &mut Action| {
            (minutes(5)..until).contains(&now)
                && matches!(action, Action::Call(CloudCall::Attach { .. } | CloudCall::Enlarge(_)))
        };
        refused.borrow_mut().extend(actions.extract_if(.., is_growth));
    });
    trial.on_facts = Box::new(move |facts, _| {
        for action in replies.borrow_mut().drain(..) {
            let Action::Call(call) = action else { continue };
            facts.push(Fact::Replied { call, result: Err(error.clone()) });
        }
    });
}

#[test]
fn a_scratch_grows_by_half_at_three_quarters_and_the_task_finishes_on_time() {
    let scenario = writing(160);
    let mut trial = Trial::new(&scenario);
    let summary = trial.finish();
    assert_eq!(
        trial.messages(EventKind::DiskGrown),
        [
            "grew scratch s1 on n1 from 105 GiB to 158 GiB",
            "grew scratch s1 on n1 from 158 GiB to 237 GiB"
        ]
    );
    let [attempt] = &summary.tasks[0].attempts[..] else { panic!() };
    assert_eq!(attempt.ended_at.unwrap() - attempt.started_at, minutes(120));
    let first = trial.run.events.iter().find(|event| event.kind == EventKind::DiskGrown).unwrap();
    let share_used = (first.at - attempt.started_at).as_secs_f64() / 7200.0 * 160.0 / 100.7;
    assert!((0.75..0.76).contains(&share_used), "{share_used}");
}

#[test]
fn volumes_are_attached_once_the_allowance_is_spent_or_where_there_is_none() {
    use EventKind::{DiskAttached, DiskGrown};
    let mut scenario = writing(550);
    let mut trial = Trial::new(&scenario);
    trial.finish();
    assert_eq!(kinds_of_growth(&trial), [DiskGrown, DiskGrown, DiskGrown, DiskGrown, DiskAttached]);
    drop(trial);

    let mut volume_type = scenario.catalog.volume_type().clone();
    volume_type.enlarging = Enlarging::Never;
    scenario.catalog = scenario.catalog.with_volume_type(volume_type);
    let mut trial = Trial::new(&scenario);
    trial.finish();
    assert_eq!(kinds_of_growth(&trial), [DiskAttached; 5]);
}

#[test]
fn on_gcp_the_allowance_is_that_of_the_disks_which_the_machine_takes() {
    use EventKind::{DiskAttached, DiskGrown};
    let growth_on = |name| {
        let scenario = Scenario {
            catalog: Catalog::new(vec![node_type(name, 4, 8, 20)]).sold_by(Provider::Gcp),
            ..writing(250)
        };
        let mut trial = Trial::new(&scenario);
        trial.finish();
        kinds_of_growth(&trial)
    };
    assert_eq!(growth_on("n2-highcpu-4"), [DiskGrown; 3]);
    assert_eq!(growth_on("n4-highcpu-4"), [DiskGrown, DiskGrown, DiskAttached]);
}

#[test]
fn while_the_cloud_fails_tasks_are_held_nothing_new_goes_there_and_the_failure_is_shown() {
    let writer = tasks("sort", 1, 1, 1, minutes(20)).disk(50).writing(80);
    // The first of these leaves room on the node's scratch that the second could have had.
    let neighbours = [
        tasks("short", 1, 1, 1, minutes(1)).disk(1),
        tasks("late", 1, 1, 1, minutes(1)).disk(1).at(minutes(15)),
    ];
    let scenario =
        scenario(vec![node_type("only", 4, 8, 20)], [writer].into_iter().chain(neighbours));
    let mut trial = Trial::new(&scenario);
    refuse_growth(&mut trial, CloudError::Throttled, minutes(22));
    let summary = trial.finish();
    assert_eq!(count(&summary, TaskState::Complete), 3);
    assert_eq!(summary.tasks[0].attempts.len(), 1);
    assert_ne!(summary.tasks[2].attempts[0].node, summary.tasks[0].attempts[0].node);
    assert_eq!(
        trial.messages(EventKind::GrowthFailed),
        ["scratch s1 on n1 cannot grow: the cloud answered: throttled"]
    );
    assert_eq!(
        (trial.messages(EventKind::TaskHeld).len(), trial.messages(EventKind::TaskReleased).len()),
        (1, 1)
    );
}

#[test]
fn a_permanent_refusal_is_shown_on_the_task_and_not_retried() {
    let mut scenario = writing(160);
    scenario.settings.retries = 0;
    let mut trial = Trial::new(&scenario);
    refuse_growth(&mut trial, CloudError::Invalid("malformed tag".to_owned()), Duration::MAX);
    let summary = trial.finish();
    let failures: Vec<_> =
        trial.run.events.iter().filter(|event| event.kind == EventKind::GrowthFailed).collect();
    assert!(failures.len() == 1 && failures[0].task == Some(TaskId(1)), "{failures:?}");
    assert!(summary.tasks[0].reason.as_ref().unwrap().contains("malformed tag"));
    assert!(trial.messages(EventKind::TaskHeld).is_empty());
}

#[test]
fn a_repeated_request_buys_nothing_twice() {
    let scenario = writing(100);
    let mut trial = Trial::new(&scenario);
    let (mut asks, mut repeats) = (Vec::new(), 0..20);
    trial.on_facts = Box::new(move |facts, _| {
        asks.extend(facts.iter().filter(|fact| matches!(fact, Fact::SpaceWanted { .. })).cloned());
        facts.extend(asks.iter().zip(&mut repeats).map(|(ask, _)| ask.clone()));
    });
    trial.finish();
    assert_eq!(
        trial.calls.iter().filter(|(_, call)| matches!(call, CloudCall::Enlarge(_))).count(),
        1
    );
}

#[test]
fn a_task_that_reaches_a_bound_fails_with_it_and_no_retry_buys_past_it() {
    let mut scenario = writing(160);
    scenario.settings.growth.max_size = Bytes::gib(120);
    let summary = Trial::new(&scenario).finish();
    let (task, reason) = (&summary.tasks[0], summary.tasks[0].reason.as_deref().unwrap());
    assert_eq!((task.state, task.attempts.len()), (TaskState::Failed, 1));
    assert!(
        reason.starts_with("ran out of disk") && reason.contains("scale.max.size (120 GiB)"),
        "{reason}"
    );
}

#[test]
fn with_growth_off_a_task_that_fills_its_disk_is_retried_with_more() {
    let mut scenario = writing(160);
    scenario.settings.growth.enabled = false;
    let mut trial = Trial::new(&scenario);
    assert_eq!(trial.finish().tasks[0].state, TaskState::Complete);
    let [retried] = trial.messages(EventKind::TaskRetried)[..] else { panic!() };
    assert!(
        retried.starts_with("ran out of disk") && retried.contains("scale.enabled"),
        "{retried}"
    );
}

#[test]
fn growth_that_was_too_dear_goes_ahead_once_another_node_has_gone() {
    let rows = [
        tasks("sort", 1, 4, 4, minutes(600)).disk(100).writing(150),
        tasks("other", 1, 4, 4, minutes(330)).disk(100),
    ];
    let mut scenario = scenario(vec![node_type("only", 4, 8, 20)], rows);
    scenario.policy.max_hourly_cost = Some(Dollars::new(423_100));
    let mut trial = Trial::new(&scenario);
    let summary = trial.finish();
    assert_eq!(trial.messages(EventKind::GrowthFailed).len(), 1);
    assert_eq!((summary.tasks[0].state, summary.tasks[0].attempts.len()), (TaskState::Complete, 1));
}

#[test]
fn a_refusal_is_told_on_each_task_and_ends_with_the_task_that_caused_it() {
    let rows = [
        tasks("long", 1, 1, 1, minutes(600)).disk(1).writing(1),
        tasks("hog", 1, 1, 1, minutes(10)).disk(19).writing(28),
        tasks("late", 1, 1, 1, minutes(1)).disk(1).at(minutes(60)),
    ];
    let mut scenario = scenario(vec![node_type("only", 2, 8, 20)], rows);
    scenario.policy.max_nodes = Some(1);
    scenario.settings.growth.max_size = Bytes::gib(32);
    let mut trial = Trial::new(&scenario);
    assert_eq!(trial.finish().tasks[2].attempts[0].started_at, minutes(60));
    let failures = trial.run.events.iter().filter(|event| event.kind == EventKind::GrowthFailed);
    assert_eq!(
        failures.map(|event| event.task).collect::<Vec<_>>(),
        [Some(TaskId(1)), Some(TaskId(2))]
    );
}

#[test]
fn growth_stays_within_the_hourly_limit() {
    let mut scenario = writing(500);
    scenario.policy.max_hourly_cost = Some(Dollars::new(220_000));
    let summary = Trial::new(&scenario).finish();
    assert!(summary.tasks[0].reason.as_ref().unwrap().contains("limits.hourly_cost"));
}

#[test]
fn without_growth_only_the_task_that_takes_its_neighbours_room_runs_out_of_disk() {
    let rows = [
        tasks("within", 1, 1, 1, minutes(60)).disk(20).writing(15),
        tasks("beyond", 1, 1, 1, minutes(10)).disk(10).writing(100),
    ];
    let mut scenario = scenario(vec![node_type("only", 2, 8, 20)], rows);
    (scenario.settings.growth.enabled, scenario.settings.retries) = (false, 0);
    let summary = Trial::new(&scenario).finish();
    let [within, beyond] = &summary.tasks[..] else { panic!() };
    assert_eq!(within.attempts[0].node, beyond.attempts[0].node);
    assert_eq!((within.state, within.attempts.len()), (TaskState::Complete, 1));
    let reason = beyond.reason.as_deref().unwrap();
    assert!(reason.contains("other tasks have asked for the rest"), "{reason}");
}

#[test]
fn a_hold_that_reaches_its_limit_ends_as_it_does_on_a_node() {
    let mut scenario = writing(160);
    scenario.settings.retries = 0;
    let mut trial = Trial::new(&scenario);
    refuse_growth(&mut trial, CloudError::Throttled, minutes(120));
    let summary = trial.finish();
    let reason = summary.tasks[0].reason.as_deref().unwrap();
    assert!(reason.contains("no more arrived within scratch.hold_limit (15m)"), "{reason}");
}
