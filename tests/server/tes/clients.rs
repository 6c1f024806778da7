//! What particular clients send and read. Nextflow's part follows the source of its plugin nf-ga4gh.

use std::{fs, path::Path};

use reqwest::Method;
use serde_json::{Value, json};

use super::{document, system_logs, with};
use crate::{
    common::wait::poll,
    support::{Reply, Server, Setup, TASKS, assert_has, shell_task},
};

const CROMWELL: &str = "akka-http/10.1.15";

fn as_cromwell(server: &Server, id: &str) -> Value {
    let request = server.request(Method::GET, &format!("{TASKS}/{id}?view=FULL"));
    Reply::to(request.header("user-agent", CROMWELL)).ok()
}

#[test]
fn cromwells_shards_are_listed_with_their_indexes_and_keep_their_name_in_tes() {
    let server = Server::dry_run();
    let ids = [0, 12, -1].map(|index| {
        let key = format!("w1:BackendJobDescriptorKey_CommandCallNode_sc.count:{index}:1");
        let task = with(shell_task("sc.count", ""), "description", json!(key));
        server.create(&with(task, "tags", json!({"root_workflow_id": "w1"})))
    });
    let listed = server.get("/api/v1/tasks?name=sc.count").ok();
    let listed = listed["tasks"].as_array().unwrap();
    let mut names: Vec<_> = listed.iter().map(|task| task["name"].as_str().unwrap()).collect();
    names.sort_unstable();
    assert_eq!(names, ["sc.count", "sc.count (0)", "sc.count (12)"]);
    assert!(listed.iter().all(|task| task["kind"] == "sc.count"));
    assert_eq!(server.task(&ids[1], "BASIC")["name"], "sc.count");
}

#[test]
fn cromwells_null_tags_and_private_parameter_are_dropped() {
    let server = Server::dry_run();
    let tags = json!({"workflow_id": "w2", "root_workflow_id": "w1", "parent_workflow_id": null});
    let resources = json!({"cpu_cores": 2, "ram_gb": 1.5, "disk_gb": 3.0, "preemptible": true,
                           "backend_parameters": {"internal_path_prefix": "/x"}});
    let id = server.create(&with(
        with(shell_task("wf.call_2", ""), "tags", tags),
        "resources",
        resources,
    ));
    let task = as_cromwell(&server, &id);
    assert_eq!(task["tags"], json!({"workflow_id": "w2", "root_workflow_id": "w1"}));
    assert_eq!(task["resources"].get("backend_parameters"), None);
    assert_has(&system_logs(&task), &["internal_path_prefix is ignored"]);
    let story = server.get(&format!("/api/v1/tasks/{id}/why")).ok();
    assert_eq!([&story["workflow"], &story["kind"]], ["w1", "wf.call_2"]);
    assert_eq!(story["request"]["memory_bytes"], 1536 << 20);
}

#[test]
#[ignore = "needs bubblewrap"]
fn cromwell_alone_is_given_a_price_and_spared_a_size_over_32_bits() {
    let catalog = "name,vcpus,memory_mib,price_on_demand,usable_cpus,usable_memory_mib\n\
                   small,2,2048,0.5,2,2048\n";
    let options = "--runtime host --allow-path data --catalog priced.csv \
                   --set scale.batch_window=0s --set cloud.local.isolate=false";
    let server = Setup::new(options).file("priced.csv", catalog).start();
    let outputs = json!([{"path": "/out", "url": server.setup.path("data"), "type": "DIRECTORY"}]);
    let line = "mkdir -p /out; echo > /out/small; truncate -s 2G /out/large";
    let id = server.create(&with(shell_task("sizes", line), "outputs", outputs));
    let (plain, cromwells) = (server.await_state(&id, "COMPLETE"), as_cromwell(&server, &id));
    let sizes = |task: &Value| {
        let outputs = task["logs"][0]["outputs"].as_array().unwrap().iter();
        let mut sizes: Vec<_> = outputs.map(|it| it["size_bytes"].as_str().unwrap()).collect();
        sizes.sort_unstable();
        sizes.join(" ")
    };
    assert_eq!([sizes(&plain), sizes(&cromwells)], ["1 2147483648", "1"]);
    assert_has(&system_logs(&cromwells), &["/out/large (2 GiB) was stored"]);
    let price = |task: &Value| task["logs"][0]["metadata"]["vm_price_per_hour_usd"].clone();
    assert_eq!([price(&plain), price(&cromwells)], [Value::Null, json!("0.250000")]);
}

/// Writes a task's files to the work folder `folder`, and returns its request.
fn nextflow_task(folder: &Path, script: &str, outputs: &[(&str, &str)]) -> Value {
    let wrapper = "cd /work; bash -ue .command.sh > .command.out 2> .command.err
        status=$?; printf $status > .exitcode; exit $status";
    fs::create_dir_all(folder.join("index")).expect("a folder");
    let files =
        [(".command.sh", script), (".command.run", wrapper), ("a b.fq", "ACGT"), ("index/1", "i")];
    files.iter().for_each(|(name, text)| fs::write(folder.join(name), text).expect("a file"));
    let file = |name: &str| json!({"url": folder.join(name), "path": format!("/work/{name}")});
    let typed = |entry, kind: &str| with(entry, "type", json!(kind));
    let mut inputs =
        [".command.sh", ".command.run", "a b.fq"].map(|it| typed(file(it), "FILE")).to_vec();
    inputs.push(typed(file("index"), "DIRECTORY"));
    let declared = outputs.iter().map(|&(name, kind)| match name.contains(['*', '?']) {
        true => json!({"url": folder, "path": format!("/work/{name}"), "path_prefix": "/work", "type": kind}),
        false => typed(file(name), kind),
    });
    let own = [".command.out", ".command.err", ".command.log", ".exitcode"].map(file);
    let line = "bash /work/.command.run 2>&1 | tee /work/.command.log";
    json!({
        "name": "RNA:ALIGN (sample 1)",
        "inputs": inputs,
        "outputs": own.into_iter().chain(declared).collect::<Vec<_>>(),
        "resources": {"cpu_cores": 1, "ram_gb": 0.25, "disk_gb": 1.0},
        "executors": [{"image": "ubuntu:24.04", "workdir": "/work",
                       "command": ["bash", "-o", "pipefail", "-c", line]}],
        "tags": {},
    })
}

/// Creates and polls as Nextflow does, and returns the FULL view that it reads at the end.
fn run_as_nextflow(server: &Server, task: &Value) -> Value {
    let ask =
        |method, path: &str| server.anonymous(method, path).basic_auth("me", Some(&server.token));
    let created = Reply::to(ask(Method::POST, "/v1/tasks").json(task)).ok();
    let route = format!("/v1/tasks/{}", created["id"].as_str().expect("an id"));
    poll(|| {
        let state = Reply::to(ask(Method::GET, &route)).ok()["state"].clone();
        ["QUEUED", "INITIALIZING", "RUNNING"].iter().all(|going| state != *going).then_some(())
    });
    Reply::to(ask(Method::GET, &format!("{route}?view=FULL"))).ok()
}

#[test]
fn nextflows_request_is_kept_as_sent_and_its_process_is_the_kind() {
    let server = Server::dry_run();
    let sent = nextflow_task(&server.setup.path("data/ab/12"), "", &[("**/*.{a,b}", "FILE")]);
    let id = server.post("/v1/tasks", &sent).ok()["id"].as_str().unwrap().to_owned();
    assert_eq!(document(server.task(&id, "FULL")), sent);
    assert_eq!(server.get(&format!("/api/v1/tasks/{id}/why")).ok()["kind"], "RNA:ALIGN");
    assert_eq!(server.post(&format!("/v1/tasks/{id}:cancel"), &json!({})).ok(), json!({}));
    server.await_state(&id, "CANCELED");
}

#[test]
#[ignore = "needs bubblewrap"]
fn nextflow_finds_its_globs_and_folders_and_may_miss_an_optional_output() {
    let server = Server::on_host();
    let folder = server.setup.path("data/ab/12");
    let script = "cat 'a b.fq' index/1 | tee s.bam s.bai; mkdir -p qc/deep plots
        echo q > qc/deep/r.txt; echo p > plots/1.png; touch stray";
    // Nextflow calls every `path` output a FILE unless the process says otherwise.
    let outputs = ["*.{bam,bai}", "**/*.txt", "plots", "optional.csv", "*.none"];
    let task = nextflow_task(&folder, script, &outputs.map(|name| (name, "FILE")));
    let ended = run_as_nextflow(&server, &task);
    assert_eq!(ended["state"], "COMPLETE", "{ended:#}");
    let stored = ["s.bam", "s.bai", "qc/deep/r.txt", "plots/1.png", ".command.out", ".exitcode"];
    let stored = stored.map(|name| fs::read_to_string(folder.join(name)).expect(name));
    assert_eq!(stored, ["ACGTi", "ACGTi", "q\n", "p\n", "ACGTi", "0"]);
    assert!(!folder.join("stray").exists());
}

#[test]
#[ignore = "needs bubblewrap"]
fn nextflow_reads_a_failures_exit_code_and_its_error_file() {
    let server = Server::on_host();
    let folder = server.setup.path("data/cd/34");
    let task = nextflow_task(&folder, "echo no reads >&2; exit 104", &[("never.bam", "FILE")]);
    let ended = run_as_nextflow(&server, &task);
    assert_eq!(ended["state"], "EXECUTOR_ERROR", "{ended:#}");
    assert_eq!(ended["logs"][0]["logs"][0]["exit_code"], 104);
    assert_eq!(fs::read_to_string(folder.join(".command.err")).unwrap(), "no reads\n");
}
