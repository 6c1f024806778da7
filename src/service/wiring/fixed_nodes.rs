//! The engine of a server whose tasks run on the cluster's own nodes.

use std::sync::Arc;

use crate::{
    catalog::EngineKind,
    config::Settings,
    engine::{
        Engine, EngineError, FactCallback,
        cluster::{ClusterEngine, Driver},
        slurm::SlurmDriver,
    },
    service::ServiceError,
};

/// `bought` is the engine of the nodes that a cloud adds, if there is a cloud.
pub(super) fn engine_of(
    bought: Option<Box<dyn Engine>>,
    settings: &Settings,
    store_id: &str,
    report: FactCallback,
) -> Result<Box<dyn Engine>, ServiceError> {
    let invalid = |error: EngineError| ServiceError::Invalid(error.to_string());
    let driver: Arc<dyn Driver> = match settings.policy.engine {
        #[cfg(feature = "kubernetes")]
        EngineKind::Kubernetes => {
            use crate::engine::kubernetes::{FixedNodeSetup, KubernetesDriver};

            let setup = FixedNodeSetup {
                settings: settings.kubernetes.clone(),
                store_id: store_id.to_owned(),
                deadline: settings.control.placement_deadline,
                layout_of: crate::runner::pod_layout,
            };
            Arc::new(KubernetesDriver::open(setup).map_err(invalid)?)
        }
        EngineKind::Slurm => {
            let own = settings.fixed_slurm_nodes.clone();
            Arc::new(SlurmDriver::open(own, store_id, bought.is_some()).map_err(invalid)?)
        }
        engine => return Err(ServiceError::Invalid(format!("{engine} has no nodes of its own"))),
    };
    Ok(Box::new(ClusterEngine::start(driver, bought, report)?))
}
