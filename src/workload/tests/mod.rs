mod benchmark;
mod cromwell;
mod hardware;
mod json;
mod limits;
mod listing;
mod sacct;
mod table;
mod trace;
mod unread;

use std::{io, io::Read};

use super::{limited::Limited, *};
use crate::{
    task::{Ending, Task},
    units::{Bytes, Millicores},
};

fn try_read(input: impl Read, defaults: &TaskDefaults) -> Result<Workload, String> {
    read_from(input, "file", defaults).map_err(|error| error.to_string())
}

#[track_caller]
fn workload(text: &str) -> Workload {
    try_read(text.as_bytes(), &TaskDefaults::default()).expect(text)
}

#[track_caller]
fn refusal(input: impl Read) -> String {
    try_read(input, &TaskDefaults::default()).map(drop).unwrap_err()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

/// Each task's cpus and its memory in MiB.
fn sizes(workload: &Workload) -> Vec<(f64, u64)> {
    let requests = workload.tasks.iter().map(|task| &task.request);
    requests.map(|request| (request.cpus.as_cpus(), request.memory.get() >> 20)).collect()
}

fn kinds(workload: &Workload) -> Vec<&str> {
    workload.details.iter().map(|details| &*details.kind).collect()
}

/// Each task's mean cpus and its peak in MiB.
fn uses(workload: &Workload) -> Vec<(Option<f64>, Option<u64>)> {
    let of = |used: Use| (used.cpus.map(Millicores::as_cpus), used.memory.map(|it| it.get() >> 20));
    workload.details.iter().map(|details| of(details.used)).collect()
}

fn endings(workload: &Workload) -> Vec<Ending> {
    workload.details.iter().map(|details| details.ending).collect()
}

fn seconds(workload: &Workload) -> Vec<Option<u64>> {
    workload.details.iter().map(|details| Some(details.duration?.as_secs())).collect()
}

#[test]
fn a_request_beats_the_first_matching_rule_which_beats_the_default() {
    let (mut align, mut all) =
        (TaskRule::for_kind("ALIGN*").unwrap(), TaskRule::for_kind("*").unwrap());
    align.cpus = Some(Millicores::cpus(8));
    (all.cpus, all.disk) = (Some(Millicores::cpus(2)), Some(Bytes::gib(50)));
    let defaults = TaskDefaults { rules: vec![align, all], ..TaskDefaults::default() };
    let read = try_read("name,cpus\nalign (1),\nalign (2),3\nsort,".as_bytes(), &defaults).unwrap();
    assert_eq!(sizes(&read), [(8.0, 2048), (3.0, 2048), (2.0, 2048)]);
    assert_eq!(read.tasks[0].request.disk, Bytes::gib(50));
    assert!(!read.details[0].declares_disk);
}
