//! A round: one reading of a pool and its job, and the changes that follow from it. Only rounds
//! change either.

use std::thread;

use super::{
    model::{Machine, Pool, Task},
    shared::Shared,
    state::PoolJob,
};
use crate::{host::Locked, model::CloudError};

const AT_ONCE: usize = 8;

pub(super) struct Round<'a> {
    pub shared: &'a Shared,
    pub pool_job: &'a PoolJob,
    /// This is `None` while there is no job.
    pub tasks: Option<Vec<Task>>,
    /// The pool and its machines are not read if the pool is the user's.
    pub pool: Option<Pool>,
    pub machines: Vec<Machine>,
}

impl<'a> Round<'a> {
    /// Tasks come first, so that no task is seen on a machine that is too new to be listed.
    pub(super) fn read(shared: &'a Shared, pool_job: &'a PoolJob) -> Result<Self, CloudError> {
        let (api, id) = (&shared.api, pool_job.pool.as_str());
        let tasks = api.list(&["jobs", &pool_job.job, "tasks"])?;
        let pool = if pool_job.is_users_pool() { None } else { api.get(&["pools", id])? };
        let mut round = Self { shared, pool_job, tasks, pool, machines: Vec::new() };
        if round.pool.is_some() {
            round.machines = api.list(&["pools", id, "nodes"])?.unwrap_or_default();
            // A page can miss a machine, and one that is believed gone loses its tasks.
            let claimed: Vec<String> = shared
                .state
                .locked()
                .leases_in(pool_job)
                .filter_map(|(_, it)| it.machine.clone())
                .collect();
            for machine in claimed {
                if round.machine(&machine).is_none() {
                    round.machines.extend(api.get(&["pools", id, "nodes", &machine])?);
                }
            }
        }
        Ok(round)
    }

    pub(super) fn machine(&self, id: &str) -> Option<&Machine> {
        self.machines.iter().find(|machine| machine.id == id)
    }

    pub(super) fn tasks(&self) -> &[Task] {
        self.tasks.as_deref().unwrap_or_default()
    }
}

/// Does `work` for every item, several at a time, and returns the first error.
pub(super) fn in_parallel<T: Sync>(
    items: &[T],
    work: impl Fn(&T) -> Result<(), CloudError> + Sync,
) -> Result<(), CloudError> {
    let share = items.len().div_ceil(AT_ONCE).max(1);
    let work_through = |some: &[T]| some.iter().map(&work).fold(Ok(()), Result::and);
    thread::scope(|scope| {
        let mut shares = items.chunks(share);
        let own = shares.next().unwrap_or_default();
        let others: Vec<_> = shares.map(|some| scope.spawn(move || work_through(some))).collect();
        let others = others.into_iter().map(|it| it.join().expect("a round does not panic"));
        others.fold(work_through(own), Result::and)
    })
}
