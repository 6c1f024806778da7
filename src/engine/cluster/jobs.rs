//! The attempts that are jobs of the cluster, and what a driver does with them.

use std::{
    collections::BTreeSet,
    sync::{Arc, Condvar, Mutex},
    time::Duration,
};

use crate::{
    engine::{attempt_table::AttemptTable, interface::FactCallback},
    host::Locked,
    model::{Attempt, ClusterJob, ClusterLimits, Fact, Outcome},
    protocol::{AttemptLog, Job},
};

/// One engine's way of running jobs on the cluster's own nodes. Every call may block.
pub(crate) trait Driver: Send + Sync {
    /// Submits, stops and follows the jobs, and removes what the forgotten ones have left.
    fn poll(&self, jobs: &JobTable) -> Pause;

    /// The log so far of a job that has not ended.
    fn live_log(&self, attempt: Attempt) -> AttemptLog;

    /// Removes all that no job needs any longer, because the server is stopping.
    fn clean_up(&self, jobs: &JobTable);
}

/// The time until the next poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pause {
    pub least: Duration,
    /// A call from the step cuts the pause short, down to `least`.
    pub most: Duration,
}

#[derive(Clone)]
pub(in crate::engine) struct ActiveJob {
    pub wanted: ClusterJob,
    /// What the job runs, until the cluster is known to have it.
    pub work: Option<Arc<Job>>,
    pub stop: Option<Stop>,
    /// The latest reason for being pending that the step has been told.
    reason: Option<Arc<str>>,
}

/// A later variant overrides an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::engine) enum Stop {
    IfPending,
    Always,
}

pub(crate) struct JobTable {
    attempts: Mutex<AttemptTable<ActiveJob, ()>>,
    report: FactCallback,
    has_news: Mutex<bool>,
    woken: Condvar,
}

/// What the step asks.
impl JobTable {
    pub(super) fn new(report: FactCallback) -> Self {
        let attempts = Mutex::new(AttemptTable::new(Arc::clone(&report)));
        Self { attempts, report, has_news: Mutex::default(), woken: Condvar::new() }
    }

    pub(super) fn add(&self, wanted: ClusterJob, work: Job) {
        let (attempt, mut attempts) = (wanted.attempt, self.attempts.locked());
        let work = (!wanted.has_started).then(|| Arc::new(work));
        let job = ActiveJob { wanted, work, stop: None, reason: None };
        attempts.start(attempt, (), || Ok(job));
        // A step that asks again has been rebuilt, and no longer knows the reason.
        if let Some(reason) = attempts.get(attempt).and_then(|job| job.reason.clone()) {
            (self.report)(Fact::Pending { attempt, reason });
        }
        self.wake();
    }

    pub(super) fn stop(&self, attempt: Attempt, stop: Stop) {
        let mut attempts = self.attempts.locked();
        let is_too_late = stop == Stop::IfPending && attempts.is_running(attempt);
        if let Some(job) = attempts.cancel(attempt).filter(|_| !is_too_late) {
            job.stop = job.stop.max(Some(stop));
        }
        self.wake();
    }

    pub(super) fn stop_all(&self) {
        self.attempts.locked().stop_all(|job| job.stop = Some(Stop::Always));
        self.wake();
    }

    pub(super) fn forget(&self, attempt: Attempt) {
        if self.attempts.locked().forget_if_ended(attempt) {
            self.wake();
        }
    }

    pub(super) fn forget_all_but(&self, attempts: &BTreeSet<Attempt>) {
        self.attempts.locked().forget_all_but(attempts);
        self.wake();
    }

    pub(super) fn is_active(&self, attempt: Attempt) -> bool {
        self.attempts.locked().get(attempt).is_some()
    }

    pub(super) fn final_log(&self, attempt: Attempt) -> Option<AttemptLog> {
        self.attempts.locked().final_log(attempt).cloned()
    }

    fn wake(&self) {
        *self.has_news.locked() = true;
        self.woken.notify_all();
    }

    /// Returns when the step has asked for something since the last call, or after `timeout`.
    pub(super) fn await_news(&self, timeout: Duration) {
        let woken = self.woken.wait_timeout_while(self.has_news.locked(), timeout, |news| !*news);
        *woken.unwrap_or_else(std::sync::PoisonError::into_inner).0 = false;
    }
}

/// What a driver reads and reports.
impl JobTable {
    /// In order of task.
    pub(in crate::engine) fn active(&self) -> Vec<ActiveJob> {
        self.attempts.locked().active().map(|(.., job)| job.clone()).collect()
    }

    /// Whether what is left of an attempt may be deleted.
    pub(in crate::engine) fn is_forgotten(&self, attempt: Attempt) -> bool {
        self.attempts.locked().is_forgotten(attempt)
    }

    /// Whether no attempt is left, of this server or of an earlier one.
    pub(in crate::engine) fn is_empty(&self) -> bool {
        let attempts = self.attempts.locked();
        !attempts.awaits_inherited() && attempts.remembered().next().is_none()
    }

    pub(in crate::engine) fn is_running(&self, attempt: Attempt) -> bool {
        self.attempts.locked().is_running(attempt)
    }

    pub(in crate::engine) fn report_limits(&self, limits: Result<ClusterLimits, String>) {
        (self.report)(Fact::ClusterLimits(limits.map_err(Arc::from)));
    }

    pub(in crate::engine) fn mark_submitted(&self, attempt: Attempt) {
        if let Some(job) = self.attempts.locked().get_mut(attempt) {
            job.work = None;
        }
    }

    /// Reports the reason, if it is new and the job has not started.
    pub(in crate::engine) fn mark_pending(&self, attempt: Attempt, reason: &str) {
        let mut attempts = self.attempts.locked();
        let is_running = attempts.is_running(attempt);
        let job = attempts.get_mut(attempt).filter(|_| !is_running);
        if let Some(job) = job.filter(|job| job.reason.as_deref() != Some(reason)) {
            let reason = Arc::clone(job.reason.insert(reason.into()));
            (self.report)(Fact::Pending { attempt, reason });
        }
    }

    /// A job that has its node can no longer be taken back.
    pub(in crate::engine) fn mark_started(&self, attempt: Attempt) {
        let mut attempts = self.attempts.locked();
        attempts.mark_started(attempt);
        if let Some(job) = attempts.get_mut(attempt) {
            job.reason = None;
            job.stop.take_if(|stop| *stop == Stop::IfPending);
        }
    }

    pub(in crate::engine) fn end(&self, attempt: Attempt, outcome: Outcome, log: AttemptLog) {
        self.attempts.locked().end(attempt, outcome, log);
    }
}
