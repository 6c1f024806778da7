//! Listing, explaining and canceling tasks.

use serde_json::json;

use super::{await_answer, await_reason, each, run, submit};
use crate::support::Server;

#[test]
fn tasks_are_filtered_searched_and_paged() {
    let server = Server::dry_run();
    let names = ["align_1", "alignx2", "Sort 50%", "t1", "huge[1]"];
    let ids = names.map(|name| match name {
        "huge[1]" => submit(&server, name, "rna", 5000),
        _ => submit(&server, name, "dna", 1),
    });
    server.await_state(&ids[4], "SYSTEM_ERROR");
    let listed = |options: &str| {
        each(&run(&server, &format!("tasks --json {options}")).json()["tasks"], "name")
    };
    assert_eq!(listed("'align*'"), ["alignx2", "align_1"]);
    assert_eq!(listed("--search N_"), ["align_1"]);
    assert_eq!(listed("--search %"), ["Sort 50%"]);
    assert_eq!(listed("--search 's*%'"), ["Sort 50%"]);
    assert_eq!(listed(&format!("--search {}", ids[1])), ["alignx2"]);
    for options in ["--state failed", "--workflow rna", "--search RNA", "huge[1]", "t5", "-n 1"] {
        assert_eq!(listed(options), ["huge[1]"], "{options}");
    }
    assert_eq!(listed("--state waiting,complete").len(), 4);
    assert_eq!([listed("t1"), listed(&ids[0])], [["t1"], ["align_1"]]);
    assert!(listed("\"' OR 1 --\"").is_empty() && listed("--node n1").is_empty());

    let page =
        |token: &str| server.get(&format!("/api/v1/tasks?page_size=3&page_token={token}")).ok();
    let first = page("");
    let second = page(first["next_page_token"].as_str().unwrap());
    assert_eq!((&first["count"], &second["count"]), (&json!(5), &json!(5)));
    assert_eq!(each(&second["tasks"], "name"), ["alignx2", "align_1"]);
    assert!(second["next_page_token"].is_null());
    run(&server, "tasks -n 2").prints(&["STATE", "SYSTEM_ERROR"]).notes(&["newest 2 of 5 tasks"]);
}

#[test]
fn a_bad_query_names_its_field() {
    let server = Server::dry_run();
    let long = format!("tasks?search={}", "*a".repeat(600));
    for (route, part) in [
        ("tasks?state=stuck", "`stuck` is not one of waiting"),
        ("tasks?page_size=0", "page_size"),
        ("tasks?page_size=1001", "1000"),
        ("tasks?page_token=x", "page_token"),
        ("tasks?node=7", "such as n7"),
        ("tasks?stat=queued", "stat"),
        (&long, "1024 bytes"),
        ("events?kind=disk-grow", "disk-grown"),
        ("cost?by=user", "tag:KEY"),
        ("cost?since=lately", "24h"),
    ] {
        server.get(&format!("/api/v1/{route}")).is_refused(400, &[part]);
    }
    server.get("/api/v1/tasks/t9/why").is_refused(404, &["t9"]);
    run(&server, "logs 'no*'").is_refused(&["no task has the id or name `no*`"]);
}

#[test]
fn why_explains_one_task_or_groups_all_that_wait() {
    let server = Server::dry_run();
    run(&server, "why").prints(&["No task is waiting"]);
    await_reason(&server, &submit(&server, "first", "w", 2), "dry run");
    run(&server, "pause").prints(&[]);
    let held_up = [8, 8, 16, 32].map(|cpus| submit(&server, &format!("call {cpus}"), "w", cpus));
    let huge = submit(&server, "huge", "w", 5000);
    server.await_state(&huge, "SYSTEM_ERROR");
    await_reason(&server, &held_up[3], "paused");

    let groups = &run(&server, "why --json").json()["waiting"];
    assert_eq!(each(groups, "count"), [4, 1]);
    assert_eq!(each(&groups[0]["tasks"], "id"), held_up[..3]);
    run(&server, "why").prints(&["4 tasks have waited", "`snugfit resume`", "1 task has waited"]);
    run(&server, "why huge").prints(&["SYSTEM_ERROR", "5000 cpus", "Could not run"]);
    run(&server, "why 'call 8'").prints(&[&held_up[1], "Has not started"]).notes(&["of 2 tasks"]);
    assert_eq!(each(&run(&server, "why 'call*' --json").json()["tasks"], "id"), held_up);
    run(&server, "logs first").prints(&[]).notes(&["QUEUED and has no output"]);
}

#[test]
fn cancel_takes_ids_globs_a_workflow_or_all() {
    let server = Server::dry_run();
    let tasks = [("a1", "x"), ("a2", "x"), ("b", "x"), ("c", "y"), ("d", "z"), ("e", "z")];
    let ids = tasks.map(|(name, workflow)| submit(&server, name, workflow, 1));
    let await_left =
        |count: u64| await_answer(&server, "tasks?state=active", |it| it["count"] == count);
    run(&server, "cancel 'a*' typo").is_refused(&["`typo`", "nothing was canceled"]);
    run(&server, "cancel --workflow q").is_refused(&["workflow `q`"]);
    run(&server, "cancel ''").is_refused(&["nothing was canceled"]);
    run(&server, "cancel").is_refused(&["--all"]);
    for body in [json!({}), json!({"all": true, "workflow": "x"})] {
        server.post("/api/v1/cancel", &body).is_refused(400, &["give one of"]);
    }
    await_left(6);
    run(&server, &format!("cancel 'a*' a1 {}", ids[2])).prints(&["Canceled 3 tasks"]);
    assert_eq!(each(&await_left(3)["tasks"], "name"), ["e", "d", "c"]);
    assert_eq!(run(&server, "cancel --workflow y --json").json(), json!({"canceled": 1}));
    await_left(2);
    run(&server, "cancel --all").prints(&["Canceled 2 tasks"]);
    await_left(0);
    run(&server, "cancel b").prints(&["Canceled nothing"]);
}

#[test]
fn a_name_never_reaches_the_terminal_as_an_escape() {
    let server = Server::dry_run();
    let name = "a\x1b[2J\n\u{9b}\u{202e}z";
    await_reason(&server, &submit(&server, name, name, 1), "dry run");
    for line in
        ["tasks", "tasks --json", "why", "why --json", "why t1", "logs t1", "disk grow t1 --by 1"]
    {
        let said = run(&server, line);
        let all = said.stdout + &said.stderr;
        assert!(
            all.contains("[2J") && !all.contains(['\x1b', '\u{9b}', '\u{202e}']),
            "{line}: {all}"
        );
    }
    assert_eq!(run(&server, "why t1 --json").json()["name"], name);
}

#[test]
fn a_disk_operation_that_cannot_be_done_says_why() {
    let server = Server::dry_run();
    let (id, ended) = (submit(&server, "a", "w", 1), submit(&server, "huge", "w", 5000));
    await_reason(&server, &id, "dry run");
    server.await_state(&ended, "SYSTEM_ERROR");
    for (operation, field) in [("grow", "delta"), ("attach", "size")] {
        let ask = |id: &str, size| {
            server.post(&format!("/api/v1/tasks/{id}/disk/{operation}"), &json!({field: size}))
        };
        ask(&id, json!(100)).is_refused(501, &["operation not supported"]);
        ask(&ended, json!("100")).is_refused(409, &["not running"]);
        ask("t99", json!("1GiB")).is_refused(404, &["t99"]);
        for size in [json!(0), json!(-5), json!("lots"), json!(1e30)] {
            ask(&id, size).is_refused(400, &[field]);
        }
        ask(&id, json!(null)).is_refused(400, &["100GiB"]);
    }
    run(&server, "disk attach huge 10").is_refused(&["SYSTEM_ERROR", "running"]);
    run(&server, "disk grow a --by -1").is_refused(&["--by"]);
}
