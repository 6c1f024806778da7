//! One task's stage-in, execution and stage-out, on its scratch. Engines start it as a process.

mod execute;
mod files;
mod job;
mod location;
mod meter;
mod nextflow;
mod outside_memory;
mod paths;
mod plan;
mod redact;
mod report;
mod runtime;
mod shortage;
mod stage_in;
mod stage_out;
mod stop;
mod stopwatch;
mod storage;
mod unchanged;
mod wrapper;

pub(crate) use job::{Stage, run};
pub(crate) use runtime::{detect, pod::pod_layout, remove_leftover, try_container};
pub(crate) use stage_out::undo_unfinished;

use crate::{protocol::RunnerSettings, tes::Document};

/// The exit status when the runner itself fails. Podman and docker use the same.
pub(crate) const FAILED: u8 = 125;
/// The task's tree is at `$TMPDIR/TASK_FOLDER/TREE_FOLDER`.
const TASK_FOLDER: &str = "task";
const TREE_FOLDER: &str = "root";

/// Refuses a task that the runner could not run, naming the field and the fix. No file is touched.
pub(crate) fn check(document: &Document, settings: &RunnerSettings) -> Result<(), String> {
    plan::Plan::new(document, settings).map(drop)
}
