//! Snakemake's benchmark files. Each holds one job, with a row for each time that it was repeated.

mod job;
mod rule;

use std::{
    collections::BTreeSet,
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use super::{
    builder::{Builder, Entry},
    measured::Estimator,
};
use crate::{
    sheet::{Problem, Problems, Sheet},
    units::excerpt,
};
pub(super) use job::{COLUMNS, Job};

/// Snakemake samples a job twice a second at first, and the first sample is of its shell.
const SAMPLING_INTERVAL: Duration = Duration::from_secs(1);
/// How many of the rules that were taken from paths are shown to the user.
const SHOWN_RULES: usize = 5;

pub(super) struct File {
    /// The part of its path that may name its rule.
    pub path: PathBuf,
    pub jobs: Vec<Job>,
}

impl File {
    /// Files that were named one by one.
    pub(super) fn named(files: Vec<(&Path, Vec<Job>)>) -> impl Iterator<Item = Self> {
        let resolve = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let resolved: Vec<_> = files.iter().map(|(path, _)| resolve(path)).collect();
        let folder = rule::common_folder(&resolved).to_owned();
        files.into_iter().zip(resolved).map(move |((path, jobs), resolved)| {
            Self::new(path, resolved.strip_prefix(&folder).unwrap_or(&resolved), jobs)
        })
    }

    /// The file at `path`, which is at `below` in the folder that holds it and the others.
    pub(super) fn new(path: &Path, below: &Path, jobs: Vec<Job>) -> Self {
        Self { path: rule::below_benchmarks(path).unwrap_or_else(|| below.to_owned()), jobs }
    }
}

/// Whether the first line has the heading or the key that every version writes.
pub(super) fn starts_one(head: &[u8]) -> bool {
    let line = head.split(|&byte| byte == b'\n').next().unwrap_or_default();
    memchr::memmem::find(line, b"h:m:s").is_some()
}

pub(super) fn is_benchmark(sheet: &Sheet<impl Read>) -> bool {
    let [seconds, clock_time, max_rss, ..] = &COLUMNS;
    sheet.has(seconds) && (sheet.has(clock_time) || sheet.has(max_rss))
}

pub(super) fn read_sheet(
    mut sheet: Sheet<impl Read>,
    builder: &mut Builder<'_>,
) -> Result<Vec<Job>, Problems> {
    let (fields, mut jobs) = (sheet.bind(&COLUMNS)?, Vec::new());
    let notices = sheet.read_rows(|row| Job::from_row(row, &fields).map(|job| jobs.extend(job)))?;
    builder.notice(notices);
    Ok(jobs)
}

pub(super) fn push(files: &[File], builder: &mut Builder<'_>) -> Result<(), Problems> {
    let paths: Vec<_> = files.iter().map(|file| &*file.path).collect();
    let mut estimator = Estimator::sampled_every(SAMPLING_INTERVAL);
    let (mut problems, mut inferred) = (Problems::default(), BTreeSet::new());
    for (file, of_path) in files.iter().zip(rule::of_paths(&paths)) {
        let path = file.path.to_string_lossy();
        for job in &file.jobs {
            if job.rule.is_none() {
                inferred.insert(of_path.clone());
            }
            let rule = job.rule.as_deref().unwrap_or(&of_path);
            let name = format!("{rule} ({path})");
            let entry = Entry { name: &name, label: Some(rule), ..job.entry() };
            let pushed = estimator.push(builder, entry);
            problems.note(pushed.map_err(|refusal| Problem::at(excerpt(&path), refusal)))?;
        }
    }
    if !inferred.is_empty() {
        let shown = inferred.iter().take(SHOWN_RULES).map(|rule| format!("`{}`", excerpt(rule)));
        let more = (inferred.len() > SHOWN_RULES).then(|| "…".to_owned());
        builder.notice([format!(
            "the rules were guessed from the files' paths ({}); `snakemake --benchmark-extended` \
             records each job's rule and request",
            shown.chain(more).collect::<Vec<_>>().join(", ")
        )]);
    }
    estimator.finish(builder);
    if files.iter().map(|file| file.jobs.len()).sum::<usize>() > 1 {
        let order = "benchmarks record no order, so their jobs all arrive at the start";
        builder.assumptions.push(order.to_owned());
    }
    problems.into_result()
}
