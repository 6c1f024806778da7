//! Telling a task its share of this machine's cpus and GPUs.

use std::{env, io, process::Command};

use super::{attempt::Errand, dossier::Dossier};
use crate::{
    engine::Work,
    host::{Locked, cpus, gpus},
};

impl Errand<'_> {
    /// Adds the variables to the keeper's `command`. A runner sets those of the cpus itself.
    pub(super) fn give_share(&self, command: &mut Command) -> io::Result<()> {
        let Self { shared, start, .. } = self;
        if let Work::Command(program) = &self.work {
            let is_unset = |(name, _): &(&str, String)| env::var_os(name).is_none();
            command.envs(cpus::variables(start.request.cpus).filter(is_unset)).envs(&program.env);
        }
        let assignment = shared.gpus.locked().assign(start.attempt, start.request.gpus);
        let Some(assignment) = assignment else { return Ok(()) };
        if shared.place.is_durable {
            Dossier::of(&shared.place, start.attempt).write_gpus(&assignment)?;
        }
        command.envs(gpus::variables(&assignment.gpus));
        Ok(())
    }
}
