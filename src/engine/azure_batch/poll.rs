//! The thread that runs a round on each pool, again and again.

use std::{sync::PoisonError, thread};

use super::{
    round::{Round, in_parallel},
    shared::Shared,
    state::{PoolJob, State},
};
use crate::{host::Locked, model::CloudError};

/// A change of state brings the next round forward, to the interval divided by this.
const EARLY_ROUND_DIVISOR: u32 = 10;

pub(super) fn poll_until_over(shared: &Shared) {
    let interval = shared.setup.batch.poll_interval;
    loop {
        let pool_jobs = shared.state.locked().pool_jobs();
        let _ = in_parallel(&pool_jobs, |pool_job| {
            let outcome = Round::read(shared, pool_job).and_then(|round| reconcile(&round));
            record_fault(&mut shared.state.locked(), pool_job, outcome);
            shared.changed.notify_all();
            Ok(())
        });
        thread::sleep(interval / EARLY_ROUND_DIVISOR);
        let is_quiet = |state: &mut State| !state.is_dirty && !state.is_over;
        let pause = interval - interval / EARLY_ROUND_DIVISOR;
        let waited = shared.changed.wait_timeout_while(shared.state.locked(), pause, is_quiet);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if state.is_over {
            return;
        }
        state.is_dirty = false;
    }
}

/// A fault is logged when it begins, and not in each round that it lasts.
fn record_fault(state: &mut State, pool_job: &PoolJob, outcome: Result<(), CloudError>) {
    let earlier = state.faults.remove(&pool_job.job);
    let Err(fault) = outcome else { return };
    if earlier.as_ref() != Some(&fault) {
        tracing::warn!(pool = pool_job.pool, "Azure Batch: {fault}");
    }
    if state.leases_in(pool_job).next().is_some() {
        state.faults.insert(pool_job.job.clone(), fault);
    }
}

/// A failure in one part does not hold up the others.
fn reconcile(round: &Round<'_>) -> Result<(), CloudError> {
    round.report_unschedulable_machines();
    [round.follow_tasks(), round.assign_machines(), round.close_nodes(), round.size_pool()]
        .into_iter()
        .collect()
}
