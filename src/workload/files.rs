//! Opening the files and folders that a command names.

use std::{
    fs::File,
    io,
    io::Read,
    path::{Path, PathBuf},
};

use walkdir::{DirEntry, WalkDir};

use super::{
    benchmark,
    builder::Builder,
    format,
    limited::{MAX_SIZE, too_large},
};
use crate::{
    sheet::{Problem, Problems},
    units::printable,
};

/// So much of each file in a folder is read to see whether it is a benchmark.
const PROBED_BYTES: u64 = 4096;

/// Why a file was refused. The message names the place and the cure, on one or more lines.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct ReadError(String);

impl ReadError {
    pub(super) fn new(problems: &Problems, file: &str) -> Self {
        Self(problems.describe(file))
    }
}

/// Benchmarks are added last and together, because each file holds one job of a rule.
pub(super) fn read(paths: &[PathBuf], builder: &mut Builder<'_>) -> Result<(), ReadError> {
    let (mut benchmarks, mut named) = (Vec::new(), Vec::new());
    for path in paths {
        if path == Path::new("-") {
            let read = |builder: &mut Builder<'_>| format::read(io::stdin().lock(), builder);
            let jobs = read_named("standard input", builder, read)?;
            benchmarks.push(benchmark::File { path: "job".into(), jobs });
        } else if path.is_dir() {
            let found = read_named(&path.to_string_lossy(), builder, |it| benchmarks_in(path, it))?;
            for file in found {
                let jobs = read_file(&file, builder)?;
                let below = file.strip_prefix(path).unwrap_or(&file);
                benchmarks.push(benchmark::File::new(&file, below, jobs));
            }
        } else {
            named.push((path.as_path(), read_file(path, builder)?));
        }
    }
    named.retain(|(_, jobs)| !jobs.is_empty());
    benchmarks.extend(benchmark::File::named(named));
    benchmarks.retain(|file| !file.jobs.is_empty());
    read_named("Snakemake's benchmarks", builder, |builder| benchmark::push(&benchmarks, builder))
}

/// Puts `name` before the problems and the notices of `read`.
pub(super) fn read_named<T>(
    name: &str,
    builder: &mut Builder<'_>,
    read: impl FnOnce(&mut Builder<'_>) -> Result<T, Problems>,
) -> Result<T, ReadError> {
    let earlier = std::mem::take(&mut builder.requests.notices);
    let outcome = read(builder).map_err(|problems| ReadError::new(&problems, name));
    let own = std::mem::replace(&mut builder.requests.notices, earlier);
    builder.notice(own.iter().map(|notice| printable(&format!("{name}: {notice}")).into_owned()));
    outcome
}

fn read_file(path: &Path, builder: &mut Builder<'_>) -> Result<Vec<benchmark::Job>, ReadError> {
    read_named(&path.to_string_lossy(), builder, |builder| {
        format::read(open(path).map_err(Problem::in_file)?, builder)
    })
}

fn open(path: &Path) -> io::Result<File> {
    let file = File::open(path)?;
    if file.metadata()?.len() > MAX_SIZE.get() { Err(too_large(MAX_SIZE)) } else { Ok(file) }
}

/// The benchmark files at any depth, in the order of their paths. Hidden entries are passed over.
fn benchmarks_in(folder: &Path, builder: &mut Builder<'_>) -> Result<Vec<PathBuf>, Problems> {
    let is_shown = |entry: &DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let (mut found, mut others) = (Vec::new(), 0);
    for entry in WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(is_shown) {
        let path = entry.map_err(Problem::in_file)?.into_path();
        if !path.is_file() {
            continue;
        }
        let mut head = Vec::new();
        let probed = File::open(&path).and_then(|it| it.take(PROBED_BYTES).read_to_end(&mut head));
        probed.map_err(|error| Problem::in_file(format!("{}: {error}", path.display())))?;
        if benchmark::starts_one(&head) { found.push(path) } else { others += 1 }
    }
    if found.is_empty() {
        let message = "this directory holds no Snakemake benchmark file, and nothing else is read \
                       from one; name the files themselves";
        return Err(Problem::in_file(message).into());
    }
    builder.notice_count(others, "file", "skipped, being no Snakemake benchmark");
    Ok(found)
}
