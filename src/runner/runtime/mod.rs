//! The runtimes that run an executor: podman, docker, apptainer, bubblewrap and Kubernetes pods.

mod apptainer;
mod container;
mod detect;
mod host;
mod image;
mod mounts;
mod oci;
pub(super) mod pod;
mod resources;
mod streams;
mod tool;

pub(crate) use container::remove_leftover;
pub(crate) use detect::{detect, try_container};
pub(super) use streams::{Streams, Tails, end_of};

use std::{
    io,
    path::{Path, PathBuf},
    process::Command,
};

use self::{apptainer::Apptainer, host::Host, oci::Oci, resources::TaskResources, tool::Tool};
use super::{
    files::{AllowedFolders, Entry, Tree},
    plan::{Plan, Step},
    report::Reporter,
};
use crate::protocol::{Job, Runtime};

/// What the executors of one task have in common.
pub(super) struct TaskContext<'a> {
    pub job: &'a Job,
    /// The job's own folder.
    pub folder: &'a Path,
    pub plan: &'a Plan<'a>,
    pub tree: &'a Tree,
    pub allowed: &'a AllowedFolders,
    /// The private folder that holds the tree.
    pub scratch: &'a Path,
    /// Folders of this machine that are mounted in place, each with its path in the container.
    pub in_place: Vec<(PathBuf, Entry)>,
}

pub(super) trait Launcher {
    fn command(&mut self, context: &TaskContext<'_>, step: &Step<'_>) -> io::Result<Command>;

    /// The executor's exit code, given the command's. A failure of the runtime is an error.
    fn exit_code(&mut self, status: i32, stderr: &str) -> io::Result<i32>;

    /// Whether the runtime saw a process of the executor that has just ended run out of memory.
    fn was_out_of_memory(&self, _context: &TaskContext<'_>) -> bool {
        false
    }

    /// Cleans up after every command, however it ended. Afterwards no process of the executor is
    /// left.
    fn clear(&mut self, context: &TaskContext<'_>) -> io::Result<()>;
}

/// Finds the runtime and the images, so that a wrong name fails before any input is fetched.
pub(super) fn prepare(
    context: &TaskContext<'_>,
    reporter: &mut Reporter,
) -> Result<Box<dyn Launcher>, String> {
    let settings = &context.job.settings;
    let runtime = match settings.runtime {
        Some(runtime) => runtime,
        None => detect(settings)?.runtime,
    };
    let tool = Tool::find(runtime)?;
    if runtime != Runtime::Host {
        mounts::check(context)?;
    }
    let resources = TaskResources::take(context)
        .map_err(|error| format!("cannot show it its cpus: {error}"))?;
    Ok(match runtime {
        Runtime::Host => Box::new(Host::new(tool, resources, context, reporter)),
        Runtime::Apptainer => Box::new(Apptainer::new(tool, resources, context, reporter)?),
        Runtime::Podman | Runtime::Docker => {
            Box::new(Oci::new(runtime, tool, resources, context, reporter)?)
        }
    })
}
