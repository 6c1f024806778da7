//! The tasks of WfFormat 1.0 to 1.4, which are specified and executed in one entry.

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::Value;

use super::task::{Executed, Specified};

/// Version 1.4 renamed the amounts, and some of its instances have both names.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a task")]
pub(super) struct Job {
    name: String,
    id: Option<String>,
    parents: Option<Vec<String>>,
    children: Option<Vec<String>>,
    cores: Value,
    #[serde(rename = "avgCPU")]
    average_cpu: Value,
    runtime: Value,
    runtime_in_seconds: Value,
    /// In kilobytes.
    memory: Value,
    memory_in_bytes: Value,
    bytes_read: Value,
    read_bytes: Value,
    bytes_written: Value,
    written_bytes: Value,
}

/// The jobs as a later version has them. `system` describes what ran them.
pub(super) fn split(jobs: Vec<Job>, system: &Value) -> (Vec<Specified>, Vec<Executed>) {
    // The schema says kilobytes, but Pegasus's instances count bytes.
    let is_pegasus =
        system["name"].as_str().is_some_and(|it| it.to_lowercase().contains("pegasus"));
    let traffic_unit = if is_pegasus { 1.0 } else { 1e3 };
    let (ids, references) = identify(&jobs);
    let resolve = |others: Option<Vec<String>>| {
        let id_of = |other: String| references.get(&other).cloned().unwrap_or(other);
        others.map(|others| others.into_iter().map(id_of).collect())
    };
    let split = |(job, id): (Job, String)| {
        let (parents, children) = (resolve(job.parents), resolve(job.children));
        let executed = Executed {
            id: id.clone(),
            runtime_in_seconds: either(job.runtime_in_seconds, job.runtime, 1.0),
            core_count: job.cores,
            average_cpu: job.average_cpu,
            memory_in_bytes: either(job.memory_in_bytes, job.memory, 1e3),
            read_bytes: either(job.read_bytes, job.bytes_read, traffic_unit),
            written_bytes: either(job.written_bytes, job.bytes_written, traffic_unit),
        };
        (Specified { id, name: Some(job.name), parents, children }, executed)
    };
    jobs.into_iter().zip(ids).map(split).unzip()
}

/// A unique id for each job, and the id that each reference means. Jobs refer to each other by
/// name or by id, and a name that several share means the first.
fn identify(jobs: &[Job]) -> (Vec<String>, FxHashMap<String, String>) {
    let (mut ids, mut references) = (Vec::new(), FxHashMap::default());
    for (job, number) in jobs.iter().zip(1_u64..) {
        let is_taken = job.name.is_empty() || references.contains_key(&job.name);
        let id = if is_taken { format!("{} #{number}", job.name) } else { job.name.clone() };
        for reference in [&job.name].into_iter().chain(&job.id) {
            references.entry(reference.clone()).or_insert_with(|| id.clone());
        }
        ids.push(id);
    }
    (ids, references)
}

/// The newer amount, or else the older one times its unit. What is no number is left to be refused.
fn either(newer: Value, older: Value, unit: f64) -> Value {
    if !newer.is_null() {
        return newer;
    }
    let number = older.as_f64().or_else(|| older.as_str()?.trim().parse().ok());
    number.filter(|it| it.is_finite()).map_or(older, |number| (number * unit).into())
}
