//! Telling the formats apart by their content.

use std::io::Read;

use super::{
    benchmark,
    builder::Builder,
    json,
    limited::{Limited, MAX_SIZE},
    sacct, table, trace, unread,
};
use crate::sheet::{Problem, Problems, Sheet, Source};

/// Adds the input's tasks to `builder`. Benchmarks are returned instead, for [`benchmark::push`].
pub(super) fn read(
    input: impl Read,
    builder: &mut Builder<'_>,
) -> Result<Vec<benchmark::Job>, Problems> {
    let source = Source::new(Limited::new(input, MAX_SIZE))?;
    if let Some(message) = unread::text(source.head()) {
        return Err(Problem::in_file(message).into());
    }
    let before = builder.requests.tasks.len();
    let benchmarks = if json::is_json(source.head()) {
        json::read(source, builder)?
    } else {
        // A table's title can look like JSON too, so the table is tried first.
        let is_wrapped_json = json::is_wrapped_json(source.head());
        let outcome = read_sheet(source, builder);
        if outcome.is_err() && is_wrapped_json {
            let message = "this looks like JSON under a comment or in a code fence; \
                           remove all but the JSON";
            return Err(Problem::in_file(message).into());
        }
        outcome?
    };
    let is_empty = builder.requests.tasks.len() == before && benchmarks.is_empty();
    builder.notice(is_empty.then(|| "there are no tasks".to_owned()));
    Ok(benchmarks)
}

fn read_sheet(
    source: Source<impl Read>,
    builder: &mut Builder<'_>,
) -> Result<Vec<benchmark::Job>, Problems> {
    let known = [&table::COLUMNS[..], &trace::COLUMNS, &sacct::COLUMNS, &benchmark::COLUMNS];
    let sheet = Sheet::open(source, &known)?;
    if benchmark::is_benchmark(&sheet) {
        return benchmark::read_sheet(sheet, builder);
    }
    if trace::is_trace(&sheet) {
        trace::read(sheet, builder)?;
    } else if sacct::is_sacct(&sheet) && !table::states_tasks(&sheet) {
        sacct::read(sheet, builder)?;
    } else {
        table::read(sheet, builder)?;
    }
    Ok(Vec::new())
}
