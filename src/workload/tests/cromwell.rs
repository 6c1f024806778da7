use serde_json::{Value, json};

use super::*;
use crate::units::Gpus;

fn with(attributes: Value) -> String {
    let call = json!({"executionStatus": "Done", "runtimeAttributes": attributes});
    json!({"calls": {"w.a": [call]}}).to_string()
}

#[test]
fn each_attempt_that_ran_is_a_task() {
    let read = workload(include_str!("../../../fuzz/seeds/traces/cromwell"));
    let names = Vec::from_iter(read.tasks.iter().map(|task| &*task.name));
    assert_eq!(names, ["main.index", "sub.align_2 (0)", "sub.align_2 (1)", "sub.align_2 (1)"]);
    assert_eq!(kinds(&read)[1], "sub.align_2");
    assert_eq!(sizes(&read), [(1.0, 1500), (4.0, 8192), (4.0, 8192), (4.0, 12288)]);
    assert_eq!(seconds(&read), [50, 600, 240, 900].map(Some));
    use Ending::*;
    assert_eq!(endings(&read), [Complete, Complete, OutOfMemory, Complete]);
    assert_eq!([2, 3].map(|at| read.tasks[at].request.spot), [Some(true), None]);
    assert_eq!(read.details[1].submit, Duration::from_secs(120));
    assert_eq!(read.details[1].workflow.as_deref(), Some("0b5e7a52"));
    assert_eq!(uses(&read), [(None, None); 4]);
    let notices = read.notices.join("\n");
    for part in ["1 cached call", "1 call skipped, having not started", "calls of 1 subworkflow"] {
        assert_has(&notices, part);
    }
}

#[test]
fn each_backends_spellings_give_the_request() {
    for (attributes, size, disk) in [
        (
            json!({"cpu": "2", "cpuMin": "1", "memory": "3 GB", "memoryMin": "2 GB"}),
            (2.0, 3072),
            20,
        ),
        (json!({"disks": "local-disk 100 HDD, /mnt/ref 50 SSD"}), (1.0, 2048), 150),
        (
            json!({"cpu": 2, "memory": "1.862645149230957 GB", "disks": "local-disk"}),
            (2.0, 1907),
            20,
        ),
        (json!({"disk": "30 GB", "preemptible": "false"}), (1.0, 2048), 30),
        (json!({"disks": ["2", "/mnt 1 TiB"], "memory": 1 << 30}), (1.0, 1024), 1026),
        (json!({"cpus": "4", "requested_memory_mb_per_core": "2000"}), (4.0, 8000), 20),
        (json!({"threads": "3", "memory_gb": "1.5"}), (3.0, 1536), 20),
        (json!({"gpuCount": "0", "gpuType": "nvidia-tesla-t4"}), (1.0, 2048), 20),
    ] {
        let read = workload(&with(attributes.clone()));
        let request = &read.tasks[0].request;
        assert_eq!((sizes(&read)[0], request.disk), (size, Bytes::gib(disk)), "{attributes}");
        assert_eq!((request.gpus, request.spot, read.notices.len()), (Gpus::ZERO, None, 0));
    }
    let read = workload(&with(json!({"gpuCount": "2", "gpuType": "nvidia-tesla-t4"})));
    let request = &read.tasks[0].request;
    assert_eq!(
        (request.gpus, request.gpu_model.as_deref()),
        (Gpus::whole(2), Some("nvidia-tesla-t4"))
    );
}

#[test]
fn a_bad_value_names_its_call_and_key() {
    let message = refusal(with(json!({"memory": "lots"})).as_bytes());
    assert_has(&message, "call `w.a`: in `memory`");
    let unknown = with(json!({})).replace("Done", "Dune");
    assert_has(&refusal(unknown.as_bytes()), "call `w.a`: `Dune` is not an `executionStatus`");
    let nested = r#"{"calls": {"a": [{"subWorkflowMetadata": "#.repeat(1000);
    assert_has(&refusal(nested.as_bytes()), "line 1");
}

#[test]
fn the_metadata_of_several_workflows_may_follow_each_other() {
    assert_eq!(kinds(&workload(&with(json!({})).repeat(2))), ["w.a"; 2]);
}
