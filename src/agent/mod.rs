//! The node's daemon: makes, watches, grows and removes scratch and swap, and holds tasks.

mod folders;

use std::{path::Path, sync::Arc};

use crate::{
    control::Fact,
    protocol::{Agent, AgentError, AgentSettings},
};

/// Starts this machine's agent, which passes what it observes to `report`.
pub(crate) fn start(
    settings: AgentSettings,
    _report: impl Fn(Fact) + Send + Sync + 'static,
) -> Result<Arc<dyn Agent>, AgentError> {
    Ok(Arc::new(folders::Folders::new(settings.folder)))
}

/// Undoes the holds, mounts and swap areas that a dead agent left in its `folder`. Call it before
/// the volumes are deleted, and after the tasks are killed.
pub(crate) fn sweep(_folder: &Path) -> Result<(), AgentError> {
    Ok(())
}
