//! The files of tasks that a command is given.

use std::path::{Path, PathBuf};

#[derive(Debug, clap::Args)]
pub(super) struct TaskFiles {
    /// A task table (CSV or TSV), Nextflow trace, Cromwell's metadata, `sacct -P` output,
    /// Snakemake's benchmarks or their folder, WfFormat instance, or TES or snugfit task JSON; `-`
    /// reads standard input
    #[arg(required = true, value_name = "FILE")]
    pub paths: Vec<PathBuf>,
}

impl TaskFiles {
    /// What messages call them.
    pub(super) fn name(&self) -> PathBuf {
        name_of(&self.paths)
    }

    /// What a report calls them.
    pub(super) fn title(&self) -> String {
        self.name().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

/// The first of `paths`, and how many others there are.
pub(super) fn name_of(paths: &[PathBuf]) -> PathBuf {
    match paths {
        [first, others @ ..] if !others.is_empty() => {
            format!("{} and {} more", first.display(), others.len()).into()
        }
        _ => paths.first().map_or(Path::new(""), PathBuf::as_path).to_owned(),
    }
}
