//! Replies against TES's OpenAPI document and the server's own.
//!
//! SNUGFIT_TEST_PYTHON names a Python with schemathesis, openapi-spec-validator and pyyaml.
//! SNUGFIT_TEST_TES_SPEC names TES's document, with `service-info*.yaml` beside it.

use std::{
    env,
    fs::{self, File},
    process::Command,
};

use serde_json::{Value, json};

use super::{whole_task, with};
use crate::{
    mock::{isolate, python},
    support::{Server, TASKS, assert_has, shell_task},
};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/server/tes/conformance.py");
const CHECKS: &str = "not_a_server_error,content_type_conformance,response_schema_conformance";

#[track_caller]
fn succeed(server: &Server, command: &mut Command) -> String {
    let output = command.current_dir(server.setup.path("")).output().expect("Python starts");
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{stdout}\n{stderr}");
    stdout.into_owned()
}

/// Writes the two OpenAPI documents, as `tes.json` and `own.json` in the server's folder.
fn write_documents(server: &Server) {
    let spec = env::var_os("SNUGFIT_TEST_TES_SPEC").expect("SNUGFIT_TEST_TES_SPEC");
    let bundled = succeed(server, python().args([SCRIPT, "bundle"]).arg(spec));
    for (name, text) in
        [("tes.json", bundled), ("own.json", server.get("/api/v1/openapi.json").text)]
    {
        fs::write(server.setup.path(name), text).expect("a file");
    }
}

#[track_caller]
fn validate(server: &Server, document: &str, replies: &[(&str, Value)]) {
    let file = server.setup.path("replies.json");
    fs::write(&file, json!(replies).to_string()).expect("a file");
    let replies = File::open(file).expect("a file");
    succeed(server, python().args([SCRIPT, "validate", document]).stdin(replies));
}

#[test]
#[ignore = "needs root, bubblewrap, Python and the TES document"]
fn replies_in_every_state_and_view_validate() {
    isolate();
    let server = Server::on_host();
    let outputs = json!([{"path": "/out", "url": server.setup.path("data/out")}]);
    let tasks = [
        (with(shell_task("good", "echo hello | tee /out"), "outputs", outputs), "COMPLETE"),
        (shell_task("bad", "exit 1"), "EXECUTOR_ERROR"),
        (with(shell_task("huge", ""), "resources", json!({"cpu_cores": 9999})), "SYSTEM_ERROR"),
        (shell_task("long", "sleep 600"), "RUNNING"),
    ];
    let mut ids: Vec<_> = tasks.iter().map(|(task, _)| server.create(task)).collect();
    ids.iter().zip(&tasks).for_each(|(id, (_, state))| drop(server.await_state(id, state)));
    server.post("/api/v1/down", &json!({})).ok();
    let queued = with(whole_task(&server), "resources", shell_task("", "")["resources"].take());
    ids.extend([server.create(&queued), server.create(&queued)]);
    let canceled = server.post(&format!("{TASKS}/{}:cancel", ids[5]), &json!({})).ok();
    server.await_state(&ids[5], "CANCELED");

    let mut replies = vec![
        ("tesServiceInfo", server.get("/ga4gh/tes/v1/service-info").ok()),
        ("tesCreateTaskResponse", server.post(TASKS, &queued).ok()),
        ("tesCancelTaskResponse", canceled),
    ];
    for view in ["MINIMAL", "BASIC", "FULL"] {
        let page = server.get(&format!("{TASKS}?view={view}&page_size=6")).ok();
        replies.push(("tesListTasksResponse", page));
    }
    let views = ids.iter().flat_map(|id| ["BASIC", "FULL"].map(|view| server.task(id, view)));
    let views: Vec<_> = views.collect();
    let named = |name| views.iter().map(move |view| (name, view.clone()));
    write_documents(&server);
    let standard: Vec<_> = replies.iter().cloned().chain(named("tesWholeTask")).collect();
    validate(&server, "tes.json", &standard);
    replies.extend(named("tesTaskView"));
    for id in &ids {
        let ask = |route| server.get(&format!("/api/v1/tasks/{id}/{route}")).ok();
        replies.extend([("Story", ask("why")), ("Logs", ask("logs"))]);
    }
    validate(&server, "own.json", &replies);
}

/// A dry run fetches and runs nothing, whatever it is sent.
fn fuzz(document: &str, prefix: &str, options: &str) {
    isolate();
    let server = Server::dry_run();
    server.await_dry_run_node(&server.create(&whole_task(&server)));
    write_documents(&server);
    let mut command = python();
    command.args(["-m", "schemathesis.cli", "run", document, "--checks", CHECKS, "--seed", "1"]);
    command.args(["--url", &format!("{}{prefix}", server.url)]).args(options.split(' '));
    command.args(["--header", &format!("Authorization: Bearer {}", server.token)]);
    let report = succeed(&server, &mut command);
    println!("{report}");
    assert_has(&report, &["generated", "passed"]);
    assert!(!server.log().contains("ERROR"));
}

#[test]
#[ignore = "needs root, Python and the TES document"]
fn schemathesis_finds_no_fault_in_tes() {
    fuzz("tes.json", "/ga4gh/tes/v1", "--phases examples,coverage,fuzzing --max-examples 30");
}

#[test]
#[ignore = "needs root, Python and the TES document"]
fn schemathesis_finds_no_fault_in_the_operators_routes() {
    let options = "--exclude-tag TES --phases examples,coverage,fuzzing --max-examples 15";
    fuzz("own.json", "", options);
}
