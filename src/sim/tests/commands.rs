//! What a server's user can change under a running fleet, and what a server records of it.
//!
//! The checker models one policy and no pause, so these tests step without it.

use super::*;
use crate::{
    catalog::{Enlarging, VolumeType},
    control::{Resize, ResizeError, Resized, State},
    growth::{Bound, Refusal},
    model::{Buying, CloudError, Outcome, TaskId},
};

const FIRST: TaskId = TaskId(1);

fn one_type(rows: impl IntoIterator<Item = Tasks>) -> Scenario {
    scenario(vec![node_type("only", 4, 8, 20)], rows)
}

fn start(scenario: &Scenario) -> Run<'_> {
    Run::new(scenario, Ledger::load([]).unwrap()).unwrap()
}

fn run_until(run: &mut Run<'_>, time: Duration) {
    while run.now() < time {
        run.step().unwrap();
    }
}

fn tell(run: &mut Run<'_>, facts: impl IntoIterator<Item = Fact>) {
    let now = run.now();
    let actions = control::step(&mut run.state, facts.into_iter().collect(), now);
    run.act(actions).unwrap();
}

fn state_of(run: &Run<'_>, task: u64) -> TaskState {
    run.state.status(TaskId(task)).unwrap().0
}

fn resize(run: &mut Run<'_>, resize: Resize) -> Result<Resized, ResizeError> {
    let resizing = run.state.begin_resize(FIRST, resize)?;
    assert_eq!(run.state.begin_resize(FIRST, resize), Err(ResizeError::Busy));
    tell(run, []);
    loop {
        match run.state.outcome_of(resizing) {
            Some(outcome) => return outcome,
            None => run.step().unwrap(),
        }
    }
}

#[test]
fn a_pause_buys_nothing_and_says_so_until_it_is_lifted() {
    let scenario = one_type([tasks("late", 1, 4, 4, minutes(5)).at(minutes(1))]);
    let mut run = start(&scenario);
    tell(&mut run, [Fact::Buying(Buying::Paused)]);
    run_until(&mut run, minutes(30));
    assert_eq!(run.state.totals().nodes, 0);
    assert!(run.state.status(FIRST).unwrap().1.unwrap().contains("snugfit resume"));
    tell(&mut run, [Fact::Buying(Buying::On)]);
    run_until(&mut run, minutes(45));
    assert_eq!(state_of(&run, 1), TaskState::Complete);
}

#[test]
fn going_down_lets_running_tasks_finish_and_starts_no_other() {
    let mut scenario = one_type([tasks("long", 2, 4, 4, minutes(20))]);
    scenario.policy.max_nodes = Some(1);
    let mut run = start(&scenario);
    run_until(&mut run, minutes(5));
    tell(&mut run, [Fact::Buying(Buying::Down)]);
    run_until(&mut run, minutes(60));
    assert_eq!([state_of(&run, 1), state_of(&run, 2)], [TaskState::Complete, TaskState::Waiting]);
    assert!(run.world.cloud.nodes().is_empty());
}

#[test]
fn a_raised_limit_starts_what_waited() {
    let mut scenario = one_type([tasks("long", 2, 4, 4, minutes(60))]);
    scenario.policy.max_nodes = Some(1);
    let mut run = start(&scenario);
    run_until(&mut run, minutes(5));
    run.state
        .reconfigure(&scenario.catalog, &Policy::default(), scenario.settings.clone())
        .unwrap();
    run_until(&mut run, minutes(10));
    assert_eq!(run.state.totals().running, 2);
}

#[test]
fn a_node_whose_type_has_left_the_catalog_finishes_its_task_and_goes() {
    let scenario = one_type([tasks("long", 1, 4, 4, minutes(20))]);
    let mut run = start(&scenario);
    run_until(&mut run, minutes(5));
    let other = Catalog::new(vec![node_type("other", 8, 16, 40)]);
    run.state.reconfigure(&other, &scenario.policy, scenario.settings.clone()).unwrap();
    run_until(&mut run, minutes(40));
    let summary = run.state.summary(run.now());
    assert_eq!((summary.tasks[0].state, summary.tasks[0].attempts.len()), (TaskState::Complete, 1));
    assert!(run.world.cloud.nodes().is_empty());
}

#[test]
fn either_move_adds_all_that_was_asked_even_with_growth_off() {
    let mut scenario = one_type([tasks("sort", 1, 4, 4, minutes(120)).disk(100)]);
    scenario.settings.growth.enabled = false;
    let mut run = start(&scenario);
    assert_eq!(resize(&mut run, Resize::Grow(Bytes::gib(1))), Err(ResizeError::NotRunning));
    run_until(&mut run, minutes(5));
    let gib = |resized: Resized| resized.scratch.get() / Bytes::gib(1).get();
    assert!((150..153).contains(&gib(resize(&mut run, Resize::Grow(Bytes::gib(50))).unwrap())));
    assert_eq!(run.state.totals().volumes, 1);
    assert!((170..174).contains(&gib(resize(&mut run, Resize::Attach(Bytes::gib(20))).unwrap())));
    assert_eq!(run.state.totals().volumes, 2);
}

#[test]
fn a_resize_is_refused_whole_by_the_cloud_or_a_bound() {
    let mut scenario = one_type([tasks("sort", 1, 4, 4, minutes(120)).disk(100)]);
    let fixed = VolumeType { enlarging: Enlarging::Never, ..VolumeType::gp3() };
    scenario.catalog = scenario.catalog.with_volume_type(fixed);
    scenario.settings.growth.max_size = Bytes::tib(2);
    scenario.policy.max_hourly_cost = Some(Dollars::new(250_000));
    let mut run = start(&scenario);
    run_until(&mut run, minutes(5));
    for (asked, refusal) in [
        (Resize::Grow(Bytes::gib(1)), Refusal::Unsupported),
        (Resize::Attach(Bytes::tib(3)), Bound::Size(Bytes::tib(2)).into()),
        (Resize::Attach(Bytes::tib(1)), Bound::Cost.into()),
    ] {
        assert_eq!(resize(&mut run, asked), Err(refusal.into()));
    }
    assert_eq!(run.state.totals().volumes, 1);
}

#[test]
fn every_zone_is_tried_before_a_dearer_type() {
    let types = vec![node_type("cheap", 4, 8, 20), node_type("dear", 4, 8, 30)];
    let mut scenario = scenario(types, [tasks("one", 1, 4, 4, minutes(5))]);
    scenario.settings.zones = vec!["a".to_owned(), "b".to_owned()];
    let Scenario { catalog, policy, settings, .. } = &scenario;
    let mut state = State::new(catalog, policy, settings.clone()).unwrap();
    let submissions = scenario.tasks.rows().iter().flat_map(|row| row.submissions());
    let mut facts: Vec<Fact> =
        submissions.map(Fact::Submitted).chain([Fact::AllSubmitted]).collect();
    let mut tried = Vec::new();
    while !facts.is_empty() {
        for action in control::step(&mut state, std::mem::take(&mut facts), seconds(1)) {
            let Action::Call(CloudCall::Launch(launch)) = action else { continue };
            tried.push(format!("{} {}", launch.node_type, launch.zone.as_ref().unwrap()));
            let result = Err(CloudError::Capacity("none left".to_owned()));
            facts.push(Fact::Replied { call: CloudCall::Launch(launch), result });
        }
    }
    assert_eq!(tried, ["cheap a", "cheap b", "dear a", "dear b"]);
}

#[test]
fn what_has_ended_is_handed_over_once_with_the_whole_bill() {
    let scenario = one_type([tasks("sort", 6, 2, 2, minutes(10)).disk(200)]);
    let bill = |nodes: &[crate::model::NodeSummary]| -> Dollars {
        nodes.iter().map(|node| node.machine_cost + node.disk_cost).sum()
    };
    let mut whole = start(&scenario);
    run_until(&mut whole, minutes(60));

    let (mut run, mut nodes, mut complete) = (start(&scenario), Vec::new(), Vec::new());
    while run.now() < minutes(60) {
        run.step().unwrap();
        let progress = run.state.take_progress();
        nodes.extend(progress.nodes);
        let ended = progress.tasks.iter().filter(|task| task.state == TaskState::Complete);
        complete.extend(ended.map(|task| task.id.0));
    }
    complete.sort_unstable();
    assert_eq!(complete, [1, 2, 3, 4, 5, 6]);
    assert_eq!(bill(&nodes), bill(&whole.state.summary(whole.now()).nodes));
    assert_eq!(run.state.totals(), crate::model::Totals::default());
}

#[test]
fn a_cancel_that_comes_after_a_failure_hides_it_only_if_a_retry_was_due() {
    let scenario = one_type([tasks("sort", 1, 4, 4, minutes(120))]);
    for (outcome, state) in [
        (Outcome::Exited(7), TaskState::Failed),
        (Outcome::RunnerFailed("no such output".to_owned()), TaskState::Failed),
        (Outcome::OutOfMemory { status: 137, cause: None }, TaskState::Canceled),
        (Outcome::Lost, TaskState::Canceled),
    ] {
        let mut run = start(&scenario);
        run_until(&mut run, minutes(5));
        let attempt = run.state.attempt_at(FIRST).unwrap();
        tell(
            &mut run,
            [Fact::Canceled(FIRST), Fact::Ended { attempt, outcome, measured: Default::default() }],
        );
        assert_eq!(state_of(&run, 1), state);
    }
}

#[test]
fn a_node_keeps_its_price_when_its_type_is_repriced_or_leaves_the_catalog() {
    let scenario = one_type([tasks("sort", 1, 4, 4, minutes(120))]);
    let mut run = start(&scenario);
    run_until(&mut run, minutes(5));
    let costs = |run: &Run<'_>| (run.state.hourly_cost(), run.state.open_bills(run.now()));
    let before = costs(&run);
    let mut dearer = scenario.catalog.node_types()[0].clone();
    dearer.price_on_demand = dearer.price_on_demand * 3;
    for catalog in [dearer, node_type("other", 4, 8, 90)].map(|it| Catalog::new(vec![it])) {
        run.state.reconfigure(&catalog, &scenario.policy, scenario.settings.clone()).unwrap();
        assert_eq!(costs(&run), before);
    }
}

#[test]
fn a_running_task_that_must_run_again_under_a_slip_waits_until_it_is_mended() {
    let scenario = one_type([tasks("sort", 1, 4, 4, minutes(30))]);
    let slip = Policy { max_nodes: Some(0), ..Policy::default() };
    for outcome in [Outcome::Lost, Outcome::OutOfMemory { status: 137, cause: None }] {
        let mut run = start(&scenario);
        run_until(&mut run, minutes(5));
        run.state.reconfigure(&scenario.catalog, &slip, scenario.settings.clone()).unwrap();
        let attempt = run.state.attempt_at(FIRST).unwrap();
        tell(&mut run, [Fact::Ended { attempt, outcome, measured: Default::default() }]);
        run_until(&mut run, minutes(60));
        assert_eq!((state_of(&run, 1), run.state.totals().nodes), (TaskState::Waiting, 0));
        assert!(run.state.waits()[0].reason.starts_with("waiting for the settings to allow it"));

        let Scenario { catalog, policy, settings, .. } = &scenario;
        run.state.reconfigure(catalog, policy, settings.clone()).unwrap();
        run_until(&mut run, minutes(120));
        assert_eq!(state_of(&run, 1), TaskState::Complete);
    }
}
