//! Batch as an engine.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    adapter::AzureBatch,
    state::{ActiveAttempt, Closing, State},
};
use crate::{
    engine::{Engine, EngineError, Work},
    host::Locked,
    model::{Attempt, Fact, Launch, NodeId, Outcome, Start, Usable},
    protocol::AttemptLog,
};

impl Engine for AzureBatch {
    fn admit(&self, launch: &Launch) -> Result<Option<Usable>, EngineError> {
        let usable = self.0.state.locked().leases.get(&launch.node).map(|lease| lease.usable);
        usable.ok_or_else(|| EngineError("there is no record of its pool".to_owned()))
    }

    fn release(&self, node: NodeId) -> Result<(), EngineError> {
        let mut state = self.0.state.locked();
        state.attempts.stop_on(node, |active| active.is_canceled = true);
        self.0.wake(&mut state);
        Ok(())
    }

    fn start(&self, start: Start, work: Work) {
        let attempt = start.attempt;
        let pool_job = self.0.state.locked().leases.get(&start.node).map(|it| it.pool_job.clone());
        let task = match (&pool_job, work) {
            (Some(pool_job), Work::Job(job)) => {
                self.0.setup.task(pool_job, &start, &job).map_err(Outcome::NotStarted)
            }
            (Some(_), Work::Command(_)) => {
                Err(Outcome::NotStarted("Azure Batch runs only TES tasks".to_owned()))
            }
            (None, _) => Err(Outcome::Lost),
        };
        let mut state = self.0.state.locked();
        let refusal = task.as_ref().err().filter(|_| !state.attempts.contains(attempt)).cloned();
        state.attempts.start(attempt, start.node, || {
            let job = pool_job.map(|it| it.job).unwrap_or_default();
            Ok(ActiveAttempt { job, unsent: task.ok().map(Arc::new), ..ActiveAttempt::default() })
        });
        if let Some(outcome) = refusal {
            state.attempts.end(attempt, outcome, AttemptLog::default());
        }
        self.0.wake(&mut state);
    }

    /// A running task's report is fetched only after a read, so the reader gets it on the next one.
    fn log(&self, attempt: Attempt) -> Option<AttemptLog> {
        let State { attempts, faults, .. } = &mut *self.0.state.locked();
        if let Some(log) = attempts.final_log(attempt) {
            return Some(log.clone());
        }
        let is_running = attempts.is_running(attempt);
        let active = attempts.get_mut(attempt)?;
        active.is_watched = true;
        let mut report = active.report.clone();
        let fault = faults.get(&active.job).map(|it| format!("Azure Batch: {it}"));
        let wait = "waiting for Azure Batch to give it slots on a machine";
        report.notes.extend(fault.or((!is_running).then(|| wait.to_owned())));
        Some(AttemptLog { report, ..AttemptLog::default() })
    }

    fn forget(&self, attempt: Attempt) {
        self.0.state.locked().attempts.forget(attempt);
    }

    fn forget_all_but(&self, attempts: &BTreeSet<Attempt>) {
        self.0.state.locked().attempts.forget_all_but(attempts);
    }

    fn cancel(&self, attempt: Attempt) {
        let mut state = self.0.state.locked();
        if let Some(active) = state.attempts.cancel(attempt) {
            active.is_canceled = true;
        }
        self.0.wake(&mut state);
    }

    fn close(&self, node: NodeId) {
        let mut state = self.0.state.locked();
        match state.leases.get_mut(&node).filter(|lease| !lease.is_leaving) {
            Some(lease) => lease.closing = Some(Closing::default()),
            None => (self.0.report)(Fact::Closed { node, is_empty: true }),
        }
        self.0.wake(&mut state);
    }

    fn kill_all(&self) {
        let mut state = self.0.state.locked();
        state.attempts.stop_all(|active| active.is_canceled = true);
        self.0.wake(&mut state);
    }
}
