//! The runtimes that run an executor: podman, docker, apptainer, bubblewrap and Kubernetes pods.

mod apptainer;
mod container;
mod detect;
mod host;
mod image;
mod launcher;
mod mounts;
mod oci;
pub(super) mod pod;
mod resources;
mod streams;
mod tool;

pub(crate) use container::remove_leftover;
pub(crate) use detect::{detect, try_container};
pub(super) use launcher::{Accounting, Detached, Launcher, TaskContext};
pub(super) use streams::{Streams, Tails, end_of, wait_until};

use self::{apptainer::Apptainer, host::Host, oci::Oci, resources::TaskResources, tool::Tool};
use super::report::Reporter;
use crate::protocol::Runtime;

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
