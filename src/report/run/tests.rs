use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::{
    model::{
        AttemptSummary, EventKind, Market, NodeId, NodeSummary, TaskState, TaskSummary, Usable,
    },
    task::Request,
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
        node: NodeId(node),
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
    assert_eq!(json["utilisation"], json!({"cpus": 0.45, "memory": 0.225}));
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
        "started_at": 70.123, "ended_at": 80, "exit_status": 0,
    });
    assert_eq!(render(&summary, &[], "align", None).json["tasks"][0], expected);
}

#[test]
fn a_free_run_shows_its_nodes_and_results_but_no_dollars() {
    let mut summary = overlapping_tasks();
    (summary.nodes[0].machine_cost, summary.nodes[0].disk_cost) = (Dollars::ZERO, Dollars::ZERO);
    let Rendered { text, html, .. } = render(&summary, &[], "align", None);
    assert!(!text.contains('$') && !html.contains('$'), "{text}");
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
    assert!(!html.contains("<script") && html.contains("&lt;script&gt;"));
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
