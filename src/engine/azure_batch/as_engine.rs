//! Batch as an engine.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    AzureBatch,
    books::{Closing, Errand},
};
use crate::{
    engine::{Engine, EngineError, Work},
    host::Locked,
    model::{Attempt, Fact, Launch, NodeId, Outcome, Start, Usable},
    protocol::{AttemptLog, JobReport},
};

impl Engine for AzureBatch {
    fn admit(&self, launch: &Launch) -> Result<Option<Usable>, EngineError> {
        let usable = self.0.books.locked().leases.get(&launch.node).map(|lease| lease.usable);
        usable.ok_or_else(|| EngineError("there is no record of its pool".to_owned()))
    }

    fn release(&self, node: NodeId) -> Result<(), EngineError> {
        self.cancel_where(|errand| errand.node == node);
        Ok(())
    }

    fn start(&self, start: Start, work: Work) {
        let attempt = start.attempt;
        let home = self.0.books.locked().leases.get(&start.node).map(|it| it.home.clone());
        let task = match (&home, work) {
            (Some(home), Work::Job(job)) => {
                self.0.setup.task(home, &start, &job).map_err(Outcome::NotStarted)
            }
            (Some(_), Work::Command(_)) => {
                Err(Outcome::NotStarted("Azure Batch runs only TES tasks".to_owned()))
            }
            (None, _) => Err(Outcome::Lost),
        };
        let mut books = self.0.books.locked();
        books.inherited.as_mut().map(|inherited| inherited.remove(&attempt));
        let errand = books.errands.entry(attempt).or_insert_with(|| Errand {
            node: start.node,
            job: home.map(|home| home.job).unwrap_or_default(),
            outcome: task.as_ref().err().cloned(),
            unsent: task.ok().map(Arc::new),
            has_started: false,
            is_canceled: false,
            report: Arc::default(),
            is_watched: false,
        });
        errand.fact(attempt).into_iter().for_each(&*self.0.report);
        self.0.stir(&mut books);
    }

    /// A running task's report is fetched only for a reader, who gets it on the next read.
    fn log(&self, attempt: Attempt) -> Option<AttemptLog> {
        let mut guard = self.0.books.locked();
        let books = &mut *guard;
        let errand = books.errands.get_mut(&attempt)?;
        errand.is_watched = true;
        let mut report = JobReport::clone(&errand.report);
        if errand.outcome.is_none() {
            let fault = books.faults.get(&errand.job).map(|it| format!("Azure Batch: {it}"));
            let wait = "waiting for Azure Batch to give it slots on a machine";
            report.notes.extend(fault.or((!errand.has_started).then(|| wait.to_owned())));
        }
        Some(AttemptLog { report, ..AttemptLog::default() })
    }

    fn forget(&self, attempt: Attempt) {
        let mut books = self.0.books.locked();
        books.errands.remove(&attempt);
        books.inherited.as_mut().map(|inherited| inherited.remove(&attempt));
    }

    fn forget_all_but(&self, attempts: &BTreeSet<Attempt>) {
        self.0.books.locked().inherited = Some(attempts.clone());
    }

    fn cancel(&self, attempt: Attempt) {
        let mut books = self.0.books.locked();
        let fact = match books.errands.get_mut(&attempt) {
            Some(errand) => {
                errand.is_canceled = true;
                errand.fact(attempt)
            }
            None => Some(Fact::Ended {
                attempt,
                outcome: Outcome::Canceled,
                measured: Default::default(),
            }),
        };
        fact.into_iter().for_each(&*self.0.report);
        self.0.stir(&mut books);
    }

    fn close(&self, node: NodeId) {
        let mut books = self.0.books.locked();
        match books.leases.get_mut(&node).filter(|lease| !lease.is_leaving) {
            Some(lease) => lease.closing = Some(Closing::default()),
            None => (self.0.report)(Fact::Closed { node, is_empty: true }),
        }
        self.0.stir(&mut books);
    }

    fn kill_all(&self) {
        self.cancel_where(|_| true);
    }
}

impl AzureBatch {
    fn cancel_where(&self, is_meant: impl Fn(&Errand) -> bool) {
        let mut books = self.0.books.locked();
        books.errands.values_mut().for_each(|errand| errand.is_canceled |= is_meant(errand));
        self.0.stir(&mut books);
    }
}
