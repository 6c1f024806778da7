//! The rows of one Slurm job, and the task that they describe.

use std::time::Duration;

use super::values::{self, Memory, Resources};
use crate::{
    sheet::{
        Column, Field, Measure,
        Measure::{Number, Text, Time},
        Problem, Row, Unit,
    },
    task::{Ending, cromwell_call, kind_of, snakemake_run},
    units::{Bytes, Gpus, Millicores, Rounding::Up},
    workload::{Use, builder::Entry, dates, details::mean_cpus, timeline::between},
};

/// sacct has a hundred columns, of which many are one letter apart.
const fn column(name: &'static str, measure: Measure) -> Column {
    Column::new(name, measure, "").without_typos()
}

pub(in crate::workload) const COLUMNS: [Column; 22] = [
    column("jobid", Text),
    column("jobidraw", Text),
    column("alloccpus", Number),
    column("ncpus", Number),
    column("nnodes", Number),
    column("allocnodes", Number),
    column("jobname", Text),
    column("comment", Text),
    column("state", Text),
    column("submit", Text),
    column("start", Text),
    column("end", Text),
    column("elapsed", Text),
    column("elapsedraw", Time),
    column("reqcpus", Number),
    column("ntasks", Number),
    column("reqmem", Text),
    column("alloctres", Text),
    column("reqtres", Text),
    column("totalcpu", Text),
    column("maxrss", Measure::Size),
    column("tresusageintot", Text),
];

pub(super) struct Fields {
    pub id: Field,
    pub name: Field,
    comment: Field,
    state: Field,
    submit: Field,
    start: Field,
    end: Field,
    elapsed: Field,
    elapsed_seconds: Field,
    allocated_cpus: Field,
    requested_cpus: Field,
    nodes: Field,
    pub tasks: Field,
    memory: Field,
    allocated: Field,
    requested: Field,
    cpu_time: Field,
    pub max_rss: Field,
    total_use: Field,
}

impl Fields {
    pub(super) fn new(fields: [Field; 22]) -> Self {
        // `sacct -l` prints both of some pairs.
        let [id, raw_id, allocated_cpus, cpus, nodes, allocated_nodes, fields @ ..] = fields;
        let either = |first: Field, second| if first.is_present() { first } else { second };
        let [name, comment, state, submit, start, end, rest @ ..] = fields;
        let [elapsed, elapsed_seconds, requested_cpus, rest @ ..] = rest;
        let [tasks, memory, allocated, requested, cpu_time, max_rss, total_use] = rest;
        Self {
            id: either(id, raw_id),
            name,
            comment,
            state,
            submit,
            start,
            end,
            elapsed,
            elapsed_seconds: elapsed_seconds.or_unit(Unit::Time(Duration::from_secs(1))),
            allocated_cpus: either(allocated_cpus, cpus),
            requested_cpus,
            nodes: either(nodes, allocated_nodes),
            tasks,
            memory,
            allocated,
            requested,
            cpu_time,
            max_rss: max_rss.or_unit(Unit::Size(Bytes::new(1))),
            total_use,
        }
    }

    /// The columns that matter and have no stand-in, as `Elapsed or MaxRSS`.
    pub(super) fn missing(&self) -> Option<String> {
        let has = |fields: &[Field]| fields.iter().any(|field| field.is_present());
        let has_span = has(&[self.start]) && has(&[self.end]);
        let columns = [
            ("JobName", has(&[self.name])),
            ("State", has(&[self.state])),
            ("Elapsed", has_span || has(&[self.elapsed, self.elapsed_seconds])),
            ("AllocTRES", has(&[self.allocated, self.requested, self.memory])),
            ("TotalCPU", has(&[self.cpu_time])),
            ("MaxRSS", has(&[self.max_rss, self.total_use])),
        ];
        let missing: Vec<_> = columns.into_iter().filter(|it| !it.1).map(|it| it.0).collect();
        (!missing.is_empty()).then(|| crate::units::listed(missing, "or"))
    }
}

/// The cell's text, unless it is one of Slurm's words for a value that it lacks.
fn known<'a>(row: &Row<'a>, field: Field) -> Option<&'a str> {
    let is_unknown = |cell: &str| {
        cell.ends_with('?')
            || ["unknown", "none", "invalid"].iter().any(|word| cell.eq_ignore_ascii_case(word))
    };
    row.value(field).filter(|cell| !is_unknown(cell))
}

fn parsed<T>(
    row: &Row<'_>,
    field: Field,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, Problem> {
    known(row, field).map(parse).transpose().map_err(|fault| row.problem(field, fault))
}

/// `SLURM_TIME_FORMAT=%s` gives seconds since 1970.
fn instant(row: &Row<'_>, field: Field) -> Result<Option<i64>, Problem> {
    known(row, field).map_or(Ok(None), |_| dates::instant(row, field, 1000))
}

/// Without `--noconvert`, sacct writes 1,024 cpus as `1K`.
fn count(row: &Row<'_>, field: Field) -> Result<Option<u64>, Problem> {
    let count = match known(row, field) {
        Some(cell) if cell.ends_with('K') => row.size(field, Up)?.map(Bytes::get),
        Some(_) => row.count(field)?,
        None => None,
    };
    Ok(count.filter(|&count| count > 0))
}

fn max_rss(row: &Row<'_>, fields: &Fields) -> Result<Option<Bytes>, Problem> {
    known(row, fields.max_rss).map_or(Ok(None), |_| row.size(fields.max_rss, Up))
}

/// The batch script, the processes adopted from outside, or one `srun`.
pub(super) struct Step {
    pub is_of_srun: bool,
    ran_out_of_memory: bool,
    /// On one node.
    peak: Option<Bytes>,
    cpu_time: Option<Duration>,
    span: Option<(i64, i64)>,
}

impl Step {
    pub(super) fn read(row: &Row<'_>, fields: &Fields, step: &str) -> Result<Self, Problem> {
        let nodes = count(row, fields.nodes)?.unwrap_or(1);
        // MaxRSS is the peak of the largest task, and the memory limit is on all of a node's.
        let tasks = count(row, fields.tasks)?.unwrap_or(1).div_ceil(nodes);
        let total = known(row, fields.total_use).and_then(|list| {
            let size = list.split(',').find_map(|pair| pair.strip_prefix("mem="))?;
            Bytes::parse(size, Some(Bytes::new(1)), Up).ok()
        });
        let total = total.map(|total| Bytes::new(total.get().div_ceil(nodes)));
        let largest = max_rss(row, fields)?;
        let ending = parsed(row, fields.state, values::ending)?.flatten();
        Ok(Self {
            is_of_srun: step.starts_with(|first: char| first.is_ascii_digit()),
            ran_out_of_memory: ending == Some(Ending::OutOfMemory),
            peak: total.map_or(largest.map(|peak| peak * tasks), |total| largest.max(Some(total))),
            cpu_time: parsed(row, fields.cpu_time, values::time)?,
            span: instant(row, fields.start)?.zip(instant(row, fields.end)?),
        })
    }
}

/// A job's own row. Its amounts are those of all its nodes.
pub(super) struct Allocation {
    pub line: u64,
    name: String,
    kind: String,
    workflow: Option<String>,
    pub has_started: bool,
    pub ending: Ending,
    pub submitted: Option<i64>,
    pub ended: Option<i64>,
    elapsed: Option<Duration>,
    pub nodes: u64,
    cpus: Option<u64>,
    memory: Option<Bytes>,
    gpus: Option<Gpus>,
    cpu_time: Option<Duration>,
    /// Slurm leaves this to the steps, but people merge their rows.
    max_rss: Option<Bytes>,
}

impl Allocation {
    pub(super) fn read(row: &Row<'_>, fields: &Fields) -> Result<Self, Problem> {
        let allocated = parsed(row, fields.allocated, Resources::parse)?.unwrap_or_default();
        let requested = parsed(row, fields.requested, Resources::parse)?.unwrap_or_default();
        let cpus = count(row, fields.allocated_cpus)?.or(allocated.cpus);
        let cpus = cpus.or(count(row, fields.requested_cpus)?).or(requested.cpus);
        let nodes = allocated.nodes.or(count(row, fields.nodes)?).or(requested.nodes);
        let nodes = nodes.unwrap_or(1).max(1);
        let asked = parsed(row, fields.memory, Memory::parse)?.flatten();
        let memory = allocated.memory.or(asked.and_then(|it| it.in_all(cpus, nodes)));

        let (started, ended) = (instant(row, fields.start)?, instant(row, fields.end)?);
        let elapsed = parsed(row, fields.elapsed, values::time)?;
        let elapsed = elapsed.or(row.duration(fields.elapsed_seconds)?).or(between(started, ended));
        let ending = parsed(row, fields.state, values::ending)?.unwrap_or(Some(Ending::Complete));
        let was_withdrawn = ending == Some(Ending::Failed)
            && elapsed == Some(Duration::ZERO)
            && allocated.cpus.is_none();

        let (name, kind, workflow) = names(row, fields);
        Ok(Self {
            line: row.line(),
            name,
            kind,
            workflow,
            has_started: ending.is_some() && !was_withdrawn,
            ending: ending.unwrap_or(Ending::Unfinished),
            submitted: instant(row, fields.submit)?.or(started),
            ended,
            elapsed,
            nodes,
            cpus: cpus.filter(|&cpus| cpus > 0),
            // Zero asks for all of a node's memory, however much that is.
            memory: memory.or(requested.memory).filter(|&memory| memory > Bytes::ZERO),
            gpus: allocated.gpus.or(requested.gpus),
            cpu_time: parsed(row, fields.cpu_time, values::time)?,
            max_rss: max_rss(row, fields)?,
        })
    }

    pub(super) fn is_of_unknown_rule(&self) -> bool {
        self.workflow.as_ref() == Some(&self.kind)
    }

    /// On one node: the script's memory, and that of the steps that it ran at one time.
    pub(super) fn peak(&self, steps: &[Step]) -> Option<Bytes> {
        let peaks = |of_srun| steps.iter().filter(move |step| step.is_of_srun == of_srun);
        let mut changes = Vec::new();
        for step in peaks(true) {
            if let (Some(peak), Some((start, end))) = (step.peak, step.span)
                && start < end
            {
                changes.extend([(start, true, peak), (end, false, peak)]);
            }
        }
        changes.sort_unstable();
        let at_once = changes.into_iter().scan(Bytes::ZERO, |held, (_, starts, peak)| {
            *held = if starts { *held + peak } else { *held - peak };
            Some(*held)
        });
        let of_srun = at_once.chain(peaks(true).filter_map(|step| step.peak)).max();
        let parts = peaks(false).filter_map(|step| step.peak).chain(of_srun);
        parts.reduce(|sum, peak| sum + peak).max(self.max_rss)
    }

    pub(super) fn entry(&self, steps: &[Step]) -> Entry<'_> {
        let each = |amount: u64| amount.div_ceil(self.nodes);
        let of_steps = steps.iter().filter_map(|step| step.cpu_time);
        let of_steps = of_steps.reduce(Duration::saturating_add);
        // The cpu time is zero while a job runs, and where Slurm gathers none.
        let cpu_time = self.cpu_time.max(of_steps).filter(|time| !time.is_zero());
        let cpus_used = cpu_time.and_then(|time| mean_cpus(time, self.elapsed?));
        let ran_out_of_memory = steps.iter().any(|step| step.ran_out_of_memory);
        Entry {
            name: &self.name,
            label: Some(&self.kind),
            workflow: self.workflow.as_deref(),
            count: Some(self.nodes),
            cpus: self.cpus.map(|cpus| Millicores::cpus(each(cpus))),
            memory: self.memory.map(|memory| Bytes::new(each(memory.get()))),
            gpus: self.gpus.map(|gpus| Gpus::whole(each(gpus.get() / 1000))),
            duration: self.elapsed,
            ending: if ran_out_of_memory { Ending::OutOfMemory } else { self.ending },
            used: Use {
                cpus: cpus_used.map(|cpus| Millicores::new(each(cpus.get()))),
                memory: self.peak(steps),
                ..Use::default()
            },
            ..Entry::default()
        }
    }
}

/// A job's name with its id, its kind and its workflow. Snakemake names every job for its run, and
/// comments `rule_RULE_wildcards_VALUES`.
fn names(row: &Row<'_>, fields: &Fields) -> (String, String, Option<String>) {
    let id = row.text(fields.id).unwrap_or_default();
    let Some(name) = row.text(fields.name) else {
        let array = id.split('_').next().unwrap_or(id);
        return (format!("job {id}"), format!("job {array}"), None);
    };
    if let Some(run) = snakemake_run(name) {
        let step = row.text(fields.comment).and_then(|comment| comment.strip_prefix("rule_"));
        let rule = step.and_then(|step| step.split("_wildcards_").next()?.split(' ').next());
        if let Some(rule) = rule.or(Some(run).filter(|_| run == name)) {
            return (format!("{rule} ({id})"), rule.to_owned(), Some(run.to_owned()));
        }
    }
    let workflow = cromwell_call(name).map(|(workflow, _)| workflow.to_owned());
    (format!("{name} ({id})"), kind_of(name).into_owned(), workflow)
}
