//! A task as WfFormat has it from version 1.5: once as specified, and once as executed.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use crate::{
    units::{Bytes, Millicores, Rounding, parse_duration},
    workload::{Use, builder::Entry, json_values::amount},
};

#[derive(Debug, Deserialize)]
#[serde(expecting = "a task")]
pub(super) struct Specified {
    pub id: String,
    pub name: Option<String>,
    pub parents: Option<Vec<String>>,
    pub children: Option<Vec<String>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a task")]
pub(super) struct Executed {
    pub id: String,
    #[serde(default)]
    pub runtime_in_seconds: Value,
    #[serde(default)]
    pub core_count: Value,
    #[serde(default, rename = "avgCPU")]
    pub average_cpu: Value,
    #[serde(default)]
    pub memory_in_bytes: Value,
    #[serde(default)]
    pub read_bytes: Value,
    #[serde(default)]
    pub written_bytes: Value,
}

impl Executed {
    pub(super) fn entry(&self) -> Result<Entry<'static>, String> {
        let seconds = |text: &str| parse_duration(text, Some(Duration::from_secs(1)));
        let bytes = |text: &str| Bytes::parse(text, Some(Bytes::new(1)), Rounding::Up);
        let cpus = amount("coreCount", &self.core_count, str::parse::<Millicores>)?;
        Ok(Entry {
            cpus: cpus.filter(|&cpus| cpus > Millicores::ZERO),
            duration: amount("runtimeInSeconds", &self.runtime_in_seconds, seconds)?,
            used: Use {
                cpus: amount("avgCPU", &self.average_cpu, Millicores::parse_percentage)?,
                memory: amount("memoryInBytes", &self.memory_in_bytes, bytes)?,
                bytes_read: amount("readBytes", &self.read_bytes, bytes)?,
                bytes_written: amount("writtenBytes", &self.written_bytes, bytes)?,
            },
            ..Entry::default()
        })
    }
}
