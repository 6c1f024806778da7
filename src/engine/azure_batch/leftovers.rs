//! Pools and jobs that carry the ownership tag, whichever state folder made them.

use std::{collections::BTreeMap, time::Duration};

use super::{
    api::Api,
    bodies::denied,
    model::{Job, Pool, Task, TaskState},
    round::in_parallel,
    settings::Setup,
    shared::Shared,
};
use crate::{cloud::Ownership, host::Locked, model::CloudError, rest::Deadline};

const DELETION_TIME: Duration = Duration::from_mins(30);

/// A pool and its job have the same id, and either may be missing.
#[derive(Default)]
struct Owned {
    pool: Option<Pool>,
    has_job: bool,
    is_foreign: bool,
}

fn owned(api: &Api, ownership: &Ownership) -> Result<BTreeMap<String, Owned>, CloudError> {
    let mut all = BTreeMap::<String, Owned>::new();
    let jobs = api.list::<Job>(&["jobs"])?.into_iter().flatten();
    for job in jobs.filter(|job| job.metadata.is_of(ownership)) {
        let entry = all.entry(job.id).or_default();
        (entry.has_job, entry.is_foreign) = (true, job.metadata.is_foreign_to(ownership));
    }
    let pools = api.list::<Pool>(&["pools"])?.into_iter().flatten();
    for pool in pools.filter(|pool| pool.metadata.is_of(ownership)) {
        let entry = all.entry(pool.id.clone()).or_default();
        entry.is_foreign = pool.metadata.is_foreign_to(ownership);
        entry.pool = Some(pool);
    }
    Ok(all)
}

/// The pool goes first, since it is what bills.
fn delete(api: &Api, id: &str, owned: &Owned) -> Result<(), CloudError> {
    if owned.pool.as_ref().is_some_and(|pool| !pool.is_being_deleted()) {
        api.delete(&["pools", id])?;
    }
    if owned.has_job { api.delete(&["jobs", id]) } else { Ok(()) }
}

/// Deletes this state folder's pools and jobs that the state lacks, once no task runs in them.
/// Returns the number of machines in other state folders' pools, which may be waiting for their
/// next task.
pub(super) fn delete_idle(shared: &Shared) -> Result<usize, CloudError> {
    let mut unknown = owned(&shared.api, &shared.setup.ownership)?;
    // An id is in the state before it is in Batch, so the state is read second.
    for pool_job in shared.state.locked().pool_jobs() {
        unknown.remove(&pool_job.job);
    }
    let (foreign, own): (Vec<_>, Vec<_>) = unknown.into_iter().partition(|(_, it)| it.is_foreign);
    in_parallel(&own, |(id, owned)| {
        let tasks = shared.api.list::<Task>(&["jobs", id, "tasks"])?.unwrap_or_default();
        if tasks.iter().any(|task| task.state == TaskState::Running) {
            return Ok(());
        }
        if owned.pool.as_ref().is_some_and(|pool| pool.current() > 0 && !pool.is_being_deleted()) {
            tracing::info!(
                "deleting the pool {id}, which carries the ownership tag but is not in use"
            );
        }
        delete(&shared.api, id, owned)
    })?;
    Ok(foreign.iter().filter_map(|(_, it)| it.pool.as_ref()).map(Pool::current).sum())
}

/// Deletes all tagged pools and jobs, with whatever runs there, and waits until the pools have
/// gone. Calls `on_finding` with each pool and its number of machines, and returns their total.
pub(crate) fn delete_all(
    setup: &Setup,
    on_finding: impl Fn(&str, usize),
) -> Result<usize, CloudError> {
    let api = Api::new(setup).map_err(denied)?;
    let found = Vec::from_iter(owned(&api, &setup.ownership)?);
    let pools = || found.iter().filter_map(|(_, owned)| owned.pool.as_ref());
    pools().for_each(|pool| on_finding(&pool.id, pool.current()));
    in_parallel(&found, |(id, owned)| delete(&api, id, owned))?;
    let deadline = Deadline::after(DELETION_TIME);
    for Pool { id, .. } in pools() {
        let gone =
            deadline.poll(|| api.get::<Pool>(&["pools", id]).map(|it| it.is_none().then_some(())));
        gone?.ok_or_else(|| CloudError::OutcomeUnknown(format!("{id} is still being deleted")))?;
    }
    Ok(pools().map(Pool::current).sum())
}
