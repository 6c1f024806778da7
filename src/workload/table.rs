//! Task tables: one row for each group of identical tasks.

use std::io::Read;

use super::{
    Use,
    builder::{Builder, Entry},
};
use crate::{
    sheet::{
        Column, Field,
        Measure::{Number, Size, Text, Time},
        Problem, Problems, Row, Sheet, Tally, Unit,
    },
    task::{Program, Task, TimeLimit},
    units::{Bytes, Rounding::Up},
};

pub(super) const COUNT: Column =
    Column::new("count", Number, "n num number tasks jobs taskcount copies replicas quantity qty");

pub(super) const COLUMNS: [Column; 23] = [
    Column::new("name", Text, "task taskname job jobname process step rule"),
    COUNT,
    Column::new("cpus", Number, "cpu ncpu ncpus cpucount cores core cpucores vcpus vcpu threads"),
    Column::new("memory", Size, "mem ram cpumemory cpumem cpuram"),
    Column::new("disk", Size, "disks scratch storage"),
    Column::new("gpus", Number, "gpu ngpu ngpus gpucount"),
    Column::new("gpu_model", Text, "gputype"),
    Column::new("gpu_memory", Size, "gpumem gpuram vram"),
    // A heading drops the word `size`, so `vm_size` comes to `vm`.
    Column::new("node_type", Text, "vm vmsize machinetype instancetype"),
    Column::new("arch", Text, "architecture"),
    Column::new("spot", Text, "preemptible preemptable"),
    Column::new("submit", Time, "submitted submittime submitat arrival"),
    Column::new("duration", Time, "runtime walltime elapsed time"),
    Column::new("disk_used", Size, "useddisk diskusage scratchused"),
    Column::new("cpus_used", Number, "cpuused usedcpus coresused"),
    Column::new("memory_used", Size, "memused usedmemory"),
    Column::new("bytes_read", Size, "readbytes"),
    Column::new("bytes_written", Size, "writebytes writtenbytes"),
    Column::new("time_limit", Time, "maxruntime"),
    Column::new("workflow", Text, "").without_typos(),
    Column::new("restart", Text, "").without_typos(),
    Column::new("image", Text, "container docker"),
    Column::new("command", Text, "cmd script"),
];

/// Whether the header has a column by which people describe tasks, and which no scheduler writes.
pub(super) fn states_tasks(sheet: &Sheet<impl Read>) -> bool {
    let own = [("count", Number), ("memory", Size), ("disk", Size), ("command", Text)];
    own.into_iter().any(|(name, measure)| sheet.has(&Column::new(name, measure, "")))
}

pub(super) fn read(mut sheet: Sheet<impl Read>, builder: &mut Builder<'_>) -> Result<(), Problems> {
    let fields = sheet.bind(&COLUMNS)?;
    let [name, .., command] = fields;
    builder.notice(sheet.ignored_columns());
    let [mut totals, mut named_total, mut none_wanted, mut name_only] = [Tally::default(); 4];
    let has_other_columns = fields[1..].iter().any(|field| field.is_present());
    let (mut sums, first) = (Sums::default(), builder.requests.tasks.len());
    let notices = sheet.read_rows(|row| {
        if row.is_labelled_total(name) && row.text(command).is_none() {
            if sums.are_in(row, &fields, &builder.requests.tasks[first..]) {
                totals.add(row.line());
                return Ok(());
            }
            named_total.add(row.line());
        }
        let mut entry = entry(row, &fields)?;
        if entry.count == Some(0) {
            none_wanted.add(row.line());
            return Ok(());
        }
        // A row with only a name may be a footnote, so it gets a notice.
        if has_other_columns && fields[1..].iter().all(|&field| row.text(field).is_none()) {
            name_only.add(row.line());
        }
        let unnamed;
        if entry.name.is_empty() {
            unnamed = format!("task-{}", builder.requests.tasks.len() + 1);
            // Nothing says that two unnamed rows are alike.
            (entry.name, entry.label) = (unnamed.as_str(), Some(unnamed.as_str()));
        }
        builder.push(entry).map_err(|refusal| {
            let position = COLUMNS.iter().position(|column| column.name() == refusal.column);
            row.problem(position.map_or(name, |position| fields[position]), refusal)
        })
    })?;
    builder.notice(notices);
    builder.notice(totals.notice("skipped as the total of the rows above"));
    builder.notice(named_total.notice("read as a task; if it is a total, remove the row"));
    builder.notice(name_only.notice("only a name; read as one task of the default size"));
    builder.notice(none_wanted.notice("skipped, having a count of 0"));
    Ok(())
}

fn entry<'a>(row: &Row<'a>, fields: &[Field; 23]) -> Result<Entry<'a>, Problem> {
    let &[name, count, cpus, memory, disk, gpus, gpu_model, ref rest @ ..] = fields;
    let &[gpu_memory, node_type, arch, spot, ref rest @ ..] = rest;
    let &[submit, duration, disk_used, ref rest @ ..] = rest;
    let &[ref used @ .., time_limit, workflow, restart, image, command] = rest;
    let (count, cpus) = (row.count(count)?, row.cpus(cpus, Up)?);
    let (memory, disk) = (row.size(memory, Up)?, row.size(disk, Up)?);
    let limit = row.duration(time_limit)?.map(TimeLimit::try_from).transpose();
    let program = row.text(command).filter(|&line| line != "-").map(|line| Program {
        argv: ["/bin/sh", "-c", line].map(str::to_owned).into(),
        image: row.value(image).map(str::to_owned),
        ..Program::default()
    });
    Ok(Entry {
        name: row.text(name).unwrap_or_default(),
        workflow: row.value(workflow),
        count,
        cpus,
        memory,
        disk,
        gpus: row.gpus(gpus, Up)?,
        gpu_model: row.value(gpu_model),
        gpu_memory: row.size(gpu_memory, Up)?,
        node_type: row.value(node_type),
        arch: row.word(arch)?,
        spot: row.flag(spot)?,
        time_limit: limit.map_err(|fault| row.problem(time_limit, fault))?,
        forbids_restart: forbids_restart(row, restart)?,
        submit: row.duration(submit)?.unwrap_or_default(),
        duration: row.duration(duration)?,
        used: use_of(row, used)?,
        disk_used: row.size(disk_used, Up)?,
        has_image: row.value(image).is_some(),
        program,
        ..Entry::default()
    })
}

/// The words of the TES tag are taken too.
fn forbids_restart(row: &Row<'_>, restart: Field) -> Result<bool, Problem> {
    match row.value(restart) {
        None => Ok(false),
        Some(word) if word.eq_ignore_ascii_case("never") => Ok(true),
        Some(word) if word.eq_ignore_ascii_case("allowed") => Ok(false),
        Some(_) => Ok(row.flag(restart)? == Some(false)),
    }
}

fn use_of(row: &Row<'_>, &[cpus, memory, read, written]: &[Field; 4]) -> Result<Use, Problem> {
    let bytes = |field: Field| row.size(field.or_unit(Unit::Size(Bytes::new(1))), Up);
    Ok(Use {
        cpus: row.cpus(cpus, Up)?,
        memory: row.size(memory, Up)?,
        bytes_read: bytes(read)?,
        bytes_written: bytes(written)?,
    })
}

/// Sums of count, cpus, memory and disk over the rows so far: as written, and times the count.
#[derive(Default)]
struct Sums {
    rows: usize,
    plain: [u128; 4],
    weighted: [u128; 4],
}

impl Sums {
    /// Whether `row` holds sums of `tasks` and no other amount. A task may be called `total` too.
    fn are_in(&mut self, row: &Row<'_>, fields: &[Field; 23], tasks: &[Task]) -> bool {
        for Task { count, request, .. } in &tasks[self.rows..] {
            let amounts = [*count, request.cpus.get(), request.memory.get(), request.disk.get()];
            for (column, amount) in amounts.map(u128::from).into_iter().enumerate() {
                self.plain[column] += amount;
                self.weighted[column] += amount * u128::from(*count);
            }
        }
        self.rows = tasks.len();
        let &[_, count, cpus, memory, disk, ..] = fields;
        let size = |field| row.size(field, Up).ok().flatten().map(|size| size.get());
        let cpus = row.cpus(cpus, Up).ok().flatten().map(|cpus| cpus.get());
        let stated = [row.count(count).ok().flatten(), cpus, size(memory), size(disk)];
        // Each row's amount was rounded up on its own.
        let is_sum = |amount: u128, sum: u128| sum.abs_diff(amount) <= sum / 100_000;
        let mut matches = stated.into_iter().enumerate().filter_map(|(column, amount)| {
            let amount = amount?.into();
            Some(is_sum(amount, self.plain[column]) || is_sum(amount, self.weighted[column]))
        });
        self.rows > 1 && matches.next() == Some(true) && matches.all(|is_sum| is_sum)
    }
}
