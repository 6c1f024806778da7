use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::units::Gpus;

fn tes(resources: Value) -> Value {
    json!({
        "name": "snakejob.sort.4.sh", "tags": {"parent": null}, "inputs": [], "resources": resources,
        "executors": [{"image": "alpine", "command": ["sort", "-n"], "env": {"LANG": "C"}}],
    })
}

fn instance(specified: Value, executed: Value) -> String {
    let workflow = json!({
        "specification": {"tasks": specified, "metrics": {"levels": 2}},
        "execution": {"tasks": executed},
    });
    json!({"schemaVersion": "1.6", "workflow": workflow}).to_string()
}

#[test]
fn a_key_may_be_repeated_where_it_cannot_hide_a_request() {
    let task = r#"{"resources": {"cpu_cores": 2, "ram_gb": 1},
                   "tags": {"cpu_cores": "1", "cpuCores": "1", "name": "a", "name": "b"}}"#;
    assert_eq!(sizes(&workload(task)), [(2.0, 1024)]);
}

#[test]
fn tes_tasks_are_read_alone_or_in_any_kind_of_list() {
    let task = tes(json!({"cpu_cores": 2, "ram_gb": 1.5, "disk_gb": 30, "preemptible": false}));
    let read = workload(&format!("\u{feff}{task:#}"));
    assert_eq!((sizes(&read), kinds(&read)), (vec![(2.0, 1536)], vec!["sort"]));
    let request = &read.tasks[0].request;
    assert_eq!((request.disk, request.spot), (Bytes::gib(30 + 2), Some(false)));
    let program = read.details[0].program.as_deref().unwrap();
    assert_eq!(program.argv, ["sort", "-n"]);
    assert_eq!(&*program.env["LANG"], "C");
    assert_eq!(read.details[0].tes.as_ref().unwrap().needs_runner_for(), None);
    let list = json!([task, task]);
    for text in [list.to_string(), json!({"tasks": list}).to_string(), format!("{task}\n{task}")] {
        assert_eq!(workload(&text).tasks, [read.tasks[0].clone(), read.tasks[0].clone()]);
    }
}

#[test]
fn tes_gigabytes_are_never_less_than_any_client_meant() {
    let memory =
        |gb: f64| workload(&tes(json!({"ram_gb": gb})).to_string()).tasks[0].request.memory;
    assert_eq!(memory(16.0), Bytes::gib(16));
    assert_eq!(memory(17.179869184), Bytes::new(18_446_744_074));
    assert_eq!(memory(0.0), TaskDefaults::default().memory);
}

#[test]
fn tes_gpus_come_from_backend_parameters() {
    let task = tes(json!({"cpuCores": "8", "backend_parameters": {"GPUs": "2", "gpu_type": "L4"}}));
    let request = workload(&task.to_string()).tasks.remove(0).request;
    assert_eq!((request.gpus, request.gpu_model.as_deref()), (Gpus::whole(2), Some("L4")));
    assert_eq!(request.cpus, Millicores::cpus(8));
}

#[test]
fn a_tes_task_that_is_more_than_a_command_says_so() {
    for (key, value, need) in [
        ("inputs", json!([{"path": "/a"}]), "inputs"),
        ("outputs", json!([{"path": "/a"}]), "outputs"),
        ("executors", json!([{"command": ["a"]}, {"command": ["b"]}]), "several executors"),
    ] {
        let mut task = tes(Value::Null);
        task[key] = value;
        let read = workload(&task.to_string());
        assert_eq!(read.details[0].tes.as_ref().unwrap().needs_runner_for(), Some(need));
    }
}

#[test]
fn json_that_is_no_task_is_refused() {
    for (text, cause) in [
        (tes(json!({"memory_gb": 64})).to_string(), "unknown field `memory_gb`"),
        (tes(json!({"ram_gb": -1})).to_string(), "task 1 (`snakejob.sort.4.sh`): in `ram_gb`"),
        (tes(json!({"disk_gb": 1e300})).to_string(), "in `disk_gb`"),
        (json!({"resource": {}, "executors": []}).to_string(), "did you mean `resources`?"),
        (json!({"ram_gb": 8, "executors": []}).to_string(), "requests go in `resources`"),
        (json!({"hello": 1}).to_string(), "neither a TES task"),
        ("{\n\"name\": \"a\",\n}".into(), "line 3, column 1: not valid JSON"),
        ("[{\"name\": ".into(), "ends too early"),
        (r#"{"resources": {"ram_gb": 1, "ramGb": 2}}"#.into(), "duplicate field `ram_gb`"),
        (r#"{"resources": {}, "resources": {}}"#.into(), "duplicate field `resources`"),
        ("[1]".into(), "expected a TES task"),
        (format!("{{\"resources\": {{\"ram_gb\": {}", "[".repeat(100_000)), "line 1"),
    ] {
        assert_has(&refusal(text.as_bytes()), cause);
    }
}

#[test]
fn a_wfformat_instance_gives_measured_sizes_and_parents() {
    let read = workload(&instance(
        json!([
            {"id": "c", "name": "merge_ID03", "parents": ["a"]},
            {"id": "a", "name": "scan_ID01", "children": ["c"]},
            {"id": "b", "name": "scan_ID02", "children": ["c"]},
        ]),
        json!([
            {"id": "a", "runtimeInSeconds": 1.25, "avgCPU": 170.6, "memoryInBytes": 600_000_000},
            {"id": "c", "runtimeInSeconds": 9, "avgCPU": 20, "coreCount": 4},
        ]),
    ));
    assert_eq!(kinds(&read), ["merge", "scan", "scan"]);
    assert_eq!(sizes(&read), [(4.0, 2048), (2.0, 768), (2.0, 768)]);
    assert_eq!(*read.details[0].parents, [1, 2]);
    assert_eq!(read.details[1].duration, Some(Duration::from_millis(1250)));
}

#[test]
fn a_broken_graph_is_refused() {
    let task = |id, parent| json!({"id": id, "parents": [parent]});
    for (specified, executed, cause) in [
        (json!([task("tail", "a"), task("a", "b"), task("b", "a")]), json!([]), "`a`: it depends"),
        (json!([task("a", "a")]), json!([]), "cycle"),
        (json!([task("a", "z")]), json!([]), "unknown parent `z`"),
        (json!([{"id": "a"}, {"id": "a"}]), json!([]), "duplicate"),
        (json!([{"id": "a"}]), json!([{"id": "z"}]), "`z`: in `execution` but not"),
    ] {
        assert_has(&refusal(instance(specified, executed).as_bytes()), cause);
    }
    let empty = json!({"schemaVersion": "1.4", "workflow": {}}).to_string();
    assert_has(&refusal(empty.as_bytes()), "give an instance of WfFormat 1.0 to 1.6");
}

#[test]
fn a_long_chain_does_not_overflow_the_stack() {
    let link = |at: u32| json!({"id": at.to_string(), "parents": [(at + 1).to_string()]});
    let chain: Vec<_> = (0..30_000).map(link).chain([json!({"id": "30000"})]).collect();
    assert_eq!(workload(&instance(chain.into(), json!([]))).tasks.len(), 30_001);
}

#[test]
fn wfformat_gives_what_a_task_used() {
    let read = workload(
        r#"{"schemaVersion": "1.5", "workflow": {"specification": {"tasks": [{"id": "a"}]},
        "execution": {"tasks": [{"id": "a", "avgCPU": 20.1, "memoryInBytes": 7, "readBytes": 9,
        "writtenBytes": 8}]}}}"#,
    );
    let [memory, bytes_read, bytes_written] = [7, 9, 8].map(|it| Some(Bytes::new(it)));
    let cpus = Some(Millicores::new(201));
    assert_eq!(read.details[0].used, Use { cpus, memory, bytes_read, bytes_written });
}

#[test]
fn older_versions_of_wfformat_give_what_the_newest_does() {
    let newest = workload(&instance(
        json!([{"id": "scan_ID1"}, {"id": "merge_ID2", "parents": ["scan_ID1"]}]),
        json!([{"id": "scan_ID1", "runtimeInSeconds": 9.5, "coreCount": 2, "avgCPU": 80,
                "memoryInBytes": 484_000_000, "readBytes": 46_000}]),
    ));
    let kilobytes = json!({"runtime": 9.5, "memory": 484_000, "bytesRead": 46});
    let of_pegasus = json!({"runtime": 9.5, "memory": 484_000, "bytesRead": 46_000});
    let renamed = json!({"runtimeInSeconds": 9.5, "memory": 1, "memoryInBytes": 484_000_000,
                         "readBytes": 46_000});
    for (version, list, system, mut scan, parent) in [
        ("1.0", "jobs", "Makeflow", kilobytes.clone(), "scan_ID1"),
        ("1.2", "jobs", "Pegasus", of_pegasus, "ID1"),
        ("1.3", "tasks", "Nextflow", kilobytes, "scan_ID1"),
        ("1.4", "tasks", "Pegasus", renamed, "scan_ID1"),
    ] {
        (scan["name"], scan["id"]) = ("scan_ID1".into(), "ID1".into());
        (scan["cores"], scan["avgCPU"]) = (2.into(), 80.into());
        let jobs = json!([scan, {"name": "merge_ID2", "parents": [parent]}]);
        let old =
            json!({"schemaVersion": version, "wms": {"name": system}, "workflow": {list: jobs}});
        let read = workload(&old.to_string());
        assert_eq!((&read.tasks, &read.details), (&newest.tasks, &newest.details), "{version}");
        assert_eq!(read.notices, newest.notices);
    }
}
