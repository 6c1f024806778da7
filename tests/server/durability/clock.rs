//! A wall clock that jumps, and a server that learns late that a task has ended.

use std::time::Duration;

use rustix::process::{Pid, kill_process};

use super::*;
use crate::{
    common::wait::let_time_pass,
    support::assert_has,
    wall_clock::{set_clock, with_a_wall_clock},
};

fn complete_one(server: &Server, name: &str) -> String {
    let id = server.create(&counted(&server.setup, name, "true"));
    server.await_state(&id, "COMPLETE");
    id
}

fn seconds(value: &Value) -> f64 {
    value.as_f64().expect("a number")
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_clock_that_goes_back_keeps_no_task_waiting_even_after_a_restart() {
    let mut server = with_a_wall_clock(plain(""));
    complete_one(&server, "before");
    set_clock(&server, -3600);
    complete_one(&server, "after");
    // An idle node is removed by a timer, which the clock's jump must not delay.
    wait_until("the node to go", || server.get("/api/v1/overview").ok()["nodes"] == 0);
    server.restart();
    complete_one(&server, "restarted");
    wait_until("the node to go", || server.get("/api/v1/overview").ok()["nodes"] == 0);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_clock_that_is_a_day_fast_for_a_moment_adds_nothing_to_bills_or_durations() {
    let mut server = with_a_wall_clock(plain(""));
    let long = server.begin("long", "await go");
    set_clock(&server, 86_400);
    complete_one(&server, "during");
    server.restart();
    server.setup.touch("go");
    let task = server.await_state(&long, "COMPLETE");
    set_clock(&server, 0);
    complete_one(&server, "after");
    wait_until("the node to go", || server.get("/api/v1/overview").ok()["nodes"] == 0);

    // A day of this node costs $12.
    assert!(seconds(&server.get("/api/v1/overview").ok()["cost"]) < 0.5);
    let hours = |log: &Value| {
        let time = |key: &str| log[key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        time("end_time").duration_since(time("start_time")).as_hours()
    };
    assert_eq!([hours(&task["logs"][0]), hours(&task["logs"][0]["logs"][0])], [0, 0]);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_task_that_ends_while_its_server_is_stopped_has_its_true_run_time() {
    const ABSENCE: Duration = Duration::from_secs(4);
    for signal in [Signal::STOP, Signal::KILL] {
        let mut server = plain("").start();
        let id = server.begin("short", "await go");
        let pid = Pid::from_raw(server.pid() as i32).expect("a process");
        kill_process(pid, signal).expect("a server to stop");
        server.setup.touch("go");
        wait_until("the task to end", || server.setup.keepers() == 0);
        let ended_by = jiff::Timestamp::now().as_duration().as_secs_f64();
        // Time is the input here: the server's absence must not be added to the task's run time.
        let_time_pass(ABSENCE);
        match signal {
            Signal::STOP => kill_process(pid, Signal::CONT).expect("a server to continue"),
            _ => server.restart(),
        }
        server.await_state(&id, "COMPLETE");

        let story = server.get(&format!("/api/v1/tasks/{id}/why")).ok();
        for end in [&story["history"][0]["ended_at"], &story["ended_at"]] {
            assert!(seconds(end) < ended_by + ABSENCE.as_secs_f64() / 2.0, "{story:#}");
        }
        assert_has(&story["lines"].to_string(), &["Ran for"]);
    }
}
