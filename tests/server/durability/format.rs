//! A database of each format, as a killed server left it, and what that server said of its tasks.

use std::{env, path::Path};

use reqwest::Method;
use rusqlite::Connection;

use super::*;
use crate::support::{Reply, TASKS, assert_has, shell_task};

const DATABASE: &str = "state/snugfit.db";
const KEPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/server/durability/fixtures");
const LATEST: u32 = 2;
const LISTING: &str = "/api/v1/tasks?state=complete,failed";
const PREFERENCES: &str = "/api/v1/preferences?changed=true";

fn files(format: u32) -> [String; 2] {
    ["db", "json"].map(|ending| format!("format-{format}.{ending}"))
}

#[test]
fn a_database_of_format_1_opens_whole() {
    let server = open_without_running(1);
    let ended = &server.get(&format!("{LISTING}&name=complete")).ok()["tasks"][0];
    assert_eq!(ended["reserved_memory_bytes"], ended["request"]["memory_bytes"]);
    assert!(ended["cost"].as_f64() > Some(0.0) && ended["memory_used_bytes"].is_null(), "{ended}");
}

#[test]
fn a_database_of_format_2_opens_whole() {
    let server = open_without_running(2);
    let ended = &server.get(&format!("{LISTING}&name=complete")).ok()["tasks"][0];
    let [reserved, asked] = [&ended["reserved_memory_bytes"], &ended["request"]["memory_bytes"]];
    assert!(reserved.as_u64() < asked.as_u64() && ended["cpus_used"].is_number(), "{ended}");
}

fn open_without_running(format: u32) -> Server {
    // With buying paused nothing runs, so no runtime is needed.
    let setup = Setup::new("--catalog nodes.csv --set cloud.local.isolate=false").env("PATH", "");
    let server = open_whole(Path::new(KEPT), format, setup.file("nodes.csv", NODES));
    let mut new = Setup::new("--set cloud.local.isolate=false").env("PATH", "").start();
    new.kill();
    assert_eq!(schema(&server.setup), schema(&new.setup), "a format changes only by a migration");
    server
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_unfinished_tasks_in_a_database_of_format_1_are_run() {
    let mut server = open_whole(Path::new(KEPT), 1, plain(""));
    let [cut_off, waiting] = ["cut-off", "waiting"].map(|name| {
        let page = server.get(&format!("{TASKS}?name_prefix={name}")).ok();
        page["tasks"][0]["id"].as_str().unwrap().to_owned()
    });
    server.post("/api/v1/resume", &json!({})).ok();
    wait_until("a second attempt", || server.history(&cut_off).len() == 2);
    server.cancel(&cut_off);
    assert_eq!(server.await_state(&waiting, "COMPLETE")["logs"][0]["logs"][0]["stdout"], "inline");
    server.await_state(&server.create(&shell_task("new", "true")), "COMPLETE");
    server.stop_and_assert_nothing_is_left();
}

/// With `SNUGFIT_TEST_KEEP_FIXTURE` set, the new fixture replaces the committed one.
#[test]
#[ignore = "needs bubblewrap"]
fn a_fixture_made_today_opens_whole() {
    let mut server = plain("--set scratch.dedicated_from=2GiB --set sizing.enabled=true").start();
    let cut_off = give_a_history(&server);
    let tasks = server.get(&format!("{TASKS}?view=FULL")).ok()["tasks"].take();
    let (preferences, listed) = (server.get(PREFERENCES).ok(), listed_use(&server));
    let said = json!({"tasks": tasks, "preferences": preferences, "listed": listed});
    server.kill();
    let files = files(LATEST);
    let made = server.setup.path("data");
    let database = Connection::open(server.setup.path(DATABASE)).unwrap();
    database.execute("VACUUM INTO ?", [made.join(&files[0]).to_str()]).unwrap();
    drop(database);
    fs::write(made.join(&files[1]), format!("{said:#}\n")).unwrap();
    server.restart();
    server.cancel(&cut_off);

    open_whole(&made, LATEST, plain(""));
    if env::var_os("SNUGFIT_TEST_KEEP_FIXTURE").is_some() {
        for file in &files {
            fs::copy(made.join(file), Path::new(KEPT).join(file)).unwrap();
        }
    }
}

/// What each task that has ended had reserved, and used.
fn listed_use(server: &Server) -> Value {
    let keys = ["id", "reserved_cpus", "reserved_memory_bytes", "cpus_used", "memory_used_bytes"];
    let page = server.get(LISTING).ok();
    let tasks = page["tasks"].as_array().expect("a list of tasks");
    tasks.iter().map(|task| json!(keys.map(|key| &task[key]))).collect()
}

/// Leaves a task in each state, a node that has gone and one that has not. Returns the running
/// task.
fn give_a_history(server: &Server) -> String {
    let task = |name: &str, line: &str, cpus: u32| {
        let mut task = shell_task(name, line);
        task["resources"]["cpu_cores"] = json!(cpus);
        task["tags"] = json!({"workflow_id": "kept", "sample": name});
        task["inputs"] = json!([{"path": "/in/text", "content": "inline"}]);
        task
    };
    let send = |command: &str| server.post(&format!("/api/v1/{command}"), &json!({})).ok();
    server.await_state(&server.create(&task("complete", "cat /in/text; sleep 1", 1)), "COMPLETE");
    server.await_state(&server.create(&task("failed", "echo no >&2; exit 3", 1)), "EXECUTOR_ERROR");
    server.await_state(&server.create(&task("unfit", "true", 64)), "SYSTEM_ERROR");
    send("down");
    wait_until("the node to go", || server.get("/api/v1/overview").ok()["nodes"] == 0);
    send("resume");

    let mut endless = task("cut-off", "sleep 600", 3);
    endless["resources"]["disk_gb"] = json!(3);
    let cut_off = server.create(&endless);
    server.await_state(&cut_off, "RUNNING");
    send("pause");
    server.create(&task("waiting", "cat /in/text", 1));
    server.cancel(&server.create(&task("canceled", "true", 1)));
    let change = json!({"limits.nodes": 2});
    Reply::to(server.request(Method::PATCH, "/api/v1/preferences").json(&change)).ok();
    cut_off
}

/// Starts a server on a copy of the fixture in `folder`, and asserts that all is still there.
fn open_whole(folder: &Path, format: u32, setup: Setup) -> Server {
    let [database, said] = files(format);
    fs::create_dir(setup.path("state")).expect("a folder");
    fs::copy(folder.join(database), setup.path(DATABASE)).expect("a fixture");
    let said = fs::read(folder.join(said)).expect("a fixture");
    let said: Value = serde_json::from_slice(&said).expect("JSON");
    let server = setup.start();
    let overview = || server.get("/api/v1/overview").ok();
    wait_until("the node to be missed", || overview()["nodes"] == 0);

    let tasks = said["tasks"].as_array().expect("a list of tasks");
    assert_eq!(tasks.len(), 6);
    for old in tasks {
        let (mut old, id) = (old.clone(), old["id"].as_str().expect("an id"));
        if old["state"] == "QUEUED" || old["state"] == "RUNNING" {
            // The logs of an unfinished task change from one server to the next.
            old.as_object_mut().expect("a task").remove("logs");
        }
        let new = server.task(id, "FULL");
        assert!(is_within(&old, &new), "{old:#}\nhas become\n{new:#}");
        server.get(&format!("/api/v1/tasks/{id}/why")).ok();
    }
    if let Some(listed) = said.get("listed") {
        assert_eq!(&listed_use(&server), listed);
    }
    let tagged = server.get(&format!("{TASKS}?tag_key=sample&tag_value=failed")).ok();
    assert_eq!(tagged["tasks"].as_array().map(Vec::len), Some(1));
    assert_eq!(server.get(PREFERENCES).ok(), said["preferences"]);
    assert!(is_within(&json!({"buying": "paused", "waiting_tasks": 2}), &overview()));
    assert_has(&server.get("/api/v1/events").text, &["node-launched", "n1"]);
    let cost = server.get("/api/v1/cost").ok();
    assert!(cost["total"].as_f64() > Some(0.0), "{cost}");
    assert_has(&cost["rows"].to_string(), &["kept"]);
    server
}

/// Whether `new` contains all of `old`. A later server may add fields, but not change any.
fn is_within(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), _) => old.iter().all(|(key, old)| is_within(old, &new[key])),
        (Value::Array(old), Value::Array(new)) => {
            old.iter().all(|old| new.iter().any(|new| is_within(old, new)))
        }
        _ => old == new,
    }
}

fn schema(setup: &Setup) -> String {
    let query = "SELECT group_concat(sql, char(10) ORDER BY name) FROM sqlite_schema";
    let database = Connection::open(setup.path(DATABASE)).expect("a database");
    database.query_row(query, [], |row| row.get(0)).expect("a schema")
}
