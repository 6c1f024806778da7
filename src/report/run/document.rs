//! The JSON of a run.

use std::{io, io::Write};

use serde::Serialize;

use super::{
    RunReport,
    costs::{Costs, KindCost},
    figures::{Figures, NodeUse},
    repeats::Repeats,
    simulation::NOT_MODELLED,
    usage::{Usage, bytes},
};
use crate::{
    model::{Event, EventKind, Market, TaskState, TaskSummary},
    report::{
        json,
        json::{Number, Stream},
    },
    units::{Bytes, Dollars},
};

#[derive(Serialize)]
struct Document<K, N, T, E> {
    cost: f64,
    compute_cost: f64,
    disk_cost: f64,
    idle_cost: f64,
    empty_node_cost: f64,
    #[serde(flatten)]
    simulation: Option<SimulationEntry>,
    catalog: String,
    makespan: Number,
    waits: Option<WaitsEntry>,
    utilisation: UtilisationEntry,
    retries: u64,
    restarts: u64,
    kinds: K,
    nodes: N,
    tasks: T,
    events: E,
}

#[derive(Serialize)]
struct SimulationEntry {
    node_per_task_cost: f64,
    fixed_disk: Option<FixedDiskEntry>,
    cpu_delay: Number,
    disk_delay: Option<Number>,
    interruption_rate: Option<f64>,
    modelled: bool,
    not_modelled: &'static [&'static str],
}

#[derive(Serialize)]
struct FixedDiskEntry {
    size_bytes: Bytes,
    disk_cost: f64,
}

#[derive(Serialize)]
struct WaitsEntry {
    median: Number,
    p95: Number,
    longest: Number,
}

#[derive(Serialize)]
struct UtilisationEntry {
    cpus: f64,
    memory: f64,
    reserved_cpus: f64,
    reserved_memory: f64,
    cpus_used: Option<f64>,
    memory_used: Option<f64>,
}

#[derive(Serialize)]
struct KindEntry<'a> {
    kind: &'a str,
    tasks: u64,
    cost: f64,
    run_time: Number,
    #[serde(flatten)]
    usage: UsageEntry,
    highest_memory_bytes: Option<Bytes>,
}

/// What has not started has none of these.
#[derive(Default, Serialize)]
struct UsageEntry {
    cpus: Option<Number>,
    reserved_cpus: Option<Number>,
    cpus_used: Option<Number>,
    memory_bytes: Option<Bytes>,
    reserved_memory_bytes: Option<Bytes>,
    memory_used_bytes: Option<Bytes>,
}

#[derive(Serialize)]
struct NodeEntry<'a> {
    id: String,
    r#type: &'a str,
    market: Market,
    launched_at: Number,
    ready_at: Option<Number>,
    ended_at: Option<Number>,
    scratch_bytes: Bytes,
    cost: f64,
}

#[derive(Serialize)]
struct TaskEntry<'a> {
    id: String,
    name: String,
    kind: &'a str,
    state: TaskState,
    node: Option<String>,
    attempts: usize,
    retries: u64,
    restarts: u64,
    submitted_at: Number,
    first_started_at: Option<Number>,
    started_at: Option<Number>,
    ended_at: Option<Number>,
    cost: f64,
    #[serde(flatten)]
    usage: UsageEntry,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit_status: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peak_scratch_bytes: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu_seconds: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    read_bytes: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    written_bytes: Option<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'a str>,
}

#[derive(Serialize)]
struct EventEntry {
    at: Number,
    kind: EventKind,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<String>,
}

impl RunReport<'_> {
    pub(crate) fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        let Figures { nodes, bill, makespan, waits, .. } = Figures::of(self.summary, self.catalog);
        let tasks = &self.summary.tasks;
        let (costs, repeats) = (Costs::of(tasks, &nodes), Repeats::of(tasks));
        let Usage { cpus, memory } = Usage::of_fleet(&nodes);
        let rounded = |share: f64| (share * 1e4).round() / 1e4;
        let document = Document {
            cost: bill.total().as_f64(),
            compute_cost: bill.compute.as_f64(),
            disk_cost: bill.disk.as_f64(),
            idle_cost: bill.idle.as_f64(),
            empty_node_cost: costs.empty_nodes.cost.as_f64(),
            simulation: self.simulation.map(|simulation| SimulationEntry {
                node_per_task_cost: simulation.node_per_task.as_f64(),
                fixed_disk: simulation.fixed_disk.map(|fixed| FixedDiskEntry {
                    size_bytes: fixed.size,
                    disk_cost: fixed.disk_cost.as_f64(),
                }),
                cpu_delay: Number::seconds(simulation.delays.cpus),
                disk_delay: simulation.disk_delay().map(Number::seconds),
                interruption_rate: simulation.interruption_rate,
                modelled: true,
                not_modelled: NOT_MODELLED,
            }),
            catalog: self.catalog.origin(),
            makespan: Number::seconds(makespan),
            waits: waits.map(|waits| WaitsEntry {
                median: Number::seconds(waits.median),
                p95: Number::seconds(waits.p95),
                longest: Number::seconds(waits.longest),
            }),
            utilisation: UtilisationEntry {
                cpus: rounded(cpus.asked),
                memory: rounded(memory.asked),
                reserved_cpus: rounded(cpus.reserved),
                reserved_memory: rounded(memory.reserved),
                cpus_used: cpus.used.map(rounded),
                memory_used: memory.used.map(rounded),
            },
            retries: repeats.retries,
            restarts: repeats.restarts(),
            kinds: Stream(|| costs.kinds.iter().map(kind_entry)),
            nodes: Stream(|| nodes.iter().map(node_entry)),
            tasks: Stream(|| {
                tasks.iter().zip(&costs.tasks).map(|(task, &cost)| self.task_entry(task, cost))
            }),
            events: Stream(|| self.events.iter().map(|event| self.event_entry(event))),
        };
        json::write(out, &document)
    }

    fn task_entry<'a>(&self, task: &'a TaskSummary, cost: Dollars) -> TaskEntry<'a> {
        let last = task.attempts.last();
        let consumption = last.and_then(|attempt| attempt.consumption.as_deref());
        let repeats = Repeats::of([task]);
        TaskEntry {
            id: task.id.to_string(),
            name: (self.task_name)(task.id),
            kind: &task.kind,
            state: task.state,
            node: last.map(|attempt| attempt.node.to_string()),
            attempts: task.attempts.len(),
            retries: repeats.retries,
            restarts: repeats.restarts(),
            submitted_at: Number::seconds(task.submitted_at),
            first_started_at: task.attempts.first().map(|first| Number::seconds(first.started_at)),
            started_at: last.map(|attempt| Number::seconds(attempt.started_at)),
            ended_at: last.and_then(|attempt| attempt.ended_at).map(Number::seconds),
            cost: cost.as_f64(),
            usage: last.map(Usage::of).map(usage_entry).unwrap_or_default(),
            exit_status: task.exit_status,
            peak_scratch_bytes: last.and_then(|attempt| attempt.peak_scratch),
            cpu_seconds: consumption.and_then(|it| it.cpu_time).map(Number::seconds),
            read_bytes: consumption.and_then(|it| it.bytes_read),
            written_bytes: consumption.and_then(|it| it.bytes_written),
            message: task.reason.as_deref(),
        }
    }

    fn event_entry(&self, event: &Event) -> EventEntry {
        EventEntry {
            at: Number::seconds(event.at),
            kind: event.kind,
            message: self.describe(event),
            node: event.node.map(|node| node.to_string()),
            task: event.task.map(|task| task.to_string()),
        }
    }
}

fn kind_entry<'a>((&kind, figures): (&&'a str, &KindCost)) -> KindEntry<'a> {
    KindEntry {
        kind,
        tasks: figures.tasks,
        cost: figures.cost.as_f64(),
        run_time: Number::seconds(figures.run_time()),
        usage: figures.usage.mean().map(usage_entry).unwrap_or_default(),
        highest_memory_bytes: figures.highest_memory,
    }
}

fn usage_entry(Usage { cpus, memory }: Usage) -> UsageEntry {
    let number = |cpus: f64| Number((cpus * 1e3).round() / 1e3);
    UsageEntry {
        cpus: Some(number(cpus.asked)),
        reserved_cpus: Some(number(cpus.reserved)),
        cpus_used: cpus.used.map(number),
        memory_bytes: Some(bytes(memory.asked)),
        reserved_memory_bytes: Some(bytes(memory.reserved)),
        memory_used_bytes: memory.used.map(bytes),
    }
}

fn node_entry<'a>(used: &NodeUse<'a>) -> NodeEntry<'a> {
    let node = used.node;
    NodeEntry {
        id: node.id.to_string(),
        r#type: &node.node_type,
        market: node.market,
        launched_at: Number::seconds(node.launched_at),
        ready_at: node.ready_at.map(Number::seconds),
        ended_at: node.ended_at.map(Number::seconds),
        scratch_bytes: used.scratch(),
        cost: used.cost().as_f64(),
    }
}
