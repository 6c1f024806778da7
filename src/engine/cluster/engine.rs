//! The engine of a server that uses the cluster's own nodes, with or without nodes that it buys.

use std::{collections::BTreeSet, io, sync::Arc, thread};

use super::jobs::{Driver, JobTable, Stop};
use crate::{
    engine::{ClusterQueue, Engine, EngineError, FactCallback, Scheduler, Work},
    model::{Attempt, ClusterJob, Launch, NodeId, Start, Usable},
    protocol::{AttemptLog, Job},
    task::Activity,
};

pub(crate) struct ClusterEngine {
    jobs: Arc<JobTable>,
    driver: Arc<dyn Driver>,
    /// The engine of the nodes that are bought. Without a cloud there is none, and no node is ever
    /// launched for it to be asked about.
    bought: Option<Box<dyn Engine>>,
}

impl ClusterEngine {
    pub(crate) fn start(
        driver: Arc<dyn Driver>,
        bought: Option<Box<dyn Engine>>,
        report: FactCallback,
    ) -> io::Result<Self> {
        let jobs = Arc::new(JobTable::new(report));
        let (table, polled) = (Arc::downgrade(&jobs), Arc::clone(&driver));
        thread::Builder::new().name("cluster".to_owned()).spawn(move || {
            while let Some(jobs) = table.upgrade() {
                let pause = polled.poll(&jobs);
                thread::sleep(pause.least);
                jobs.await_news(pause.most.saturating_sub(pause.least));
            }
        })?;
        Ok(Self { jobs, driver, bought })
    }

    fn with_bought(&self, call: impl FnOnce(&dyn Engine)) {
        if let Some(engine) = &self.bought {
            call(&**engine);
        }
    }
}

impl Engine for ClusterEngine {
    fn admit(&self, launch: &Launch) -> Result<Option<Usable>, EngineError> {
        let no_cloud = || EngineError("the server has no cloud any longer".to_owned());
        self.bought.as_ref().ok_or_else(no_cloud)?.admit(launch)
    }

    fn release(&self, node: NodeId) -> Result<(), EngineError> {
        self.bought.as_ref().map_or(Ok(()), |engine| engine.release(node))
    }

    fn start(&self, start: Start, work: Work) {
        self.with_bought(|engine| engine.start(start, work));
    }

    fn log(&self, attempt: Attempt) -> Option<AttemptLog> {
        if self.jobs.is_active(attempt) {
            return Some(self.driver.live_log(attempt));
        }
        self.jobs.final_log(attempt).or_else(|| self.bought.as_ref()?.log(attempt))
    }

    fn activity(&self, attempt: Attempt) -> Option<Activity> {
        self.bought.as_ref()?.activity(attempt)
    }

    fn forget(&self, attempt: Attempt) {
        self.jobs.forget(attempt);
        self.with_bought(|engine| engine.forget(attempt));
    }

    fn forget_all_but(&self, attempts: &BTreeSet<Attempt>) {
        self.with_bought(|engine| engine.forget_all_but(attempts));
    }

    fn cancel(&self, attempt: Attempt) {
        self.with_bought(|engine| engine.cancel(attempt));
    }

    fn close(&self, node: NodeId) {
        self.with_bought(|engine| engine.close(node));
    }

    fn kill_all(&self) {
        self.jobs.stop_all();
        self.with_bought(|engine| engine.kill_all());
    }

    fn scheduler(&self) -> Option<&dyn Scheduler> {
        self.bought.as_ref()?.scheduler()
    }

    fn cluster(&self) -> Option<&dyn ClusterQueue> {
        Some(self)
    }

    fn authenticate_agent(&self, credential: &str) -> Result<Option<NodeId>, EngineError> {
        self.bought.as_ref().map_or(Ok(None), |engine| engine.authenticate_agent(credential))
    }
}

impl ClusterQueue for ClusterEngine {
    fn submit(&self, job: ClusterJob, work: Job) {
        self.jobs.add(job, work);
    }

    fn recall(&self, attempt: Attempt) {
        self.jobs.stop(attempt, Stop::IfPending);
    }

    fn cancel_job(&self, attempt: Attempt) {
        self.jobs.stop(attempt, Stop::Always);
    }

    fn forget_jobs_but(&self, attempts: &BTreeSet<Attempt>) {
        self.jobs.forget_all_but(attempts);
    }

    fn clean_up(&self) {
        self.driver.clean_up(&self.jobs);
    }
}
