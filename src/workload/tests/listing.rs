use serde_json::{Value, json};

use super::*;
use crate::tes::Document;

const OWN: &str = include_str!("../../../fuzz/seeds/traces/listing");
const FULL: &str = include_str!("../../../fuzz/seeds/traces/tes-listing");

#[test]
fn a_servers_listing_is_read_oldest_first_whole_or_task_by_task() {
    let read = workload(OWN);
    assert_eq!((kinds(&read), sizes(&read)), (vec!["align_2"; 2], vec![(4.0, 8192); 2]));
    assert_eq!(uses(&read), [(Some(1.5), Some(1024)), (None, Some(8192))]);
    assert_eq!(endings(&read), [Ending::Complete, Ending::OutOfMemory]);
    assert_eq!(seconds(&read), [Some(600), Some(30)]);
    assert_eq!(read.details[0].workflow.as_deref(), Some("rna"));
    assert_has(&read.notices[0], "1 task skipped, having ended without a start");
    let tasks = serde_json::from_str::<Value>(OWN).unwrap()["tasks"].clone();
    let each: String = tasks.as_array().unwrap().iter().map(Value::to_string).collect();
    for text in [tasks.to_string(), each] {
        assert_eq!(workload(&text).details, read.details);
    }
}

#[test]
fn a_listing_may_respell_its_numbers_but_not_change_their_unit() {
    let respelled =
        OWN.replace("1.5", r#""1.5""#).replace(r#""exit_code": 0"#, r#""exit_code": 0.0"#);
    assert_ne!(respelled, OWN);
    assert_eq!(workload(&respelled).details, workload(OWN).details);
    let in_millis = OWN.replace("1715680860.0", "1715680860000");
    assert_has(
        &refusal(in_millis.as_bytes()),
        "in `started_at`, `1715680860000` is not a number of",
    );
}

#[test]
fn a_full_tes_listing_gives_the_use_of_each_last_attempt() {
    let read = workload(FULL);
    assert_eq!(kinds(&read), ["w.align_2", "sort", "sort"]);
    assert_eq!(uses(&read), [(Some(1.5), Some(1024)), (Some(1.0), Some(3072)), (None, None)]);
    assert_eq!(seconds(&read), [Some(600), Some(100), None]);
    assert_eq!(endings(&read), [Ending::Complete, Ending::OutOfMemory, Ending::Unfinished]);
    assert_eq!(read.details[1].submit, Duration::from_secs(60));
    assert_has(&read.notices[0], "the listing goes on");
    assert_eq!(workload(&FULL.repeat(2)).tasks.len(), 6);
}

#[test]
fn listed_tasks_that_are_run_again_start_at_once() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz/seeds/traces/tes-listing");
    let read = read_to_run(Path::new(path), &TaskDefaults::default()).unwrap();
    assert_eq!(Vec::from_iter(read.details.iter().map(|it| it.submit)), [Duration::ZERO; 3]);
}

#[test]
fn the_restart_tag_means_the_same_in_a_file_and_in_a_request() {
    for (value, forbids, warnings) in [
        ("never", true, 0),
        ("No", true, 0),
        ("FALSE", true, 0),
        ("allowed", false, 0),
        ("yes", false, 0),
        ("True", false, 0),
        ("nevr", false, 1),
    ] {
        let executors = json!([{"image": "a", "command": ["true"]}]);
        let task = json!({"tags": {"Restart": value}, "executors": executors});
        let read = workload(&task.to_string());
        assert_eq!(
            (read.tasks[0].request.forbids_restart, read.notices.len()),
            (forbids, warnings)
        );
        let (document, mut said) = (serde_json::from_value::<Document>(task).unwrap(), Vec::new());
        let (request, _) = read_document(&document, &TaskDefaults::default(), &mut said).unwrap();
        assert_eq!((request.forbids_restart, said), (forbids, read.notices));
    }
}

#[test]
fn status_137_is_a_kill_for_memory_unless_the_server_names_another_cause() {
    let killed = |reason| json!({"state": "EXECUTOR_ERROR", "request": {}, "exit_code": 137, "reason": reason});
    let tasks = json!([killed("ran out of disk with 1 GiB requested"), killed("exited with 137")]);
    assert_eq!(endings(&workload(&tasks.to_string())), [Ending::OutOfMemory, Ending::Failed]);
}
