//! What follows when there are machines to buy and no engine is named.

use super::{Purpose, draft::Draft};
use crate::{
    catalog::EngineKind, engine::slurm::ControllerSettings, host::distribution::Distribution,
};

const USUAL_PORT: u16 = 6817;

impl Draft {
    /// Chooses snugfit's own Slurm where it is needed, with the defaults that let nodes join it.
    pub(super) fn settle_own_slurm(&mut self) -> Option<ControllerSettings> {
        let is_set = |key: &str| self.sources.contains_key(key);
        if self.purpose == Purpose::Estimate || !self.can_launch_machines() || is_set("engine.kind")
        {
            return None;
        }
        if self.selector.take().is_some() {
            self.notices.push("engine.selector has no effect on snugfit's own Slurm".to_owned());
        }
        // A stock image must reach its distribution's packages, and a new network has no other way.
        self.gcp.public_ip |= !is_set("cloud.gcp.public_ip") && self.gcp.image.is_none();
        self.azure.public_ip |=
            !is_set("cloud.azure.public_ip") && self.azure.image_x86_64.is_none();
        self.policy.engine = EngineKind::Slurm;
        // The nodes' Slurm must be of the controller's release.
        let distribution = Distribution::of_this_machine();
        let stock = distribution.unwrap_or_default();
        (self.aws.stock, self.gcp.stock, self.azure.stock) = (stock, stock, stock);
        // A run may share its machine with a server, or with other runs.
        let is_server = self.purpose == Purpose::Serve;
        let port = self.slurm_port.unwrap_or(if is_server { USUAL_PORT } else { 0 });
        Some(ControllerSettings { port, distribution, is_default: is_server })
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        catalog::EngineKind,
        config::{Assignment, Purpose, assemble},
    };

    #[test]
    fn only_machines_that_are_really_bought_and_have_no_engine_get_snugfits_slurm() {
        for (purpose, given, engine, is_own) in [
            (Purpose::Serve, &["cloud.provider=gcp"][..], EngineKind::Slurm, true),
            (Purpose::Run, &["cloud.local.launcher=boot"], EngineKind::Slurm, true),
            (
                Purpose::Serve,
                &["cloud.provider=gcp", "engine.kind=slurm"],
                EngineKind::Slurm,
                false,
            ),
            (Purpose::Estimate, &["cloud.provider=gcp"], EngineKind::Local, false),
            (Purpose::Serve, &[], EngineKind::Local, false),
        ] {
            let given = given.iter().map(|it| Assignment::parse(it).unwrap());
            let settings = assemble(purpose, None, given.collect()).unwrap();
            assert_eq!((settings.policy.engine, settings.own_slurm.is_some()), (engine, is_own));
        }
    }
}
