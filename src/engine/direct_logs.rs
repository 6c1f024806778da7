//! The logs of direct tasks that have ended, made from what their nodes have measured.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

use super::scheduler::DirectEnd;
use crate::{
    host::Locked,
    model::{Attempt, Measurements, NodeId},
    protocol::{Agent, AttemptLog, DirectId, JobReport, Usage},
};

/// The step hears nothing of other direct tasks meanwhile, so a silent node is not waited for.
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct DirectLogs(Mutex<BTreeMap<Attempt, AttemptLog>>);

impl DirectLogs {
    /// See [`Scheduler::measure`](super::Scheduler::measure).
    pub(super) fn measure(
        &self,
        agent: &Arc<dyn Agent>,
        ends: &[DirectEnd],
        id_of: impl Fn(&str) -> Option<DirectId>,
    ) -> Vec<Measurements> {
        let mut usages = ask_nodes(agent, ends, id_of);
        let measure = |end: &DirectEnd| {
            let mut usage = usages.remove(&end.attempt).unwrap_or_default();
            let (ran_for, consumption) = (end.ran_for, std::mem::take(&mut usage.consumption));
            let log = AttemptLog {
                report: JobReport { ran_for, consumption, ..JobReport::default() },
                usage,
            };
            let measured = log.measured();
            self.0.locked().insert(end.attempt, log);
            measured
        };
        ends.iter().map(measure).collect()
    }

    pub(super) fn get(&self, attempt: Attempt) -> Option<AttemptLog> {
        self.0.locked().get(&attempt).cloned()
    }

    pub(super) fn forget(&self, attempt: Attempt) {
        self.0.locked().remove(&attempt);
    }
}

/// Asks all the nodes at once, and returns what they have answered within [`TIMEOUT`].
fn ask_nodes(
    agent: &Arc<dyn Agent>,
    ends: &[DirectEnd],
    id_of: impl Fn(&str) -> Option<DirectId>,
) -> BTreeMap<Attempt, Usage> {
    let mut questions = BTreeMap::<NodeId, Vec<_>>::new();
    for end in ends {
        questions.entry(end.node).or_default().extend(id_of(&end.key).map(|id| (end.attempt, id)));
    }
    let (sender, answers) = mpsc::channel();
    for (node, tasks) in questions {
        let (agent, sender) = (Arc::clone(agent), sender.clone());
        let ask =
            move |(attempt, id)| sender.send((attempt, agent.direct_usage(node, id).ok()?)).ok();
        // If no thread can be started, the node's tasks have no figures.
        let _ = thread::Builder::new().spawn(move || tasks.into_iter().try_for_each(ask));
    }
    drop(sender);
    let deadline = Instant::now() + TIMEOUT;
    let next = || answers.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok();
    std::iter::from_fn(next).collect()
}
