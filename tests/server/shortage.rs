//! No exit status hides a task's running out of memory or disk, or its command's failure.

use std::{fs, process::Output};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    common::wait::{poll, shell_until, wait_until},
    support::{Server, Setup, assert_has, shell_task},
};

/// `tail` keeps the whole of a line that never ends, and `wc` succeeds without it.
const KILL_IN_A_PIPE: &str = "head -c 300M /dev/zero | tail -n 1 | wc -c";
/// Like Cromwell's script, this keeps the command's status in `rc` and exits with 0.
const CROMWELL: &str = "cd /call; (eval \"$COMMAND\") 2> stderr; echo $? > rc";
/// Like Nextflow's script, this keeps the streams and the status in files, and exits with that
/// status.
const NEXTFLOW: &str = "cd /work; (eval \"$COMMAND\") 2> .command.err; \
    status=$?; printf $status > .exitcode; exit $status";

fn server(settings: &str) -> Server {
    let options =
        "--runtime host --allow-path data --catalog nodes.csv --set scale.batch_window=0s";
    // Cpus are nominal, so the tasks of a test run side by side on any machine.
    let nodes = "name,vcpus,memory_mib,price_on_demand\nnode,8,2048,0.5\n";
    Setup::new(&format!("{options} {settings}")).file("nodes.csv", nodes).start()
}

fn asking(ram_gb: f64, disk_gb: f64, line: &str) -> Value {
    let mut task = shell_task("task", line);
    task["resources"] = json!({"cpu_cores": 1, "ram_gb": ram_gb, "disk_gb": disk_gb});
    task
}

fn wrapped(server: &Server, script: &str, folder: &str, names: &[&str], command: &str) -> Value {
    let output = |name: &&str| {
        let url = server.setup.path("data").join(name);
        json!({"name": name, "path": format!("{folder}/{name}"), "url": url})
    };
    let mut task = asking(0.2, 0.25, script);
    task["outputs"] = names.iter().map(output).collect();
    task["executors"][0]["env"] = json!({"COMMAND": command});
    task
}

fn cromwells(server: &Server, command: &str) -> Value {
    let mut task = wrapped(server, CROMWELL, "/call", &["rc", "stderr", "commandScript"], command);
    task["executors"][0]["stderr"] = json!("/call/stderr");
    task
}

fn nextflows(server: &Server, command: &str) -> Value {
    wrapped(server, NEXTFLOW, "/work", &[".exitcode", ".command.err"], command)
}

/// Waits for the task's end, and returns its log.
#[track_caller]
fn ends(server: &Server, id: &str, state: &str, attempts: u32) -> Value {
    let log = server.await_state(id, state)["logs"][0].clone();
    assert_eq!(log["metadata"]["attempts"], attempts.to_string(), "{log:#}");
    log
}

fn stored(server: &Server, name: &str) -> String {
    fs::read_to_string(server.setup.path("data").join(name)).expect(name).trim().to_owned()
}

/// Runs a command, and returns its standard output and standard error.
fn said(server: &Server, line: &str) -> String {
    let mut command = server.setup.snugfit();
    let Output { stdout, stderr, .. } =
        command.args(line.split(' ')).args(["--state-dir", "state"]).output().expect("snugfit");
    String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned()
}

#[test]
#[ignore = "needs root, btrfs and bubblewrap"]
fn a_kill_for_memory_is_retried_with_more_whether_the_task_succeeds_or_hangs() {
    let server = server("");
    let hangs = "head -c 300M /dev/zero | tail -n 1 > /dev/null || sleep 3600";
    let [piped, hung] = [KILL_IN_A_PIPE, hangs].map(|it| server.create(&asking(0.2, 0.25, it)));
    let log = ends(&server, &piped, "COMPLETE", 2);
    assert_eq!(log["logs"][0]["stdout"], "314572800\n");
    assert_has(&log["system_logs"].to_string(), &["ran out of memory"]);
    ends(&server, &hung, "COMPLETE", 2);
}

#[test]
#[ignore = "needs root, btrfs and bubblewrap"]
fn with_no_retry_left_cromwell_and_nextflow_find_a_failure_and_its_stderr() {
    let server = server("--set task.retries=0");
    let command = format!("echo begun >&2; {KILL_IN_A_PIPE}");
    for (task, status, stderr) in [
        (cromwells(&server, &command), "rc", "stderr"),
        (nextflows(&server, &command), ".exitcode", ".command.err"),
    ] {
        let log = ends(&server, &server.create(&task), "EXECUTOR_ERROR", 1);
        assert_eq!(log["logs"][0]["exit_code"], 137);
        assert_has(&log["system_logs"][0].to_string(), &["ran out of memory"]);
        assert_eq!(stored(&server, status), "137");
        assert_has(&stored(&server, stderr), &["begun"]);
    }
}

#[test]
#[ignore = "needs root, btrfs and bubblewrap"]
fn a_kill_for_memory_ends_the_attempt_while_no_server_runs() {
    let mut server = server("--set task.retries=0");
    let data = server.setup.path("data");
    let line = format!(
        "cd {}; touch begun; until [ -e go ]; do sleep 0.1; done; {KILL_IN_A_PIPE}; sleep 3600",
        data.display()
    );
    let mut task =
        asking(0.2, 0.25, &format!("exec flock {}/alive sh -c '{line}'", data.display()));
    task["inputs"] = json!([{"url": data, "path": data, "type": "DIRECTORY"}]);
    let id = server.create(&task);
    poll(|| data.join("begun").exists().then_some(())).expect("the task begins");
    server.end(Signal::KILL);
    fs::write(data.join("go"), "").unwrap();
    let has_ended = poll(|| fs::File::open(data.join("alive")).ok()?.try_lock().ok());
    server.restart();
    assert!(has_ended.is_some());
    assert_has(&ends(&server, &id, "EXECUTOR_ERROR", 1).to_string(), &["ran out of memory"]);
}

#[test]
#[ignore = "needs root, btrfs, bubblewrap and Java"]
fn a_jvms_default_heap_and_one_large_allocation_are_retried_with_more() {
    let server = server("");
    let mut java = asking(0.5, 0.25, "java -XX:TieredStopAtLevel=1 /Take.java");
    let source = "class Take { public static void main(String[] no) { var all = new byte[1700][]; \
        for (int i = 0; i < all.length; i++) all[i] = new byte[100 << 10]; } }";
    java["inputs"] = json!([{"path": "/Take.java", "content": source}]);
    let java = server.create(&java);
    let allocates = server.create(&asking(0.25, 1.0, "fallocate -l 1600M /tmp/a"));
    let told = |id| ends(&server, id, "COMPLETE", 2)["system_logs"].to_string();
    assert_has(&told(&allocates), &["ran out of disk", "No space left on device"]);
    assert_has(&told(&java), &["ran out of memory", "OutOfMemoryError"]);
}

#[test]
#[ignore = "needs bubblewrap"]
fn an_out_of_memory_message_counts_wherever_it_is_written_but_only_if_the_task_fails() {
    let server = server("--set task.retries=1 --set cloud.local.isolate=false");
    let fails = "echo 'Error: cannot allocate vector of size 9 Gb' >&2; seq 9000 >&2; exit 4";
    let mut declared = asking(0.2, 0.25, fails);
    declared["executors"][0]["stderr"] = json!("/log/err");
    let mut ignored = asking(0.2, 0.25, fails);
    ignored["executors"][0]["ignore_error"] = json!(true);
    let failing = [declared, ignored, cromwells(&server, fails), nextflows(&server, fails)];
    let failing = failing.map(|task| server.create(&task));
    let succeeds = "echo MemoryError >&2; echo No space left on device >&2";
    let succeeding = [asking(0.2, 0.25, succeeds), cromwells(&server, succeeds)];
    let succeeding = succeeding.map(|task| server.create(&task));
    for id in failing {
        let log = ends(&server, &id, "EXECUTOR_ERROR", 2);
        assert_eq!(log["logs"][0]["exit_code"], 4);
        assert_has(
            &log["system_logs"][0].to_string(),
            &["out of memory", "cannot allocate vector"],
        );
    }
    for id in succeeding {
        ends(&server, &id, "COMPLETE", 1);
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_failed_call_of_cromwells_is_complete_for_it_and_failed_for_the_operator() {
    let server = server("--set cloud.local.isolate=false");
    let good = server.create(&cromwells(&server, "true"));
    ends(&server, &good, "COMPLETE", 1);
    let bad = server.create(&cromwells(&server, "echo no reference >&2; exit 3"));
    assert_eq!(ends(&server, &bad, "COMPLETE", 1)["logs"][0]["exit_code"], 0);
    assert_eq!(stored(&server, "rc"), "3");

    let failed = server.get("/api/v1/tasks?state=failed").ok();
    let first = &failed["tasks"][0];
    assert_eq!(
        [&failed["count"], &first["id"], &first["exit_code"]],
        [&json!(1), &json!(bad), &json!(3)]
    );
    assert_eq!(server.get("/api/v1/overview").ok()["hidden_failures"], 1);
    assert_has(&said(&server, "tasks --state failed"), &[&bad, "exited with status 3"]);
    for command in ["why", "logs"] {
        let text = said(&server, &format!("{command} {bad}"));
        assert_has(&text, &["exited with status 3", "no reference"]);
        assert!(!text.contains("exit code 0"), "{text}");
    }
    let logs = server.get(&format!("/api/v1/tasks/{bad}/logs")).ok();
    assert_eq!(logs["logs"][0]["executors"][0]["exit_code"], 3);
    assert_has(&said(&server, &format!("why {good}")), &["exit code 0"]);
}

#[test]
#[ignore = "needs root, btrfs and bubblewrap"]
fn a_full_scratch_is_retried_with_more_whether_the_task_succeeds_or_hangs() {
    let server =
        server("--set cluster.instance.hdd.scale.enabled=false --set scratch.dedicated_from=1MiB");
    let write = "head -c 480M /dev/zero > /tmp/a 2> /dev/null";
    let lines =
        [format!("{write}; wc -c < /tmp/a"), format!("{write} || sleep 3600; wc -c < /tmp/a")];
    for id in lines.map(|line| server.create(&asking(0.25, 0.25, &line))) {
        let log = ends(&server, &id, "COMPLETE", 2);
        assert_eq!(log["logs"][0]["stdout"], "503316480\n");
        assert_has(&log["system_logs"].to_string(), &["ran out of disk"]);
    }
}

#[test]
#[ignore = "needs root, btrfs and bubblewrap"]
fn a_full_scratch_with_no_retry_left_gives_nextflow_a_failing_exit_code() {
    let server = server("--set cluster.instance.hdd.scale.enabled=false --set task.retries=0");
    let task = nextflows(&server, "echo begun >&2; cat /dev/zero > data; true");
    let log = ends(&server, &server.create(&task), "EXECUTOR_ERROR", 1);
    assert_eq!(log["logs"][0]["exit_code"], 1);
    assert_has(&log["system_logs"][0].to_string(), &["ran out of disk"]);
    assert_has(&stored(&server, ".command.err"), &["begun"]);
}

#[test]
#[ignore = "needs root, btrfs and bubblewrap"]
fn what_its_kind_has_used_never_takes_the_default_disk_from_a_task() {
    let server = server("--set task.retries=0 --set task.default.disk=4GiB");
    let data = server.setup.path("data");
    let create = |line: &str| {
        let mut task = shell_task("sibling", line);
        task["resources"] = json!({"cpu_cores": 1, "ram_gb": 0.25});
        task["inputs"] = json!([{"url": data, "path": data, "type": "DIRECTORY"}]);
        server.create(&task)
    };
    // Btrfs frees a deleted file late, so each sibling writes more than all before it together.
    for mib in [10, 30, 90] {
        let gate = data.join(format!("go{mib}"));
        let opened = shell_until(&format!("[ -e {} ]", gate.display()));
        let id = create(&format!("head -c {mib}M /dev/zero > /tmp/a; sync /tmp/a; {opened}"));
        let story = || server.get(&format!("/api/v1/tasks/{id}/why")).ok();
        let peak = || story()["history"][0]["peak_scratch_bytes"].as_u64();
        wait_until("the agent to measure the task's use", || peak() >= Some(8 << 20));
        fs::write(gate, "").unwrap();
        ends(&server, &id, "COMPLETE", 1);
    }
    // The siblings' node must go, since its scratch would be large enough in any case.
    server.post("/api/v1/down", &json!({})).ok();
    wait_until("the node to go", || server.get("/api/v1/overview").ok()["nodes"] == 0);
    server.post("/api/v1/resume", &json!({})).ok();
    ends(&server, &create("fallocate -l 3G /tmp/a"), "COMPLETE", 1);
}
