//! Reading task files: task tables, Nextflow traces, WfFormat instances and TES tasks.

mod builder;
mod defaults;
mod details;
mod json;
mod json_values;
mod measured;
mod numbered;
mod table;
mod tes;
mod trace;
mod wfformat;

#[cfg(test)]
mod tests;

pub(crate) use defaults::{TaskDefaults, TaskRule};
pub(crate) use details::Details;
pub(crate) use numbered::{Numbered, Row, TooManyTasks};
pub(crate) use tes::read_document;

use std::{fs::File, io, io::Read, path::Path};

use crate::{
    sheet::{Problem, Problems, Sheet, Source},
    task::{Kind, Task},
    units::{Bytes, printable},
};
use builder::Builder;

/// Room for three million rows of a trace with every column.
const MAX_SIZE: Bytes = Bytes::gib(2);

/// The tasks of one file.
#[derive(Clone, Debug, Default)]
pub(crate) struct Workload {
    pub tasks: Vec<Task>,
    /// One for each entry of `tasks`.
    pub details: Vec<Details>,
    /// What the user should know about how the file was read.
    pub notices: Vec<String>,
}

/// As much of a [`Workload`] as planning needs, in much less memory.
#[derive(Clone, Debug, Default)]
pub(crate) struct Requests {
    pub tasks: Vec<Task>,
    /// One for each entry of `tasks`.
    pub kinds: Vec<Kind>,
    pub has_durations: bool,
    pub notices: Vec<String>,
}

/// Why a file was refused. The message names the place and the cure, on one or more lines.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct ReadError(String);

/// Reads the file at `path`, or standard input for `-`. The content tells its format.
pub(crate) fn read(path: &Path, defaults: &TaskDefaults) -> Result<Workload, ReadError> {
    let mut builder = Builder::new(defaults, Some(Vec::new()));
    read_path(path, &mut builder)?;
    Ok(builder.into_workload())
}

/// Like [`read`], without keeping the details.
pub(crate) fn read_requests(path: &Path, defaults: &TaskDefaults) -> Result<Requests, ReadError> {
    let mut builder = Builder::new(defaults, None);
    read_path(path, &mut builder)?;
    Ok(builder.requests)
}

#[cfg(any(test, fuzzing))]
pub(crate) fn read_from(
    input: impl Read,
    name: &str,
    defaults: &TaskDefaults,
) -> Result<Workload, ReadError> {
    let mut builder = Builder::new(defaults, Some(Vec::new()));
    read_any(input, &mut builder).map_err(|problems| ReadError(problems.describe(name)))?;
    Ok(builder.into_workload())
}

fn read_path(path: &Path, builder: &mut Builder<'_>) -> Result<(), ReadError> {
    let (name, outcome) = if path == Path::new("-") {
        ("standard input".into(), read_any(io::stdin().lock(), builder))
    } else {
        let file = open(path).map_err(|error| Problem::in_file(error).into());
        (path.to_string_lossy(), file.and_then(|file| read_any(file, builder)))
    };
    outcome.map_err(|problems| ReadError(problems.describe(&name)))?;
    for notice in &mut builder.requests.notices {
        *notice = printable(&format!("{name}: {notice}")).into_owned();
    }
    Ok(())
}

fn open(path: &Path) -> io::Result<File> {
    let file = File::open(path)?;
    if file.metadata()?.len() > MAX_SIZE.get() { Err(too_large(MAX_SIZE)) } else { Ok(file) }
}

fn read_any(input: impl Read, builder: &mut Builder<'_>) -> Result<(), Problems> {
    let source = Source::new(Limited::new(input, MAX_SIZE))?;
    if json::is_json(source.head()) {
        json::read(source, builder)?;
    } else {
        // A table's title can look like JSON too, so the table is tried first.
        let is_wrapped_json = json::is_wrapped_json(source.head());
        let outcome = read_sheet(source, builder);
        if outcome.is_err() && is_wrapped_json {
            let message = "this looks like JSON under a comment or in a code fence; \
                           remove all but the JSON";
            return Err(Problem::in_file(message).into());
        }
        outcome?;
    }
    builder.notice(builder.requests.tasks.is_empty().then(|| "there are no tasks".to_owned()));
    Ok(())
}

fn read_sheet(source: Source<impl Read>, builder: &mut Builder<'_>) -> Result<(), Problems> {
    let sheet = Sheet::open(source, &[&table::COLUMNS, &trace::COLUMNS])?;
    let read = if trace::is_trace(&sheet) { trace::read } else { table::read };
    read(sheet, builder)
}

/// A reader that fails, rather than ends, past a size.
struct Limited<R> {
    input: io::Take<R>,
    limit: Bytes,
}

impl<R: Read> Limited<R> {
    fn new(input: R, limit: Bytes) -> Self {
        Self { input: input.take(limit.get() + 1), limit }
    }
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        if self.input.limit() == 0 { Err(too_large(self.limit)) } else { Ok(length) }
    }
}

fn too_large(limit: Bytes) -> io::Error {
    io::Error::other(format!("the file is larger than the limit of {limit}; split it"))
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
