use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::{
    model::{
        AttemptSummary, EventKind, Market, NodeId, NodeSummary, Preemption, Site, TaskState,
        TaskSummary, Usable,
    },
    task::{Consumption, Request, Reservation},
    units::{Bytes, Dollars, Millicores},
};

const HOSTILE: &str = "<script>alert(1)</script>\x1b[2J";

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Four cpus and 8 GiB, at a cent a second.
fn node(id: u64, launched_at: u64, ended_at: u64) -> NodeSummary {
    NodeSummary {
        id: NodeId(id),
        node_type: "small".into(),
        market: Market::OnDemand,
        usable: Usable {
            cpus: Millicores::cpus(4),
            memory: Bytes::gib(8),
            local_disk: Bytes::ZERO,
        },
        scratch: Bytes::gib(10),
        launched_at: seconds(launched_at),
        ready_at: Some(seconds(launched_at + 1)),
        ended_at: Some(seconds(ended_at)),
        machine_cost: Dollars::new(10_000) * (ended_at - launched_at).max(60),
        disk_cost: Dollars::new(50_000),
    }
}

/// Two cpus and 2 GiB, submitted at the start.
fn task(id: u64, node: u64, started_at: u64, ended_at: u64) -> TaskSummary {
    let attempt = AttemptSummary {
        waited_for: None,
        number: 1,
        node: Site::Node(NodeId(node)),
        request: Request::new(Millicores::cpus(2), Bytes::gib(2), Bytes::gib(8)),
        started_at: seconds(started_at),
        ended_at: Some(seconds(ended_at)),
        held_for: Duration::ZERO,
        peak_scratch: None,
        consumption: None,
        reserved: None,
        peak_memory: None,
        preemption: None,
    };
    TaskSummary {
        id: TaskId(id),
        kind: "align".into(),
        state: TaskState::Complete,
        submitted_at: Duration::ZERO,
        attempts: vec![attempt],
        reason: None,
        exit_status: Some(0),
    }
}

/// One node of 100 s, on which some task runs from 10 s to 60 s and from 70 s to 80 s.
fn overlapping_tasks() -> Summary {
    let tasks = vec![task(0, 1, 10, 50), task(1, 1, 20, 60), task(2, 1, 70, 80)];
    Summary { until: seconds(100), nodes: vec![node(1, 0, 100)], tasks }
}

struct Rendered {
    text: String,
    json: Value,
    html: String,
}

fn render(summary: &Summary, events: &[Event], name: &str, other: Option<Simulation>) -> Rendered {
    let report = RunReport {
        title: name,
        summary,
        events,
        task_name: &|id| format!("{name} ({})", id.0),
        catalog: &Catalog::new(Vec::new()),
        simulation: other,
    };
    let (mut text, mut json) = (Vec::new(), Vec::new());
    report.write_text(&mut text, crate::report::Width::Unbounded).unwrap();
    report.write_json(&mut json).unwrap();
    let (text, json) = (String::from_utf8(text).unwrap(), serde_json::from_slice(&json).unwrap());
    Rendered { text, json, html: report.html() }
}

#[test]
fn idle_is_the_machine_time_in_which_no_task_ran() {
    let Rendered { json, text, .. } = render(&overlapping_tasks(), &[], "align", None);
    let bill = ["cost", "compute_cost", "disk_cost", "idle_cost"].map(|key| json[key].clone());
    assert_eq!(bill, [json!(1.05), json!(0.6), json!(0.05), json!(0.4)]);
    assert!(text.contains("$1.05 = compute $0.60 + disk $0.05 + idle $0.40"), "{text}");
}

#[test]
fn the_rest_of_a_minimum_bill_is_idle() {
    let summary =
        Summary { until: seconds(15), nodes: vec![node(1, 0, 15)], tasks: vec![task(0, 1, 0, 15)] };
    assert_eq!(render(&summary, &[], "align", None).json["idle_cost"], json!(0.45));
}

#[test]
fn waits_utilisation_and_scratch_follow_from_the_attempts() {
    let json = render(&overlapping_tasks(), &[], "align", None).json;
    assert_eq!(json["makespan"], 80);
    assert_eq!(json["waits"], json!({"median": 20, "p95": 70, "longest": 70}));
    assert_eq!(
        json["utilisation"],
        json!({
            "cpus": 0.45, "memory": 0.225, "reserved_cpus": 0.45, "reserved_memory": 0.225,
            "cpus_used": null, "memory_used": null,
        })
    );
    assert_eq!(json["nodes"][0]["scratch_bytes"], Bytes::gib(16).get());
}

#[test]
fn a_task_is_described_by_its_last_attempt_to_the_millisecond() {
    let mut summary = overlapping_tasks();
    let mut second = summary.tasks[2].attempts[0].clone();
    second.started_at = Duration::from_micros(70_123_456);
    summary.tasks[0].attempts.push(second);
    let expected = json!({
        "id": "t0", "name": "align (0)", "kind": "align", "state": "complete", "node": "n1",
        "attempts": 2, "submitted_at": 0, "first_started_at": 10, "cost": 0.524353,
        "started_at": 70.123, "ended_at": 80, "exit_status": 0, "retries": 1, "restarts": 0,
        "cpus": 2, "reserved_cpus": 2, "cpus_used": null, "memory_bytes": Bytes::gib(2),
        "reserved_memory_bytes": Bytes::gib(2), "memory_used_bytes": null,
    });
    assert_eq!(render(&summary, &[], "align", None).json["tasks"][0], expected);
}

#[test]
fn a_free_run_shows_its_nodes_and_results_but_no_dollars() {
    let mut summary = overlapping_tasks();
    (summary.nodes[0].machine_cost, summary.nodes[0].disk_cost) = (Dollars::ZERO, Dollars::ZERO);
    let Rendered { text, html, .. } = render(&summary, &[], "align", None);
    let (page, _script) = html.split_once("<script").unwrap();
    assert!(!text.contains('$') && !page.contains('$'), "{text}");
    assert!(text.contains("n1") && text.contains("align (2)"), "{text}");
    assert!(text.contains("3 tasks complete"), "{text}");
}

#[test]
fn a_simulation_is_compared_and_says_what_it_leaves_out() {
    let fixed_disk = Some(FixedDisk { size: Bytes::gib(500), disk_cost: Dollars::new(200_000) });
    let simulation = Simulation {
        node_per_task: Dollars::new(2_100_000),
        fixed_disk,
        delays: Delays { cpus: seconds(9), disk: seconds(45) },
        has_disk_traffic: true,
        interruption_rate: Some(0.025),
    };
    let Rendered { text, json, html } = render(&overlapping_tasks(), &[], "a", Some(simulation));
    let model = [
        "a model",
        "image pulls",
        "45s for them in all, 50%",
        "9s for them in all, 10%",
        "2.5% of spot nodes",
    ];
    for part in ["$2.10", "50% less", "500 GiB", "75% less"].into_iter().chain(model) {
        assert!(
            text.contains(part) && html.replace('\u{a0}', " ").contains(part),
            "{part} in {text}"
        );
    }
    assert_eq!(json["node_per_task_cost"], json!(2.1));
    assert_eq!([&json["disk_delay"], &json["cpu_delay"]], [45, 9]);
    assert_eq!((&json["modelled"], &json["interruption_rate"]), (&json!(true), &json!(0.025)));
}

#[test]
fn a_task_has_its_first_start_and_the_cost_of_all_its_attempts() {
    let mut summary = overlapping_tasks();
    let retry = summary.tasks.remove(2).attempts;
    summary.tasks[0].attempts.extend(retry);
    let tasks = &render(&summary, &[], "align", None).json["tasks"];
    assert_eq!([&tasks[0]["first_started_at"], &tasks[0]["started_at"]], [10, 70]);
    let costs = [0, 1].map(|task| tasks[task]["cost"].as_f64().unwrap());
    // They ran for 50 s and 40 s, with equal requests.
    assert!((costs[0] - 1.05 * 5.0 / 9.0).abs() < 1e-5, "{costs:?}");
    assert!((costs[0] + costs[1] - 1.05).abs() < 1e-9, "{costs:?}");
}

/// Gives the task's attempt a reservation of `cpus` and 1 GiB, of which it uses half a cpu and 512 MiB.
fn right_size(task: &mut TaskSummary, cpus: u64) {
    let attempt = &mut task.attempts[0];
    let cpu_time = Some((attempt.ended_at.unwrap() - attempt.started_at) / 2);
    attempt.reserved = Some(Reservation { cpus: Millicores::cpus(cpus), memory: Bytes::gib(1) });
    attempt.consumption = Some(Consumption { cpu_time, ..Consumption::UNKNOWN }.into());
    attempt.peak_memory = Some(Bytes::mib(512));
}

fn micros(entries: &Value) -> Vec<u64> {
    let cost = |entry: &Value| (entry["cost"].as_f64().unwrap() * 1e6).round() as u64;
    entries.as_array().unwrap().iter().map(cost).collect()
}

#[test]
fn utilisation_shows_use_beside_reservations_and_requests_that_pass_the_node() {
    let mut tasks: Vec<_> = (0..4).map(|id| task(id, 1, 0, 100)).collect();
    tasks.iter_mut().for_each(|task| right_size(task, 1));
    let summary = Summary { until: seconds(100), nodes: vec![node(1, 0, 100)], tasks };
    let Rendered { text, json, html } = render(&summary, &[], "align", None);
    let shares = json!({
        "cpus": 2.0, "reserved_cpus": 1.0, "cpus_used": 0.5,
        "memory": 1.0, "reserved_memory": 0.5, "memory_used": 0.25,
    });
    assert_eq!(json["utilisation"], shares);
    assert!(text.contains("cpus, 50% used, 100% reserved, 200% asked for"), "{text}");
    assert!(html.contains("<dt>Memory used</dt><dd class=\"figure\">25%"));
    for cell in ["2 cpus, 2 GiB", "1 cpu, 1 GiB", "0.5 cpus, 512 MiB"] {
        assert!(text.contains(cell) && html.contains(cell), "{cell} in {text}");
    }
    let kind = json!({
        "kind": "align", "tasks": 4, "cost": 1.05, "run_time": 400,
        "cpus": 2, "reserved_cpus": 1, "cpus_used": 0.5, "memory_bytes": Bytes::gib(2),
        "reserved_memory_bytes": Bytes::gib(1), "memory_used_bytes": Bytes::mib(512),
        "highest_memory_bytes": Bytes::mib(512),
    });
    assert_eq!(json["kinds"], json!([kind]));
}

#[test]
fn a_hold_lowers_no_mean_and_an_attempt_that_was_not_measured_counts_as_reserved() {
    let mut tasks = vec![task(0, 1, 0, 100), task(1, 1, 0, 100)];
    right_size(&mut tasks[0], 1);
    tasks[0].attempts[0].held_for = seconds(50);
    let summary = Summary { until: seconds(100), nodes: vec![node(1, 0, 100)], tasks };
    let json = render(&summary, &[], "align", None).json;
    assert_eq!([&json["tasks"][0]["cpus_used"], &json["kinds"][0]["cpus_used"]], [1, 1]);
    assert_eq!(json["utilisation"]["cpus_used"], (50.0 + 200.0) / 400.0);
}

#[test]
fn tasks_pay_by_what_was_reserved_and_share_the_nodes_that_ran_nothing() {
    let mut tasks = vec![task(0, 1, 0, 100), task(1, 1, 0, 100), task(2, 1, 0, 100)];
    right_size(&mut tasks[0], 1);
    (tasks[1].kind, tasks[2].state, tasks[2].attempts) = ("call".into(), TaskState::Unfit, vec![]);
    let mut nodes = vec![node(1, 0, 90), node(2, 0, 60)];
    (nodes[0].disk_cost, nodes[1].disk_cost) = (Dollars::ZERO, Dollars::ZERO);
    let Rendered { text, json, html } =
        render(&Summary { until: seconds(100), nodes, tasks }, &[], "align", None);
    assert_eq!(micros(&json["tasks"]), [500_000, 1_000_000, 0]);
    assert_eq!(micros(&json["kinds"]), [1_000_000, 500_000]);
    assert_eq!([&json["cost"], &json["empty_node_cost"]], [1.5, 0.6]);
    let note = "$0.6000 went on 1 node that ran no task";
    assert!(text.contains(note) && html.contains(note), "{text}");
}

#[test]
fn the_costs_of_tasks_and_of_kinds_sum_to_the_bill_exactly() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..50 {
        let mut nodes: Vec<_> =
            (0..8).map(|id| node(id, id * 20, id * 20 + random.u64(..99))).collect();
        nodes.iter_mut().for_each(|node| node.disk_cost = Dollars::new(random.u64(..99_999)));
        let any_task = |id| {
            let start = random.u64(..200);
            let mut task = task(id, random.u64(..7), start, start + random.u64(..50));
            task.kind = format!("kind-{}", random.u8(..4)).as_str().into();
            right_size(&mut task, random.u64(..3));
            task
        };
        let tasks = (0..30).map(any_task).collect();
        let json = render(&Summary { until: seconds(300), nodes, tasks }, &[], "align", None).json;
        let sums = ["tasks", "kinds"].map(|list| micros(&json[list]).iter().sum::<u64>());
        assert_eq!(sums, [micros(&json!([json]))[0]; 2]);
        assert!(micros(&json["kinds"]).is_sorted_by(|one, next| one >= next));
    }
}

#[test]
fn restarts_are_shown_apart_from_retries() {
    let mut summary = overlapping_tasks();
    let later: Vec<_> = summary.tasks.drain(1..).flat_map(|task| task.attempts).collect();
    summary.tasks[0].attempts[0].preemption = Some(Preemption::Straggler);
    summary.tasks[0].attempts.extend(later);
    let Rendered { text, json, html } = render(&summary, &[], "align", None);
    let task = &json["tasks"][0];
    assert_eq!([&task["attempts"], &task["retries"], &task["restarts"]], [3, 1, 1]);
    assert_eq!([&json["retries"], &json["restarts"]], [1, 1]);
    for part in ["complete, 1 retry, 1 restart", "1 retry and 1 restart (1 as a straggler)"] {
        assert!(text.contains(part) && html.contains(part), "{part} in {text}");
    }
}

#[test]
fn kinds_that_end_alike_are_told_apart() {
    let mut summary = overlapping_tasks();
    for (task, path) in summary.tasks.iter_mut().zip(["BAM:INDEX", "CRAM:INDEX", "CRAM:STATS"]) {
        task.kind = format!("NFCORE_SAREK:SAREK:{path}").as_str().into();
    }
    let text = render(&summary, &[], "align", None).text;
    assert!(
        ["\nBAM:INDEX ", "\nCRAM:INDEX ", "\nSTATS "].iter().all(|it| text.contains(it)),
        "{text}"
    );
}

#[test]
fn tasks_that_fail_alike_share_one_reason() {
    let mut summary = overlapping_tasks();
    for task in &mut summary.tasks[1..] {
        (task.state, task.reason) = (TaskState::Failed, Some("ran out of memory".into()));
    }
    let text = render(&summary, &[], "align", None).text;
    assert!(text.contains("3 tasks: 1 complete, 2 failed"), "{text}");
    assert!(text.contains("2 tasks failed: align (1), align (2)\n  ran out of memory\n"), "{text}");
}

#[test]
fn users_text_stays_text() {
    let mut summary = overlapping_tasks();
    summary.nodes[0].node_type = HOSTILE.into();
    let task = &mut summary.tasks[0];
    (task.kind, task.state, task.reason) =
        (HOSTILE.into(), TaskState::Failed, Some(HOSTILE.into()));
    let event = Event {
        at: seconds(30),
        kind: EventKind::DiskGrown,
        node: Some(NodeId(1)),
        task: Some(TaskId(0)),
        message: HOSTILE.into(),
    };
    let Rendered { text, json, html } = render(&summary, &[event], HOSTILE, None);
    assert!(!text.contains('\x1b') && !html.contains('\x1b'));
    assert!(html.matches("<script").count() == 1 && html.contains("&lt;script&gt;"));
    assert_eq!(json["tasks"][0]["kind"], HOSTILE);
}

#[test]
fn an_empty_run_has_a_report() {
    let Rendered { text, json, html } = render(&Summary::default(), &[], "empty", None);
    assert!(text.starts_with("0 tasks") && !html.contains("NaN"), "{text}");
    assert_eq!((&json["cost"], &json["waits"]), (&json!(0.0), &Value::Null));
}

#[test]
fn a_very_large_run_draws_only_its_most_expensive_nodes_and_says_so() {
    let nodes = (0..15_000).map(|id| node(id, id, id + 100)).collect();
    let tasks = (0..15_000).map(|id| task(id, id, id + 1, id + 99)).collect();
    let html = render(&Summary { until: seconds(15_100), nodes, tasks }, &[], "align", None).html;
    assert!(html.contains("Only the 12,500 dearest of 15,000 nodes"));
    assert_eq!(html.matches("class=\"stay ").count(), 12_500);
}
