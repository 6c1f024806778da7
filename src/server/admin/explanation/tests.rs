use super::*;
use crate::protocol::admin::{Spend, Task};
use crate::{
    model::{Market, Preemption},
    protocol::admin::TaskName,
    task::Request,
    units::{Dollars, Millicores},
};

fn at(seconds: u64) -> Seconds {
    Seconds(Duration::from_secs(seconds))
}

fn request(memory: u64) -> TaskRequest {
    (&Request::new(Millicores::cpus(2), Bytes::gib(memory), Bytes::gib(10))).into()
}

fn event(time: u64, kind: &str, message: &str) -> Event {
    let task = Some(TaskName { id: "t1".into(), name: "align".into() });
    Event { at: at(time), kind: kind.into(), node: None, task, message: message.into() }
}

fn attempt(number: u32, [launched, ready, started, ended]: [u64; 4]) -> AttemptStory {
    AttemptStory {
        number,
        request: request(4 * u64::from(number)),
        reserved_cpus: Some(2.0),
        reserved_memory_bytes: Some(Bytes::gib(4 * u64::from(number))),
        preemption: None,
        waited_for: None,
        node: format!("n{number}"),
        node_type: Some("m5.large".into()),
        market: Some(Market::Spot),
        node_launched_at: Some(at(launched)),
        node_ready_at: Some(at(ready)),
        started_at: at(started),
        ended_at: Some(at(ended)),
        exit_codes: vec![0],
        held_seconds: at(0),
        peak_memory_bytes: None,
        peak_swap_bytes: None,
        peak_scratch_bytes: None,
        cpu_seconds: None,
        cpus_used: None,
        read_bytes: None,
        written_bytes: None,
    }
}

fn story(state: State, reason: Option<&str>) -> Story {
    let task = Task {
        id: "t1".into(),
        name: "align".into(),
        kind: "align".into(),
        workflow: None,
        state,
        reason: reason.map(str::to_owned),
        request: request(4),
        attempts: 0,
        restarts: 0,
        node: None,
        submitted_at: at(0),
        started_at: None,
        ended_at: state.has_ended().then(|| at(900)),
        exit_code: None,
        reserved_cpus: None,
        reserved_memory_bytes: None,
        cpus_used: None,
        memory_used_bytes: None,
        peak_scratch_bytes: None,
    };
    Story { now: at(960), task, history: vec![], events: vec![], cost: None, lines: vec![] }
}

#[test]
fn an_eventful_task_is_explained_in_order() {
    let first = AttemptStory {
        held_seconds: at(12),
        peak_memory_bytes: Some(Bytes::gib(4)),
        peak_swap_bytes: Some(Bytes::mib(512)),
        cpu_seconds: Some(at(570)),
        read_bytes: Some(Bytes::gib(2)),
        written_bytes: Some(Bytes::gib(9)),
        ..attempt(1, [30, 90, 90, 400])
    };
    let waited_for = Some("the fleet is at its limit of 1 node; raise it".to_owned());
    let second = AttemptStory { waited_for, ..attempt(2, [420, 480, 480, 900]) };
    let events = vec![
        event(100, "task-held", "held"),
        event(112, "disk-grown", "grew scratch s1 on n1 from 10 GiB to 15 GiB"),
        event(400, "task-retried", "ran out of memory; retry 1 of 2 gets 8 GiB"),
    ];
    let cost = Some(Spend::new(Dollars::new(20_000), Dollars::new(300), Dollars::new(4_000)));
    let story =
        Story { history: vec![first, second], events, cost, ..story(State::Complete, None) };
    assert_eq!(
        lines(&story),
        [
            "Submitted 16m ago, asking for 2 cpus, 4 GiB of memory and 10 GiB of disk.",
            "Waited 1m 30s: 30s for tasks to share a node with; then 1m for n1 to boot.",
            "Attempt 1 ran for 5m 10s on n1 (m5.large, spot).",
            "After 22s: grew scratch s1 on n1 from 10 GiB to 15 GiB.",
            "It was held for 12s while space arrived.",
            "It used at most 4 GiB of memory (up to 512 MiB of it in swap).",
            "It took 9m 30s of cpu time, read 2 GiB and wrote 9 GiB.",
            "It ran out of memory; retry 1 of 2 gets 8 GiB.",
            "Waited 1m 20s: 20s (\"the fleet is at its limit of 1 node\"); then 1m for n2 to boot.",
            "Attempt 2 ran for 7m on n2 (m5.large, spot), with 2 cpus, 8 GiB of memory and 10 GiB of disk.",
            "Completed 1m ago, with exit code 0.",
            "It cost $0.0243: $0.0200 compute, $0.0003 disk and $0.0040 idle.",
        ]
    );
}

#[test]
fn memory_that_was_learned_from_siblings_is_explained() {
    let first = AttemptStory { request: request(8), ..attempt(1, [0, 0, 0, 300]) };
    let told = lines(&Story { history: vec![first], ..story(State::Complete, None) });
    assert!(told[3].ends_with("because its kind has needed that."), "{told:?}");
}

#[test]
fn a_restart_is_told_with_its_cause_and_as_no_retry() {
    let told = |cause| {
        let first = AttemptStory {
            reserved_cpus: Some(0.5),
            reserved_memory_bytes: Some(Bytes::gib(1)),
            preemption: Some(cause),
            peak_memory_bytes: Some(Bytes::gib(3)),
            cpu_seconds: Some(at(75)),
            cpus_used: Some(0.25),
            ..attempt(1, [0, 0, 0, 300])
        };
        let second = AttemptStory { request: request(4), ..attempt(2, [0, 0, 300, 900]) };
        lines(&Story { history: vec![first, second], ..story(State::Complete, None) })
    };
    assert_eq!(
        told(Preemption::NodeShort)[2..11],
        [
            "Attempt 1 ran for 5m on n1 (m5.large, spot).",
            "It had 0.5 cpus and 1 GiB of memory reserved, and could use all that it asked for.",
            "It used at most 3 GiB of memory.",
            "It took 1m 15s of cpu time (0.25 cpus on average).",
            "It was stopped for a restart, because n1 ran short of memory while it was using more than was reserved for it.",
            "That is no failure and no retry, and from then on all that the task asks for is reserved.",
            "Waited 0s to start.",
            "Attempt 2 ran for 10m on n2 (m5.large, spot).",
            "Completed 1m ago, with exit code 0.",
        ]
    );
    assert!(told(Preemption::Straggler)[6].contains("far longer than others of its kind"));
}

#[test]
fn a_task_that_never_started_gives_its_reason() {
    let told = |state, reason| lines(&story(state, reason))[1..].to_vec();
    assert_eq!(told(State::Queued, Some("paused")), ["Has not started after 16m: paused."]);
    assert_eq!(told(State::SystemError, Some("big\n  table")), ["Could not run: big", "  table"]);
    assert_eq!(told(State::Canceled, None), ["Was canceled 1m ago, after waiting for 15m."]);
}

#[test]
fn a_long_run_of_growth_is_summed_up() {
    let events: Vec<_> = (1..=30).map(|time| event(time, "disk-grown", "grew")).collect();
    assert_eq!(
        growths(&events.iter().collect::<Vec<_>>(), &attempt(1, [0, 0, 0, 60])),
        [
            "After 1s: grew.",
            "Then 28 more changes of its space, which --json lists.",
            "After 30s: grew."
        ]
    );
}

#[test]
fn overlapping_holds_count_once_and_an_open_one_until_now() {
    let holds =
        [(5, "held"), (10, "held"), (12, "held"), (14, "released"), (20, "released"), (30, "held")];
    let events = holds.map(|(time, what)| event(time, &format!("task-{what}"), ""));
    assert_eq!(held_so_far(&events, at(8), at(33)), at(13));
}
