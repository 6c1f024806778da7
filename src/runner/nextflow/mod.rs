//! What Nextflow means by a task's outputs. Nothing here touches a file.
//!
//! Nextflow's TES plugin sends each `path` output of a process as it is written, without its
//! options. Nextflow then matches the same text against what was stored, so storing too much costs
//! only time.

mod glob;

pub(super) use glob::{Glob, Progress};

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use super::paths;
use crate::tes;

pub(super) const STATUS_FILE: &str = ".exitcode";
/// Files that Nextflow needs but its plugin does not declare as outputs. The first holds `env` and
/// `eval` outputs, and the second holds the task's use of resources.
pub(super) const UNDECLARED: [&str; 2] = [".command.env", ".command.trace"];
/// The wrapper's copy of a pipeline's `bin`, which other executors keep out of the work folder.
pub(super) const BIN_FOLDER: &str = "nextflow-bin";
/// The tag that lists the processes whose globs have `includeInputs`. `true` means all processes.
pub(super) const INPUTS_TAG: &str = "include_inputs";
const SPECIAL: [char; 6] = ['*', '?', '[', ']', '{', '}'];

/// An output name that has glob characters in it.
#[derive(Debug)]
pub(super) struct Selection {
    /// `None` if the glob is malformed, in which case the text is only a literal name.
    pub glob: Option<Glob>,
    /// The literal names that it may mean: as written (for `glob: false`), and with escapes
    /// removed.
    pub names: Vec<PathBuf>,
}

impl Selection {
    /// `None` for a name without glob characters.
    pub(super) fn of(name: &str) -> Option<Self> {
        let mut unescaped = name.to_owned();
        for special in SPECIAL {
            unescaped = unescaped.replace(&format!("\\{special}"), &special.to_string());
        }
        let names = [name, &unescaped].into_iter();
        let names = names.filter(|name| paths::absolute(&format!("/{name}")).is_ok());
        let mut names: Vec<_> = names.map(PathBuf::from).collect();
        names.dedup();
        name.contains(SPECIAL).then(|| Self { glob: Glob::parse(name), names })
    }
}

/// The task's work folder, if Nextflow has sent these outputs.
pub(super) fn work_folder(outputs: &[tes::Output]) -> Option<&Path> {
    let paths = outputs.iter().map(|output| Path::new(&output.path));
    let status = paths
        .clone()
        .filter(|it| it.ends_with(STATUS_FILE))
        .min_by_key(|it| it.components().count())?;
    paths.clone().any(|it| it.ends_with(".command.err")).then(|| status.parent())?
}

/// An output's path from the work folder, without `.` or doubled slashes.
pub(super) fn name_in(work: &Path, path: &str) -> Option<String> {
    let name: PathBuf = Path::new(path).strip_prefix(work).ok()?.components().collect();
    name.into_os_string().into_string().ok()
}

/// The URL of the work folder, given the `url` of the file at the relative path `name` in it.
pub(super) fn folder_url<'a>(url: &'a str, name: &str) -> Option<&'a str> {
    let trimmed = |mut url: &'a str| {
        while let Some(rest) = url.strip_suffix("/.").or_else(|| url.strip_suffix('/')) {
            url = rest;
        }
        url
    };
    name.rsplit('/').filter(|name| !name.is_empty()).try_fold(trimmed(url), |url, name| {
        let (folder, last) = url.rsplit_once('/')?;
        let is_same = last == name || percent_decode_str(last).decode_utf8_lossy() == name;
        is_same.then(|| trimmed(folder))
    })
}

pub(super) fn includes_inputs(document: &tes::Document) -> bool {
    // A task's name is `WORKFLOW:PROCESS (tag)`.
    let process = document.name.as_deref().and_then(|it| it.split(' ').next()).unwrap_or_default();
    let is_named = |it: &str| it == "true" || it == process || process.ends_with(&format!(":{it}"));
    let mut tags = document.tags.iter().flatten();
    tags.any(|(key, names)| key == INPUTS_TAG && names.split(',').map(str::trim).any(is_named))
}
