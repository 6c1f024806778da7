//! The node's daemon: makes, watches, grows and removes scratch and swap, and measures, holds and
//! preempts tasks.
//!
//! Three processes take part. The [`supervisor`] runs in the caller's process and restarts the
//! daemon. The [`daemon`] does the work, from a [`record`] on disk. Its [`guard`] ends the holds if
//! the daemon stays dead.

mod daemon;
mod devices;
mod folders;
mod freezer;
mod guard;
mod paths;
mod record;
mod remote;
mod standalone;
mod supervisor;
mod sweep;
mod wire;

pub(crate) use daemon::serve;
pub(crate) use guard::guard;
pub(crate) use remote::{
    Address, BootingNode, NodeOptions, OrphanWatch, move_images, prune_images, run_slurm_task,
    serve_node,
};
pub(crate) use standalone::{
    CloudSupplier, LoopSupplier, Supplier, cloud_under, open_mount, watch_mount,
};
pub(crate) use sweep::{fail_writes, sweep};

use std::sync::Arc;

use self::{folders::Folders, supervisor::Supervisor, wire::Observation};
use crate::{
    model::Fact,
    protocol::{Agent, AgentError, AgentSettings, Devices},
};

/// Starts this machine's agent, which passes what it observes to `report`.
pub(crate) fn start(
    settings: AgentSettings,
    report: impl Fn(Fact) + Send + Sync + 'static,
) -> Result<Arc<dyn Agent>, AgentError> {
    if settings.devices == Devices::None {
        return Ok(Arc::new(Folders::new(settings.folder)));
    }
    let settings = AgentSettings { folder: paths::make_folder(&settings.folder)?, ..settings };
    let supervisor = Supervisor::start(settings, move |observation| match observation {
        Observation::Space { node, space, update } => report(update.into_fact(node, space)),
        Observation::Use(used) => report(used.into_fact()),
    })?;
    Ok(Arc::new(supervisor))
}
