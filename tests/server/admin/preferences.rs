//! Reading and changing preferences.

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{await_reason, run, submit};
use crate::support::{Reply, Server};

const ROUTE: &str = "/api/v1/preferences";
const THRESHOLD: &str = "cluster.instance.hdd.scale.threshold.ratio";

fn patch(server: &Server, changes: &Value) -> Reply {
    Reply::to(server.request(Method::PATCH, ROUTE).json(changes))
}

#[test]
fn a_change_takes_effect_and_outlasts_a_crash() {
    let mut server =
        Server::start("--dry-run --catalog aws --max-nodes 1 --set scale.batch_window=0s");
    await_reason(&server, &submit(&server, "a", "w", 8), "dry run");
    let second = submit(&server, "b", "w", 8);
    await_reason(&server, &second, "limit of 1 node");
    run(&server, &format!("preferences set limits.nodes=2 {THRESHOLD}=0.9"))
        .prints(&["limits.nodes = 2  # changed"]);
    await_reason(&server, &second, "would run on n2");

    server.end(Signal::KILL);
    server.restart();
    let all = server.get(ROUTE).ok();
    assert_eq!((&all[THRESHOLD], &all["limits.nodes"]), (&json!(0.9), &json!(2)));
    assert_eq!(run(&server, "preferences --json").json(), all);
    assert_eq!(
        run(&server, "preferences unset limits.nodes --json").json(),
        json!({"limits.nodes": 1})
    );
    assert_eq!(patch(&server, &json!({THRESHOLD: null})).ok()[THRESHOLD], 0.75);
    assert_eq!(server.get(&format!("{ROUTE}?changed=true")).ok(), json!({}));
}

#[test]
fn one_bad_entry_refuses_the_whole_change() {
    let server = Server::dry_run();
    let before = server.get(ROUTE).ok();
    for (key, value, part) in [
        (THRESHOLD, json!(80), THRESHOLD),
        ("task.retrys", json!(1), "did you mean `task.retries`"),
        ("cloud.provider", json!("aws"), "not a preference"),
        ("fleet.node_types", json!(["m5.enormous"]), "m5.enormous"),
        ("task.default.memory", json!(8), "task.default.memory"),
    ] {
        patch(&server, &json!({"limits.nodes": 3, key: value})).is_refused(400, &[part]);
    }
    patch(&server, &json!([])).is_refused(400, &[]);
    run(&server, "preferences set limits.nodes").is_refused(&["KEY=VALUE"]);
    run(&server, "preferences show limit.nodes").is_refused(&["did you mean `limits.nodes`"]);
    assert_eq!(server.get(ROUTE).ok(), before);
    assert_eq!(patch(&server, &before).ok(), before);
}

#[test]
fn new_tasks_get_new_defaults() {
    let server = Server::dry_run();
    run(&server, "preferences set task.default.memory 3GiB").prints(&["\"3GiB\""]);
    run(&server, r#"preferences set 'task.rule=[{kind = "big*", cpus = 4}]'"#).prints(&["big*"]);
    let executors = json!([{"image": "ubuntu:24.04", "command": ["true"]}]);
    server.create(&json!({"name": "bigger", "executors": executors}));
    run(&server, "why bigger").prints(&["4 cpus, 3 GiB of memory"]);
}

/// A server whose only node is taken, and `count` tasks that wait for it.
fn queue_of(count: usize) -> (Server, Vec<String>) {
    let server = Server::start("--dry-run --catalog aws --max-nodes 1 --set scale.batch_window=0s");
    await_reason(&server, &submit(&server, "first", "w", 2), "dry run");
    let waiting: Vec<String> = (0..count).map(|_| submit(&server, "next", "w", 16)).collect();
    (server, waiting)
}

#[test]
fn a_change_that_would_end_waiting_tasks_is_refused_with_their_number() {
    let (server, waiting) = queue_of(18);
    for change in [
        "limits.hourly_cost=0.25",
        "limits.nodes=0",
        "fleet.node_types=m5.large",
        "'fleet.exclude_node_types=*xlarge*'",
        "fleet.min_nodes=m5.large=1",
    ] {
        run(&server, &format!("preferences set {change}")).is_refused(&["18 waiting tasks"]);
    }
    patch(&server, &json!({"limits.hourly_cost": 0.25})).is_refused(409, &["18 waiting tasks"]);
    assert_eq!(server.get(&format!("{ROUTE}?changed=true")).ok(), json!({}));
    waiting.iter().for_each(|task| drop(await_reason(&server, task, "limit of 1 node")));

    waiting.iter().for_each(|task| server.cancel(task));
    run(&server, "preferences set limits.hourly_cost=0.25").prints(&["0.25"]);
}

#[test]
fn unsetting_what_waiting_tasks_need_is_refused() {
    let server = Server::start("--dry-run --catalog aws --max-hourly-cost 0.25");
    run(&server, "pause").prints(&[]);
    run(&server, "preferences set limits.hourly_cost=5").prints(&[]);
    submit(&server, "large", "w", 16);
    run(&server, "preferences unset limits.hourly_cost").is_refused(&["1 waiting task "]);
}

#[test]
fn a_default_that_no_node_could_run_is_refused() {
    let server = Server::dry_run();
    for change in ["task.default.cpus=9000", r#"'task.rule=[{kind = "big*", cpus = 9000}]'"#] {
        run(&server, &format!("preferences set {change}")).is_refused(&["new defaults"]);
    }
}

#[test]
fn a_task_that_arrives_under_a_mistaken_setting_waits_until_that_is_fixed() {
    let mut server = Server::dry_run();
    run(&server, "preferences set limits.hourly_cost=0.25").prints(&[]);
    let before_restart = submit(&server, "a", "w", 16);
    await_reason(&server, &before_restart, "waiting for the settings to allow it");
    server.restart();
    let tasks = [before_restart, submit(&server, "b", "w", 16)];
    tasks.iter().for_each(|it| drop(await_reason(&server, it, "waiting for the settings")));
    // Other tasks are served, a task that no setting allows still fails, and other changes are
    // accepted.
    await_reason(&server, &submit(&server, "small", "w", 1), "dry run");
    server.await_state(&submit(&server, "vast", "w", 9000), "SYSTEM_ERROR");
    run(&server, "preferences set task.retries=3").prints(&[]);

    run(&server, "preferences unset limits.hourly_cost").prints(&[]);
    tasks.iter().for_each(|task| drop(await_reason(&server, task, "dry run")));
}

#[test]
fn a_restart_with_a_mistaken_setting_keeps_the_waiting_tasks() {
    let (mut server, waiting) = queue_of(2);
    let sound = server.setup.arguments.clone();
    server.setup.arguments.push("--max-hourly-cost=0.25".to_owned());
    for _ in 0..2 {
        server.restart();
        waiting.iter().for_each(|it| drop(await_reason(&server, it, "waiting for the settings")));
    }
    server.setup.arguments = sound;
    server.restart();
    waiting.iter().for_each(|task| drop(await_reason(&server, task, "limit of 1 node")));
}
