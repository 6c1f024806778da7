//! Nodes, cost, and the commands that stop spending, in a dry run.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{await_answer, await_reason, each, run, submit};
use crate::support::Server;

/// The amount in millionths of a dollar.
pub(super) fn micros(dollars: &Value) -> u64 {
    (dollars.as_f64().expect("a sum") * 1e6).round() as u64
}

#[test]
fn nodes_events_and_the_overview_agree() {
    let server = Server::dry_run();
    run(&server, "nodes").prints(&["There are no nodes"]);
    for cpus in [16, 32] {
        await_reason(&server, &submit(&server, "a", "w", cpus), "dry run");
    }
    let ready = await_answer(&server, "events?kind=node-ready", |it| it["events"][1].is_object());
    assert_eq!(each(&ready["events"], "node"), ["n2", "n1"]);
    let newest = server.get("/api/v1/events?node=n1&page_size=1").ok();
    let older = format!(
        "/api/v1/events?node=n1&page_token={}",
        newest["next_page_token"].as_str().unwrap()
    );
    assert_eq!(each(&server.get(&older).ok()["events"], "kind"), ["node-launched"]);

    let (fleet, overview) =
        (run(&server, "nodes --json").json(), server.get("/api/v1/overview").ok());
    assert_eq!(each(&fleet["nodes"], "state"), ["ready", "ready"]);
    let hourly: u64 = each(&fleet["nodes"], "hourly_cost").iter().map(micros).sum();
    assert!(hourly > 0 && hourly == micros(&overview["hourly_cost"]), "{fleet:#}");
    assert_eq!(
        (&overview["reserved"]["cpus"], &overview["tasks"]["QUEUED"]),
        (&json!(48.0), &json!(2))
    );
    run(&server, "nodes").prints(&["16 of 16", "2 nodes, $"]).notes(&["dry run"]);
}

#[test]
fn a_pause_outlasts_a_crash() {
    let mut server = Server::dry_run();
    run(&server, "pause").prints(&["snugfit resume"]);
    let id = submit(&server, "a", "w", 1);
    server.end(Signal::KILL);
    server.restart();
    await_reason(&server, &id, "paused");
    run(&server, "nodes").prints(&["There are no nodes"]).notes(&["paused"]);
    assert_eq!(run(&server, "resume --json").json()["buying"], "on");
    await_reason(&server, &id, "would run on n1");
}

#[test]
fn down_empties_the_fleet_and_its_bill_stays() {
    let server = Server::dry_run();
    let id = submit(&server, "a", "w", 4);
    await_reason(&server, &id, "dry run");
    run(&server, "down --now").prints(&["Deleted 1 node and 1 volume"]);
    server.await_state(&id, "CANCELED");
    let later = submit(&server, "b", "w", 4);
    await_reason(&server, &later, "snugfit resume");
    run(&server, "down").prints(&["no node or volume", "1 task will wait"]);

    let (cost, overview) =
        (run(&server, "cost --by tag:team --json").json(), server.get("/api/v1/overview").ok());
    assert!(micros(&cost["idle"]) > 0 && cost["total"] == overview["cost"], "{cost:#}");
    assert_eq!(each(&cost["rows"], "total"), [cost["total"].clone()]);
    run(&server, "cost --since 1h").prints(&["nodes that ran no task", "Total in the last 1h"]);
    run(&server, "cost --since 0s").prints(&["Nothing was spent"]);
}

#[test]
fn down_with_nothing_to_take_down_makes_nothing() {
    let mut server = Server::dry_run();
    server.end(Signal::KILL);
    let files = || fs::read_dir(server.setup.path("state")).unwrap().count();
    let before = files();
    run(&server, "down").prints(&["no node or volume"]).notes(&["no server's state in state"]);
    assert_eq!(files(), before);
}
