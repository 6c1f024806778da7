//! Nextflow's trace files, in raw or human units.

use std::{io::Read, time::Duration};

use super::{
    Use,
    builder::{Builder, Entry},
    dates::instant,
    measured::Estimator,
    table,
    timeline::Timeline,
};
use crate::{
    sheet::{
        Column, Field,
        Measure::{Number, Size, Text, Time},
        Problem, Problems, Row, Sheet, Unit,
    },
    task::{Ending, without_tag},
    units::{Bytes, Rounding::Up, excerpt},
};

/// Nextflow samples a task's memory this often at first.
const SAMPLING_INTERVAL: Duration = Duration::from_secs(1);

const STATUS: Column = Column::new("status", Text, "");
const HASH: Column = Column::new("hash", Text, "");
const REALTIME: Column = Column::new("realtime", Time, "");
const CPU_USE: Column = Column::new("%cpu", Number, "pctcpu cpupct");
const PEAK_RSS: Column = Column::new("peak_rss", Size, "");

pub(super) const COLUMNS: [Column; 19] = [
    Column::new("name", Text, ""),
    Column::new("process", Text, ""),
    Column::new("tag", Text, ""),
    STATUS,
    Column::new("exit", Number, "exitstatus").without_typos(),
    Column::new("submit", Text, ""),
    Column::new("complete", Text, "completed"),
    // The aliases are the headings of early versions. They also head task tables, so they do not
    // make a file a trace.
    Column::new("realtime", Time, "runtime"),
    Column::new("duration", Time, "walltime"),
    Column::new("cpus", Number, ""),
    Column::new("memory", Size, ""),
    Column::new("disk", Size, ""),
    Column::new("accelerator", Number, ""),
    Column::new("accelerator_type", Text, ""),
    CPU_USE,
    PEAK_RSS,
    // The default trace of older versions has this and no `peak_rss`.
    Column::new("rss", Size, "").without_typos(),
    // `rchar` and `wchar` are not read, because they also count pipes and the page cache.
    Column::new("read_bytes", Size, ""),
    Column::new("write_bytes", Size, ""),
];

/// Whether the header has columns that only Nextflow writes.
pub(super) fn is_trace(sheet: &Sheet<impl Read>) -> bool {
    let has_measurements = [REALTIME, CPU_USE, PEAK_RSS].iter().any(|column| sheet.has(column));
    (has_measurements || (sheet.has(&HASH) && sheet.has(&STATUS))) && !sheet.has(&table::COUNT)
}

pub(super) fn read(mut sheet: Sheet<impl Read>, builder: &mut Builder<'_>) -> Result<(), Problems> {
    let fields = sheet.bind(&COLUMNS)?;
    let [name, _, tag, ..] = fields;
    sheet.allow_separators_in(name, tag);
    let mut trace =
        Trace { estimator: Estimator::sampled_every(SAMPLING_INTERVAL), ..Trace::default() };
    let notices = sheet.read_rows(|row| trace.read_row(row, &fields, builder))?;
    builder.notice(notices);
    trace.finish(builder);
    Ok(())
}

#[derive(Default)]
struct Trace {
    estimator: Estimator,
    timeline: Timeline,
    cached: usize,
    failed: usize,
    without_realtime: usize,
    /// Tasks whose end is known only from their `realtime`.
    without_end: usize,
}

impl Trace {
    fn read_row(
        &mut self,
        row: &Row<'_>,
        fields: &[Field; 19],
        builder: &mut Builder<'_>,
    ) -> Result<(), Problem> {
        let &[name, process, _, status, exit, ref rest @ ..] = fields;
        let &[submit, complete, realtime, duration, ref amounts @ ..] = rest;
        let ending = match row.value(status).map(str::to_ascii_uppercase).as_deref() {
            None if row.is_labelled_total(name) => return Ok(()),
            None | Some("COMPLETED") => Ending::Complete,
            Some("CACHED") => Ending::Cached,
            Some("FAILED") => {
                let status = row.count(exit).ok().flatten();
                Ending::of_failure(status.and_then(|status| status.try_into().ok()))
            }
            Some("ABORTED") => Ending::Failed,
            Some("RUNNING" | "SUBMITTED" | "NEW") => Ending::Unfinished,
            Some(other) => {
                let known = "COMPLETED, FAILED, ABORTED or CACHED";
                let message = format!("`{}` is not a status such as {known}", excerpt(other));
                return Err(row.problem(status, message));
            }
        };
        self.failed += usize::from(matches!(ending, Ending::Failed | Ending::OutOfMemory));
        self.cached += usize::from(ending == Ending::Cached);
        if ending == Ending::Cached && !builder.is_for_measurements {
            return Ok(());
        }
        let time = |field: Field| row.duration(field.or_unit(Unit::Time(Duration::from_millis(1))));
        let (realtime, duration) = (time(realtime)?, time(duration)?);
        self.without_realtime += usize::from(realtime.is_none() && duration.is_some());
        let (submitted, completed) = (instant(row, submit, 1)?, instant(row, complete, 1)?);
        self.without_end += usize::from(completed.is_none() && duration.is_none());
        // `duration` runs from the submission to the end, and `realtime` is a part of it.
        let end = || Some(submitted? + least_millis(duration.or(realtime)?));
        self.timeline.push(submitted, completed.or_else(end));

        let name = row.value(name).or(row.value(process)).unwrap_or("task");
        let label = row.value(process).or(without_tag(name)).or(Some(name));
        let request = request_and_use(row, amounts)?;
        let entry = Entry { name, label, duration: realtime.or(duration), ending, ..request };
        let pushed = self.estimator.push(builder, entry);
        pushed.map_err(|refusal| Problem::on_line(row.line(), refusal))
    }

    fn finish(self, builder: &mut Builder<'_>) {
        let (tasks, following) = (self.timeline.len(), self.timeline.following());
        self.timeline.finish(builder);
        builder.assumptions.extend((following > 0 && self.without_end > 0).then(|| {
            format!(
                "no `complete` or `duration` is given for {} of {tasks} tasks, so the time that \
                 they queued delays the tasks after them",
                self.without_end
            )
        }));
        let of_cached = match builder.is_for_measurements {
            true => "not priced, having not run; what they once used is counted",
            false => "skipped, having not run",
        };
        builder.notice_count(self.cached, "cached task", of_cached);
        let billed = "included, since failed and aborted attempts are billed";
        builder.notice_count(self.failed, "failed task", billed);
        let queued = "with no `realtime`: using `duration`, queueing and all";
        builder.notice_count(self.without_realtime, "task", queued);
        self.estimator.finish(builder);
    }
}

/// The least that a time can have been. Human units are rounded to a tenth of a second, and to a
/// second from a minute up, which is more than passes between a task's end and the next submission.
fn least_millis(time: Duration) -> i64 {
    let millis = i64::from(u32::try_from(time.as_secs()).unwrap_or(u32::MAX)) * 1000
        + i64::from(time.subsec_millis());
    match millis {
        60_000.. if millis % 1000 == 0 => millis - 500,
        _ if millis % 100 == 0 => millis - 50,
        _ => millis,
    }
}

fn request_and_use<'a>(row: &Row<'a>, fields: &[Field; 10]) -> Result<Entry<'a>, Problem> {
    let &[cpus, memory, disk, gpus, gpu_model, cpu_use, peak_rss, rss, read, written] = fields;
    let size = |field: Field| row.size(field.or_unit(Unit::Size(Bytes::new(1))), Up);
    // A counter that went backwards is no measurement.
    let counter = |field| match row.text(field) {
        Some(cell) if cell.starts_with('-') => Ok(None),
        _ => size(field),
    };
    let requested_size = |field| match size(field)? {
        Some(Bytes::ZERO) | None => Ok(None),
        Some(size) if size < Bytes::mib(1) => {
            let message = "the request is under 1 MiB, because a bare number in a trace is bytes; \
                write it with its unit, like `8 GB`";
            Err(row.problem(field, message))
        }
        size => Ok(size),
    };
    Ok(Entry {
        cpus: row.cpus(cpus, Up)?.filter(|cpus| cpus.get() > 0),
        memory: requested_size(memory)?,
        disk: requested_size(disk)?,
        gpus: row.gpus(gpus, Up)?,
        gpu_model: row.value(gpu_model),
        used: Use {
            cpus: row.cpu_percentage(cpu_use)?,
            memory: size(if peak_rss.is_present() { peak_rss } else { rss })?,
            bytes_read: counter(read)?,
            bytes_written: counter(written)?,
        },
        ..Entry::default()
    })
}
