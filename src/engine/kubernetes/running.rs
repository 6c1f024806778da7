//! An attempt that is under way, as its thread and the rest of the engine both see it.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use super::{
    Books, RETRY, ROUND, Shared, Terms, ending, ending::Progress, manifest, picture::Picture,
};
use crate::{
    host::Locked,
    model::{NodeId, Outcome, Start},
    protocol::{AttemptLog, JobReport, registry},
};

/// Somebody is waiting for a running task's log.
pub(super) const LIVE_LIMIT: Duration = Duration::from_secs(2);

pub(super) struct Running {
    pub node: NodeId,
    pub job: String,
    pub has_started: AtomicBool,
    /// The outcome, if it is to be ended from outside.
    pub verdict: OnceLock<Outcome>,
    pub sight: Mutex<Sight>,
}

/// The attempt's pod, as the watch last showed it.
#[derive(Clone, Default)]
pub(super) struct Sight {
    at: Option<Instant>,
    pub has_node: bool,
    pub is_turned_away: bool,
    pub is_scheduler_behind: bool,
    pub pod: Option<OwnPod>,
}

#[derive(Clone)]
pub(super) struct OwnPod {
    pub name: String,
    pub uid: String,
    pub progress: Progress,
    /// Whether any of its processes may be left.
    pub is_alive: bool,
}

impl Running {
    pub(super) fn new(start: &Start, terms: &Terms) -> Self {
        let (has_started, verdict, sight) = Default::default();
        Self {
            node: start.node,
            job: manifest::job_name(start.attempt, terms),
            has_started,
            verdict,
            sight,
        }
    }

    pub(super) fn has_started(&self) -> bool {
        self.has_started.load(Ordering::Relaxed)
    }

    /// The first verdict stands.
    pub(super) fn end_as(&self, outcome: Outcome) {
        let _ = self.verdict.set(outcome);
    }

    pub(super) fn is_wanted(&self) -> bool {
        self.verdict.get().is_none()
    }

    pub(super) fn live_log(&self, shared: &Shared) -> AttemptLog {
        let pod = self.sight.locked().pod.clone();
        let report = match pod.map(|pod| (pod.name, pod.progress)) {
            Some((name, Progress::Running(container))) => {
                shared.read_report(&name, container, LIVE_LIMIT).map(|it| it.0).unwrap_or_default()
            }
            Some((_, Progress::Unplaced(Some(note)) | Progress::Stuck(note))) => {
                JobReport { notes: vec![note], ..JobReport::default() }
            }
            Some((_, Progress::Unpulled(cause))) => {
                let notes = vec![format!("{}: {cause}", registry::WAITING)];
                JobReport { notes, ..JobReport::default() }
            }
            _ => JobReport::default(),
        };
        AttemptLog { report, ..AttemptLog::default() }
    }

    /// Waits for a sight that is newer than this call, however long the cluster is out of reach.
    /// An attempt that is to be ended does not wait for that, and gets the last one.
    pub(super) fn look(&self) -> Sight {
        let asked_at = Instant::now();
        loop {
            thread::sleep(ROUND);
            let sight = self.sight.locked();
            let is_out_of_reach = asked_at.elapsed() > RETRY;
            if sight.at.is_some_and(|at| at > asked_at) || (is_out_of_reach && !self.is_wanted()) {
                return sight.clone();
            }
        }
    }
}

impl Shared {
    /// Tells each attempt where its pod stands.
    pub(super) fn show_pods(&self, picture: &Picture, books: &Books) {
        if books.running.is_empty() {
            return;
        }
        let (pods, nodes): (BTreeMap<_, _>, _) =
            (picture.own_pods().collect(), picture.nodes_by_id());
        for running in books.running.values() {
            let node = nodes.get(&running.node);
            let pod = pods.get(running.job.as_str()).map(|pod| OwnPod {
                name: pod.name.clone(),
                uid: pod.uid.to_string(),
                progress: ending::progress(pod),
                is_alive: node.is_some_and(|node| node.hosts(pod)),
            });
            let now = Instant::now();
            *running.sight.locked() = Sight {
                at: Some(now),
                has_node: node.is_some(),
                is_turned_away: node.is_some_and(|node| node.turns_pods_away()),
                is_scheduler_behind: books.lag.is_behind(now),
                pod,
            };
        }
    }
}
