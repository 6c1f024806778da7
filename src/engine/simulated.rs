//! The engine through which tests drive a paid cloud's nodes. It runs nothing: it readies each
//! attempt's scratch through the node's agent, and leaves the task's part to the test.
//!
//! For the first attempt at `t7` it writes `t7.1.started` in its folder, with the node and the
//! scratch as JSON. The attempt ends once `t7.1.ended` holds an [`Outcome`], such as `{"Exited": 0}`.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    error::Error,
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use serde_json::json;

use super::{Engine, EngineError, Report, Work};
use crate::{
    catalog::{Catalog, EngineKind},
    host::{Locked, write_whole},
    model::{
        Attempt, Fact, Launch, Measurements, NodeId, Outcome, ScratchSpec, Start, TaskScratch,
        Usable,
    },
    protocol::{Agent, AttemptLog, RunningTask},
};

/// Names the folder, and so puts this engine in the place of whichever the settings name.
const FOLDER_VARIABLE: &str = "SNUGFIT_TEST_ENGINE";
const ROUND: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(crate) struct SimulatedEngine {
    folder: PathBuf,
    catalog: Arc<Catalog>,
    /// The engine whose share of a node is assumed.
    kind: EngineKind,
    agent: Arc<dyn Agent>,
    report: Report,
    books: Arc<Mutex<Books>>,
}

#[derive(Default)]
struct Books {
    shared_scratch: BTreeMap<NodeId, ScratchSpec>,
    running: BTreeMap<Attempt, NodeId>,
}

impl SimulatedEngine {
    /// The folder that a test has named, if any.
    pub(crate) fn folder() -> Option<PathBuf> {
        env::var_os(FOLDER_VARIABLE).map(PathBuf::from)
    }

    pub(crate) fn new(
        folder: PathBuf,
        catalog: Catalog,
        kind: EngineKind,
        agent: Arc<dyn Agent>,
        report: Report,
    ) -> Self {
        tracing::warn!("{FOLDER_VARIABLE} is set: nodes are bought, but no task runs");
        Self { folder, catalog: Arc::new(catalog), kind, agent, report, books: Arc::default() }
    }

    fn file(&self, Attempt { task, number }: Attempt, stage: &str) -> PathBuf {
        self.folder.join(format!("{task}.{number}.{stage}"))
    }

    fn outcome(&self, attempt: Attempt) -> Option<Outcome> {
        serde_json::from_slice(&fs::read(self.file(attempt, "ended")).ok()?).ok()
    }

    fn begin(&self, start: &Start) -> Result<(), Box<dyn Error>> {
        let Start { attempt, node, .. } = *start;
        let started = self.file(attempt, "started");
        if !started.exists() {
            let spec = match start.scratch {
                TaskScratch::None => None,
                TaskScratch::Shared(_) => self.books.locked().shared_scratch.get(&node).copied(),
                TaskScratch::Own(spec) => Some(spec),
            };
            let folder = spec.map(|spec| self.agent.make_scratch(node, spec)).transpose()?;
            let scratch = spec.map(|spec| spec.id);
            self.agent.enter(RunningTask {
                attempt,
                node,
                scratch,
                cgroup: None,
                allocation: None,
            })?;
            let place = json!({"node": node.to_string(), "scratch": folder});
            write_whole(&started, place.to_string().as_bytes())?;
        }
        (self.report)(Fact::Started(attempt));
        Ok(())
    }

    fn run(&self, start: &Start) -> Result<Fact, Box<dyn Error>> {
        let attempt = start.attempt;
        self.begin(start)?;
        let outcome = loop {
            match self.outcome(attempt) {
                Some(outcome) => break outcome,
                None => thread::sleep(ROUND),
            }
        };
        let mut peak_scratch = None;
        if outcome != Outcome::Lost {
            peak_scratch = self.agent.leave(attempt)?.peak_scratch;
            if let TaskScratch::Own(spec) = start.scratch {
                self.agent.remove_scratch(spec.id)?;
            }
        }
        Ok(Fact::Ended { attempt, outcome, measured: Measurements { ran_for: None, peak_scratch } })
    }
}

impl Engine for SimulatedEngine {
    fn admit(&self, launch: &Launch) -> Result<Option<Usable>, EngineError> {
        let Launch { node, scratch, swap, .. } = *launch;
        let usable = self.catalog.usable_by_name(&launch.node_type, self.kind);
        let usable = usable.ok_or_else(|| EngineError("its type is unknown".to_owned()))?;
        self.books.locked().shared_scratch.extend(scratch.map(|scratch| (node, scratch)));
        let Self { agent, report, .. } = self.clone();
        thread::spawn(move || match agent.set_up_node(node, scratch, swap) {
            Ok(_) => report(Fact::Joined { node, usable }),
            Err(error) => tracing::warn!(%node, "cannot set up the node: {error}"),
        });
        Ok(None)
    }

    fn release(&self, node: NodeId) -> Result<(), EngineError> {
        self.books.locked().shared_scratch.remove(&node);
        Ok(self.agent.tear_down_node(node)?)
    }

    fn start(&self, start: Start, _: Work) {
        let (engine, attempt) = (self.clone(), start.attempt);
        if self.books.locked().running.insert(attempt, start.node).is_some() {
            return;
        }
        thread::spawn(move || {
            let ended = engine.run(&start).unwrap_or_else(|error| {
                let canceled = engine.outcome(attempt).filter(|it| *it == Outcome::Canceled);
                let outcome = canceled.unwrap_or_else(|| Outcome::RunnerFailed(error.to_string()));
                Fact::Ended { attempt, outcome, measured: Default::default() }
            });
            engine.books.locked().running.remove(&attempt);
            (engine.report)(ended);
        });
    }

    fn log(&self, _: Attempt) -> Option<AttemptLog> {
        None
    }

    fn forget(&self, _: Attempt) {}

    fn forget_all_but(&self, _: &BTreeSet<Attempt>) {}

    fn cancel(&self, attempt: Attempt) {
        let outcome = json!(Outcome::Canceled).to_string();
        if let Err(error) = write_whole(&self.file(attempt, "ended"), outcome.as_bytes()) {
            tracing::warn!("cannot cancel {}: {error}", attempt.task);
        }
    }

    fn close(&self, node: NodeId) {
        let is_empty = self.books.locked().running.values().all(|&other| other != node);
        (self.report)(Fact::Closed { node, is_empty });
    }

    fn kill_all(&self) {}
}
