//! The advice as JSON.

use std::{io, io::Write};

use serde::Serialize;

use super::{AdviceReport, Dialect};
use crate::{
    advise::KindAdvice,
    report::{json, json::Number},
    units::{Bytes, Millicores},
};

#[derive(Serialize)]
struct Document<'a> {
    cost: f64,
    advised_cost: f64,
    catalog: String,
    method: String,
    kinds: Vec<Entry<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    settings: Option<String>,
}

#[derive(Serialize)]
struct Entry<'a> {
    kind: &'a str,
    tasks: u64,
    cost: f64,
    advised_cost: f64,
    cpus: Option<Number>,
    cpus_used: Option<Number>,
    advised_cpus: Number,
    memory_bytes: Option<Bytes>,
    memory_used_bytes: Option<Bytes>,
    advised_memory_bytes: Bytes,
    cpus_change: &'static str,
    memory_change: &'static str,
    least_cpus: Option<Number>,
    least_memory_bytes: Option<Bytes>,
    highest_cpus_used: Option<Number>,
    cpus_measured: u64,
    memory_measured: u64,
    killed_for_memory: u64,
    unpriced: u64,
    run_seconds: Number,
}

impl AdviceReport<'_> {
    pub(crate) fn write_json(
        &self,
        out: &mut impl Write,
        dialect: Option<Dialect>,
    ) -> io::Result<()> {
        let document = Document {
            cost: self.advice.cost().as_f64(),
            advised_cost: self.advice.advised_cost().as_f64(),
            catalog: self.catalog.origin(),
            method: self.method(),
            kinds: self.advice.kinds.iter().map(entry).collect(),
            settings: dialect.map(|dialect| self.settings(dialect)),
        };
        json::write(out, &document)
    }
}

fn entry(kind: &KindAdvice) -> Entry<'_> {
    let KindAdvice { cpus, memory, .. } = kind;
    let number = |cpus: Millicores| Number(cpus.as_cpus());
    Entry {
        kind: &kind.kind,
        tasks: kind.tasks,
        cost: kind.cost.as_f64(),
        advised_cost: kind.advised_cost.as_f64(),
        cpus: cpus.asked.map(|(_, most)| number(most)),
        cpus_used: kind.mean_cpus.filter(|_| cpus.measured > 0).map(number),
        advised_cpus: number(cpus.advised),
        memory_bytes: memory.asked.map(|(_, most)| most),
        memory_used_bytes: memory.highest,
        advised_memory_bytes: memory.advised,
        cpus_change: cpus.change.into(),
        memory_change: memory.change.into(),
        least_cpus: cpus.asked.map(|(least, _)| number(least)),
        least_memory_bytes: memory.asked.map(|(least, _)| least),
        highest_cpus_used: cpus.highest.map(number),
        cpus_measured: cpus.measured,
        memory_measured: memory.measured,
        killed_for_memory: kind.killed_for_memory,
        unpriced: kind.unpriced,
        run_seconds: Number::seconds(kind.run_time),
    }
}
