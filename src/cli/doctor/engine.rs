//! The engine: whether it works with the cloud, and its own checks.

use super::finding::of_check;
use crate::{
    catalog::EngineKind,
    config::Settings,
    engine::{Check, slurm, slurm::Largest},
    plan::{OptIn, Planner},
    report::{Finding, Health},
    service::check_pair,
    units::{Bytes, Gpus, Millicores},
};

/// A pair that `serve` refuses only warns, so that an account can be tried before it has an engine.
pub(super) fn examine(settings: &Settings, planner: &Planner) -> Vec<Finding> {
    match check_pair(settings) {
        Ok(()) => checks(settings, planner).into_iter().map(of_check).collect(),
        Err(refusal) => vec![Finding::new(Health::Warning, "engine", refusal)],
    }
}

/// These checks create nothing. The local engine is checked with this machine, and Azure Batch
/// with the account.
fn checks(settings: &Settings, planner: &Planner) -> Vec<Check> {
    let mut checks = if settings.has_only_fixed_nodes() {
        Vec::new()
    } else {
        of_bought_nodes(settings, planner)
    };
    for check in of_fixed_nodes(settings) {
        if !checks.contains(&check) {
            checks.push(check);
        }
    }
    checks
}

fn of_fixed_nodes(settings: &Settings) -> Vec<Check> {
    match (settings.control.cluster, settings.policy.engine) {
        #[cfg(feature = "kubernetes")]
        (Some(_), EngineKind::Kubernetes) => {
            crate::engine::kubernetes::examine_fixed_nodes(&settings.kubernetes)
        }
        (Some(cluster), EngineKind::Slurm) => {
            slurm::check_fixed_nodes(&settings.fixed_slurm_nodes, cluster.has_cloud)
        }
        _ => Vec::new(),
    }
}

fn of_bought_nodes(settings: &Settings, planner: &Planner) -> Vec<Check> {
    match settings.policy.engine {
        #[cfg(feature = "kubernetes")]
        EngineKind::Kubernetes => crate::engine::kubernetes::examine(&settings.kubernetes),
        EngineKind::Slurm => slurm::checks(largest(planner), settings.control.sizing.lowers()),
        _ => Vec::new(),
    }
}

fn largest(planner: &Planner) -> Largest {
    let mut most = Largest {
        cpus: Millicores::ZERO,
        memory: Bytes::ZERO,
        disk: Bytes::ZERO,
        gpus: Gpus::ZERO,
    };
    // A job's own request is the opt-in to these.
    let can_be_asked_for = |opt_in: &OptIn| matches!(opt_in, OptIn::Arm | OptIn::Gpu);
    let offers = planner.offers().iter();
    for offer in
        offers.filter(|it| it.barrier.is_none() && it.missing_opt_ins.iter().all(can_be_asked_for))
    {
        for room in planner.disks(offer).map(|disk| planner.room(offer, disk)) {
            most = Largest {
                cpus: most.cpus.max(room.cpus),
                memory: most.memory.max(room.memory),
                disk: most.disk.max(room.scratch),
                gpus: most.gpus.max(room.gpus),
            };
        }
    }
    most
}
