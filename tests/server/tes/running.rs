//! How a task that really runs looks to its client.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{SECRET, system_logs, with};
use crate::{
    common::{programs::write_script, wait::poll},
    support::{Server, Setup, TASKS, assert_has, shell_task},
};

/// The exit codes in the task's log. There must be one log, since clients read either the first or
/// the last.
#[track_caller]
fn exit_codes(task: &Value) -> Vec<i64> {
    assert_eq!(task["logs"].as_array().map(Vec::len), Some(1), "{task:#}");
    let executors = task["logs"][0]["logs"].as_array().expect("a list");
    executors.iter().map(|log| log["exit_code"].as_i64().expect("an exit code")).collect()
}

fn await_output(server: &Server, id: &str, part: &str) {
    let logs = || server.get(&format!("/api/v1/tasks/{id}/logs")).text;
    assert!(poll(|| logs().contains(part).then_some(())).is_some(), "{}", logs());
}

#[test]
#[ignore = "needs bubblewrap"]
fn executors_run_in_turn_until_one_fails_and_only_full_shows_their_streams() {
    let server = Server::on_host();
    let step = |line: &str| json!({"image": "ubuntu:24.04", "command": ["sh", "-c", line]});
    let executors = json!([
        with(step("echo out; echo err >&2; exit 3"), "ignore_error", json!(true)),
        step("exit 4"),
        step("true"),
    ]);
    let id = server.create(&with(shell_task("steps", ""), "executors", executors));
    let full = server.await_state(&id, "EXECUTOR_ERROR");
    let first = &full["logs"][0]["logs"][0];
    assert_eq!(exit_codes(&full), [3, 4]);
    assert_eq!([&first["stdout"], &first["stderr"]], ["out\n", "err\n"]);
    let basic = server.task(&id, "BASIC");
    assert_eq!(exit_codes(&basic), [3, 4]);
    let log = &basic["logs"][0];
    assert_eq!([log.get("system_logs"), log["logs"][0].get("stdout")], [None, None]);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_type_that_was_left_out_is_filled_in() {
    let server = Server::on_host();
    let data = server.setup.path("data");
    let mut task = shell_task("untyped", "mkdir /out/all; cp /a /out/one");
    task["inputs"] = json!([{"path": "/a", "content": "a"}, {"path": "/in", "url": data}]);
    task["outputs"] = json!([
        {"path": "/out/all", "url": data.join("all")},
        {"path": "/out/one", "url": data.join("one")},
    ]);
    let id = server.create(&task);
    server.await_state(&id, "COMPLETE");
    let shown = server.task(&id, "BASIC");
    let types = |list: &str| [0, 1].map(|index| shown[list][index]["type"].clone());
    assert_eq!([types("inputs"), types("outputs")], [["FILE", "DIRECTORY"], ["DIRECTORY", "FILE"]]);
}

#[test]
#[ignore = "needs bubblewrap"]
fn an_ignored_error_completes_with_its_true_exit_code() {
    let server = Server::on_host();
    let mut task = shell_task("sprocket", "exit 7");
    task["executors"][0]["ignore_error"] = true.into();
    let id = server.create(&task);
    assert_eq!(exit_codes(&server.await_state(&id, "COMPLETE")), [7]);
    assert_has(&server.get(&format!("/api/v1/tasks/{id}/why")).text, &["executor 1 exited with 7"]);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_missing_input_is_a_system_error_and_inline_content_is_never_shown() {
    let server = Server::start(
        "--runtime host --allow-path data --set scale.batch_window=0s --log-level debug",
    );
    let inputs = json!([
        {"path": "/script", "content": SECRET},
        {"path": "/reads", "url": server.setup.path("data/absent.fq")},
    ]);
    let id = server.create(&with(shell_task("staged", "true"), "inputs", inputs));
    let told = system_logs(&server.await_state(&id, "SYSTEM_ERROR"));
    assert_has(&told, &["absent.fq"]);
    let routes = ["tasks", "events", &format!("tasks/{id}/why"), &format!("tasks/{id}/logs")];
    let answers = routes.map(|route| server.get(&format!("/api/v1/{route}")).ok().to_string());
    for text in answers.into_iter().chain([told, server.log()]) {
        assert!(!text.contains(SECRET), "{text}");
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_running_task_goes_straight_to_canceled_and_keeps_its_output() {
    let server = Server::on_host();
    let id = server.create(&shell_task("long", "echo begun; sleep 600"));
    await_output(&server, &id, "begun");
    server.cancel(&id);
    assert_eq!(server.await_state(&id, "CANCELED")["logs"][0]["logs"][0]["stdout"], "begun\n");
}

#[test]
#[ignore = "needs root, btrfs and bubblewrap"]
fn a_retry_with_more_memory_is_one_log_with_the_last_exit_code() {
    let server = Server::on_host();
    for (ignores_error, state) in [(false, "EXECUTOR_ERROR"), (true, "COMPLETE")] {
        let line = "dd if=/dev/zero of=/dev/null bs=150M count=1 && exit 5";
        let mut task = shell_task("hungry", line);
        task["resources"]["ram_gb"] = 0.125.into();
        task["executors"][0]["ignore_error"] = ignores_error.into();
        let ended = server.await_state(&server.create(&task), state);
        assert_eq!(exit_codes(&ended), [5]);
        assert_eq!(ended["logs"][0]["metadata"]["attempts"], "2");
        assert_has(&system_logs(&ended), &["attempt 1, on", "ran out of memory", "256 MiB"]);
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_task_whose_machine_goes_down_stays_running_and_runs_again() {
    let server = Server::on_host();
    let data = server.setup.path("data");
    fs::write(data.join("script"), "echo begun; sleep 600").unwrap();
    let inputs = json!([{"path": "/script", "url": data.join("script")}]);
    let id = server.create(&with(shell_task("preempted", "sh /script"), "inputs", inputs));
    await_output(&server, &id, "begun");
    fs::write(data.join("script"), "exit 9").unwrap();
    // A machine that is preempted sends this signal to every process.
    kill_process(keeper_of(&server), Signal::TERM).unwrap();
    let state = || server.task(&id, "MINIMAL")["state"].clone();
    let next = poll(|| Some(state()).filter(|state| state != "RUNNING"));
    assert_eq!(next.unwrap(), "EXECUTOR_ERROR");
    let ended = server.task(&id, "FULL");
    assert_eq!(exit_codes(&ended), [9]);
    assert_has(&system_logs(&ended), &["running it again"]);
}

/// The keeper of the server's one task.
fn keeper_of(server: &Server) -> Pid {
    let is_keeper = |pid: &i32| {
        let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
        read("status").contains(&format!("\nPPid:\t{}\n", server.pid()))
            && read("cmdline").starts_with("snugfit\0keep\0")
    };
    let processes = fs::read_dir("/proc").expect("procfs").flatten();
    let mut pids = processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.find(is_keeper).and_then(Pid::from_raw).expect("a keeper")
}

#[test]
fn a_task_that_waits_for_a_registry_says_so_and_then_completes() {
    let podman = r#"#!/bin/sh
        case "$1 $2" in
        'image inspect') test -e "$FOLDER/pulled" && echo sha256:0 ;;
        pull*) mv "$FOLDER/mended" "$FOLDER/pulled" || ! echo 'Error: 503 Service Unavailable' >&2 ;;
        esac"#;
    let setup = Setup::new("--runtime podman --set cloud.local.isolate=false");
    write_script(&setup.path("podman"), podman);
    let folder = setup.path("");
    let path = format!("{}:{}", folder.display(), env!("PATH"));
    let server = setup.env("PATH", path).env("FOLDER", &folder).start();
    let id = server.create(&shell_task("patient", "true"));
    for path in [format!("/api/v1/tasks/{id}/why"), format!("{TASKS}/{id}?view=FULL")] {
        let said = || Some(server.get(&path).text).filter(|text| text.contains("503 Service"));
        assert_has(&poll(said).unwrap(), &["waiting for the registry of `ubuntu:24.04`"]);
    }
    std::fs::write(folder.join("mended"), "").unwrap();
    assert_has(&server.await_state(&id, "COMPLETE").to_string(), &["waited", "503 Service"]);
}
