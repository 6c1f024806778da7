//! Slurm's accounting, as `sacct -P` prints it: a row for each job, and one for each of its steps.

mod job;
mod values;

use std::{io::Read, time::Duration};

use rustc_hash::FxHashMap;

use super::{
    builder::Builder,
    measured::Estimator,
    timeline::Timeline,
    unread::{SACCT, instead},
};
use crate::{
    sheet::{Column, Problem, Problems, Row, Sheet},
    task::Ending,
};
pub(super) use job::COLUMNS;
use job::{Allocation, Fields, Step};

/// Slurm samples memory this often, unless `JobAcctGatherFrequency` is set.
const SAMPLING_INTERVAL: Duration = Duration::from_secs(30);
/// The columns that only Slurm has.
const OWN_COLUMNS: [&str; 8] =
    ["alloccpus", "reqcpus", "reqmem", "alloctres", "reqtres", "totalcpu", "maxrss", "elapsedraw"];

pub(super) fn is_sacct(sheet: &Sheet<impl Read>) -> bool {
    let has = |name: &str| {
        COLUMNS.iter().filter(|it: &&Column| it.name() == name).any(|column| sheet.has(column))
    };
    let own = OWN_COLUMNS.into_iter().filter(|name| has(name)).count();
    let has_id = has("jobid") || has("jobidraw");
    own > 1 || has_id && (own > 0 || has("state") && has("jobname"))
}

/// A job's own row, once it has been met, and its steps.
#[derive(Default)]
struct Job {
    allocation: Option<Allocation>,
    steps: Vec<Step>,
}

#[derive(Default)]
struct Jobs {
    all: Vec<Job>,
    /// The position of the last job with each id. A job that was requeued has several rows.
    latest: FxHashMap<String, usize>,
}

pub(super) fn read(mut sheet: Sheet<impl Read>, builder: &mut Builder<'_>) -> Result<(), Problems> {
    let fields = Fields::new(sheet.bind(&COLUMNS)?);
    if !fields.id.is_present() {
        let what = "sacct's output without JobID, which tells jobs from their steps";
        return Err(Problem::in_file(instead(what, SACCT)).into());
    }
    sheet.allow_bars_in(fields.name);
    let mut jobs = Jobs::default();
    let notices = sheet.read_rows(|row| jobs.add(row, &fields));
    let cure = format!("this is taken for sacct's output, but cannot be read; give {SACCT}");
    builder.notice(notices.map_err(|problems| problems.with_cure(cure))?);
    builder.notice(fields.missing().map(|missing| format!("there is no {missing}; give {SACCT}")));
    push(&jobs.all, &fields, builder)
}

impl Jobs {
    fn add(&mut self, row: &Row<'_>, fields: &Fields) -> Result<(), Problem> {
        let id = row.text(fields.id).unwrap_or_default();
        if row.is_labelled_total(fields.id) && !id.starts_with(|it: char| it.is_ascii_digit()) {
            return Ok(());
        }
        let (job, step) = values::job_id(id).map_err(|fault| row.problem(fields.id, fault))?;
        let known = self.latest.get(job).copied();
        let position = known.filter(|&at| step.is_some() || self.all[at].allocation.is_none());
        let position = position.unwrap_or_else(|| {
            self.latest.insert(job.to_owned(), self.all.len());
            self.all.push(Job::default());
            self.all.len() - 1
        });
        match step {
            Some(step) => self.all[position].steps.push(Step::read(row, fields, step)?),
            None => self.all[position].allocation = Some(Allocation::read(row, fields)?),
        }
        Ok(())
    }
}

fn push(jobs: &[Job], fields: &Fields, builder: &mut Builder<'_>) -> Result<(), Problems> {
    let mut estimator = Estimator::sampled_every(SAMPLING_INTERVAL);
    let (mut problems, mut timeline) = (Problems::default(), Timeline::default());
    let whole = || jobs.iter().filter_map(|job| Some((job.allocation.as_ref()?, &job.steps)));
    let started = || whole().filter(|(job, _)| job.has_started);
    for (job, steps) in started() {
        timeline.push(job.submitted, job.ended);
        let pushed = estimator.push(builder, job.entry(steps));
        problems.note(pushed.map_err(|refusal| Problem::on_line(job.line, refusal)))?;
    }
    timeline.finish(builder);

    let count = |is_one: fn(&Allocation) -> bool| started().filter(|it| is_one(it.0)).count();
    let failed = count(|job| matches!(job.ending, Ending::Failed | Ending::OutOfMemory));
    let (rows, ran) = (whole().count(), started().count());
    builder.notice_count(jobs.len() - rows, "job", "skipped, having only steps in the file");
    builder.notice_count(rows - ran, "job", "skipped, having not started");
    builder.notice_count(failed, "failed job", "included, since failures are billed");
    let spread = count(|job| job.nodes > 1);
    builder.notice_count(spread, "job", "on several nodes: read as a task for each node");
    let unnamed = count(Allocation::is_of_unknown_rule);
    builder.notice_count(unnamed, "job", "of Snakemake's with no rule, which is in `Comment`");
    let steps = || started().flat_map(|(_, steps)| steps);
    if fields.max_rss.is_present() && ran > 0 && started().all(|it| it.0.peak(it.1).is_none()) {
        builder.notice_once("no job has a MaxRSS: it is in the steps' rows, which -X leaves out");
    }
    if fields.max_rss.is_present()
        && !fields.tasks.is_present()
        && steps().any(|step| step.is_of_srun)
    {
        builder.notice_once("MaxRSS is that of one task of a step; add NTasks if srun starts more");
    }
    estimator.finish(builder);
    problems.into_result()
}
