//! A task that is preempted: what its workflow engine sees, and what the operator is told.

use std::fs;

use rustix::process::geteuid;

use super::*;
use crate::{
    common::wait::wait_until,
    support::{Setup, has_ended},
    swap_lock::sole_use_of_swap,
};

const NODES: &str =
    "name,vcpus,memory_mib,usable_memory_mib,price_on_demand\nsmall,4,500,400,0.5\n";

/// Asks for 320 MiB, takes 250 once `go` exists, and keeps it until `release` does.
fn hungry(server: &Server, number: u32) -> Value {
    let line = "await() { until test -e $1; do sleep 0.1; done; }; await go; \
                dd if=/dev/zero bs=250M count=1 | { head -c 1 > /dev/null; await release; }; echo done";
    let (mut task, data) =
        (shell_task(&format!("hungry ({number})"), line), server.setup.path("data"));
    task["resources"]["ram_gb"] = json!(0.3125);
    task["inputs"] = json!([{"url": data, "path": data, "type": "DIRECTORY"}]);
    task["executors"][0]["workdir"] = json!(data);
    task
}

#[test]
#[ignore = "needs root and bubblewrap"]
fn a_preempted_task_stays_running_for_its_engine_and_why_tells_the_restart() {
    assert!(geteuid().is_root(), "this test needs root");
    let _swap = sole_use_of_swap();
    let options = "--runtime host --allow-path data --catalog nodes.csv --max-nodes 1 \
                   --set scale.batch_window=0s --set sizing.enabled=true --set task.retries=0";
    let earlier =
        "name,count,cpus,memory,duration,cpus_used,memory_used\nhungry,50,1,320MiB,1h,0.5,10MiB\n";
    let server = Setup::new(options).file("nodes.csv", NODES).file("earlier.csv", earlier).start();
    run(&server, "history import earlier.csv").prints(&[]);
    let ids = [1, 2].map(|number| server.create(&hungry(&server, number)));
    ids.iter().for_each(|id| drop(server.await_state(id, "RUNNING")));

    let touch = |name| fs::write(server.setup.path("data").join(name), "").unwrap();
    let watch = |id: &String| {
        let task = server.task(id, "FULL");
        assert!(task["state"] == "RUNNING" || task["state"] == "COMPLETE", "{task:#}");
        assert!(each(&task["logs"][0]["logs"], "exit_code").iter().all(|it| it == 0), "{task:#}");
        task
    };
    let is_restarted = |id: &String| watch(id)["logs"][0]["metadata"]["restarts"] == "1";
    touch("go");
    let id = poll(|| ids.iter().find(|id| is_restarted(id))).expect("a restart");
    touch("release");
    wait_until("both to end", || ids.iter().map(watch).filter(has_ended).count() == 2);

    let log = &watch(id)["logs"][0];
    assert_eq!([&log["logs"][0]["stdout"], &log["metadata"]["attempts"]], ["done\n", "2"]);
    assert_eq!(log["metadata"]["reserved_memory_bytes"], log["metadata"]["memory_bytes"]);
    assert_has(&log["system_logs"].to_string(), &["stopped for a restart", "no retry"]);
    let story = run(&server, &format!("why {id} --json")).json();
    assert_eq!(each(&story["history"], "preemption"), [json!("node-short"), Value::Null]);
    assert_eq!([&story["restarts"], &story["exit_code"]], [1, 0]);
    run(&server, &format!("why {id}")).prints(&["ran short of memory", "no retry"]);
    run(&server, &format!("logs {id}")).notes(&["attempt 1 was stopped for a restart"]);
    assert_has(&server.log(), &["task-restarted"]);
    let counters = ["restarts_total{cause=\"node-short\"} 1", "{kind=\"task-restarted\"} 1"];
    assert_has(&server.get("/metrics").text, &counters);
}
