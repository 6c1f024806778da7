//! Tasks that would never end.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    common::wait::{poll, shell_until, wait_until},
    support::{Server, TASKS, assert_has, shell_task},
};

const OPTIONS: &str = "--runtime host --allow-path data --set scale.batch_window=0s";

fn limited(limit: &str, line: &str) -> Value {
    let mut task = shell_task("limited", line);
    task["resources"]["backend_parameters"] = json!({"time_limit": limit});
    task["resources"]["backend_parameters_strict"] = json!(true);
    task
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_task_is_ended_at_its_limit_even_with_no_server_and_its_logs_are_stored() {
    let mut server = Server::start(&format!("{OPTIONS} --set cloud.local.isolate=false"));
    let mut task = limited("2s", "trap 'exit 0' TERM; echo begun; sleep infinity");
    let log = server.setup.path("data/log");
    task["outputs"] = json!([{"path": "/out/log", "url": log}]);
    task["executors"][0]["stdout"] = json!("/out/log");
    task["executors"][0]["ignore_error"] = json!(true);
    let second = task["executors"][0].clone();
    task["executors"].as_array_mut().unwrap().push(second);
    let id = server.create(&task);
    server.await_state(&id, "RUNNING");
    server.end(Signal::KILL);
    assert_eq!(poll(|| fs::read_to_string(&log).ok()).unwrap(), "begun\n");

    server.restart();
    let log = &server.await_state(&id, "EXECUTOR_ERROR")["logs"][0];
    assert_has(&log["system_logs"].to_string(), &["reached its time limit of 2s"]);
    assert_eq!(log["logs"].as_array().map(Vec::len), Some(1));
    assert_eq!(
        (&log["logs"][0]["exit_code"], &log["metadata"]["attempts"]),
        (&json!(124), &json!("1"))
    );
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_servers_limit_is_for_tasks_that_give_none() {
    // Half a cpu each lets the two tasks run together on any machine.
    let server = Server::start(&format!("{OPTIONS} --time-limit 1s --set task.default.cpus=0.5"));
    let create = |mut task: Value| {
        task["resources"].as_object_mut().unwrap().remove("cpu_cores");
        server.create(&task)
    };
    let data = server.setup.path("data");
    let line = format!("cd {}; touch begun; {}", data.display(), shell_until("[ -e go ]"));
    let mut with_own_limit = limited("1h", &line);
    with_own_limit["inputs"] = json!([{"url": data, "path": data, "type": "DIRECTORY"}]);
    let with_own_limit = create(with_own_limit);
    wait_until("the first task to begin", || data.join("begun").exists());

    // When the second task reaches the server's limit, the first has run for longer than that.
    server.await_state(&create(shell_task("endless", "sleep infinity")), "EXECUTOR_ERROR");
    fs::write(data.join("go"), "").unwrap();
    server.await_state(&with_own_limit, "COMPLETE");
}

#[test]
fn a_limit_that_is_no_time_is_refused() {
    let server = Server::dry_run();
    server.post(TASKS, &limited("90", "true")).is_refused(400, &["time_limit", "90s"]);
}

#[test]
#[ignore = "needs root and bubblewrap"]
fn a_task_that_does_no_work_says_so_and_one_that_works_does_not() {
    for isolate in [true, false] {
        let settings = format!("--set task.stall_notice=3s --set cloud.local.isolate={isolate}");
        let server = Server::start(&format!("{OPTIONS} {settings}"));
        let busy = server.create(&shell_task("busy", "while :; do :; done"));
        server.await_state(&busy, "RUNNING");
        let idle = server.create(&shell_task("idle", "sleep infinity"));
        let stalls = || server.get("/api/v1/events?kind=task-stalled").ok()["events"].clone();
        let told = poll(|| Some(stalls()).filter(|it| *it != json!([]))).unwrap();
        assert_eq!((told[0]["task"]["id"].as_str(), &told[1]), (Some(&*idle), &Value::Null));
        let why = server.get(&format!("/api/v1/tasks/{idle}/why")).ok()["lines"].to_string();
        assert_has(&why, &["has done no work for", "no time limit"]);
        server.await_state(&idle, "RUNNING");
    }
}
