//! A pool that the user made. It is only read, and given tasks.

use std::fmt;

use super::{api::Api, error::no_access, model::Pool, settings::Setup};
use crate::{
    cloud::Fault,
    plan::{Policy, Selector},
};

#[derive(Clone)]
pub(crate) struct UsersPool {
    pub(super) id: String,
    node_type: String,
    slots: u64,
    /// This is `None` if an autoscale formula sizes the pool.
    machines: Option<u64>,
}

impl UsersPool {
    /// Reads the pool that `engine.batch.pool` names, if it is set.
    pub(super) fn read(api: &Api, setup: &Setup) -> Result<Option<Self>, Fault> {
        let Some(id) = setup.batch.pool.as_ref().map(|id| id.0.clone()) else { return Ok(None) };
        let fault = |problem: &str, cure| Fault::new(format!("the pool {id} {problem}"), cure);
        let pool = api.get::<Pool>(&["pools", &id]).map_err(|error| no_access(&error))?;
        let pool = pool.filter(|pool| !pool.is_being_deleted()).ok_or_else(|| {
            fault(
                "does not exist",
                "correct engine.batch.pool, or set it to none for pools to be made",
            )
        })?;
        if pool.virtual_machine_configuration.node_agent.contains("windows") {
            return Err(fault("runs Windows", "name one that runs Linux"));
        }
        let node_type = setup.node_type(&pool.vm_size).map_err(|_| {
            let problem = format!("has the size {}, which the catalog lacks", pool.vm_size);
            fault(
                &problem,
                "run `snugfit catalog refresh`, or describe the size in a --catalog file",
            )
        })?;
        Ok(Some(Self {
            node_type: node_type.name.clone(),
            slots: pool.task_slots_per_node.unwrap_or(1).max(1),
            machines: (!pool.enable_auto_scale).then_some(pool.target() as u64),
            id,
        }))
    }

    /// A fault that keeps every task waiting, but can be fixed while a server runs.
    pub(super) fn fault(&self) -> Option<Fault> {
        (self.machines == Some(0)).then(|| Fault {
            problem: format!("the pool {} has no machine, and does not scale by itself", self.id),
            cure: "resize it, since snugfit never does".to_owned(),
        })
    }

    /// Limits planning to this pool, so that a task too large for it is refused. Batch would accept
    /// such a task, and never run it.
    pub(crate) fn confine(&self, policy: &mut Policy) {
        policy.node_types =
            vec![Selector { patterns: vec![self.node_type.clone()], max_spot_price: None }];
        (policy.exclude_node_types, policy.counts) = Default::default();
        policy.batch_slots = Some(self.slots);
        policy.max_nodes =
            self.machines.filter(|&it| it > 0).into_iter().chain(policy.max_nodes).min();
    }
}

impl fmt::Display for UsersPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.machines.map_or("autoscaled".to_owned(), |count| format!("{count} ×"));
        write!(f, "{}: {count} {}, task slots: {}", self.id, self.node_type, self.slots)
    }
}
