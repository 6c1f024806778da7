//! Starting snugfit's own Slurm, for settings that call for it.

use std::path::Path;

use crate::{
    config::Settings,
    engine::{
        slurm,
        slurm::{Controller, ControllerSetup},
    },
    protocol::{Fault, slurm::Release, state_folder},
    service::ServiceError,
};

/// Whether this machine can run the controller, and its nodes can have the same Slurm. `None` if the
/// engine is another.
pub(crate) fn check_own_slurm(settings: &Settings) -> Result<Option<Release>, Fault> {
    let Some(own) = settings.own_slurm else { return Ok(None) };
    let needs_stock = settings.account.as_ref().is_some_and(|it| it.has_only_stock_images());
    if needs_stock && own.distribution.is_none() {
        return Err(Fault::new(
            "nodes need this machine's release of Slurm, and no stock image of its distribution is \
             known",
            "run the server on Debian 13 or 12, or Ubuntu 24.04 or 26.04; let `snugfit up` make \
             one; or set the cloud's image to one that has this Slurm",
        ));
    }
    slurm::check_programs().map(Some)
}

pub(super) fn start(
    settings: &Settings,
    state_dir: &Path,
) -> Result<Option<Controller>, ServiceError> {
    let (Some(own), Some(host)) = (settings.own_slurm, settings.node.server_host()) else {
        return Ok(None);
    };
    check_own_slurm(settings).map_err(|fault| ServiceError::Invalid(fault.to_string()))?;
    Ok(Some(Controller::start(&ControllerSetup {
        settings: own,
        folder: &state_folder::slurm(&state_dir.canonicalize()?),
        host,
        hold_limit: settings.control.growth.hold_limit,
        catalog: &settings.catalog,
    })?))
}
