//! Right-sizing: what tasks reserve, what is learned, and what happens when a node runs short.

use super::*;
use crate::{
    catalog::EngineKind,
    model::{AttemptSummary, Observation, Preemption},
    task::Reservation,
    units::Throughput,
};

fn attempts(summary: &Summary) -> impl Iterator<Item = &AttemptSummary> {
    summary.tasks.iter().flat_map(|task| &task.attempts)
}

fn history_of(rows: impl IntoIterator<Item = Tasks>) -> Vec<Observation> {
    scenario(size_range(), rows).tasks.observations(Speed::ONE).collect()
}

fn first_reservation(scenario: &Scenario) -> Reservation {
    Trial::new(scenario).finish().tasks[0].attempts[0].reserved.unwrap()
}

fn align(count: u64) -> Tasks {
    tasks("align", count, 8, 32, minutes(60)).uses(2.0, "4GiB")
}

#[test]
fn a_first_run_costs_less_than_its_requests_and_a_second_less_again() {
    let waves = || (0..4).map(|wave| align(8).at(minutes(20 * wave)));
    let cold = sized(size_range(), waves());
    let warm = Scenario { history: history_of(waves()), ..cold.clone() };
    let [as_asked, cold, warm] =
        [scenario(size_range(), waves()), cold, warm].map(|it| bill(&Trial::new(&it).finish()));
    assert!(cold < 0.7 * as_asked && warm < 0.35 * as_asked, "{as_asked} {cold} {warm}");
}

#[test]
fn a_task_is_told_its_request_whatever_it_reserves() {
    let scenario = Scenario { history: history_of([align(20)]), ..sized(size_range(), [align(1)]) };
    let summary = Trial::new(&scenario).finish();
    let AttemptSummary { request, reserved, .. } = &summary.tasks[0].attempts[0];
    assert_eq!((request.cpus, request.memory), (Millicores::cpus(8), Bytes::gib(32)));
    assert_eq!(reserved.unwrap().cpus, Millicores::cpus(2));
    assert_eq!(summary.nodes[0].node_type, "m2");
}

#[test]
fn when_all_take_their_whole_requests_at_once_each_completes_with_no_retry() {
    let greedy = tasks("align", 12, 8, 32, minutes(60)).uses(2.0, "32GiB");
    let mut scenario =
        Scenario { history: history_of([align(20)]), ..sized(size_range(), [greedy]) };
    scenario.settings.retries = 0;
    let mut trial = Trial::new(&scenario);
    let summary = trial.finish();
    assert_eq!(count(&summary, TaskState::Complete), 12);
    let restarted = attempts(&summary).filter(|it| it.preemption == Some(Preemption::NodeShort));
    assert!(restarted.count() >= 6);
    assert!(trial.messages(EventKind::TaskRetried).is_empty());
    assert!(trial.messages(EventKind::TaskRestarted)[0].contains("all of its 8 cpus and 32 GiB"));
}

#[test]
fn a_task_within_its_reservation_outlives_a_greedy_neighbour() {
    let greedy = align(1).uses(2.0, "32GiB");
    let types = vec![node_type("only", 16, 32, 80)];
    let scenario =
        Scenario { history: history_of([align(20)]), ..sized(types, [greedy, align(5)]) };
    let summary = Trial::new(&scenario).finish();
    let counts: Vec<usize> = summary.tasks.iter().map(|task| task.attempts.len()).collect();
    assert_eq!(counts, [2, 1, 1, 1, 1, 1]);
}

#[test]
fn a_task_that_must_not_be_restarted_is_reserved_in_full_and_never_retried() {
    let over = align(1).uses(2.0, "40GiB").never_restarted();
    let scenario = Scenario { history: history_of([align(20)]), ..sized(size_range(), [over]) };
    let summary = Trial::new(&scenario).finish();
    let [attempt] = &summary.tasks[0].attempts[..] else { panic!("{summary:?}") };
    assert_eq!(attempt.reserved.unwrap().memory, Bytes::gib(32));
    assert!(summary.tasks[0].reason.as_deref().unwrap().ends_with("must not be restarted"));
}

#[test]
fn a_task_is_not_slowed_past_its_time_limit() {
    let mut busy = align(4).uses(8.0, "4GiB");
    busy.0.request.time_limit = Some(minutes(61).try_into().unwrap());
    let scenario = Scenario { history: history_of([align(20)]), ..sized(size_range(), [busy]) };
    assert_eq!(count(&Trial::new(&scenario).finish(), TaskState::Complete), 4);
}

#[test]
fn once_a_kind_has_needed_more_than_it_asks_its_siblings_start_with_more() {
    let row = tasks("sort", 4, 1, 1, minutes(1)).memory("256MiB").uses(1.0, "360MiB");
    let mut scenario = scenario(vec![node_type("only", 1, 4, 5)], [row]);
    scenario.policy.max_nodes = Some(1);
    let attempts_of = |scenario: &Scenario| -> Vec<usize> {
        Trial::new(scenario).finish().tasks.iter().map(|task| task.attempts.len()).collect()
    };
    assert_eq!(attempts_of(&scenario), [2, 2, 2, 2]);
    scenario.settings.sizing.raises = true;
    assert_eq!(attempts_of(&scenario), [2, 1, 1, 1]);
}

#[test]
fn siblings_get_the_limit_that_sufficed_and_go_back_once_none_needs_it() {
    let row = |count, used| tasks("sort", count, 1, 8, minutes(1)).uses(1.0, used);
    let mut scenario =
        scenario(vec![node_type("only", 1, 15, 5)], [row(1, "11GiB"), row(60, "1GiB")]);
    (scenario.policy.max_nodes, scenario.settings.sizing.raises) = (Some(1), true);
    let summary = Trial::new(&scenario).finish();
    let had = [0, 1, 60].map(|task| summary.tasks[task].attempts.last().unwrap().request.memory);
    assert_eq!((had, attempts(&summary).count()), ([12, 12, 8].map(Bytes::gib), 62));
}

#[test]
fn one_imported_peak_among_many_raises_nothing() {
    let had = |within| {
        let history = history_of([align(within), align(1).uses(2.0, "100GiB")]);
        let scenario = Scenario { history, ..sized(size_range(), [align(1)]) };
        Trial::new(&scenario).finish().tasks[0].attempts[0].request.memory
    };
    assert_eq!([had(30), had(3)], [32, 125].map(Bytes::gib));
}

#[test]
fn memory_that_was_learned_does_not_make_a_task_unfit() {
    let history = history_of([tasks("sort", 1, 1, 3, minutes(9)).uses(1.0, "9GiB")]);
    let row = tasks("sort", 1, 1, 3, minutes(9)).uses(1.0, "2GiB");
    let scenario = Scenario { history, ..sized(vec![node_type("only", 1, 4, 5)], [row]) };
    assert_eq!(count(&Trial::new(&scenario).finish(), TaskState::Complete), 1);
}

#[test]
fn a_test_run_on_tiny_inputs_does_not_ruin_the_real_one() {
    for (length, cpus, gib) in [(10, 8, 32), (180, 8, 32), (10, 2, 6)] {
        for apart in [0, 3] {
            let tiny = tasks("align", 40, cpus, gib, seconds(length)).uses(0.6, "100MiB");
            assert_not_misled(history_of([tiny.clone()]), apart);
            assert_not_misled(without_requests(history_of([tiny])), apart);
        }
    }
}

#[test]
fn test_runs_that_displace_a_real_one_do_not_ruin_the_next() {
    let tiny = tasks("align", 30, 8, 32, seconds(10)).uses(0.6, "100MiB");
    let real = history_of([align(20).uses(5.0, "12GiB")]);
    assert_not_misled([real, history_of(vec![tiny; 8])].concat(), 0);
}

#[test]
fn a_test_run_is_known_for_one_though_it_is_imported_with_a_real_run_of_other_kinds() {
    let tiny = tasks("align", 30, 8, 32, seconds(10)).uses(0.6, "100MiB");
    let other = tasks("call", 1, 1, 1, minutes(60));
    assert_not_misled([history_of([tiny]), history_of([other])].concat(), 0);
}

fn without_requests(history: Vec<Observation>) -> Vec<Observation> {
    let strip = |it| Observation { cpus: Millicores::ZERO, memory: Bytes::ZERO, ..it };
    history.into_iter().map(strip).collect()
}

#[test]
fn a_history_with_no_requests_teaches_the_amounts_that_were_used() {
    let history = without_requests(history_of([align(20)]));
    let scenario = Scenario { history, ..sized(size_range(), [align(1)]) };
    let Reservation { cpus, memory } = first_reservation(&scenario);
    assert_eq!(cpus, Millicores::cpus(2));
    assert!((Bytes::gib(4)..Bytes::gib(7)).contains(&memory), "{memory}");
    let learned = Trial::new(&scenario).run.state.learned().remove(0);
    assert_eq!((learned.highest_peak, learned.raised_memory), (Some(Bytes::gib(4)), None));
}

#[test]
fn a_history_with_no_requests_is_a_better_guide_than_a_far_size() {
    let far = history_of([tasks("align", 1, 1, 1, minutes(60)).uses(0.1, "100MiB")]);
    let history = [without_requests(history_of([align(20)])), far].concat();
    let reserved = first_reservation(&Scenario { history, ..sized(size_range(), [align(1)]) });
    assert_eq!(reserved.cpus, Millicores::cpus(2));
}

#[test]
fn a_history_with_no_request_for_cpus_raises_memory_too() {
    let mut history = history_of([align(1).uses(2.0, "40GiB")]);
    history[0].cpus = Millicores::ZERO;
    let summary = Trial::new(&Scenario { history, ..sized(size_range(), [align(1)]) }).finish();
    assert_eq!(summary.tasks[0].attempts[0].request.memory, Bytes::gib(50));
}

#[test]
fn a_raise_ends_too_where_no_peak_is_measured() {
    let over = tasks("sort", 1, 1, 8, minutes(1)).uses(1.0, "11GiB");
    let mut history = history_of([over]);
    let unmeasured = Observation { memory_used: None, ..history[0].clone() };
    let raised = |history| {
        let scenario = Scenario { history, ..sized(size_range(), [align(1)]) };
        Trial::new(&scenario).run.state.learned()[0].raised_memory.is_some()
    };
    history.extend(vec![unmeasured.clone(); 49]);
    assert!(raised(history.clone()));
    history.push(unmeasured);
    assert!(!raised(history));
}

#[test]
fn a_kind_can_be_forgotten_after_the_record_of_one_size_was_dropped() {
    let tiny = tasks("align", 5, 8, 32, seconds(10)).uses(0.6, "100MiB");
    let history = history_of([tiny, align(5).memory("8GiB")]);
    let scenario = Scenario { history, ..sized(size_range(), [align(1)]) };
    let mut trial = Trial::new(&scenario);
    trial.run_until(minutes(30));
    assert_eq!(trial.run.state.learned().len(), 1);
    assert!(trial.run.state.forget("align"));
}

fn assert_not_misled(history: Vec<Observation>, minutes_apart: u64) {
    let real = (0..10).map(|wave| align(4).uses(5.0, "12GiB").at(minutes(minutes_apart * wave)));
    let cold = sized(size_range(), real);
    let misled = Scenario { history, ..cold.clone() };
    let [cold, misled] = [cold, misled].map(|it| Trial::new(&it).finish());
    assert_eq!(attempts(&misled).count(), 40);
    let time = |summary: &Summary| -> f64 {
        attempts(summary).map(|it| (it.ended_at.unwrap() - it.started_at).as_secs_f64()).sum()
    };
    assert!(time(&misled) < 1.03 * time(&cold), "{} {}", time(&misled), time(&cold));
    assert!(bill(&misled) < 1.15 * bill(&cold), "{} {}", bill(&misled), bill(&cold));
}

#[test]
fn a_kind_that_was_held_back_by_too_few_cpus_gets_more_until_it_is_not() {
    let busy = |wave: u64| align(4).uses(7.0, "4GiB").at(minutes(400 * wave));
    let history = history_of([align(1).uses(4.0, "4GiB")]);
    let scenario = Scenario { history, ..sized(size_range(), (0..8).map(busy)) };
    let summary = Trial::new(&scenario).finish();
    let time = |it: &AttemptSummary| it.ended_at.unwrap() - it.started_at;
    let times: Vec<Duration> = attempts(&summary).map(time).collect();
    assert!(times[0] > minutes(90) && times[31] < minutes(63), "{times:?}");
}

#[test]
fn tasks_that_wait_for_their_disk_are_not_given_more_neighbours() {
    let reader = |number: u64| {
        let mut row =
            tasks("scan", 1, 1, 4, minutes(60)).uses(1.0, "200MiB").at(minutes(10 * number));
        (row.1.used.bytes_read, row.1.used.bytes_written) =
            (Some(Bytes::gib(300)), Some(Bytes::ZERO));
        row
    };
    let narrow =
        NodeType { disk_throughput: Some(Throughput::new(60)), ..node_type("only", 2, 16, 10) };
    let rows = || (0..30).map(reader);
    let [as_asked, sized] = [scenario(vec![narrow.clone()], rows()), sized(vec![narrow], rows())]
        .map(|it| {
            let summary = Trial::new(&it).finish();
            attempts(&summary).map(|it| it.ended_at.unwrap() - it.started_at).max().unwrap()
        });
    assert!(sized <= as_asked.mul_f64(1.05), "{sized:?} {as_asked:?}");
}

#[test]
fn another_size_of_request_is_sized_by_the_nearest_with_more_caution() {
    let history = history_of([align(20)]);
    let reserved = |row| {
        first_reservation(&Scenario { history: history.clone(), ..sized(size_range(), [row]) })
    };
    let (same, doubled) = (reserved(align(1)), reserved(align(1).memory("64GiB")));
    let unknown = first_reservation(&sized(size_range(), [align(1).memory("64GiB")]));
    assert!(same.memory * 2 <= doubled.memory && doubled.memory * 2 < unknown.memory);
}

#[test]
fn running_tasks_give_up_cpus_only_where_the_engine_allows_that() {
    let nodes_under = |engine| {
        let rows = [
            align(1).uses(1.0, "1GiB").memory("4GiB"),
            tasks("late", 1, 4, 4, minutes(5)).at(minutes(20)),
        ];
        let mut scenario = sized(vec![node_type("only", 8, 64, 40)], rows.map(|row| row.disk(0)));
        scenario.policy.engine = engine;
        Trial::new(&scenario).finish().nodes.len()
    };
    assert_eq!([EngineKind::Local, EngineKind::Kubernetes].map(nodes_under), [1, 2]);
}

#[test]
fn what_was_learned_outlives_a_restart_and_can_be_forgotten() {
    let scenario = sized(size_range(), [align(6)]);
    let mut trial = Trial::new(&scenario);
    trial.finish();
    let learned = trial.run.state.learned();
    assert_eq!((learned[0].tasks, learned[0].highest_peak), (6, Some(Bytes::gib(4))));
    trial.run.restart(seconds(1)).unwrap();
    assert_eq!(trial.run.state.learned(), learned);
    assert_eq!(
        ["align", "align", "other"].map(|it| trial.run.state.forget(it)),
        [true, false, false]
    );
    trial.run.restart(seconds(1)).unwrap();
    assert_eq!(trial.run.state.learned(), []);
}

#[test]
fn the_history_is_bounded_and_keeps_the_kinds_that_tasks_have() {
    let scenario = sized(size_range(), [align(1)]);
    let mut trial = Trial::new(&scenario);
    trial.run_until(minutes(5));
    let sample = history_of([align(1)]).remove(0);
    let of_kind = |number| Observation { kind: format!("kind{number}").into(), ..sample.clone() };
    let of_size = |cpus| Observation { cpus: Millicores::cpus(cpus), ..sample.clone() };
    trial.run.state.import((0..11_000).map(of_kind).chain((1..100).map(of_size)).collect());
    trial.run.restart(seconds(1)).unwrap();
    let learned = trial.run.state.learned();
    assert_eq!(learned.iter().filter(|it| &*it.kind == "align").count(), 16);
    assert!(learned.len() < 10_000);
    assert_eq!(&*trial.run.state.summary(minutes(6)).tasks[0].kind, "align");
}
