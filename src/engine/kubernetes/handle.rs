//! An active attempt, as its thread and the rest of the engine both see it.

use std::{
    sync::{Mutex, OnceLock},
    thread,
    time::Instant,
};

use super::{
    cluster::{POLL, RETRY},
    progress::Progress,
};
use crate::{host::Locked, model::Outcome};

pub(super) struct Handle {
    job: String,
    forced_outcome: OnceLock<Outcome>,
    /// The latest observation, and when it was made.
    latest: Mutex<(Observation, Option<Instant>)>,
}

/// The attempt's pod and node, as the watches showed them.
#[derive(Clone, Default)]
pub(super) struct Observation {
    pub has_node: bool,
    pub node_rejects_pods: bool,
    pub is_scheduler_behind: bool,
    pub pod: Option<OwnPod>,
}

#[derive(Clone)]
pub(super) struct OwnPod {
    pub name: String,
    pub uid: String,
    pub progress: Progress,
    /// Whether any of the pod's processes may be left.
    pub is_alive: bool,
}

impl Handle {
    pub(super) fn new(job: String) -> Self {
        Self { job, forced_outcome: OnceLock::new(), latest: Mutex::default() }
    }

    /// The name of the attempt's Job.
    pub(super) fn job(&self) -> &str {
        &self.job
    }

    /// Asks the attempt's thread to stop with this outcome. The first such outcome stands.
    pub(super) fn stop_as(&self, outcome: Outcome) {
        let _ = self.forced_outcome.set(outcome);
    }

    pub(super) fn forced_outcome(&self) -> Option<Outcome> {
        self.forced_outcome.get().cloned()
    }

    pub(super) fn is_wanted(&self) -> bool {
        self.forced_outcome.get().is_none()
    }

    pub(super) fn update(&self, observation: Observation) {
        let now = Instant::now();
        *self.latest.locked() = (observation, Some(now));
    }

    pub(super) fn last_pod(&self) -> Option<OwnPod> {
        self.latest.locked().0.pod.clone()
    }

    /// Waits for an observation that is newer than this call, however long the cluster is out of
    /// reach. An attempt that is being stopped soon settles for the latest one.
    pub(super) fn observe(&self) -> Observation {
        let asked_at = Instant::now();
        loop {
            thread::sleep(POLL);
            let (observation, at) = &*self.latest.locked();
            let is_out_of_reach = asked_at.elapsed() > RETRY;
            if at.is_some_and(|at| at > asked_at) || (is_out_of_reach && !self.is_wanted()) {
                return observation.clone();
            }
        }
    }
}
