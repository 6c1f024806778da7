//! Transient faults before a task's start, which only delay it.

use std::process::Command;

use rusqlite::Connection;
use rustix::process::{Pid, kill_process};

use super::*;
use crate::support::assert_has;

#[track_caller]
fn await_log(server: &Server, text: &str) {
    wait_until(text, || server.log().contains(text));
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_store_that_cannot_be_read_delays_a_start_and_lets_it_be_canceled() {
    let server = plain("").start();
    server.post("/api/v1/pause", &json!({})).ok();
    let [kept, canceled] =
        ["kept", "canceled"].map(|name| server.create(&counted(&server.setup, name, "true")));
    let database = Connection::open(server.setup.path("state/snugfit.db")).unwrap();
    database.execute_batch("ALTER TABLE documents RENAME COLUMN document TO away").unwrap();
    server.post("/api/v1/resume", &json!({})).ok();
    await_log(&server, "no such column");
    server.cancel(&canceled);
    wait_until("the cancel", || server.task(&canceled, "MINIMAL")["state"] == "CANCELED");
    database.execute_batch("ALTER TABLE documents RENAME COLUMN away TO document").unwrap();
    let task = server.await_state(&kept, "COMPLETE");
    assert_eq!(task["logs"][0]["metadata"]["attempts"], "1");
    assert_eq!(server.setup.executions(), ["kept"]);
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_start_that_fails_on_the_machine_is_tried_again() {
    let server = plain("").start();
    let attempts = server.setup.path("state/site/attempts");
    let _ = fs::remove_dir(&attempts);
    fs::write(&attempts, "in the way").unwrap();
    let id = server.create(&counted(&server.setup, "late", "true"));
    await_log(&server, "could not be started");
    fs::remove_file(&attempts).and_then(|()| fs::create_dir(&attempts)).unwrap();
    assert_has(&server.await_state(&id, "COMPLETE").to_string(), &["trying again"]);
    assert_eq!(server.setup.executions(), ["late"]);
}

#[test]
#[ignore = "needs root and bubblewrap"]
fn an_agent_that_stops_answering_is_replaced() {
    let mut server = isolated("").start();
    let first = server.begin("first", "await go");
    let parent = server.pid().to_string();
    let daemon = Command::new("pgrep").args(["-P", &parent, "-f", "snugfit agent"]).output();
    let daemon = String::from_utf8(daemon.unwrap().stdout).unwrap().trim().parse().unwrap();
    kill_process(Pid::from_raw(daemon).unwrap(), Signal::STOP).unwrap();
    server.setup.touch("go");
    let second = server.create(&counted(&server.setup, "second", "true"));
    for id in [first, second] {
        server.await_state(&id, "COMPLETE");
    }
    assert_eq!(server.setup.executions(), ["first", "second"]);
    server.stop_and_assert_nothing_is_left();
}
