//! Scratch, swap and holds from one server to the next.

use reqwest::Method;

use super::*;
use crate::{
    support::{Reply, assert_has},
    swap_lock::sole_use_of_swap,
};

const MIB: u64 = 1 << 20;
/// Writes more than its scratch holds at first, and reads it back.
const OVERFILL: &str =
    "await go; yes | head -c 900M > /tmp/big; yes | head -c 900M | cmp - /tmp/big";

/// Starts a task, kills the server, and waits until the task is held for want of space.
fn held_with_no_server(options: &str) -> (Server, String) {
    let mut server = isolated(options).start();
    let id = server.begin("only", OVERFILL);
    server.kill();
    server.setup.touch("go");
    wait_until("a hold", || server.setup.has_frozen_task());
    (server, id)
}

#[track_caller]
fn assert_grows_and_completes(mut server: Server, id: &str) {
    server.await_state(id, "COMPLETE");
    assert_eq!(server.setup.executions(), ["only"]);
    assert_has(&server.log(), &["disk-grown"]);
    server.stop_and_assert_nothing_is_left();
}

#[test]
#[ignore = "needs root and bubblewrap"]
fn a_task_that_fills_its_scratch_with_no_server_is_held_until_the_next_one_grows_it() {
    let (mut server, id) = held_with_no_server("");
    server.restart();
    server.await_state(&id, "COMPLETE");
    let attempt = &server.history(&id)[0];
    assert!(attempt["held_seconds"].as_f64() > Some(0.0), "{attempt}");
    assert!(attempt["peak_scratch_bytes"].as_u64() > Some(850 * MIB), "{attempt}");
    // The page cache of what it wrote does not count.
    let peak_memory = attempt["peak_memory_bytes"].as_u64();
    assert!(peak_memory.is_some_and(|peak| (MIB..40 * MIB).contains(&peak)), "{attempt}");
    assert!(attempt["written_bytes"].as_u64() > Some(850 * MIB), "{attempt}");
    assert_grows_and_completes(server, &id);
}

#[test]
#[ignore = "needs root and bubblewrap"]
fn a_hold_that_has_lost_its_agent_and_its_guard_is_taken_over() {
    let (mut server, id) = held_with_no_server("");
    server.setup.kill_processes(" agent --");
    server.restart();
    assert_grows_and_completes(server, &id);
}

#[test]
#[ignore = "needs root and bubblewrap"]
fn with_no_next_server_a_hold_ends_at_its_limit_and_no_process_stays() {
    let (mut server, id) = held_with_no_server("--set scratch.hold_limit=2s --set task.retries=0");
    wait_until("all to end", || server.setup.processes().is_empty());
    server.restart();
    let task = server.await_state(&id, "EXECUTOR_ERROR");
    assert_has(&task.to_string(), &["ran out of disk", "scratch.hold_limit"]);
    server.stop_and_assert_nothing_is_left();
}

#[test]
#[ignore = "needs root and bubblewrap"]
fn a_task_that_was_picked_up_sees_the_space_that_its_user_asks_for() {
    let mut server = isolated("--set scratch.dedicated_from=256MiB").start();
    let measure = "for n in 0 1 2; do await go$n; df -B1 --output=size /tmp | tail -1 > draft; \
        mv draft size$n; done";
    let id = server.begin("only", measure);
    let size = |server: &Server, round: u8| -> u64 {
        server.setup.touch(&format!("go{round}"));
        server.setup.await_file(&format!("size{round}"));
        let size = fs::read_to_string(server.setup.path(format!("data/size{round}")));
        size.unwrap().trim().parse().unwrap()
    };
    let mut before = size(&server, 0);
    for (round, route, key) in [(1, "grow", "delta"), (2, "attach", "size")] {
        server.kill();
        server.restart();
        server.await_state(&id, "RUNNING");
        server.post(&format!("/api/v1/tasks/{id}/disk/{route}"), &json!({key: "1GiB"})).ok();
        let after = size(&server, round);
        assert!(after >= before + 1024 * MIB, "{route}: from {before} to {after}");
        before = after;
    }
    server.await_state(&id, "COMPLETE");
    server.stop_and_assert_nothing_is_left();
}

#[test]
#[ignore = "needs root and bubblewrap"]
fn a_preference_reaches_a_task_that_is_running() {
    let key = "cluster.instance.hdd.scale.enabled";
    let server = isolated(&format!("--set {key}=false")).start();
    let id = server.begin("only", OVERFILL);
    Reply::to(server.request(Method::PATCH, "/api/v1/preferences").json(&json!({key: true}))).ok();
    server.setup.touch("go");
    assert_grows_and_completes(server, &id);
}

#[test]
#[ignore = "needs root and bubblewrap"]
fn a_nodes_swap_is_adopted_and_goes_on_growing() {
    let _swap = sole_use_of_swap();
    let mut server = isolated("--set cluster.instance.swap.size=256MiB").start();
    let fill = "await go; yes | head -c 420M | dd bs=420M iflag=fullblock of=/dev/null";
    let id = server.begin("only", fill);
    let devices = server.setup.devices();
    server.kill();
    server.restart();
    assert_eq!((devices.len(), server.setup.devices()), (2, devices));
    server.setup.touch("go");
    server.await_state(&id, "COMPLETE");
    assert_eq!(server.setup.executions(), ["only"]);
    assert_has(&server.log(), &["swap-added"]);
    let attempt = &server.history(&id)[0];
    assert!(attempt["peak_swap_bytes"].as_u64() > Some(100 * MIB), "{attempt}");
    server.stop_and_assert_nothing_is_left();
}
