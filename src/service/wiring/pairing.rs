//! Which clouds and engines work together, and the engines of nodes that boot and join.

use crate::{
    catalog::{EngineKind, NodeSource},
    cloud,
    config::{CloudKind, Settings},
    control::SizingSettings,
    engine::{
        Engine, FactCallback, slurm,
        slurm::{Commands, SlurmEngine},
    },
    gateway::Gateway,
    service::ServiceError,
};

const PREVIEW: &str = "`snugfit plan` and `snugfit serve --dry-run` show what would be bought";

/// Whether this build has the cloud and the engine.
pub(crate) fn check_built(settings: &Settings) -> Result<(), ServiceError> {
    if settings.policy.engine == EngineKind::Kubernetes && cfg!(not(feature = "kubernetes")) {
        let refusal =
            "this snugfit was built without Kubernetes; rebuild it with `--features kubernetes`";
        return Err(ServiceError::Invalid(refusal.to_owned()));
    }
    cloud::check_built(settings.account.as_ref())
        .map_err(|fault| ServiceError::Invalid(fault.to_string()))
}

/// Whether `run` and `serve` can work with this cloud and this engine.
pub(crate) fn check_pair(settings: &Settings) -> Result<(), ServiceError> {
    check_built(settings)?;
    let has_launcher = settings.local_cloud.launcher.is_some();
    let engine = settings.policy.engine;
    let has_fixed_nodes = settings.control.cluster.is_some();
    if has_fixed_nodes
        && engine == EngineKind::Slurm
        && settings.fixed_slurm_nodes.shared_dir.is_none()
    {
        return Err(ServiceError::Invalid(
            "tasks on Slurm's own nodes need a folder that they share with this machine; give \
             --set engine.slurm.shared_dir=DIR, or --cloud to run tasks only on nodes that are bought"
                .to_owned(),
        ));
    }
    if settings.has_only_fixed_nodes() && settings.policy.counts.iter().any(|count| count.min > 0) {
        let refusal = "there is no cloud to buy fleet.min_nodes from; give --cloud, or drop it";
        return Err(ServiceError::Invalid(refusal.to_owned()));
    }
    let refusal = match (settings.cloud, engine.capabilities().node_source) {
        (CloudKind::Local, NodeSource::ThisMachine) if has_launcher => {
            "the local engine cannot start tasks on the nodes of cloud.local.launcher; drop \
             --engine or the launcher"
                .to_owned()
        }
        (CloudKind::Local, NodeSource::ThisMachine) => return Ok(()),
        (CloudKind::Paid(provider), NodeSource::ThisMachine) => format!(
            "the local engine cannot start tasks on {provider}'s nodes; drop --engine or --cloud. \
             {PREVIEW}"
        ),
        (CloudKind::Local, NodeSource::Joining) if !has_launcher && !has_fixed_nodes => {
            format!(
                "{engine} needs machines that can join it; give --cloud, or set \
                 engine.fixed_nodes or cloud.local.launcher. {PREVIEW}"
            )
        }
        (_, NodeSource::Joining) => return Ok(()),
        (cloud, NodeSource::ManagedBy(owner)) if cloud == CloudKind::Paid(owner) => return Ok(()),
        (_, NodeSource::ManagedBy(owner)) => {
            let (engine, cloud) = (engine.capabilities().title, owner.title());
            format!("{engine} has only {cloud}'s machines; give --cloud {owner}")
        }
    };
    Err(ServiceError::Invalid(refusal))
}

/// The engine that the gateway's nodes join.
pub(super) fn engine_of(
    gateway: &Gateway,
    settings: &Settings,
    store_id: &str,
    commands: &Commands,
    report: FactCallback,
) -> Result<Box<dyn Engine>, ServiceError> {
    match settings.policy.engine {
        #[cfg(feature = "kubernetes")]
        EngineKind::Kubernetes => kubernetes(gateway, settings, store_id, report),
        EngineKind::Slurm => slurm(gateway, settings, store_id, commands, report),
        engine => Err(ServiceError::Invalid(format!("no node can join the engine {engine}"))),
    }
}

fn slurm(
    gateway: &Gateway,
    settings: &Settings,
    store_id: &str,
    commands: &Commands,
    report: FactCallback,
) -> Result<Box<dyn Engine>, ServiceError> {
    if settings.node.join_script.is_none() && settings.own_slurm.is_none() {
        return Err(ServiceError::Invalid(format!(
            "engine.join_script is not set, so no node would join Slurm; have it start munge, and then {}",
            crate::protocol::slurm::SLURMD
        )));
    }
    let defaults = settings.task_defaults.clone();
    let setup = slurm::Setup {
        store_id: store_id.to_owned(),
        commands: commands.clone(),
        partitions: settings.selector.clone(),
        catalog: settings.catalog.clone(),
        defaults: Box::new(move |kind| defaults.request_for(kind)),
        placement_deadline: settings.control.placement_deadline,
        is_sizing: settings.control.sizing.lowers(),
    };
    Ok(Box::new(SlurmEngine::start(
        setup,
        gateway.agent.clone(),
        gateway.slurm_nodes.clone(),
        report,
    )?))
}

#[cfg(feature = "kubernetes")]
fn kubernetes(
    gateway: &Gateway,
    settings: &Settings,
    store_id: &str,
    report: FactCallback,
) -> Result<Box<dyn Engine>, ServiceError> {
    use crate::engine::kubernetes::{KubernetesEngine, Setup};

    let defaults = settings.task_defaults.clone();
    let setup = Setup {
        settings: settings.kubernetes.clone(),
        cluster_name: settings.cluster.clone(),
        store_id: store_id.to_owned(),
        catalog: settings.catalog.clone(),
        placement_deadline: settings.control.placement_deadline,
        disk_for: Box::new(move |kind, stated| {
            stated.unwrap_or_else(|| defaults.request_for(kind).disk) + defaults.image_allowance
        }),
        layout_of: crate::runner::pod_layout,
    };
    let engine = KubernetesEngine::open(setup, gateway.agent.clone(), report);
    Ok(Box::new(engine.map_err(|error| ServiceError::Invalid(error.to_string()))?))
}

/// The sizing that the engine's own configuration permits.
pub(super) fn sizing_of(settings: &Settings, commands: &Commands) -> SizingSettings {
    let sizing = settings.control.sizing;
    let is_at_risk = sizing.lowers_memory && settings.policy.engine == EngineKind::Slurm;
    let Some(setting) = is_at_risk.then(|| slurm::find_memory_enforcer(commands)).flatten() else {
        return sizing;
    };
    tracing::warn!("slurm.conf has {setting}, so tasks reserve all the memory that they ask for");
    SizingSettings { lowers_memory: false, ..sizing }
}
