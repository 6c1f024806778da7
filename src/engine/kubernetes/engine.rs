//! The Kubernetes engine's answers to the service.

use std::{collections::BTreeSet, sync::Arc, thread};

use super::{
    attempt,
    cluster::Cluster,
    config::{EngineConfig, Setup},
    handle::Handle,
    manifest,
    shared::Shared,
    watch,
};
use crate::{
    engine::{
        DirectEnd, Engine, EngineError, Explanation, FactCallback, Key, Scheduler, Snapshot, Work,
    },
    host::Locked,
    model::{Attempt, Fact, Launch, Measurements, NodeId, Outcome, Start, Usable},
    protocol::{Agent, AttemptLog, DirectId},
    task::Activity,
};

pub(crate) struct KubernetesEngine(Arc<Shared>);

impl KubernetesEngine {
    /// If the cluster cannot be reached, the engine keeps trying and decides nothing meanwhile.
    pub(crate) fn open(
        setup: Setup,
        agent: Arc<dyn Agent>,
        report: FactCallback,
    ) -> Result<Self, EngineError> {
        let cluster = Cluster::connect(setup.settings.context.as_deref())?;
        let config = EngineConfig::new(setup, cluster.client.default_namespace());
        let shared = Arc::new(Shared::new(config, cluster, agent, report));
        watch::start(&shared).map_err(|error| EngineError(error.to_string()))?;
        Ok(Self(shared))
    }
}

impl Engine for KubernetesEngine {
    fn admit(&self, launch: &Launch) -> Result<Option<Usable>, EngineError> {
        self.0.admit(launch).map(|()| None)
    }

    fn release(&self, node: NodeId) -> Result<(), EngineError> {
        self.0.release(node)
    }

    fn start(&self, start: Start, work: Work) {
        let attempt = start.attempt;
        self.0.state.locked().attempts.start(attempt, start.node, || {
            let handle = Arc::new(Handle::new(manifest::job_name(attempt, &self.0.config)));
            let (shared, own) = (Arc::clone(&self.0), Arc::clone(&handle));
            thread::Builder::new().spawn(move || {
                let (outcome, log) = attempt::run(&shared, &own, &start, &work);
                shared.state.locked().attempts.end(attempt, outcome, log);
            })?;
            Ok(handle)
        });
    }

    fn log(&self, attempt: Attempt) -> Option<AttemptLog> {
        let state = self.0.state.locked();
        if let Some(log) = state.attempts.final_log(attempt) {
            return Some(log.clone());
        }
        let Some(handle) = state.attempts.get(attempt).cloned() else {
            return self.0.direct_logs.get(attempt);
        };
        drop(state);
        Some(attempt::live_log(&self.0, &handle))
    }

    fn activity(&self, attempt: Attempt) -> Option<Activity> {
        let is_active = self.0.state.locked().attempts.get(attempt).is_some();
        is_active.then(|| self.0.agent.usage(attempt).ok()?.activity)?
    }

    fn forget(&self, attempt: Attempt) {
        self.0.direct_logs.forget(attempt);
        if self.0.state.locked().attempts.forget_if_ended(attempt) {
            let job = manifest::job_name(attempt, &self.0.config);
            self.0.in_background(move |shared| shared.delete_job(&job, || true));
        }
    }

    fn forget_all_but(&self, attempts: &BTreeSet<Attempt>) {
        self.0.state.locked().attempts.forget_all_but(attempts);
        self.0.in_background(Shared::delete_forgotten_jobs);
    }

    fn cancel(&self, attempt: Attempt) {
        if let Some(handle) = self.0.state.locked().attempts.cancel(attempt) {
            handle.stop_as(Outcome::Canceled);
        }
    }

    fn close(&self, node: NodeId) {
        self.0.in_background(move |shared| match shared.cordon_and_check(node) {
            Ok(is_empty) => (shared.report)(Fact::Closed { node, is_empty }),
            // Pods may have been put on the node, so the step gets an answer. It would otherwise
            // take the failure for a node's silence.
            Err(error) => {
                tracing::warn!(%node, "it stays until it is seen to be empty: {error}");
                (shared.report)(Fact::Closed { node, is_empty: false });
            }
        });
    }

    fn kill_all(&self) {
        self.0.state.locked().attempts.stop_all(|it| it.stop_as(Outcome::Canceled));
    }

    fn scheduler(&self) -> Option<&dyn Scheduler> {
        Some(self)
    }

    fn authenticate_agent(&self, credential: &str) -> Result<Option<NodeId>, EngineError> {
        self.0.node_of_agent(credential)
    }
}

impl Scheduler for KubernetesEngine {
    fn direct_work(&self) -> Option<Snapshot> {
        self.0.direct_work()
    }

    fn explain(&self, key: &Key, explanation: &Explanation) {
        self.0.explain(key, explanation);
    }

    fn steer(&self, node: NodeId, keys: &[Key]) {
        self.0.steer(node, keys);
    }

    fn withdraw(&self, key: &Key) {
        self.0.withdraw(key);
    }

    fn measure(&self, ends: &[DirectEnd]) -> Vec<Measurements> {
        self.0.direct_logs.measure(&self.0.agent, ends, DirectId::of_pod)
    }
}
