//! Reading task files: task tables and TES tasks, and the records that engines, schedulers and
//! servers keep of past runs.

mod benchmark;
mod builder;
mod contents;
mod cromwell;
mod dates;
mod defaults;
mod details;
mod files;
mod format;
mod json;
mod json_values;
mod limited;
mod listing;
mod measured;
mod numbered;
mod sacct;
mod table;
mod tes;
mod timeline;
mod trace;
mod unread;
mod wfformat;

#[cfg(test)]
mod tests;

pub(crate) use contents::{Requests, Workload};
pub(crate) use defaults::{TaskDefaults, TaskRule};
pub(crate) use details::{Details, Use};
pub(crate) use files::ReadError;
pub(crate) use listing::Listed;
pub(crate) use numbered::{Numbered, Row, TooManyTasks};
pub(crate) use tes::read_document;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use builder::Builder;

/// Reads the file at `path`, a folder of Snakemake's benchmarks, or standard input for `-`. The
/// format is detected from the content.
pub(crate) fn read(path: &Path, defaults: &TaskDefaults) -> Result<Workload, ReadError> {
    read_all(&[path.to_owned()], defaults)
}

/// Like [`read`], for the tasks of several files together. Each file's times start at zero.
pub(crate) fn read_all(paths: &[PathBuf], defaults: &TaskDefaults) -> Result<Workload, ReadError> {
    let mut builder = Builder::new(defaults, Some(Vec::new()));
    files::read(paths, &mut builder)?;
    Ok(builder.into_workload())
}

/// Like [`read_all`], without keeping the details.
pub(crate) fn read_requests(
    paths: &[PathBuf],
    defaults: &TaskDefaults,
) -> Result<Requests, ReadError> {
    let mut builder = Builder::new(defaults, None);
    files::read(paths, &mut builder)?;
    Ok(builder.requests)
}

/// Like [`read_all`], for a caller that wants what tasks used, and does not plan them.
pub(crate) fn read_measurements(
    paths: &[PathBuf],
    defaults: &TaskDefaults,
) -> Result<Workload, ReadError> {
    let mut builder = Builder::new(defaults, Some(Vec::new()));
    builder.is_for_measurements = true;
    files::read(paths, &mut builder)?;
    Ok(builder.into_workload())
}

/// Like [`read`], for tasks that will really run. Those that a TES server once ran start at once,
/// and not as far apart as they were created.
pub(crate) fn read_to_run(path: &Path, defaults: &TaskDefaults) -> Result<Workload, ReadError> {
    let mut workload = read(path, defaults)?;
    let of_tes = workload.details.iter_mut().filter(|details| details.tes.is_some());
    of_tes.for_each(|details| details.submit = Duration::ZERO);
    Ok(workload)
}

/// The tasks that a server has listed.
pub(crate) fn read_listed(
    tasks: Vec<Listed>,
    defaults: &TaskDefaults,
) -> Result<Workload, ReadError> {
    let mut builder = Builder::new(defaults, Some(Vec::new()));
    files::read_named("the server", &mut builder, |builder| listing::read(tasks, builder))?;
    Ok(builder.into_workload())
}

#[cfg(any(test, fuzzing))]
pub(crate) fn read_from(
    input: impl std::io::Read,
    name: &str,
    defaults: &TaskDefaults,
) -> Result<Workload, ReadError> {
    let mut builder = Builder::new(defaults, Some(Vec::new()));
    let refuse = |problems| ReadError::new(&problems, name);
    let jobs = format::read(input, &mut builder).map_err(refuse)?;
    let files = [benchmark::File { path: name.into(), jobs }];
    benchmark::push(&files, &mut builder).map_err(refuse)?;
    Ok(builder.into_workload())
}
